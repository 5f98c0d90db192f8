"""The programs of test_long_plans.py. Most would run for hours if Ctrl-C did not stop them."""

import _thread
import functools
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import aakaar
import aakaar.language as ol
from aakaar import ir
from aakaar.compiler import compile
from aakaar.rules.loops import scan
from aakaar.runtime.turns import unlocked

F = aakaar.nn.functional


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@contextmanager
def once_running(action):
    """Call `action` on another thread, once this one has stayed in a plan's native call."""
    main = threading.get_ident()

    def act():
        seen = 0
        while seen < 3:
            time.sleep(0.005)
            seen = seen + 1 if sys._current_frames()[main].f_code is unlocked.__code__ else 0
        action()

    threading.Thread(target=act, daemon=True).start()
    yield


@contextmanager
def stopped(action=press_ctrl_c):
    with pytest.raises(KeyboardInterrupt), once_running(action):
        yield
    assert (aakaar.ones(1 << 20) * 2).sum().item() == 1 << 21  # every thread still works


@aakaar.kernel
def wait_for(flag: ol.ptr, out: ol.ptr):
    """Only the last block spins, which is a worker's first, so the caller has nothing to do."""
    while ol.get_bid_x() == ol.get_gdim_x() - 1 and ol.atomic_add(0, flag, 0) == 0:
        pass
    out[0] = 1


@aakaar.kernel
def count(out: ol.ptr):
    total = 0.0
    for i in range(1000):
        total = total * 0.5 + i
    if total < 0:
        out[0] = total


def vast(*shape):
    return aakaar.tensor(0.5).expand(shape)


def launched(kernel, *arguments, **grid):
    out = aakaar.zeros(1)
    kernel(*arguments, out, **grid)
    return out


def many_kernels():
    x = aakaar.eye(256).realize()
    for _ in range(100):
        x = x @ x + vast(256, 256, 1 << 17).mul(x[..., None]).sin().sum(2)
    return x


ENDLESS = {
    "many tasks": lambda: aakaar.zeros(10**13).sum(),
    "columns": lambda: vast(1 << 29, 64).mul(aakaar.arange(64)).tan().tan().sum(0),
    "many kernels": many_kernels,
    "one deep product": lambda: vast(8, 1 << 38) @ vast(1 << 38, 32),
    "attention": lambda: F.scaled_dot_product_attention(
        vast(1, 1, 32, 16), vast(1, 1, 1 << 36, 16), vast(1, 1, 1 << 36, 16)
    ),
    "a loop without end": lambda: launched(wait_for, aakaar.zeros(1).int(), grid=1, block=1),
    "the last block": lambda: launched(wait_for, aakaar.zeros(1).int(), grid=64, block=1),
    "many blocks": lambda: launched(count, grid=1 << 30, block=64),
}


def endless_plans_stop():
    for threads in (1, 3):
        aakaar.set_num_threads(threads)
        for name, program in ENDLESS.items():
            print(name, threads, file=sys.stderr)
            with stopped():
                program().realize()
    types = [ir.TensorType(aakaar.float32, ())]
    turning = compile(ir.Function.trace(lambda x: scan(lambda h: h + 1, [x], count=1 << 50), types))
    with stopped():
        turning(np.zeros((), np.float32))


def interrupt_main_stops_a_plan():
    with stopped(_thread.interrupt_main):  # as IDLE does, and Jupyter on Windows
        ENDLESS["columns"]().realize()


def a_profiled_plan_stops():
    with stopped(), aakaar.profile():
        ENDLESS["columns"]().realize()


def slow(x, column):
    """Half the sum of `x`, from a plan that outlasts the first looks for Ctrl-C."""
    return (column * x).tan().amax(0).atan().sum().round()


def slow_column():
    """Long enough for `slow` to take most of a second on one thread."""
    aakaar.set_num_threads(1)
    x, length, seconds = aakaar.ones(16).realize(), 1 << 22, []
    for _ in range(4):  # the first compiles, and a busy machine may slow any
        start = time.thread_time()
        (vast(length, 1) * x).tan().amax(0).realize()
        seconds.append(time.thread_time() - start)
    return vast(int(length * 0.8 / min(seconds)), 1)


def prepared(wrap):
    """A tensor of ones, and a step that takes long before it adds 8 to it."""
    column = slow_column()
    x, total = aakaar.ones(16).realize(), aakaar.ones(1000).realize()

    def step():
        total.add_(slow(x, column))
        aakaar.realize(total)

    return total, wrap(step)


def a_stopped_plan_can_run_again():
    total, step = prepared(lambda f: f)
    before = aakaar.stats().kernels_run
    with pytest.raises(KeyboardInterrupt), once_running(press_ctrl_c):
        step()
    assert aakaar.stats().kernels_run == before
    assert total.tolist() == [9.0] * 1000  # the write was left pending, and is made once
    assert aakaar.stats().kernels_run > before


def a_stopped_replay_changes_nothing():
    total, step = prepared(functools.partial(aakaar.jit, strict=True))
    step(), step()
    with stopped():
        step()
    assert total.tolist() == [17.0] * 1000


def a_replay_never_leaves_half_a_gradient():
    w, places = aakaar.ones(1024, requires_grad=True), aakaar.zeros(1024, 1).realize()
    times = aakaar.zeros(1 << 19).realize()
    aakaar.set_num_threads(1)

    @aakaar.jit(strict=True)
    def step(x):
        w.grad = None
        (w[:, None] * (places + x + times).sin().sin()).sum().backward()

    for _ in range(3):
        step(aakaar.tensor([1.0]))
    with stopped():
        step(aakaar.tensor([-1.0]))
    assert len(set(w.grad.tolist())) == 1 and w.grad[0] != 0


def a_replay_stops_though_another_signal_has_a_handler():
    signal.signal(signal.SIGTERM, lambda *_: None)
    a_stopped_replay_changes_nothing()


def a_count_of_steps_does_not_make_a_plan_finish():
    w = aakaar.ones(64, requires_grad=True)
    optimizer = aakaar.optim.Adam([w])
    w.sum().backward()
    optimizer.step()
    (w * ENDLESS["columns"]()).sum().backward()
    with stopped():
        optimizer.step()


def a_plan_that_has_overwritten_a_tensor_finishes():
    column = slow_column()
    x = aakaar.ones(16, 1000).realize()
    x[:, 0] = -1
    result = slow(x[:, 0], column)
    with pytest.raises(KeyboardInterrupt), once_running(press_ctrl_c):
        aakaar.realize(x, result)
    before = aakaar.stats().kernels_run
    assert (result.item(), x.tolist()[5][:2]) == (-8, [-1, 1])
    assert aakaar.stats().kernels_run == before


def ctrl_c_does_not_wait_with_another_signal():
    seen = []
    signal.signal(signal.SIGTERM, handler := lambda number, _: seen.append(number))
    with stopped(lambda: (os.kill(os.getpid(), signal.SIGTERM), press_ctrl_c())):
        ENDLESS["columns"]().realize()
    assert seen == [signal.SIGTERM] and signal.getsignal(signal.SIGTERM) is handler
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def a_programs_own_handler_of_ctrl_c_waits():
    (total, step), seen = prepared(lambda f: f), []
    signal.signal(signal.SIGINT, lambda *_: seen.append(total.tolist()))
    with once_running(press_ctrl_c):
        step()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert seen == [[9.0] * 1000]
