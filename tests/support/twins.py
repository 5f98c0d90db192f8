"""Run one piece of model code on aakaar and on PyTorch, from equal weights, and compare."""

import numpy as np

import aakaar
from support import reference
from support.reference import assert_close, dtype_of, sample


def twins(torch, build, dtype="float32", spread=None):
    """`build(library)` for both, with PyTorch's weights or with ones drawn up to `spread`."""
    torch.manual_seed(0)
    ours, theirs = (build(library).to(getattr(library, dtype)) for library in (aakaar, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for seed, parameter in enumerate(theirs.parameters() if spread else ()):
        values = sample(tuple(parameter.shape), seed=seed, low=-spread, high=spread)
        parameter.data.copy_(torch.tensor(values))
    state = {name: aakaar.tensor(x.numpy()) for name, x in theirs.state_dict().items()}
    ours.to(reference.DEVICE).load_state_dict(state)
    return ours, theirs


def tensors_in(result):
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in tensors_in(part)]
    return [] if result is None else [result]


def _run(library, device, model, call, arrays, dtype):
    """The outputs, and the gradients of the floating inputs and of the parameters."""
    inputs = [library.tensor(np.asarray(array), device=device) for array in arrays]
    inputs = [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in inputs]
    outputs = tensors_in(call(model, *inputs))
    weights = [sample(tuple(x.shape), seed=90 + n) for n, x in enumerate(outputs)]
    pairs = zip(outputs, weights, strict=True)
    sum((x * library.tensor(w, device=device).to(dtype)).sum() for x, w in pairs).backward()
    named = {f"input {n}": x for n, x in enumerate(inputs)} | dict(model.named_parameters())
    gradients = {f"gradient of {name}": x.grad for name, x in named.items() if x.grad is not None}
    return {f"output {n}": x for n, x in enumerate(outputs)} | gradients


def assert_agree(torch, build, *arrays, call=None, dtype="float32", spread=0.5):
    """`call(model, *tensors)` gives PyTorch's outputs and gradients. Arrays become the tensors."""
    call = call or (lambda model, *inputs: model(*inputs))
    ours, theirs = twins(torch, build, dtype, spread)
    found = _run(aakaar, reference.DEVICE, ours, call, arrays, getattr(aakaar, dtype))
    expected = _run(torch, "cpu", theirs, call, arrays, getattr(torch, dtype))
    assert list(found) == list(expected)
    aakaar.realize(*found.values())
    tolerance = {"float32": 1e-4, "float64": 1e-10}[dtype]
    for name, tensor in expected.items():
        values = tensor.detach().numpy()
        scale = max(1.0, np.abs(values).max(initial=0))
        try:
            assert_close(found[name], values, dtype_of(tensor), tolerance, tolerance * scale)
        except AssertionError as error:
            error.add_note(f"in the {name}")
            raise


def layer(name, *args, **options):
    return lambda library: getattr(library.nn, name)(*args, **options)
