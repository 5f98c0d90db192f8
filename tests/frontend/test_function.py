"""autograd.Function, compared with PyTorch's where the same code runs on both."""

import gc
import weakref

import numpy as np
import pytest
from engine.harness import counted

import aakaar
import aakaar.language as ol
from aakaar.autograd import Function
from support.reference import make, read, sample


def one_path_round_it(t, x, w):
    class Cube(t.autograd.Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x, None)
            ctx.gain = gain
            return gain * x**3

        @staticmethod
        def backward(ctx, grad):
            x, _ = ctx.saved_tensors
            return grad * ctx.gain * x, None  # not the true gradient, so it is seen to be used

    for _ in range(3):
        x = x + Cube.apply((x @ w).tanh()[:, 1:], 0.5).sum(1, keepdim=True) * w[0]
    return x


def several_outputs(t, x, w):
    class Parts(t.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            flags = (x > 0) * 1.0
            ctx.mark_non_differentiable(flags)
            return x * 2, "text", x.argmax(1), x + w[0], w.sum(), flags

        @staticmethod
        def backward(ctx, a, text, index, b, unused, flags):
            assert text is None and unused.shape == () and ctx.needs_input_grad == (True, True)
            return (a * 2 + b).double(), (b.sum(0) + unused).expand(5, 4, 4)

    a, text, index, b, _, flags = Parts.apply(x.sin(), w)
    assert text == "text" and not index.requires_grad and not flags.requires_grad
    return a * b.exp() + flags


def reversed_identity(t, x, w):
    class Reverse(t.autograd.Function):
        @staticmethod
        def forward(x, gain=2.0):
            return x.view_as(x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.gain = inputs[1]

        @staticmethod
        def backward(ctx, grad):
            return -ctx.gain * grad, None

    y = Reverse.apply(Reverse.apply(x), gain=3.0)
    assert type(y.grad_fn).__name__ == "ReverseBackward" or y.grad_fn.name() == "ReverseBackward"
    return Reverse.apply(y @ w + x)


def in_place(t, x, w):
    class Exp(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.exp_())
            ctx.save_for_backward(x)
            return x

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0] * 3

    y = x @ w
    Exp.apply(y[1:])
    return y * x


def no_gradient_for_one(t, x, w):
    class Stop(t.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.set_materialize_grads(False)
            return a + b, a - b

        @staticmethod
        def backward(ctx, grad, missing):
            assert missing is None
            return grad, None

    return Stop.apply(x.cos(), (x @ w).exp())[0] * w[1]


def recomputed(t, x, w):
    class Checkpoint(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return (x @ w).tanh()

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with t.enable_grad():
                (x @ w).tanh().backward(grad)
            return x.grad

    return Checkpoint.apply(Checkpoint.apply(x * 2) + x)


def outside_the_library(t, x, w):
    class Sort(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            values = x.detach().cpu().numpy()
            ctx.order = values.argsort(1)
            return t.tensor(np.sort(values, 1), device=x.device)

        @staticmethod
        def backward(ctx, grad):
            spread = np.take_along_axis(grad.cpu().numpy(), ctx.order.argsort(1), 1)
            return t.tensor(spread, device=grad.device)

    return Sort.apply(x @ w).cpu().exp().to(x.device) * w[2]


PROGRAMS = [one_path_round_it, several_outputs, reversed_identity, in_place, no_gradient_for_one]
PROGRAMS += [recomputed, outside_the_library]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_values_and_gradients_are_pytorchs(program, torch):
    arrays = [np.float32(sample(shape, seed=n) / 2) for n, shape in enumerate([(3, 4), (4, 4)])]
    ours = [make(array, requires_grad=True) for array in arrays]
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    for library, leaves in ((aakaar, ours), (torch, theirs)):
        result = program(library, *leaves)
        result.square().sum().backward(retain_graph=True)
        result.mean().backward()
        leaves[:] = [result.detach(), *(leaf.grad for leaf in leaves)]
    for own, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(read(own), expected.numpy(), rtol=2e-4, atol=1e-5)


@aakaar.kernel
def swish(x: ol.ptr, y: ol.ptr):
    i = ol.get_global_id()
    y[i] = x[i] * ol.sigmoid(x[i])


@aakaar.kernel
def swish_slope(grad: ol.ptr, x: ol.ptr):
    i = ol.get_global_id()
    s = ol.sigmoid(x[i])
    grad[i] *= s + x[i] * s * (1 - s)


class Swish(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        swish(x, y := aakaar.empty_like(x))
        return y

    @staticmethod
    def backward(ctx, grad):
        swish_slope(grad, *ctx.saved_tensors)
        return grad


def test_a_kernel_gets_a_gradient():
    values = sample((5, 7))
    x, seed = make(values, requires_grad=True), make(np.ones((7, 5)))
    with counted() as work:
        Swish.apply(x.T).backward(seed)
    assert work.kernels_run == 0
    s = 1 / (1 + np.exp(-values))
    np.testing.assert_allclose(read(x.grad), s + values * s * (1 - s), rtol=1e-5, atol=1e-6)
    assert read(seed).tolist() == np.ones((7, 5)).tolist()


@pytest.mark.cpu_only
def test_each_product_is_differentiated_once_however_deep_the_residual_stream():
    x, w = make(sample((8, 8))), make(sample((8, 8)), requires_grad=True)
    x.requires_grad_()
    y = x
    for _ in range(6):
        y = y + Swish.apply(y) @ w
    y.sum().backward()
    kernels = aakaar.explain(x.grad, w.grad).kernels
    assert sum("matmul" in kernel.ops for kernel in kernels) <= 3 * 6


def test_backward_may_read_and_write_the_gradient_that_starts_the_pass():
    x = make(2.0, requires_grad=True)
    function = defined(backward=lambda ctx, grad: (grad.mul_(grad.item() + 4), None))
    function.apply(x, 3).backward()
    assert read(x.grad) == 5


def test_a_saved_tensor_keeps_its_value_through_later_writes():
    x = make([0.0], requires_grad=True)
    y = Swish.apply(inner := x + 0)
    inner += 100
    y.backward()
    assert read(x.grad).tolist() == [0.5]


def test_an_input_that_is_returned_is_not_changed_through_the_output():
    x = make([1.0], requires_grad=True)
    inner = x * 2
    defined(lambda ctx, x, n: x).apply(inner, 0).mul_(5)
    assert read(inner).tolist() == [2]


def test_a_failure_in_backward_gives_no_leaf_a_gradient():
    class Overrun(Swish):
        @staticmethod
        def backward(ctx, grad):
            swish_slope(grad, grad[:1].clone())
            return grad

    x, w = make([1, 2], requires_grad=True), make([3, 4], requires_grad=True)
    (Overrun.apply(x) * w).sum().backward()
    with pytest.raises(IndexError, match="swish_slope"):
        read(w.grad)
    assert x.grad is None and w.grad is None


@pytest.mark.cpu_only
def test_nothing_waits_for_the_cycle_collector():
    class SavesItsOutput(Swish):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.exp())
            contexts.append(weakref.ref(ctx))
            return y

    contexts, x = [], make([1.0], requires_grad=True)
    gc.disable()
    try:
        SavesItsOutput.apply(x)
        (kept := SavesItsOutput.apply(x)).backward()
        assert [context() for context in contexts] == [None, None]
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="retain_graph"):
        kept.backward()


@pytest.mark.cpu_only
def test_no_history_is_recorded_when_none_is_needed():
    assert not Swish.apply(make([1])).requires_grad
    with aakaar.no_grad():
        assert not Swish.apply(make([1], requires_grad=True)).requires_grad


def defined(forward=lambda ctx, x, n: x * n, backward=lambda ctx, grad: (grad, None)):
    return type("Odd", (Function,), {"forward": forward, "backward": backward})


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (defined(backward=lambda ctx, g: g), RuntimeError, "returned 1 gradients.* has 2 inputs"),
        (defined(backward=lambda ctx, g: (g, g)), RuntimeError, "input 1 is not a tensor"),
        (defined(backward=lambda ctx, g: (1.0, None)), TypeError, "gradient 0 must be a Tensor"),
        (defined(backward=lambda ctx, g: (g[:2], None)), RuntimeError, r"shape \(2,\).*\(3,\)"),
        (defined(backward=lambda ctx, g: (g[0], None)), RuntimeError, r"shape \(\)"),
        (defined(backward=Function.backward), NotImplementedError, "called backward"),
        (defined(lambda ctx, x, n: x.mul_(n)), RuntimeError, "call ctx.mark_dirty"),
        (defined(lambda ctx, x, n: ctx.mark_dirty(x)), RuntimeError, "that forward returns"),
        (defined(lambda ctx, x, n: ctx.save_for_backward(n)), TypeError, "attribute of ctx"),
        (defined(lambda ctx, x, n: ctx.saved_tensors), RuntimeError, "only in backward"),
    ],
)
def test_mistakes_are_named(function, error, message):
    x = make([1, 2, 3], requires_grad=True)
    with pytest.raises(error, match=message):
        function.apply(x + 1, 2).sum().backward()
    assert x.grad is None
