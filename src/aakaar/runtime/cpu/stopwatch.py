"""Time a plan's steps from inside its one native call.

A stopwatch is a copy of the runner's table of steps, with a step that reads the clock before,
between and after them. So the kernels run back to back, on threads as warm as when not timed.
"""

from __future__ import annotations

import array
import ctypes
import functools
import sys
import weakref
from collections.abc import Iterator, Sequence

from aakaar.runtime import timeline
from aakaar.runtime.bound import ZERO_SLOT, BoundPlan
from aakaar.runtime.cpu import code, toolchain

_HEAD_WORDS = 5  # of a step; the last counts its arguments, which take three words each

# CPython's own counter, which needs no GIL, so that stamps agree with time.perf_counter.
if sys.version_info >= (3, 13):
    _CLOCK, _RESULT = "PyTime_PerfCounterRaw", "i32 @clock(ptr)"
    _READ = "call i32 @clock(ptr %stamp)"
else:
    _CLOCK, _RESULT = "_PyTime_GetPerfCounter", "i64 @clock()"
    _READ = "%now = call i64 @clock()\n  store i64 %now, ptr %stamp"

_STAMP = f"""
declare {_RESULT}
define void @stamp(ptr %arguments, i64 %first, i64 %end, ptr %scratch) nounwind {{
  %stamp = load ptr, ptr %arguments
  {_READ}
  ret void
}}
"""


@functools.cache
def _library() -> toolchain.Library:
    source = f'target triple = "{toolchain.host().triple}"\n{_STAMP}'
    clock = ctypes.cast(getattr(ctypes.pythonapi, _CLOCK), ctypes.c_void_p).value or 0
    object_code = code.fetch_soon(source, "the profiler's clock")[0]()
    return toolchain.Library(object_code, ["stamp"], {"clock": clock})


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
            self._table.extend((stamp, 1, 1, 0, 1, ZERO_SLOT, where, 0, *step))
        self._table.append(0)
        self.address = self._table.buffer_info()[0]

    def stop(self, bound: BoundPlan, failed: int, skipped: int) -> int:
        """Announce the run. Takes the runner's result, and gives what it would be untimed."""
        failed //= 2
        stamps = self._stamps[skipped : failed or None]
        timeline.announce(timeline.Run(bound, "cpu", lambda: [ns / 1e9 for ns in stamps], skipped))
        return failed


_made: weakref.WeakKeyDictionary[BoundPlan, dict[int, Stopwatch]] = weakref.WeakKeyDictionary()


def stopwatch_for(bound: BoundPlan, table: Sequence[int]) -> Stopwatch:
    """`table` is one of those that `bound` holds."""
    watches = _made.setdefault(bound, {})
    return watches.get(id(table)) or watches.setdefault(id(table), Stopwatch(table))
