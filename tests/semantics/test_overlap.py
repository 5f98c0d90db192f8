"""While one thread's kernels run, others go on, and wait only for what those will write."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import aakaar
from aakaar import ir
from aakaar.compiler import compile
from aakaar.runtime import turns
from aakaar.runtime.cpu import runner
from support.reference import assert_equal, make

pytestmark = pytest.mark.cpu_only


@contextmanager
def stalled(work):
    """Another thread does `work`, and stays in its first plan until the block ends or another
    thread has to wait. Gives its future."""
    arrived, go = threading.Event(), threading.Event()

    def stall(*arguments):
        if not arrived.is_set():
            arrived.set()
            assert go.wait(30)
        return arguments[0](*arguments[1:])

    def releasing(wait):
        return lambda *arguments: (go.set(), wait(*arguments))[1]

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(runner, "unlocked", lambda *x: turns.unlocked(stall, *x))
        patch.setattr(turns, "_sit_out", releasing(turns._sit_out))
        patch.setattr(time, "sleep", releasing(time.sleep))
        future = pool.submit(work)
        future.has_held_up = go.is_set
        assert arrived.wait(30)
        try:
            yield future
        finally:
            go.set()


def warm(function, *arguments):
    jitted = aakaar.jit(function, strict=True)
    for _ in range(3):
        jitted(*arguments)
    return jitted


def doubling(x):
    """Each way to run a plan that doubles a tensor."""
    jitted, array = warm(lambda x: x * 2, x), np.zeros(4, np.float32)
    compiled = compile(ir.Function.trace(lambda x: x * 2, [ir.TensorType(aakaar.float32, (4,))]))
    return {
        "realize": lambda: (x * 2).realize(),
        "tolist": lambda: (x * 2).tolist(),
        "numpy": lambda: (x * 2).numpy(),
        "into an array": lambda: aakaar.from_numpy(array).copy_(x * 2),
        "jit": lambda: jitted(x),
        "jit of pending work": lambda: jitted(x.flip(0).flip(0).clone()),
        "compiled": lambda: compiled(np.float32(x.tolist()))[0],
    }


def test_every_way_to_run_a_plan_lets_every_other_run_meanwhile():
    ways = doubling(make(np.arange(4)).realize())
    for name, first in ways.items():
        with stalled(first) as other:
            results = [second() for second in ways.values()]
            assert not other.has_held_up(), name
        for result in (*results, other.result()):
            assert [float(x) for x in result] == [0, 2, 4, 6]


@pytest.mark.parametrize("holds_lock", [False, True])
def test_a_node_that_is_being_computed_is_waited_for_and_computed_once(holds_lock):
    x = make(np.zeros(100_000)).realize().add_(1)
    before = aakaar.stats().kernels_run
    with stalled(x.realize) as other, turns.lock if holds_lock else ThreadPoolExecutor():
        assert x.realize().tolist() == [1] * 100_000
        assert other.has_held_up()
    assert aakaar.stats().kernels_run == before + 1


def test_what_a_running_plan_reads_is_not_overwritten():
    x = make(np.ones(100_000)).realize()
    step = warm(lambda: x.add_(1))
    with stalled(lambda: x.sum().item()) as other:
        step()
        x.add_(1).realize()
        x[0] = 0
        x.numpy()[1] = 0
        assert not other.has_held_up()
    assert (other.result(), x[:3].tolist()) == (400_000, [0, 0, 6])


@pytest.mark.parametrize(
    "read",
    [lambda x: x.tolist(), lambda x: (x * 1).tolist(), lambda x: x.numpy().tolist()],
    ids=["tolist", "op", "numpy"],
)
def test_a_tensor_that_a_replay_overwrites_is_read_after_it(read):
    x = make(np.zeros(3)).realize()
    with stalled(warm(lambda: x.add_(1))):
        assert read(x) == [4] * 3


def test_a_tensor_that_a_replay_overwrites_is_copied_into_an_array_after_it():
    x, array = make(np.zeros(100_000)).realize(), np.zeros(100_000, np.float32)
    with stalled(warm(lambda: x.add_(1))):
        aakaar.from_numpy(array).copy_(x)
    assert set(array) == {4}


@pytest.mark.parametrize("is_held", [False, True])
def test_a_write_during_a_replay_comes_after_it(is_held):
    x = make(np.zeros(3)).realize()
    step = warm(lambda: x.add_(1))
    _old = x.clone() if is_held else None
    with stalled(step):
        x[1] = -1
    assert x.tolist() == [4, -1, 4]


def test_a_backward_pass_during_a_replay_of_another_adds_to_its_gradient():
    w = make(np.zeros(3), requires_grad=True)
    w.grad = make(np.zeros(3))
    step = warm(lambda: w.sum().backward())
    _old = w.grad.clone()
    with stalled(step):
        w.sum().backward()
    assert w.grad.tolist() == [5] * 3


def test_replays_that_change_the_same_state_take_turns_and_others_do_not():
    class Counter:
        def __init__(self):
            self.total = make(0.0).realize()

        def add(self, x):
            self.total = self.total + x

    one, first, second = make(1.0).realize(), Counter(), Counter()
    add = warm(Counter.add, first, one)
    add(second, one)
    with stalled(lambda: add(first, one)) as other:
        add(second, one)
        assert not other.has_held_up()
        add(first, one)
    assert (first.total.item(), second.total.item()) == (5, 2)


def test_replays_that_overlap_draw_different_numbers():
    draw = warm(lambda: aakaar.rand(3))
    aakaar.manual_seed(0)
    with stalled(draw) as other:
        drawn = [draw(), aakaar.rand(3)]
        assert not other.has_held_up()
    aakaar.manual_seed(0)
    for x in (other.result(), *drawn):
        assert x.tolist() == aakaar.rand(3).tolist()


def test_a_failed_check_is_raised_once_and_only_in_its_own_thread():
    table, x = make(np.arange(4)).realize(), make(np.zeros(2)).realize()
    good, bad = aakaar.tensor([1, 2]), aakaar.tensor([1, 7])
    x.add_((table * 1)[bad])
    with stalled(x.realize) as other:
        assert (table * 1)[good].tolist() == [1, 2]
        assert x.tolist() == [0, 0]
    with pytest.raises(IndexError, match="7"):
        other.result()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_finds_another_threads_plan_finished():
    x = make(np.zeros(100_000)).realize().add_(1)
    with stalled(x.realize):
        if not (child := os.fork()):
            os._exit(x.tolist() != [1] * 100_000)
    assert os.waitpid(child, 0)[1] == 0


def test_a_thread_that_steps_without_pause_starves_nobody():
    x, is_done = make(np.zeros(100_000)).realize(), threading.Event()
    step = warm(lambda: x.add_(1))

    def train():
        while not is_done.is_set():
            step()

    with ThreadPoolExecutor(2) as pool:
        pool.submit(train)
        try:
            for _ in range(20):
                pool.submit(x.fill_, 0).result(30)
                assert pool.submit(lambda: len(set(x.tolist()))).result(30) == 1
        finally:
            is_done.set()


def test_threads_that_share_the_workers_get_their_own_results():
    def serve(number):
        x = make(np.full((300, 300), number)).realize()
        return {square(x).item() for _ in range(30)}

    square = warm(lambda x: (x @ x).amin(), make(np.ones((300, 300))).realize())
    before = aakaar.get_num_threads()
    aakaar.set_num_threads(5)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert_equal(make([*map(list, pool.map(serve, range(3)))]), [[0], [300], [1200]])
    finally:
        aakaar.set_num_threads(before)
