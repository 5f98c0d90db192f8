"""Learning-rate schedules against PyTorch's, and their saved state."""

import numpy as np
import pytest

import aakaar
from aakaar.optim import lr_scheduler

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore:Detected call of")]

METRICS = [5, 4, 4, 4.1, 3.9999, 4, 4, 4, 3, 3, 3, 3, 3, 3, 3, 3]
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
    "one_cycle": lambda s, o: s.OneCycleLR(o, [1, 2], total_steps=16),
    "three_phases": lambda s, o: s.OneCycleLR(
        o, 1, epochs=2, steps_per_epoch=9, anneal_strategy="linear", three_phase=True
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=[0, 0.01]),
    "rising": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 2, 0.5, "abs"),
}


def start(library, name, kind="Adam"):
    a, b = (library.zeros(1, requires_grad=True) for _ in range(2))
    optimizer = getattr(library.optim, kind)([{"params": [a]}, {"params": [b], "lr": 0.3}], lr=0.1)
    return optimizer, SCHEDULES[name](library.optim.lr_scheduler, optimizer)


def follow(optimizer, scheduler, metrics):
    history = []
    for metric in metrics:
        groups = optimizer.param_groups
        momenta = [group["betas"][0] if "betas" in group else group["momentum"] for group in groups]
        history.append([*(group["lr"] for group in groups), *scheduler.get_last_lr(), *momenta])
        scheduler.step(*[metric] * (type(scheduler).__name__ == "ReduceLROnPlateau"))
    return history


@pytest.mark.parametrize("kind", ["Adam", "SGD"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_and_momenta_are_pytorchs(torch, name, kind):
    ours, theirs = (follow(*start(library, name, kind), METRICS) for library in (aakaar, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-15)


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
