"""Ctrl-C, wherever it lands in a training loop, leaves the parameters and state at a whole step."""

import signal
import sys

import pytest

import aakaar
from aakaar import nn
from aakaar.runtime.buffers import Buffer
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


def interrupted(function, moment):
    """Press Ctrl-C at the given one of the points where Python looks for it, if there is one."""
    left = moment

    def count(frame, event, argument):
        nonlocal left
        # Python ignores an exception in a finalizer, and closing a generator is one.
        is_finalizer = frame.f_code.co_name in ("__del__", "<genexpr>", "remove")
        if event in ("call", "c_return") and not is_finalizer and (left := left - 1) == 0:
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(count)
        function()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert left > 0, "the interrupt was lost"
    return False


@pytest.mark.cpu_only
@pytest.mark.parametrize(("wrap", "stride"), [(lambda f: f, 5), (aakaar.jit, 1)], ids=["", "jit"])
def test_an_interrupt_anywhere_leaves_a_whole_step(wrap, stride):
    training, undisturbed = Training(wrap), Training(lambda f: f)
    for _ in range(4):
        training.step(), undisturbed.step()
    moment, taken, missed = 1, 0, 0
    while interrupted(training.step, moment):
        assert aakaar.is_grad_enabled()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if (state := training.state()) == undisturbed.state():
            missed += 1
        else:
            undisturbed.step()
            assert state == undisturbed.state(), f"at moment {moment}"
            taken += 1
        moment += stride
    assert min(taken, missed) > 5


@pytest.mark.cpu_only
def test_freeing_a_buffer_runs_no_python_that_could_swallow_an_interrupt():
    calls, held, buffer = [], aakaar.stats().bytes_in_use, Buffer(64)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del buffer
    sys.setprofile(None)
    assert calls == []
    assert aakaar.stats().bytes_in_use <= held
