"""The schedule for the gradient of a direct convolution's weight.

    for each task: a part of the boxes, by a block of a group's channels, by a block of panels
        for each box of windows
            pack its pixels                                      they stay in L2
            for each panel
                pack the result's gradient                       it stays in L1
                for each strip of taps and channels: sum a tile over the box, and add it to the sums
        turn the sums into rows of the weight

The boxes fix the order of the sums, so they follow from the sizes, and never from the hints.
"""

from __future__ import annotations

import math
from contextlib import nullcontext

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.box import Box, even_part
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.cpu.tiles import Range, choose_tile, cuts_for, share
from aakaar.codegen.microkernel import Factors, multiply
from aakaar.codegen.spans import WIDEST_SQUARE, filled, sweep, transposed
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import Call
from aakaar.ir.sizes import hint
from aakaar.rules.direct import DIRECT_WEIGHT, Direct

MOST_CELLS = 128  # whose pixels and gradients share L1
BLOCK_DEPTH, MOST_CHANNELS = 216, 96  # of a task: channels times taps, and channels alone
MOST_SUMS = 24 << 10


@schedule(DIRECT_WEIGHT)
def _schedule_direct_weight(frame: CpuFrame, call: Call) -> None:
    _WeightGradient(frame, call).run()


class _WeightGradient:
    def __init__(self, frame: CpuFrame, call: Call) -> None:
        self.frame, self.b, self.shape = frame, frame.b, call.operand_shapes[1]
        self.how: Direct = call.attribute
        self.dtype = dtype = frame.kernel.stages[0].dtype
        self.parts, outputs, self.inputs, *self.taps = map(hint, call.result_shapes[0])
        self.outputs, self.area = outputs // self.how.groups, math.prod(self.taps)
        most = max(min(BLOCK_DEPTH // self.area, MOST_CHANNELS), 1)
        divisors = [n for n in range(most // 2 + 1, most + 1) if self.inputs % n == 0]
        self.block = max(divisors, default=even_part(self.inputs, most))
        # A strip takes neighbours in scratch. Undilated, a whole row of taps lies in one line.
        self.merged = self.taps[1] if self.how.stencil.across.dilation == 1 else 1
        self.line, self.depth = self.merged * self.block, self.block * self.area
        lanes = min(frame.target.lanes(dtype), 1 << (self.outputs - 1).bit_length())
        self.tile = tile = choose_tile(frame.target, dtype, self.line, self.outputs, lanes=lanes)
        self.panels = ceil_divide(self.outputs, tile.columns)
        self.most_panels = even_part(self.panels, MOST_SUMS // (self.depth * tile.columns))

        batch, height, width, _ = self.shape
        columns = ix.lesser(width, MOST_CELLS)
        rows = ix.lesser(height, MOST_CELLS // columns)
        self.most = (ix.lesser(batch, MOST_CELLS // columns // rows), rows, columns)
        self.box = Box(frame, call, self.taps, self.most, MOST_CELLS, self.block, 1)
        self.gradients = self.b.scratch("gradients", dtype, MOST_CELLS * tile.columns)
        self.plane = (self.depth + WIDEST_SQUARE) * tile.columns  # of the sums, for each panel
        self.sums = self.b.scratch("sums", dtype, self.most_panels * self.plane)

    def run(self) -> None:
        b, width, cells = self.b, self.tile.columns, self.shape[:3]
        boxes = [*map(ceil_divide, cells, self.most)]
        outer = self.parts, self.how.groups, ceil_divide(self.inputs, self.block)
        fewest = ceil_divide(self.panels, self.most_panels)
        wanted = fewest * cuts_for(self.frame.kernel, ix.product(outer) * fewest)
        grid = (*outer, ix.lesser(wanted, self.panels))
        with self.frame.tasks(ix.product(grid)) as task:
            part, group, down, across = b.unravel(task, grid)
            panels = share(b, self.panels, across, grid[3], self.most_panels)
            with b.loop(panels.length * (self.plane // width)) as row:
                b.store(self.sums, b.index(row * width), constant(0, self.dtype, width))
            mine = share(b, total := ix.product(boxes), part, self.parts, total)
            with b.loop(mine.length) as step:
                position = b.unravel(b.named(mine.start + step, total - 1), boxes)
                ranges = [share(b, *x) for x in zip(cells, position, boxes, self.most, strict=True)]
                self.box.start(ranges)
                self.box.pack(Range(group, 1), down * self.block, self.inputs)
                with b.loop(panels.length) as panel:
                    self.pack_gradients(ranges, group, (panels.start + panel) * width)
                    self.multiply(panel * self.plane)
            with b.loop(panels.length) as panel:
                matrix, left = part * self.how.groups + group, (panels.start + panel) * width
                self.deliver(panel * self.plane, matrix, left, down * self.block)

    def pack_gradients(self, ranges: list[Range], group: Index, left: Index) -> None:
        b, width, source = self.b, self.tile.columns, self.frame.operands()[1]
        for span in sweep(b, left, self.outputs, width, width):
            with self.box.each_cell() as (number, position):
                cell = (start + at for (start, _), at in zip(ranges, position, strict=True))
                at = ix.flatten((*cell, group * self.outputs + span.start), self.shape)
                run = filled(b, b.load(source, b.index(at), span.lanes), span, width, 0)
                b.store(self.gradients, b.index(number * width), run)

    def multiply(self, corner: Index) -> None:
        b, tile, box = self.b, self.tile, self.box
        strips = ceil_divide(self.line, tile.rows)
        with b.nest((self.taps[0], self.taps[1] // self.merged, strips)) as (i, j, strip):
            first = box.tap_start((0, 0), (i, j)) + strip * tile.rows

            def factors(cell: Index) -> Factors:
                start, row = box.cell_start(cell) + first, cell * tile.columns
                lanes = range(0, tile.columns, tile.lanes)
                vectors = [b.load(self.gradients, b.index(row + n), tile.lanes) for n in lanes]
                return [b.load(box.pixels, b.index(start + n)) for n in range(tile.rows)], vectors

            for (n, vector), total in multiply(b, tile, self.dtype, box.count, factors).items():
                row = self.row_of_sums(i * self.taps[1] + j, strip * tile.rows + n)
                at = b.index(corner + row * tile.columns + vector * tile.lanes)
                b.store(self.sums, at, b.add(b.load(self.sums, at, tile.lanes), b.read(total)))

    def row_of_sums(self, tap: Index, along: Index) -> Index:
        """They are in the weight's order. What lies past the end of a line goes to a spare row."""
        b, row = self.b, along % self.block * self.area + tap + along // self.block
        if self.line % self.tile.rows == 0:
            return row
        is_inside = b.less(b.index(along), self.line)
        return b.as_index(b.select(is_inside, b.index(row), self.depth), 0, self.depth)

    def deliver(self, corner: Index, matrix: Index, left: Index, channel: Index) -> None:
        b, width, side = self.b, self.tile.columns, min(self.tile.lanes, WIDEST_SQUARE)
        length, [result] = math.gcd(self.inputs, self.block) * self.area, self.frame.results()
        runs = b.least(self.block, self.inputs - channel) // (length // self.area)
        with b.loop(width // side) as square, b.loop(runs) as run:
            for span in sweep(b, run * length, (run + 1) * length, side):
                rows = (corner + (span.start + n) * width + square * side for n in range(side))
                turned = transposed(b, [b.load(self.sums, b.index(at), side) for at in rows])
                for n, row in enumerate(turned):
                    output = left + square * side + n
                    start = ((matrix * self.outputs + output) * self.inputs + channel) * self.area
                    exists = b.less(b.index(output), self.outputs)
                    with b.when(exists) if self.outputs % width else nullcontext():
                        cut = b.shuffle(row, row, range(span.lanes)) if span.lanes < side else row
                        b.store(result, b.index(start + span.start), cut)
