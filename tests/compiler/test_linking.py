"""Kernels compile side by side, and one whose wait fails is compiled again when next wanted."""

import pytest
from engine.harness import given, start_cold

from aakaar.compiler import linking, settings
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.cpu_backend import CpuBackend
from support.reference import assert_close, read

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def events(monkeypatch):
    """Each start and each wait, from a cold start. A wait raises any error that comes first."""
    found, load_soon = [], CpuBackend.load_soon

    def watched(backend, source, name):
        def wait():
            if isinstance(found[0], BaseException):
                raise found.pop(0)
            found.append("wait")
            return finish()

        finish = load_soon(backend, source, name)
        found.append("start")
        return wait

    start_cold()
    monkeypatch.setattr(linking, "_kernels", BoundedCache(linking.CACHED_KERNELS))
    monkeypatch.setattr(linking, "_under_way", {})
    monkeypatch.setattr(CpuBackend, "load_soon", watched)
    return found


def test_no_plan_of_one_op_is_waited_for_before_the_next_has_begun(events):
    x = given(5)
    with settings.overridden(op_by_op=True):
        assert_close((-x).abs(), abs(read(x)))
    assert events == ["start", "start", "wait", "wait"]


@pytest.mark.parametrize("op_by_op", [False, True])
def test_an_interrupted_wait_is_made_again(events, op_by_op):
    x = given(5, 3)
    y = (x - x.sum(0)).cumsum(0)
    events.append(KeyboardInterrupt())
    with settings.overridden(op_by_op=op_by_op):
        with pytest.raises(KeyboardInterrupt):
            y.realize()
        assert_close(y, (read(x) - read(x).sum(0)).cumsum(0))
