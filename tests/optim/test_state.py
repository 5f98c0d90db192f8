"""Optimizer state: saved, loaded, and kept through a failed step."""

import numpy as np
import pytest

import aakaar
from aakaar import nn, optim
from aakaar.nn import functional as F
from support import reference
from support.reference import assert_close, make, read, sample

OPTIONS = {"SGD": {"momentum": 0.9}, "Adam": {}, "RMSprop": {"momentum": 0.5, "centered": True}}


def stepped(name, size=3, dtype="float32"):
    weight = make(sample(size), dtype, requires_grad=True)
    optimizer = getattr(optim, name)([weight], lr=0.1, **OPTIONS[name])
    weight.grad = make(sample(size, seed=1), dtype)
    optimizer.step()
    return weight, optimizer


def snapshot(optimizer):
    state = optimizer.state_dict()
    entries = {(n, k): read(v).tolist() for n, x in state["state"].items() for k, v in x.items()}
    return entries, state["param_groups"]


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", OPTIONS)
def test_pytorchs_state_loads_and_continues_alike(torch, name):
    theirs = torch.tensor(sample(3), requires_grad=True)
    reference = getattr(torch.optim, name)([theirs], lr=0.3, **OPTIONS[name])
    theirs.grad = torch.tensor(sample(3, seed=1))
    reference.step(), reference.step()
    state = reference.state_dict()
    state["state"] = {0: {k: aakaar.tensor(v.numpy()) for k, v in state["state"][0].items()}}
    weight, optimizer = stepped(name)
    assert set(optimizer.state_dict()["state"][0]) == set(state["state"][0])
    weight.copy_(make(theirs.detach().numpy()))
    optimizer.load_state_dict(state)
    optimizer.step(), reference.step()
    assert_close(weight, theirs.detach().numpy(), "float32", rtol=1e-5)


@pytest.mark.cpu_only
def test_a_loaded_step_count_is_exact():
    (_, source), (_, optimizer) = stepped("Adam"), stepped("Adam", dtype="bfloat16")
    source.state_dict()["state"][0]["step"].fill_(1001)
    optimizer.load_state_dict(source.state_dict())
    state = optimizer.state_dict()["state"][0]
    assert (state["step"].item(), state["exp_avg"].dtype) == (1001, aakaar.bfloat16)


def _what_is_shared(library):
    weights, rate = [library.ones(2, requires_grad=True) for _ in range(2)], library.tensor(0.5)
    source, target = (library.optim.Adam([weight], lr=rate) for weight in weights)
    weights[0].grad = library.ones(2)
    source.step()
    saved = source.state_dict()
    target.load_state_dict(saved)
    entries, [group] = saved["state"][0], saved["param_groups"]
    return [
        entries is source.state[weights[0]],
        group is source.param_groups[0],
        group["lr"] is rate,
        entries is target.state[weights[1]],
        entries["exp_avg"] is target.state[weights[1]]["exp_avg"],
        group is target.param_groups[0],
        target.param_groups[0]["lr"] is rate,
    ]


@pytest.mark.cpu_only
def test_saving_and_loading_share_what_they_do_in_pytorch(torch):
    assert _what_is_shared(aakaar) == _what_is_shared(torch)


@pytest.mark.cpu_only
def test_state_that_is_nested_or_of_no_parameter_is_kept():
    (weight, source), (wide, optimizer) = stepped("SGD"), stepped("SGD", dtype="float64")
    source.state["restarts"] = 3
    source.state[weight]["recent"] = {"grads": [weight.grad], "label": "w"}
    optimizer.load_state_dict(source.state_dict())
    recent = optimizer.state[wide]["recent"]
    assert (optimizer.state["restarts"], recent["label"]) == (3, "w")
    assert_close(recent["grads"][0], read(weight.grad), "float64")


@pytest.mark.cpu_only
def test_loading_goes_through_a_subclasss_setstate():
    class Renamed(optim.SGD):
        def __setstate__(self, state):
            super().__setstate__(state)
            for group in self.param_groups:
                group["lr"] = group.pop("rate")

    weight = make([0.0], requires_grad=True)
    optimizer = Renamed([("weight", weight)], lr=1, maximize=True)
    with pytest.raises(KeyError, match="rate"):
        optimizer.load_state_dict(optim.SGD([weight], lr=2).state_dict())
    assert optimizer.param_groups[0]["lr"] == 1
    old = {"rate": 0.5, "momentum": 0, "dampening": 0, "weight_decay": 0, "params": [0]}
    optimizer.load_state_dict({"state": {}, "param_groups": [old]})
    weight.grad = make([1.0])
    optimizer.step()
    assert (weight.item(), optimizer.param_groups[0]["param_names"]) == (-0.5, ["weight"])


@pytest.mark.cpu_only
@pytest.mark.parametrize(("saved", "loaded"), [("Adam", "AdamW"), ("AdamW", "Adam")])
def test_decay_stays_decoupled_through_a_load_as_in_pytorch(torch, saved, loaded):
    weights = [library.ones(1, requires_grad=True) for library in (aakaar, torch)]
    for library, weight in zip((aakaar, torch), weights, strict=True):
        source, optimizer = (
            getattr(library.optim, x)([weight], 0.5, weight_decay=0.5) for x in (saved, loaded)
        )
        optimizer.load_state_dict(source.state_dict())
        weight.grad = library.ones(1)
        optimizer.step()
    assert weights[0].item() == pytest.approx(weights[1].item())


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("state", "words"),
    [
        (lambda: stepped("SGD")[1].state_dict(), "lacks the options .*betas"),
        (lambda: stepped("Adam", 4)[1].state_dict(), r"exp_avg of parameter 0 is \(4,\)"),
        (lambda: optim.Adam(nn.Linear(1, 1).parameters()).state_dict(), r"\[2\] parameters"),
        (lambda: nn.Linear(1, 1).state_dict(), "param_groups"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(state, words):
    _, optimizer = stepped("Adam")
    before = snapshot(optimizer)
    with pytest.raises(ValueError, match=words):
        optimizer.load_state_dict(state())
    assert snapshot(optimizer) == before


class Run:
    def __init__(self, device):
        aakaar.manual_seed(0)
        self.model = nn.Sequential(nn.BatchNorm1d(3, momentum=None)).to(device)
        self.optimizer = optim.RMSprop(self.model.parameters(), **OPTIONS["RMSprop"])
        self.scheduler = optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)

    def step(self, label=0):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(make(sample((4, 3)))), make([label, 1, 2, 0], "int64"))
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.optimizer.step()
        self.scheduler.step()
        return loss.item()

    def state(self):
        return snapshot(self.optimizer)[0], [read(p).tolist() for p in self.model.parameters()]


def test_statistics_clipping_and_schedules_join_the_step_and_build_nothing(device):
    run = Run(device)
    run.step(), run.step()
    before = aakaar.stats()
    for _ in range(4):
        run.step()
    after = aakaar.stats()
    assert (after.plans_built, after.kernels_compiled) == (
        before.plans_built,
        before.kernels_compiled,
    )
    assert [read(buffer) for buffer in run.model.buffers()][-1] == 6
    assert aakaar.stats().kernels_run == after.kernels_run


def test_a_failed_step_with_clipping_leaves_parameters_and_state(device):
    run = Run(device)
    run.step()
    before = run.state()
    with pytest.raises(IndexError, match="label 7"):
        run.step(label=7)
    assert run.state() == before
    run.step()
    assert run.state() != before


def _after(library, optimizer_name, change, **options):
    weight = library.nn.Parameter(library.arange(6.0, **options).reshape(2, 3) / 4)
    momentum = {} if optimizer_name == "Adam" else {"momentum": 0.9}
    optimizer = getattr(library.optim, optimizer_name)([weight], lr=0.1, **momentum)
    for n in range(4):
        optimizer.zero_grad()
        if n == 2:
            change(library, weight, optimizer.state[weight])
        (weight * weight).sum().backward()
        optimizer.step()
    return weight


CHANGES = {
    "wider parameter": ("SGD", lambda _, w, state: setattr(w, "data", w.data.double())),
    "wider state": ("RMSprop", lambda _, w, s: s.update(square_avg=s["square_avg"].double())),
    "float32 step": ("Adam", lambda library, w, state: state.update(step=library.tensor(7.0))),
    "no momentum yet": ("SGD", lambda _, w, state: state.update(momentum_buffer=None)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_state_follows_what_the_program_does_to_it(change, torch):
    found = _after(aakaar, *CHANGES[change], device=reference.DEVICE)
    np.testing.assert_allclose(read(found), _after(torch, *CHANGES[change]).detach(), atol=1e-6)


@pytest.mark.parametrize("rows", [1, 4])
def test_state_of_another_shape_is_refused_before_any_parameter_moves(rows):
    weights = [make(np.ones((2, 3)), requires_grad=True) for _ in range(2)]
    optimizer = aakaar.optim.Adam([{"params": [weight]} for weight in weights])
    sum(weight.sum() for weight in weights).backward()
    optimizer.step()
    before = read(weights[0])
    weights[1].data = make(np.ones((rows, 3)))
    weights[1].grad = make(np.ones((rows, 3)))
    with pytest.raises(RuntimeError, match=rf"exp_avg .* must have shape \({rows}, 3\)"):
        optimizer.step()
    np.testing.assert_equal(read(weights[0]), before)


def test_a_note_in_the_state_does_not_dampen_the_first_step():
    weight = make([1.0], requires_grad=True)
    optimizer = optim.SGD([weight], lr=1, momentum=0.9, dampening=0.5)
    optimizer.state[weight]["name"] = "weight"
    weight.sum().backward()
    optimizer.step()
    assert weight.tolist() == [0]


@pytest.mark.cpu_only
def test_a_hand_written_optimizers_step_count_keeps_its_type():
    weight = aakaar.ones(2, requires_grad=True)
    optimizer = optim.Optimizer([weight], {})
    optimizer.state[weight]["step"] = aakaar.tensor(3)
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state[weight]["step"].dtype is aakaar.int64
