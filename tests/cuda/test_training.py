"""Whole training loops on a GPU."""

import numpy as np
import pytest

import aakaar
from aakaar.nn import Linear
from support.reference import assert_close, read

pytestmark = pytest.mark.gpu


def fitting_a_sine(device):
    """The parameters of a small network, and a function that takes a step and gives the loss."""
    aakaar.manual_seed(0)
    points = np.linspace(-3, 3, 64, dtype=np.float32)[:, None]
    x, y = (aakaar.from_numpy(values).to(device) for values in (points, np.sin(points)))
    hidden, output = Linear(1, 16).to(device), Linear(16, 1).to(device)
    parameters = hidden.parameters() + output.parameters()
    optimizer = aakaar.optim.SGD(parameters, lr=0.05)

    def step():
        optimizer.zero_grad()
        error = output(hidden(x).tanh()) - y
        loss = (error * error).sum() / error.size
        loss.backward()
        optimizer.step()
        return loss

    return parameters, step


def test_a_sine_is_learnt_as_on_the_cpu():
    (found, step), (expected, cpu_step) = fitting_a_sine("cuda"), fitting_a_sine("cpu")
    for _ in range(300):
        loss, cpu_loss = step(), cpu_step()
    assert loss.is_cuda
    assert loss.item() < 0.02
    assert loss.item() == pytest.approx(cpu_loss.item(), rel=1e-3)
    for parameter, reference in zip(found, expected, strict=True):
        assert_close(parameter, read(reference), rtol=1e-4)


def test_steady_steps_compile_nothing_and_take_no_more_memory():
    _, step = fitting_a_sine("cuda")
    for _ in range(3):
        step()
    before = aakaar.stats()
    for _ in range(10):
        step()
    after = aakaar.stats()
    assert after.kernels_run > before.kernels_run
    assert after.kernels_compiled == before.kernels_compiled
    assert after.plans_built == before.plans_built
    assert after.bytes_in_use <= before.bytes_in_use
