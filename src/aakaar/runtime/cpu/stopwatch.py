"""Time a plan's steps from inside its one native call.

A stopwatch is a copy of the runner's table of steps, with a step that reads the clock before,
between and after them. So the kernels run back to back, on threads as warm as when not timed.
A loop is one step.
"""

from __future__ import annotations

import array
import bisect
import ctypes
import functools
import itertools
import weakref
from collections.abc import Sequence

from aakaar.runtime import timeline
from aakaar.runtime.bound import ZERO_SLOT, BoundPlan
from aakaar.runtime.cpu import clock, code, toolchain
from aakaar.runtime.cpu.runner import Failure

_STAMP_WORDS = 8  # of a step that reads the clock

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


class Stopwatch:
    def __init__(self, table: Sequence[int], starts: Sequence[int]) -> None:
        edges, stamp = [*starts, len(table) - 2, len(table)], _library().address("stamp")
        self._stamps = array.array("q", [0] * (len(starts) + 1))
        self._table, self._starts = array.array("q"), list[int]()
        for number, (start, end) in enumerate(itertools.pairwise(edges)):
            where = self._stamps.buffer_info()[0] + 8 * number
            self._starts.append(len(self._table))
            self._table.extend((stamp, 0, 1, 1, 0, 1, ZERO_SLOT, where, *table[start:end]))
        self.address, self._key = self._table.buffer_info()[0], id(table)

    def stop(self, bound: BoundPlan, failure: Failure | None, skipped: int) -> Failure | None:
        """Announce the run. Takes the runner's result, and gives what it would be untimed."""
        begun = bisect.bisect_left(self._starts, failure.step) if failure else 0
        stamps = self._stamps[skipped : begun or None]
        timeline.announce(timeline.Run(bound, "cpu", lambda: [ns / 1e9 for ns in stamps], skipped))
        _idle[bound][self._key] = self
        return failure and failure._replace(step=failure.step - _STAMP_WORDS * begun)


# A run takes its stopwatch out, since another thread may run the same plan meanwhile.
_idle: weakref.WeakKeyDictionary[BoundPlan, dict[int, Stopwatch]] = weakref.WeakKeyDictionary()


def stopwatch_for(bound: BoundPlan, table: Sequence[int], starts: Sequence[int]) -> Stopwatch:
    """`table` is one of those that `bound` holds, and `starts` says where its steps begin."""
    return _idle.setdefault(bound, {}).pop(id(table), None) or Stopwatch(table, starts)
