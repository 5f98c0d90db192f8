"""A convolution's weight, as it lies. For the input's gradient, its channels change roles."""

from __future__ import annotations

import math

from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.maps import CACHE_LINE_ELEMENTS
from aakaar.codegen.spans import Span, filled, transposed
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Value
from aakaar.ir.sizes import hint

UNCACHED = 1 << 17  # elements from which a weight is unlikely to be in a core's own cache


class Weight:
    def __init__(self, frame: CpuFrame, call: Call) -> None:
        self.b, self.memory = frame.b, frame.operands()[1]
        self.is_transposed: bool = call.attribute.is_transposed
        first, second, *self.taps = shape = [hint(n) for n in call.operand_shapes[1]]
        sizes: tuple[int, int] = first // call.attribute.groups, second
        self.outputs, self.inputs = sizes[::-1] if self.is_transposed else sizes  # of a group
        self.area, self.size = math.prod(self.taps), math.prod(shape)

    def offset(self, group: Index, output: Index, channel: Index) -> Index:
        """Where a filter's taps start."""
        if self.is_transposed:
            return ((group * self.inputs + channel) * self.outputs + output) * self.area
        return ((group * self.outputs + output) * self.inputs + channel) * self.area

    def turned(self, starts: list[Index], span: Span) -> list[Value]:
        """For each element of a span from the starts, a vector with a lane for each start."""
        b, side = self.b, len(starts)
        runs = (b.load(self.memory, b.index(start + span.start), span.lanes) for start in starts)
        return transposed(b, [filled(b, run, span, side, 0) for run in runs])[: span.lanes]

    def prefetch(
        self, start: Index, outputs: int, channels: int, turn: Index, turns: int, most: int
    ) -> None:
        """For one of some turns, its share of a block of filters, up to the `most` cache lines."""
        if self.size < UNCACHED:
            return
        b, runs, length, step = self.b, outputs, channels, self.offset(0, 1, 0)
        if self.is_transposed:
            runs, length, step = channels, outputs, self.offset(0, 0, 1)
        lines = ceil_divide(length * self.area, CACHE_LINE_ELEMENTS)
        count = min(ceil_divide(runs * lines, turns), most)
        first = b.least(runs * lines, turn * count)
        with b.loop(count) as n:
            line = b.named(first + n, runs * lines + count)
            at = start + line // lines * step + line % lines * CACHE_LINE_ELEMENTS
            b.prefetch(self.memory, b.index(at), to_l2=True)
