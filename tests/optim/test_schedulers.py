"""Learning-rate schedules against PyTorch's, and their saved state."""

import functools
import pickle
from pathlib import Path

import numpy as np
import pytest

import aakaar
from aakaar.optim import lr_scheduler

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore:Detected call of")]

METRICS = [5, 4, 4, 4.1, 3.9999, 4, 4, 4, 3, 3, 3, 3, 3, 3, 3, 3]


class Counting:
    calls = 0

    def __call__(self, step):
        self.calls += 1
        return 1 / self.calls


def _own_counter(schedulers):
    class Own(schedulers.LRScheduler):
        def get_lr(self):
            assert self._get_lr_called_within_step
            factor = 0.5 if self._is_initial else 1 - 0.1 / self._step_count
            return [group["lr"] * factor for group in self.optimizer.param_groups]

    return Own


def _own_restarts(schedulers):
    class Own(schedulers.CosineAnnealingWarmRestarts):
        def step(self, epoch=None):
            if self.T_cur + 1 == self.T_i:
                self.base_lrs = [base / 2 for base in self.base_lrs]
            super().step(epoch)

    return Own


def _own_plateau(schedulers):
    class Own(schedulers.ReduceLROnPlateau):
        def _is_better(self, a, best):
            return a < best - 1.5

        def _reduce_lr(self, epoch):
            self.min_lrs[0] = 0.1 / epoch
            super()._reduce_lr(epoch)

    return Own


def _own_cycle(schedulers):
    class Own(schedulers.OneCycleLR):
        def _anneal_func(self, start, end, pct):
            return super()._anneal_func(start, end, pct**2)

    return Own


SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi_step": lambda s, o: s.MultiStepLR(o, [9, 2, 2, 0], 0.5),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "linear": lambda s, o: s.LinearLR(o, 0.2, 0.9, 9),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 5, 0.01),
    "constant": lambda s, o: s.ConstantLR(o, 0.2, 7),
    "polynomial": lambda s, o: s.PolynomialLR(o, 11, 0.9),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 4),
    "longer_restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda n: 1 / (n + 2), lambda n: n]),
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, total_iters=3), s.CosineAnnealingLR(o, 9), s.StepLR(o, 2)], [3, 10]
    ),
    "other_sequence": lambda s, o: s.SequentialLR(
        o,
        [
            s.ExponentialLR(o, 0.5),
            s.MultiStepLR(o, [0, 2]),
            s.ConstantLR(o),
            s.PolynomialLR(o),
            s.LinearLR(o),
            s.CosineAnnealingWarmRestarts(o, 2),
            s.ExponentialLR(o, 0.9),
        ],
        [2, 5, 7, 9, 11, 14],
    ),
    "counting_lambda": lambda s, o: s.LambdaLR(o, Counting()),
    "own_counter": lambda s, o: _own_counter(s)(o),
    "own_in_sequence": lambda s, o: s.SequentialLR(
        o, [s.StepLR(o, 1, 0.5), _own_counter(s)(o)], [3]
    ),
    "own_restarts": lambda s, o: _own_restarts(s)(o, 2, 2),
    "own_plateau": lambda s, o: _own_plateau(s)(o, patience=1),
    "own_cycle": lambda s, o: _own_cycle(s)(o, 1, total_steps=16),
    "one_cycle": lambda s, o: s.OneCycleLR(o, [1, 2], total_steps=16),
    "three_phases": lambda s, o: s.OneCycleLR(
        o, 1, epochs=2, steps_per_epoch=9, anneal_strategy="linear", three_phase=True
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=[0, 0.01]),
    "rising": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 2, 0.5, "abs"),
}


def start(library, name, kind="Adam", rate=float):
    a, b = (library.zeros(1, requires_grad=True) for _ in range(2))
    groups = [{"params": [a]}, {"params": [b], "lr": rate(0.3)}]
    optimizer = getattr(library.optim, kind)(groups, lr=rate(0.1))
    return optimizer, SCHEDULES[name](library.optim.lr_scheduler, optimizer)


def follow(optimizer, scheduler, metrics):
    history = []
    for metric in metrics:
        groups = optimizer.param_groups
        momenta = [group["betas"][0] if "betas" in group else group["momentum"] for group in groups]
        rates = [float(group["lr"]) for group in groups]
        history.append([*rates, *scheduler.get_last_lr(), *momenta])
        scheduler.step(*[metric] * hasattr(scheduler, "patience"))
    return [list(map(float, row)) for row in history]


@pytest.mark.parametrize("kind", ["Adam", "SGD"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_and_momenta_are_pytorchs(torch, name, kind):
    ours, theirs = (follow(*start(library, name, kind), METRICS) for library in (aakaar, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_rate_that_is_a_tensor_is_written_into_and_never_aliased(torch, name):
    histories = []
    for library in (aakaar, torch):
        rate = functools.partial(library.tensor, dtype=library.float64)
        optimizer, scheduler = start(library, name, rate=rate)
        rates, groups = [x["lr"] for x in optimizer.param_groups], optimizer.param_groups
        saved = scheduler.state_dict()
        kept = [*saved["_last_lr"], *saved.get("base_lrs", ()), groups[0].get("initial_lr", 0)]
        before = list(map(float, kept))
        histories.append(follow(optimizer, scheduler, METRICS))
        assert all(group["lr"] is x for group, x in zip(groups, rates, strict=True))
        assert list(map(float, kept)) == before
    np.testing.assert_allclose(*histories, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize(
    "name", [x for x in SCHEDULES if x not in ("plateau", "rising", "own_plateau")]
)
def test_a_step_computes_no_rate_that_is_a_tensor(name):
    _, scheduler = start(aakaar, name, rate=aakaar.tensor)
    before = aakaar.stats().kernels_run
    for _ in range(15):
        scheduler.step()
    assert aakaar.stats().kernels_run == before


@pytest.mark.parametrize(
    "name", ["step", "multi_step", "exponential", "linear", "cosine", "constant", "polynomial"]
)
def test_closed_forms_are_pytorchs(torch, name):
    ours, theirs = (start(library, name)[1] for library in (aakaar, torch))
    for ours.last_epoch in range(13):
        theirs.last_epoch = ours.last_epoch
        assert ours._get_closed_form_lr() == pytest.approx(theirs._get_closed_form_lr())


def test_a_loaded_scheduler_that_holds_another_still_drives_its_optimizer():
    class Delayed(lr_scheduler.LRScheduler):
        def __init__(self, inner):
            self.inner = inner
            super().__init__(inner.optimizer)

        def step(self):
            self.inner.step()

    optimizer, inner = start(aakaar, "exponential")
    scheduler = Delayed(inner)
    scheduler.load_state_dict(scheduler.state_dict())
    scheduler.step()
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.1 * 0.9**2)


@pytest.mark.parametrize("name", ["step", "exponential", "linear", "cosine", "lambda"])
def test_starting_at_last_epoch_is_as_in_pytorch(torch, name):
    histories = []
    for library in (aakaar, torch):
        optimizer, first = start(library, name)
        follow(optimizer, first, METRICS[:3])
        arguments = {"step": (3,), "exponential": (0.9,), "linear": (), "cosine": (5,)}
        given = arguments.get(name, (lambda n: n / 7,))
        histories.append(follow(optimizer, type(first)(optimizer, *given, last_epoch=2), METRICS))
    np.testing.assert_allclose(*histories, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_resumes_from_a_file(name, tmp_path):
    first, second = start(aakaar, name), start(aakaar, name)
    follow(*first, METRICS[:6])
    aakaar.save([part.state_dict() for part in first], tmp_path / "state")
    for part, state in zip(second, aakaar.load(tmp_path / "state"), strict=True):
        part.load_state_dict(state)
    assert follow(*second, METRICS[6:]) == follow(*first, METRICS[6:])


def test_misuse_is_refused():
    optimizer, scheduler = start(aakaar, "one_cycle")
    with pytest.raises(ValueError, match="total_steps"):
        follow(optimizer, scheduler, range(17))
    with pytest.raises(ValueError, match="lacks"):
        scheduler.load_state_dict(start(aakaar, "step")[1].state_dict())
    with pytest.raises(NotImplementedError, match="epoch"):
        scheduler.step(3)
    with pytest.raises(ValueError, match="1 milestones"):
        lr_scheduler.SequentialLR(optimizer, [scheduler, scheduler], [])


# schedules.pickle has these, and their state dicts, after three steps of an earlier release. It
# went on to these weights in five more.
EARLIER = [
    lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 2, 2),
    lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=1, factor=0.5, min_lr=0.02),
    lambda o: lr_scheduler.LambdaLR(o, abs),
    lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o), lr_scheduler.CosineAnnealingLR(o, 9)], [4]
    ),
]
WEIGHTS = [0.211874, 0.360536, -1.404791, 0.238941]


@pytest.mark.parametrize("from_state", [False, True])
@pytest.mark.parametrize("n", range(len(EARLIER)))
def test_a_run_of_an_earlier_release_resumes(n, from_state):
    path = Path(__file__).parents[1] / "fixtures/schedules.pickle"
    weight, optimizer, scheduler, *states = pickle.loads(path.read_bytes())[n]
    if from_state:
        optimizer = aakaar.optim.Adam([weight], decoupled_weight_decay=True)
        scheduler = EARLIER[n](optimizer)
        optimizer.load_state_dict(states[0])
        scheduler.load_state_dict(states[1])
    for _ in range(5):
        weight.grad = aakaar.ones(1)
        optimizer.step()
        follow(optimizer, scheduler, [1.0])
    assert weight.item() == pytest.approx(WEIGHTS[n], abs=1e-6)


def test_a_subclass_finds_milestones_counted_by_step():
    optimizer = aakaar.optim.SGD([aakaar.ones(1, requires_grad=True)])
    milestones = aakaar.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3, 3]).milestones
    assert [milestones[step] for step in range(4)] == [0, 1, 0, 2]
