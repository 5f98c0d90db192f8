"""Read a contraction's right operand line by line, where its columns are the lines of an image.

A vector that stays within a line is a dense load, and one that may cross into the next is a gather.
This serves lines of any length, symbolic ones too, so it reads only the part that a task needs.
"""

from __future__ import annotations

from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.frame import Points
from aakaar.codegen.spans import Span
from aakaar.ir import index as ix
from aakaar.ir.dtypes import int32
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import loop_name


class Lines:
    """The columns from `left` to `right`, of which there are at most `room`, in lines of `run`."""

    def __init__(self, frame: CpuFrame, run: Index, left: Index, right: Index, room: int) -> None:
        self.frame, self.b, self.run, self.left, self.right = frame, frame.b, run, left, right
        stage = frame.kernel.stages[0]
        rows, columns, depth = stage.extents
        self.total, self.lanes = columns // run, frame.target.lanes(stage.dtype)
        column = ix.counter(loop_name(3), self.total) * run + ix.counter(loop_name(1), run)
        self.stage = stage.reindexed(
            {loop_name(1): column}, stage.rows, rows, run, depth, self.total
        )
        self.memory = self.b.scratch("lines", stage.dtype, room + 2 * self.lanes)
        self.origin = left - self.lanes  # a vector may begin before `left`, or end after `right`

    def fill(self, batch: Index, k: Index) -> None:
        """Compute row `k` of the operand. Column j is then at `j - origin` in `memory`."""
        b, run, lanes = self.b, self.run, self.lanes
        first = b.named(self.left // run, self.total)
        with b.loop(b.named(ceil_divide(self.right, run) - first, self.total)) as turn:
            line = b.named(first + turn, self.total - 1)
            start = line * run

            def copy(span: Span) -> None:
                value = Points(self.frame, self.stage, [batch, 0, span, k, line]).result(1)
                b.store(
                    self.memory, b.index(start + span.start - self.origin), b.splat(value, lanes)
                )

            with b.when(b.less(b.index(run), lanes)):
                copy(
                    Span(
                        0, lanes, b.less(b.lane_numbers(lanes, int32), b.cast(b.index(run), int32))
                    )
                )
            with b.when(b.less(lanes - 1, b.index(run))):
                low = b.named(self.left - b.least(self.left, start), run)
                high = b.least(run, b.named(self.right - start, self.total * run))
                with b.loop(ceil_divide(b.named(high - low, run), lanes)) as step:
                    # The last vector of a line slides back, and so needs no mask.
                    copy(Span(b.least(b.named(run - lanes, run), low + step * lanes), lanes))
