"""The schedule for a write through indices.

Writes that meet at an element must keep their order, so threads share out the target, and not the
points: either each row has a part of it to itself, or each thread looks at every row, and takes
those that land in its own part.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.maps import map_spans, vector_lanes
from aakaar.codegen.cpu.tiles import THREAD_COUNT, share
from aakaar.codegen.frame import Points
from aakaar.ir import index as ix
from aakaar.ir.index import Index
from aakaar.ir.kernel import ROW, Stage, loop_name
from aakaar.ir.sizes import hint

SHORTEST_SHARED_RUN = 64  # elements, whose stores pay for every thread's look at where they go


def schedule_scatter(frame: CpuFrame) -> None:
    [stage] = stages = list(frame.kernel.stages)
    lanes = vector_lanes(frame, stages) if stage.stores_densely else 1
    with _own_rows(frame, stage) as row:
        for span in map_spans(frame, stages, 0, stage.extents[0], lanes):
            frame.run_maps(stages, [row], span, {})


@contextmanager
def _own_rows(frame: CpuFrame, stage: Stage) -> Iterator[Index]:
    b = frame.b
    if _keeps_rows_apart(stage):
        with frame.tasks(stage.rows) as row:
            yield row
    elif (start := _start_of_whole_run(stage)) is not None:
        size = frame.kernel.buffers[stage.buffer].size
        with frame.tasks(THREAD_COUNT) as task:
            first, length = share(b, size, task, THREAD_COUNT, size)
            with b.loop(stage.rows) as row:
                into = b.index(Points(frame, stage, [row, 0]).located(start) - first)
                with b.when(b.and_(b.less(-1, into), b.less(into, b.index(length)))):
                    yield row
    else:
        with frame.tasks(1), b.loop(stage.rows) as row:
            yield row


def _keeps_rows_apart(stage: Stage) -> bool:
    step = ix.stride(stage.offset, ROW)
    if step is None or step == 0:
        return False
    return ix.provably_within(stage.offset - ix.counter(ROW, stage.rows) * step, step)


def _start_of_whole_run(stage: Stage) -> Index | None:
    """Where a row is stored, if it is long, and two rows either coincide or do not overlap."""
    [width], start = stage.extents, ix.substitute(stage.offset, {loop_name(0): 0})
    suits = stage.stores_densely and hint(width) >= SHORTEST_SHARED_RUN
    return start if suits and ix.exact_quotient(start, width) is not None else None
