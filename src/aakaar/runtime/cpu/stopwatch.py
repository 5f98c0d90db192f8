"""Time a plan's steps from inside its one native call.

A stopwatch is a copy of the runner's table of steps, with a step that reads the clock before,
between and after them. So the kernels run back to back, on threads as warm as when not timed.
"""

from __future__ import annotations

import array
import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence

from aakaar.runtime import timeline
from aakaar.runtime.bound import ZERO_SLOT, BoundPlan
from aakaar.runtime.cpu import clock, code, toolchain
from aakaar.runtime.cpu.runner import STOPPED

_HEAD_WORDS = 6  # of a step; the last counts its arguments, which take three words each

# Stamps agree with time.perf_counter.
_STAMP = f"""
{clock.DECLARATION}
define void @stamp(ptr %arguments, i64 %first, i64 %end, ptr %scratch, ptr %watch) nounwind {{
  %stamp = load ptr, ptr %arguments
  {clock.READ}
  ret void
}}
"""


@functools.cache
def _library() -> toolchain.Library:
    source = f'target triple = "{toolchain.host().triple}"\n{_STAMP}'
    address = ctypes.cast(clock.FUNCTION, ctypes.c_void_p).value or 0
    object_code = code.fetch_soon(source, "the profiler's clock")[0]()
    return toolchain.Library(object_code, ["stamp"], {"clock": address})


def _steps(table: Sequence[int]) -> Iterator[Sequence[int]]:
    start = 0
    while table[start]:
        end = start + _HEAD_WORDS + 3 * table[start + _HEAD_WORDS - 1]
        yield table[start:end]
        start = end


class Stopwatch:
    def __init__(self, table: Sequence[int]) -> None:
        steps, stamp = [*_steps(table), ()], _library().address("stamp")
        self._stamps = array.array("q", [0] * len(steps))
        self._table = array.array("q")
        for number, step in enumerate(steps):
            where = self._stamps.buffer_info()[0] + 8 * number
            self._table.extend((stamp, 1, 1, 0, 0, 1, ZERO_SLOT, where, 0, *step))
        self._table.append(0)
        self.address = self._table.buffer_info()[0]

    def stop(self, bound: BoundPlan, failed: int, skipped: int) -> int:
        """Announce the run. Takes the runner's result, and gives what it would be untimed."""
        if failed == STOPPED:
            return failed
        failed //= 2
        stamps = self._stamps[skipped : failed or None]
        timeline.announce(timeline.Run(bound, "cpu", lambda: [ns / 1e9 for ns in stamps], skipped))
        return failed


_made: weakref.WeakKeyDictionary[BoundPlan, dict[int, Stopwatch]] = weakref.WeakKeyDictionary()


def stopwatch_for(bound: BoundPlan, table: Sequence[int]) -> Stopwatch:
    """`table` is one of those that `bound` holds."""
    watches = _made.setdefault(bound, {})
    return watches.get(id(table)) or watches.setdefault(id(table), Stopwatch(table))
