"""Python threads and forked children."""

import gc
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import aakaar
from aakaar.runtime.cpu.executable import Executable
from support.reference import assert_equal, make

WORKERS = 4


def in_threads(work):
    """Run `work(number)` in several threads that start together, and return the results."""
    gate = threading.Barrier(WORKERS)

    def run(number):
        gate.wait(30)
        return work(number)

    with ThreadPoolExecutor(WORKERS) as pool:
        return list(pool.map(run, range(WORKERS), timeout=120))


def test_threads_read_one_pending_write_and_apply_it_once():
    x = make(np.zeros(100_000))
    for step in range(1, 11):
        x.add_(1)
        assert in_threads(lambda _: x.amax().item()) == [step] * WORKERS


def test_threads_run_one_plan_on_their_own_data():
    def work(number):
        x = make(np.full((200, 200), number))
        return {((x @ x) @ x).amin().item() for _ in range(10)}

    assert in_threads(work) == [{number**3 * 40_000} for number in range(WORKERS)]


def test_threads_compile_and_differentiate_at_once():
    shared = make([2, 3]).square()

    def work(number):
        w = make(np.ones((number + 2, 2)), requires_grad=True)
        (w ** (number + 1) * shared).sum().backward()
        return w.grad[-1].tolist()

    for number, row in enumerate(in_threads(work), 1):
        assert row == pytest.approx([4 * number, 9 * number])


def _trade(a, b):
    kept = b.clone()
    b.copy_(a * 8)
    a.copy_(kept / 8)


def _give_away(a, b):
    result = -a
    a.fill_(1)
    return result


def _count_up(a, b):
    a.copy_(a.flip(0) + 1)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("function", "after"), [(_trade, 1), (_give_away, 1), (_count_up, 4)])
def test_a_thread_that_copies_a_tensor_during_a_replay_gets_that_step(function, after, monkeypatch):
    a, b, step = make(np.ones(40)), make(np.full(40, 8)), aakaar.jit(function)
    copies, run = [], Executable.run
    step(a, b), step(a, b)
    with monkeypatch.context() as patch:
        patch.setattr(
            Executable,
            "run",
            lambda *x: (copies.extend(in_threads(lambda _: a.clone())), run(*x))[1],
        )
        step(a, b)
    step(a, b), step(a, b)
    assert copies[0].tolist() == [after] * 40


@pytest.mark.cpu_only
def test_the_collector_stays_on_when_another_threads_pause_ends_as_ours_begins(monkeypatch):
    w = make([1.0], requires_grad=True)
    w.sum().backward()
    for work in (aakaar.optim.SGD([w], lr=1).step, aakaar.jit(lambda: w * 2)):
        with monkeypatch.context() as patch:
            patch.setattr(gc, "isenabled", lambda: False)
            work()
        is_on = gc.isenabled()
        gc.enable()
        assert is_on


def test_grad_mode_belongs_to_its_thread():
    inside, x = threading.Barrier(WORKERS), make([1], requires_grad=True)

    def work(number):
        inherited = aakaar.is_grad_enabled()
        with aakaar.set_grad_enabled(number % 2 == 0):
            inside.wait(30)
            tracked = (x * 2).requires_grad
            inside.wait(30)
        return inherited, tracked

    with aakaar.no_grad():
        assert in_threads(work) == [(True, True), (True, False)] * 2


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.cpu_only
def test_forked_children_run_large_kernels_and_compile_new_ones():
    x = make(np.full((700, 700), 3))
    assert_equal((x * x).sum(0), np.full(700, 6300))
    pending = x + 1

    def work():
        assert_equal((x * x).sum(0), np.full(700, 6300))
        assert_equal((pending @ x).amin(1), np.full(700, 8400))
        assert_equal(x.zero_().sum(), 0)

    children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
    try:
        for child in children:
            child.start()
        for child in children:
            child.join(60)
        assert [child.exitcode for child in children] == [0, 0]
    finally:
        for child in children:
            if child.is_alive():
                child.kill()
    work()
