"""Interrupts, late errors and transfers leave a GPU's tensors as eager execution would."""

import signal

import numpy as np
import pytest

import aakaar
from aakaar.runtime.cuda.gpu import Gpu
from support.reference import assert_close, assert_equal, make

pytestmark = pytest.mark.gpu


def interrupt_after(monkeypatch, method):
    original = getattr(Gpu, method)

    def interrupting(*arguments):
        original(*arguments)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Gpu, method, interrupting)


def test_an_interrupt_between_launches_applies_each_write_once():
    x, y = make(np.ones(37)), make(np.ones((3, 41)))
    x += 1
    y += 1
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, "launch")
        aakaar.realize(x, y)
    assert_equal(x, np.full(37, 2))
    assert_equal(y, np.full((3, 41), 2))


def test_an_interrupt_while_a_failure_is_found_leaves_the_gpu_usable():
    x = make([1, 2, 3])
    x[make([7], "int64")] = 9
    x.realize()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, "download_after")
        x.numpy()
    assert_equal(x * 10, [10, 20, 30])


def test_a_step_that_raises_an_earlier_error_is_not_taken():
    make([1])[make([4], "int64")].realize()
    w = make([1], requires_grad=True)
    w.grad = make([1])
    optimizer = aakaar.optim.SGD([w], lr=0.25)
    with pytest.raises(IndexError):
        optimizer.step()
    optimizer.step()
    assert_equal(w, [0.75])


def test_a_first_step_that_fails_late_leaves_no_momentum():
    w = make([1, 1], requires_grad=True)
    optimizer = aakaar.optim.SGD([w], lr=0.5, momentum=0.9, dampening=0.5)
    w[make([5], "int64")].sum().backward()
    optimizer.step()
    with pytest.raises(IndexError):
        w.numpy()
    optimizer.zero_grad()
    w.sum().backward()
    optimizer.step()
    assert_close(w, [0.5, 0.5])


def test_a_transfer_keeps_the_layout_and_its_gradient():
    x = aakaar.tensor([[1.0, 2, 3], [4, 5, 6]], requires_grad=True)
    moved = x.t().cuda()
    assert moved.stride() == (1, 3)
    (moved * make([[1, 2], [3, 4], [5, 6]]) * aakaar.tensor(2.0)).sum().backward()
    assert_equal(x.grad, [[2, 6, 10], [4, 8, 12]])


def test_a_sparse_view_is_gathered_before_it_is_fetched(monkeypatch):
    values, fetched, download = np.arange(512.0 * 256).reshape(512, 256), [], Gpu.download
    x = make(values)
    monkeypatch.setattr(
        Gpu, "download", lambda *args: fetched.append(args[1].nbytes) or download(*args)
    )
    assert_equal(x[:, 3], values[:, 3])
    assert fetched == [512 * 4]


@pytest.mark.parametrize("spelling", [0, "cuda:0", aakaar.device("cuda"), aakaar.device(0)])
def test_every_spelling_of_a_device_works(spelling):
    assert aakaar.ones(1).to(spelling).device == "cuda:0"
    assert aakaar.zeros_like(aakaar.ones(1), device=spelling).is_cuda
    assert aakaar.nn.Linear(1, 1).cuda(spelling).weight.is_cuda
    assert aakaar.cuda.get_device_name(spelling) == aakaar.cuda.get_device_name()
