"""Parameter groups: whose dicts they are, and options that are tensors."""

import numpy as np
import pytest
from replay.twin_runs import given, runs

import aakaar
from aakaar import optim
from support import reference
from support.reference import assert_close, assert_equal, make, read, sample

OPTIONS = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.3},
    "Adam": {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.3},
    "AdamW": {"lr": 0.1, "betas": (0.8, 0.9), "weight_decay": 0.3},
    "RMSprop": {"lr": 0.1, "alpha": 0.8, "eps": 0.01, "momentum": 0.5, "weight_decay": 0.3},
    "Adadelta": {"lr": 0.5, "rho": 0.8, "eps": 0.01, "weight_decay": 0.3},
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", OPTIONS)
def test_the_callers_dicts_are_kept_and_filled_in_as_by_pytorch(torch, name):
    found = []
    for library in (aakaar, torch):
        first, second = ({"params": library.ones(1), "lr": rate} for rate in (1.0, 2.0))
        optimizer = getattr(library.optim, name)([first], foreach=False)
        optimizer.add_param_group(second)
        assert optimizer.param_groups[0] is first and optimizer.param_groups[1] is second
        found.append([list((x | {"params": len(x["params"])}).items()) for x in (first, second)])
    assert found[0] == found[1]


def test_a_wrapper_that_hands_its_groups_on_drives_the_inner_optimizer():
    weight = make([0.0], requires_grad=True)
    outer = optim.Optimizer([weight], {"lr": 1.0})
    inner = optim.SGD(outer.param_groups)
    optim.lr_scheduler.ConstantLR(outer, 0.25)
    weight.grad = make([1.0])
    inner.step()
    assert_equal(weight, [-0.25])


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda: {"lr": -1}, ValueError, "lr must not be negative"),
        (lambda: {"lr": aakaar.tensor(-1.0)}, ValueError, "lr must not be negative"),
        (lambda: {"lr": aakaar.ones(2)}, ValueError, "lr must have one element"),
        (lambda: {"params": {aakaar.ones(1)}}, TypeError, "a set's order"),
    ],
)
def test_a_group_that_is_refused_is_left_as_it_was(change, error, words):
    group = {"params": (aakaar.ones(1),)} | change()
    before = dict(group)
    with pytest.raises(error, match=f"SGD: {words}"):
        optim.SGD([group])
    assert group.keys() == before.keys() and group["params"] is before["params"]


def _train(name, held, scale, dtype):
    """Three steps, before each of which `scale` changes every option."""
    weights = [make(sample(shape), dtype, requires_grad=True) for shape in (3, ())]
    group = {k: tuple(map(held, v)) if k == "betas" else held(v) for k, v in OPTIONS[name].items()}
    optimizer = getattr(optim, name)([group := group | {"params": weights}])
    for n in range(3):
        for k in OPTIONS[name]:
            group[k] = tuple(map(scale, group[k])) if k == "betas" else scale(group[k])
        for weight in weights:
            weight.grad = make(sample(weight.shape, seed=n + 1), dtype)
        optimizer.step()
    return weights


@pytest.mark.parametrize(
    ("dtype", "shape", "where"), [("float32", (), "cpu"), ("bfloat16", (1,), None)]
)
@pytest.mark.parametrize("name", OPTIONS)
def test_options_that_are_tensors_are_read_at_each_step(name, dtype, shape, where):
    def held(value):
        return aakaar.full(shape, value, device=where or reference.DEVICE)

    found = _train(name, held, lambda tensor: tensor.mul_(0.5), dtype)
    for ours, expected in zip(found, _train(name, float, lambda x: x * 0.5, dtype), strict=True):
        assert_close(ours, read(expected), dtype)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["SGD", "RMSprop"])
def test_a_momentum_tensor_that_is_zero_turns_momentum_off(torch, name):
    weights = []
    for library, held in ((aakaar, aakaar.tensor), (torch, float)):
        weights.append(weight := library.ones(2, requires_grad=True))
        optimizer = getattr(library.optim, name)([weight], **OPTIONS[name])
        for n, momentum in enumerate([0.5, 0.0, 0.5]):
            optimizer.param_groups[0]["momentum"] = held(momentum)
            weight.grad = library.tensor([1.0, n])
            optimizer.step()
    np.testing.assert_allclose(read(weights[0]), weights[1].detach(), rtol=1e-5)


def test_a_rate_that_has_grown_is_refused_before_any_parameter_moves():
    weights = [make([1.0], requires_grad=True) for _ in range(2)]
    optimizer = optim.SGD([{"params": weight} for weight in weights])
    sum(weights).backward()
    optimizer.param_groups[1]["lr"] = make([1.0, 2.0])
    with pytest.raises(ValueError, match="lr must have one element"):
        optimizer.step()
    assert_equal(weights[0], [1])


def test_a_scheduled_tensor_rate_builds_no_new_plan():
    weight = given(3, requires_grad=True)
    optimizer = optim.Adam([weight], lr=make(0.1))
    scheduler, counts = optim.lr_scheduler.CosineAnnealingLR(optimizer, 20), []
    for _ in range(6):
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()
        scheduler.step()
        counts.append(aakaar.stats().plans_built)
    assert counts[2] == counts[-1]


@runs(2)
def test_a_jitted_step_replays_with_options_that_are_tensors(jit):
    weight, rate, beta = given(3, requires_grad=True), aakaar.tensor(0.1), make(0.9)
    optimizer = optim.AdamW([weight], rate, (beta, beta), weight_decay=make(0.1))
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @jit
    def step():
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()

    for _ in range(6):
        step()
        scheduler.step()
        beta.mul_(0.9)
        yield weight, rate


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", OPTIONS)
def test_an_override_of_init_group_chooses_the_gradients(torch, name):
    def train(library):
        class Centred(getattr(library.optim, name)):
            def _init_group(self, group, params, grads, *state):
                result = super()._init_group(group, params, grads, *state)
                grads[:] = [grad - grad.mean() for grad in grads]
                lengths.append(list(map(len, state)))
                return result

        weight, lengths = library.ones(2, requires_grad=True), []
        optimizer = Centred([weight, library.ones(1, requires_grad=True)], **OPTIONS[name])
        for n in range(2):
            weight.grad = library.tensor([3.0, n])
            optimizer.step()
        return lengths, weight.tolist()

    (lengths, weight), expected = train(aakaar), train(torch)
    assert (lengths, weight) == (expected[0], pytest.approx(expected[1], rel=1e-5))
