"""A signal, wherever it lands in a training loop, finds parameters and state at a whole step."""

import ast
import itertools
import random
import signal
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from llvmlite.binding import ffi

import aakaar
from aakaar import nn
from aakaar.compiler import settings
from aakaar.engine import interrupts, origins
from aakaar.language import registry
from aakaar.runtime import timeline, turns
from aakaar.runtime.buffers import Buffer
from aakaar.runtime.cpu import toolchain
from support.reference import create, make, read, sample


class Training:
    def __init__(self, wrap):
        aakaar.manual_seed(0)
        self.x, self.model = make(sample((4, 3))), create(nn.Linear, 3, 2)
        self.optimizer = aakaar.optim.Adam(self.model.parameters())
        self.step = wrap(lambda: self._step())

    def _step(self):
        self.optimizer.zero_grad()
        self.model(self.x).tanh().square().mean().backward()
        self.optimizer.step()

    def state(self):
        kept = [(p, *self.optimizer.state.get(p, {}).values()) for p in self.model.parameters()]
        return [read(tensor).tobytes() for tensors in kept for tensor in tensors]


@pytest.fixture
def handle():
    """`handle(number, handler)` sets a signal's handler for the length of a test."""
    with ExitStack() as stack:
        yield lambda number, new: stack.callback(signal.signal, number, signal.signal(number, new))


def signalled(function, moment, number):
    """Send the signal at the given one of the points where Python looks for it, if there is one."""
    left = moment

    def count(frame, event, argument):
        nonlocal left
        # Python ignores an exception in closing a generator, or in a weak table's callback.
        is_finalizer = frame.f_code.co_name in ("<genexpr>", "remove", "_remove")
        if event in ("call", "c_return") and not is_finalizer and (left := left - 1) == 0:
            signal.raise_signal(number)

    try:
        sys.setprofile(count)
        function()
    finally:
        sys.setprofile(None)
    return left <= 0


@pytest.mark.cpu_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl_c", "sigterm"])
@pytest.mark.parametrize(("wrap", "stride"), [(lambda f: f, 5), (aakaar.jit, 1)], ids=["", "jit"])
def test_an_interrupt_anywhere_leaves_a_whole_step(wrap, stride, number, handle):
    handle(number, signal.default_int_handler)
    training, undisturbed = Training(wrap), Training(lambda f: f)
    for _ in range(4):
        training.step(), undisturbed.step()
    taken, missed = 0, 0
    for moment in itertools.count(1, stride):
        with suppress(KeyboardInterrupt):
            assert not signalled(training.step, moment, number), "the interrupt was lost"
            break
        assert aakaar.is_grad_enabled()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert signal.getsignal(number) is signal.default_int_handler
        if (state := training.state()) == undisturbed.state():
            missed += 1
        else:
            undisturbed.step()
            assert state == undisturbed.state(), f"at moment {moment}"
            taken += 1
        training.step(), undisturbed.step()  # so that each try has the same moments
    assert min(taken, missed) > 5


@pytest.mark.parametrize(("wrap", "stride"), [(lambda f: f, 7), (aakaar.jit, 1)], ids=["", "jit"])
def test_a_handler_that_saves_the_state_sees_a_whole_step_and_changes_none(wrap, stride, handle):
    training, undisturbed, saved = Training(wrap), Training(lambda f: f), []
    handle(signal.SIGTERM, lambda *_: saved.append(training.state()))
    for _ in range(4):
        training.step(), undisturbed.step()
    seen = set()
    for moment in itertools.count(1, stride):
        if not signalled(training.step, moment, signal.SIGTERM):
            break
        before, _, after = undisturbed.state(), undisturbed.step(), undisturbed.state()
        assert saved in ([before], [after]), f"at moment {moment}"
        assert training.state() == after, f"at moment {moment}"
        seen.add(saved.pop() == after)
    assert seen == {False, True}


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:jit.*raise_signal")
def test_a_handler_waits_for_a_call_that_jit_is_recording(handle):
    x, seen = make([1.0]), []
    handle(signal.SIGTERM, lambda *_: seen.append(x.item()))
    aakaar.jit(lambda: (x.add_(1), signal.raise_signal(signal.SIGTERM), x.add_(1)))()
    assert seen == [3.0]


@pytest.mark.cpu_only
def test_a_handler_that_raises_does_not_lose_another_signal(handle):
    seen = []
    handle(signal.SIGTERM, lambda number, _: seen.append(number))
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
        seen.append("the end")
    assert seen == ["the end", signal.SIGTERM]


@pytest.mark.cpu_only
def test_a_step_runs_in_a_thread_that_is_mistaken_for_the_main_one(monkeypatch):
    """As where Python is embedded, and another thread was the first to import `threading`."""
    training, undisturbed = Training(lambda f: f), Training(lambda f: f)
    monkeypatch.setattr(threading, "main_thread", threading.current_thread)
    thread = threading.Thread(target=training.step)
    thread.start(), thread.join(), undisturbed.step()
    assert training.state() == undisturbed.state()


@pytest.mark.cpu_only
def test_freeing_a_buffer_runs_no_python_that_could_swallow_an_interrupt():
    calls, held, buffer = [], aakaar.stats().bytes_in_use, Buffer(64)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del buffer
    sys.setprofile(None)
    assert calls == []
    assert aakaar.stats().bytes_in_use <= held


@pytest.mark.cpu_only
@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
@pytest.mark.parametrize(
    ("manager", "is_inside"),
    [
        (lambda: turns.lock, turns.lock._is_owned),
        (lambda: registry._lock, registry._lock._is_owned),
        (aakaar.no_grad, lambda: not aakaar.is_grad_enabled()),
        (lambda: aakaar.options(fuse=False), lambda: not settings.current.options.fuse),
        (lambda: aakaar.options(source_lines=True), lambda: origins.current.is_tracking),
        (aakaar.profile, lambda: timeline.listeners),
    ],
    ids=["the engine's lock", "the registry's", "no_grad", "options", "source_lines", "profile"],
)
def test_a_block_is_left_before_an_interrupt_is_caught(manager, is_inside, handle):
    """Only a real signal lands between `__enter__` and the block."""
    handle(signal.SIGALRM, signal.default_int_handler)
    delays = random.Random(0)
    manager()  # which may import something
    for _ in range(1000):
        try:
            signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-5, 1e-4))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                with manager():
                    assert is_inside()
            time.sleep(0.1)  # the signal is on its way
        except KeyboardInterrupt:
            assert not is_inside()


def may_jump_back_from_a_test(node):
    match node:
        case ast.While() | ast.Call(ast.Name("any" | "all"), [ast.GeneratorExp()]):
            return True
        case ast.For():
            return any(isinstance(inner, ast.If) for inner in ast.walk(node))
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return any(each.ifs for each in node.generators)
    return False


@pytest.mark.cpu_only
def test_no_block_that_holds_a_lock_has_a_loop_that_can_skip_its_exit():
    """From Python 3.13, Ctrl-C at such a jump leaves a `with` without calling `__exit__`."""
    found = {
        path.name
        for path in Path(aakaar.__file__).parent.rglob("*.py")
        if "lock" in (source := path.read_text())
        for block in ast.walk(ast.parse(source))
        if isinstance(block, ast.With)
        and any(ast.unparse(item.context_expr).endswith("lock") for item in block.items)
        and any(map(may_jump_back_from_a_test, ast.walk(block)))
    }
    assert not found


@pytest.mark.cpu_only
def test_an_interrupt_anywhere_in_compiling_leaves_llvmlite_to_other_threads():
    libraries = []

    def build():
        code = toolchain.object_code("define i32 @f() { ret i32 1 }", toolchain.host())
        libraries.append(toolchain.Library(code, ["f"]))

    build()
    for moment in itertools.count(1):
        with suppress(KeyboardInterrupt):
            if not signalled(build, moment, signal.SIGINT):
                break
        assert not ffi.lib._lock._lock._is_owned(), f"at moment {moment}"
    assert moment > 50


@pytest.mark.cpu_only
def test_a_handler_is_put_back_wherever_ctrl_c_lands(handle):
    handle(signal.SIGTERM, handler := lambda *_: None)
    for moment in itertools.count(1):
        with suppress(KeyboardInterrupt):
            signalled(lambda: interrupts.call_before_own_handlers(int), moment, signal.SIGINT)
            break
        assert signal.getsignal(signal.SIGTERM) is handler, f"at moment {moment}"
    assert moment > 10
