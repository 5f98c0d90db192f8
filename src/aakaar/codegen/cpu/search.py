"""Binary search, for a vector of values at a time, whose probes then wait for memory together."""

from __future__ import annotations

from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.ordering import search
from aakaar.ir.dtypes import int32
from aakaar.ir.kernel import Call
from aakaar.rules.searching import SEARCH


@schedule(SEARCH)
def _schedule_search(frame: CpuFrame, call: Call) -> None:
    [(lines, count)] = call.result_shapes
    for line, span in frame.spans(lines, count, 2 * frame.target.lanes(int32)):
        search(frame, call, line, span)
