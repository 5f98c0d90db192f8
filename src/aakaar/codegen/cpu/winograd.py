"""The schedule for a convolution by Winograd's F(2x2, 3x3).

for each task: a block of squares by a block of panels
    transform each square's 4 by 4 patch                     16 matrices, which stay in L2
    for each panel of output channels
        multiply each of the 16 by its filters
        transform the products into 2 by 2 results
        make again, by the plain sum, those that are not finite
        run the epilogue
"""

from __future__ import annotations

import math

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.tiles import THREAD_COUNT, choose_tile, clamped, share, unrolling
from aakaar.codegen.frame import Points
from aakaar.codegen.microkernel import Factors, multiply
from aakaar.codegen.spans import Span, sweep
from aakaar.ir import index as ix
from aakaar.ir.dtypes import bool_, int64
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import Action
from aakaar.ir.loops import Value
from aakaar.ir.ops import Op
from aakaar.ir.sizes import hint

PATCH_BYTES = 256 << 10  # of a block's transformed patches
FEWEST_SQUARES, MOST_SQUARES = 56, 64  # in a block; each block reads all of its filters again
CACHED_FILTER_BYTES = 1 << 20  # up to here, reading them again costs little
SIDE, PLANES, TAPS = 4, 16, 3
PATCH, TRANSFORMED, FILTER = range(3)  # the stage's results


def schedule_winograd(frame: CpuFrame) -> None:
    _Winograd(frame).run()


class _Winograd:
    def __init__(self, frame: CpuFrame) -> None:
        self.frame, self.b = frame, frame.b
        self.stage = stage = frame.kernel.stages[0]
        down, across, _, _, columns, self.inputs = stage.extents
        self.grid = (stage.rows, down, across)
        self.squares = ix.product(self.grid)
        self.tile = tile = choose_tile(frame.target, stage.dtype, self.squares, columns, exact=True)
        self.strips, self.panels = ceil_divide(self.squares, tile.rows), columns // tile.columns

        fitting = PATCH_BYTES // (PLANES * hint(self.inputs) * stage.dtype.itemsize)
        if PLANES * hint(self.inputs * columns) * stage.dtype.itemsize > CACHED_FILTER_BYTES:
            fitting = max(fitting, FEWEST_SQUARES)
        self.most_strips = ceil_divide(min(max(fitting, 1), MOST_SQUARES), tile.rows)
        # One more vector in each row and plane keeps them out of each other's cache sets.
        self.pitch = round_up(self.inputs, tile.lanes) + tile.lanes
        self.patch_plane = self.most_strips * tile.rows * self.pitch + tile.lanes
        self.sum_plane = self.most_strips * tile.rows * tile.columns + tile.lanes
        self.patches = self.b.scratch("patches", stage.dtype, PLANES * self.patch_plane)
        self.sums = self.b.scratch("sums", stage.dtype, PLANES * self.sum_plane)

    def run(self) -> None:
        b, tile = self.b, self.tile
        down = ceil_divide(self.strips, self.most_strips)
        across: Index = 1
        if hint(down) == 1 < hint(self.panels):
            across = THREAD_COUNT
        else:
            down = round_up(down, THREAD_COUNT)
        with b.loop(down * across, parallel=True) as task:
            row, column = ix.unflatten(task, (down, across))
            first, strips = share(b, self.strips, row, down, self.most_strips)
            panels, top = share(b, self.panels, column, across, self.panels), first * tile.rows
            with b.loop(strips * tile.rows) as square:
                self.transform(clamped(b, top + square, self.squares, tile.rows), square)
            with b.loop(panels.length) as step:
                panel = b.named(panels.start + step, self.panels - 1)
                with b.loop(SIDE) as y, b.loop(SIDE) as x, b.loop(strips) as strip:
                    self.accumulate(y, x, strip, panel)
                with b.loop(b.least(strips * tile.rows, self.squares - top)) as square:
                    where = b.unravel(top + square, self.grid)
                    self.transform_back(where, square, panel * tile.columns)
                    self.deliver(where, square, panel * tile.columns)

    def transform(self, square: Index, row: Index) -> None:
        b, where = self.b, self.b.unravel(square, self.grid)

        def mixed(d: list[Value]) -> list[Value]:
            return [b.sub(d[0], d[2]), b.add(d[1], d[2]), b.sub(d[2], d[1]), b.sub(d[1], d[3])]

        for span in sweep(b, 0, self.inputs, self.tile.lanes):
            points = [
                [Points(self.frame, self.stage, [*where, y, x, 0, span]) for y in range(SIDE)]
                for x in range(SIDE)
            ]
            columns = [mixed([point.result(PATCH) for point in column]) for column in points]
            for y in range(SIDE):
                for x, value in enumerate(mixed([column[y] for column in columns])):
                    at = (y * SIDE + x) * self.patch_plane + row * self.pitch + span.start
                    b.store(self.patches, b.index(at), b.splat(value, span.lanes))

    def accumulate(self, y: Index, x: Index, strip: Index, panel: Index) -> None:
        b, tile, plane = self.b, self.tile, y * SIDE + x
        starts = range(0, tile.columns, tile.lanes)

        def factors(k: Index) -> Factors:
            spans = (Span(panel * tile.columns + start, tile.lanes) for start in starts)
            points = (Points(self.frame, self.stage, [0, 0, 0, y, x, span, k]) for span in spans)
            vectors = [point.result(TRANSFORMED) for point in points]
            at = plane * self.patch_plane + strip * tile.rows * self.pitch + k
            rows = range(tile.rows)
            return [b.load(self.patches, b.index(at + i * self.pitch)) for i in rows], vectors

        cells = multiply(b, tile, self.stage.dtype, self.inputs, factors, unrolling(tile))
        for (i, j), cell in cells.items():
            place = self.place(plane, strip * tile.rows + i, j * tile.lanes)
            b.store(self.sums, place, b.read(cell))

    def place(self, plane: Index, row: Index, column: Index) -> Value:
        """Where a sum lies. A square's four results take the place of its first four planes."""
        return self.b.index(plane * self.sum_plane + row * self.tile.columns + column)

    def transform_back(self, where: list[Index], row: Index, left: Index) -> None:
        b, lanes = self.b, self.tile.lanes

        def mixed(m: list[Value]) -> list[Value]:
            return [b.add(b.add(m[0], m[1]), m[2]), b.sub(b.sub(m[1], m[2]), m[3])]

        probe = b.accumulator(constant(0, self.stage.dtype, lanes))  # finite if all results are
        with b.loop(self.tile.vectors) as vector:
            places = [self.place(plane, row, vector * lanes) for plane in range(PLANES)]
            planes = [b.load(self.sums, place, lanes) for place in places]
            columns = [mixed(planes[x::SIDE]) for x in range(SIDE)]
            results = [x for y in range(2) for x in mixed([column[y] for column in columns])]
            for place, result in zip(places, results, strict=False):
                b.store(self.sums, place, result)
            b.assign(probe, b.add(b.read(probe), b.add(b.add(*results[:2]), b.add(*results[2:]))))
        with b.when(b.any(self.is_not_finite(b.read(probe)))):
            self.mend(where, row, left)

    def is_not_finite(self, x: Value) -> Value:
        return self.b.apply(Op.NOT, self.b.less(self.b.apply(Op.ABS, x), math.inf))

    def mend(self, where: list[Index], row: Index, left: Index) -> None:
        b, outputs = self.b, self.stage.image[-1]
        count = b.least(self.tile.columns, outputs - b.least(outputs, left))
        with b.loop(4) as plane, b.loop(count) as column:
            place = self.place(plane, row, column)
            with b.when(self.is_not_finite(b.load(self.sums, place))):
                total = self.plain_sum(where, plane // 2, plane % 2, left + column)
                b.store(self.sums, place, total)

    def plain_sum(self, where: list[Index], i: Index, j: Index, output: Index) -> Value:
        """It stops at a NaN, so that a network that has diverged does not slow to a crawl."""
        b, count = self.b, TAPS * TAPS * self.inputs
        total, done = (b.accumulator(constant(0, dtype)) for dtype in (self.stage.dtype, int64))
        with b.repeat(more := b.accumulator(constant(True, bool_))):
            step = b.as_index(b.read(done), 0, count - 1)
            k, y, x = b.unravel(step, (self.inputs, TAPS, TAPS))
            value = Points(self.frame, self.stage, [*where, i + y, j + x, 0, k]).result(PATCH)
            weight = Points(self.frame, self.stage, [0, 0, 0, y, x, output, k]).result(FILTER)
            b.assign(total, so_far := b.fma(value, weight, b.read(total)))
            b.assign(done, b.index(step + 1))
            is_number = b.apply(Op.EQ, so_far, so_far)
            b.assign(more, b.apply(Op.AND, is_number, b.less(b.read(done), b.index(count))))
        return b.read(total)

    def deliver(self, where: list[Index], row: Index, left: Index) -> None:
        b, frame, (image, down, across) = self.b, self.frame, where
        height, width, outputs = self.stage.image
        rows = 2 if height % 2 == 0 else b.least(2, height - 2 * down)
        columns = 2 if width % 2 == 0 else b.least(2, width - 2 * across)
        with b.loop(rows) as i, b.loop(columns) as j:
            pixel = (image * height + 2 * down + i) * width + 2 * across + j
            pixel = b.named(pixel, self.stage.rows * height * width - 1)
            with b.when(b.less(b.index(left), b.index(outputs))):
                for span in sweep(b, left, outputs, self.tile.columns, self.tile.columns):
                    place = self.place(2 * i + j, row, span.start - left)
                    value = b.load(self.sums, place, span.lanes)
                    if memory := frame.memories.get(self.stage.buffer):
                        frame.store_run(memory, pixel * outputs + span.start, value, span.mask)
                    registers = {self.stage.buffer: value}
                    frame.run_maps(frame.stages(Action.MAP), [pixel], span, registers)
