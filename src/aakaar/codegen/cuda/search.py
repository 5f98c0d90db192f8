"""Binary search, by a thread for each value."""

from __future__ import annotations

from aakaar.codegen.cuda.frame import CudaFrame, schedule
from aakaar.codegen.ordering import search
from aakaar.codegen.spans import Span
from aakaar.ir.kernel import Call
from aakaar.rules.searching import SEARCH


@schedule(SEARCH)
def _schedule_search(frame: CudaFrame, call: Call) -> None:
    [(lines, count)] = call.result_shapes
    with frame.items(lines * count) as item:
        line, at = frame.b.unravel(item, (lines, count))
        search(frame, call, line, Span(at))
