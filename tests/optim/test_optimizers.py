"""Update rules and the optimizer's bookkeeping."""

import pytest

import aakaar
from aakaar import optim
from support.reference import assert_close, assert_equal, make, sample

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.9), "eps": 0.1}),
    ("Adam", {"weight_decay": 0.1}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "foreach": True}),
    ("AdamW", {"amsgrad": True, "betas": (0.9, 0.1), "fused": False}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5, "betas": (0.8, 0.95)}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.1, "momentum": 0.5, "centered": True}),
    ("Adadelta", {"rho": 0.8, "eps": 0.1, "weight_decay": 0.1}),
]


def descend(library, parameters, name, options):
    """Two groups, a decaying rate, and a parameter that has a gradient only on odd steps."""
    matrix, vector, scalar = parameters
    groups = [{"params": [matrix, scalar]}, {"params": [vector], "lr": 0.02}]
    optimizer = getattr(library.optim, name)(groups, lr=0.05, **options)
    for step in range(7):
        optimizer.zero_grad()
        loss = ((matrix * vector).sin() + matrix * matrix).sum()
        (loss + scalar * scalar if step % 2 else loss).backward()
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.8


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
def test_steps_match_pytorch(torch, name, options, dtype, tolerance):
    arrays = [sample(shape, dtype, seed) for seed, shape in enumerate([(3, 19), (19,), ()])]
    ours = [make(a, dtype, requires_grad=True) for a in arrays]
    theirs = [torch.tensor(a, dtype=getattr(torch, dtype), requires_grad=True) for a in arrays]
    descend(aakaar, ours, name, options)
    descend(torch, theirs, name, options)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected.detach().numpy(), dtype, rtol=tolerance)


@pytest.mark.parametrize(
    ("name", "options", "path"),
    [
        ("SGD", {}, [7, 6, 5]),
        ("SGD", {"momentum": 0.5}, [7, 5.5, 3.75]),
        ("SGD", {"momentum": 0.5, "dampening": 0.5}, [7, 6, 5]),
        ("SGD", {"momentum": 0.5, "nesterov": True}, [6.5, 4.75, 2.875]),
        ("SGD", {"weight_decay": 1}, [3, 0.5, -0.75]),
        ("Adam", {}, [7.5, 7, 6.5]),
        ("Adam", {"eps": 2}, [7.75, 7.5, 7.25]),
        ("AdamW", {"weight_decay": 1}, [3.5, 1.25, 0.125]),
    ],
    ids=str,
)
def test_a_constant_gradient_gives_the_known_path(name, options, path):
    w = make([8], requires_grad=True)
    optimizer = getattr(optim, name)([w], lr=0.5, **options)
    w.grad = make([2])
    for expected in path:
        optimizer.step()
        assert_close(w, [expected], rtol=1e-5)
    assert_equal(w.grad, [2])


def test_a_step_is_an_untracked_write():
    w = make([1, 2], requires_grad=True)
    view, earlier, loss = w.detach()[1:], w * 10, (w * w).sum()
    loss.backward()
    optim.SGD([w], lr=0.25).step()
    assert w.requires_grad
    assert w.grad_fn is None
    assert_equal(view, [1])
    assert_equal(earlier, [10, 20])
    assert_equal(loss, 5)
    assert_equal(w.grad, [2, 4])


def test_momentum_does_not_alias_the_gradient():
    w = make([0], requires_grad=True)
    optimizer = optim.SGD([w], lr=1, momentum=0.5)
    w.grad = make([4])
    optimizer.step()
    w.grad.zero_()
    optimizer.step()
    assert_equal(w, [-6])


def test_a_parameter_without_a_gradient_does_not_decay():
    w = make([1], requires_grad=True)
    optim.AdamW([w], lr=0.5, weight_decay=1).step()
    assert_equal(w, [1])


def test_zero_grad_drops_or_zeroes_gradients():
    w = make([1, 2], requires_grad=True)
    optimizer = optim.SGD(iter([w]), lr=0.1)
    w.sum().backward()
    optimizer.zero_grad(set_to_none=False)
    assert_equal(w.grad, [0, 0])
    optimizer.zero_grad()
    assert w.grad is None


def test_groups_inherit_the_options_they_do_not_set():
    a, b = make([0], requires_grad=True), make([0], requires_grad=True)
    optimizer = optim.SGD([{"params": [a]}, {"params": [b], "lr": 3}], lr=1, momentum=0.5)
    assert [(g["lr"], g["momentum"]) for g in optimizer.param_groups] == [(1, 0.5), (3, 0.5)]
    (a + b).backward()
    optimizer.step()
    assert (a.item(), b.item()) == (-1, -3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": -1}),
        ("SGD", {"momentum": -1}),
        ("SGD", {"nesterov": True}),
        ("Adam", {"betas": (1.0, 0.9)}),
        ("Adam", {"eps": -1}),
        ("AdamW", {"weight_decay": -1}),
    ],
    ids=str,
)
def test_a_senseless_option_is_refused(name, options):
    with pytest.raises(ValueError):
        getattr(optim, name)([make([1], requires_grad=True)], **options)


def test_parameters_must_be_leaves_in_one_group_each():
    w = make([1], requires_grad=True)
    for parameters in ([], [w * 2], [{"params": [w]}, {"params": [w]}]):
        with pytest.raises(ValueError):
            optim.SGD(parameters, lr=0.1)


def test_a_groups_options_are_checked_like_the_defaults():
    w = make([1], requires_grad=True)
    with pytest.raises(ValueError, match="betas"):
        aakaar.optim.Adam([{"params": [w], "betas": (0.9, 1)}])
    with pytest.raises(ValueError, match="lr"):
        aakaar.optim.SGD([{"params": [w], "lr": -1.0}])


@pytest.mark.cpu_only
@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "maximize": True}], ids=str)
def test_rmsprops_other_options_match_pytorch(torch, options):
    test_steps_match_pytorch(torch, "RMSprop", options, "float64", 1e-11)


def test_a_subclass_may_have_a_negative_option():
    optimizer = optim.Optimizer([make([1], requires_grad=True)], {"lr": 0.1, "floor": -1.0})
    assert optimizer.param_groups[0]["floor"] == -1


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop"])
def test_a_differentiable_step_is_refused(name):
    with pytest.raises(NotImplementedError, match=f"{name}: the argument differentiable"):
        getattr(optim, name)([make([1], requires_grad=True)], foreach=True, differentiable=True)


def test_parameters_may_come_with_their_names():
    weight = make([1], requires_grad=True)
    [group] = optim.SGD([("weight", weight)]).param_groups
    assert group["params"][0] is weight and group["param_names"] == ["weight"]
