"""The schedule for a convolution by Winograd's F(2x2, 3x3).

for each task: a block of squares by a block of panels
    transform each square's 4 by 4 patch                     16 matrices, which stay in L2
    for each panel of output channels
        multiply each of the 16 by its filters
        transform the products into 2 by 2 results, and run the epilogue on them
"""

from __future__ import annotations

from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.packing import clamped
from aakaar.codegen.cpu.tiles import choose_tile, multiply
from aakaar.codegen.frame import Points
from aakaar.codegen.spans import Span, sweep
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import Action
from aakaar.ir.loops import THREADS, Value
from aakaar.ir.sizes import hint

PATCH_BYTES = 256 << 10  # of a block's transformed patches
FEWEST_SQUARES, MOST_SQUARES = 56, 64  # in a block; each block reads all of its filters again
CACHED_FILTER_BYTES = 1 << 20  # up to here, reading them again costs little
SIDE, PLANES = 4, 16


def schedule_winograd(frame: CpuFrame) -> None:
    _Winograd(frame).run()


class _Winograd:
    def __init__(self, frame: CpuFrame) -> None:
        self.frame, self.b = frame, frame.b
        self.stage = stage = frame.kernel.stages[0]
        down, across, _, _, columns, self.inputs = stage.extents
        self.grid = (stage.rows, down, across)
        self.squares = ix.product(self.grid)
        self.tile = tile = choose_tile(frame.target, stage.dtype, self.squares, columns, True)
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
        b, tile, threads = self.b, self.tile, ix.of(ix.Symbol(THREADS, 1, []))
        down = ceil_divide(self.strips, self.most_strips)
        across: Index = 1
        if hint(down) == 1 < hint(self.panels):
            across = threads
        else:
            down = round_up(down, threads)
        with b.loop(down * across, parallel=True) as task:
            row, column = b.unravel(task, (down, across))
            first, end = (b.named(n * self.strips // down, self.strips) for n in (row, row + 1))
            left, right = (
                b.named(n * self.panels // across, self.panels) for n in (column, column + 1)
            )
            strips, top = b.named(end - first, self.most_strips), first * tile.rows
            with b.loop(strips * tile.rows) as square:
                self.transform(clamped(b, top + square, self.squares, tile.rows), square)
            with b.loop(b.named(right - left, self.panels)) as step:
                panel = b.named(left + step, self.panels - 1)
                with b.loop(SIDE) as y, b.loop(SIDE) as x, b.loop(strips) as strip:
                    self.accumulate(y, x, strip, panel)
                with b.loop(b.least(strips * tile.rows, self.squares - top)) as square:
                    self.finish(top + square, square, panel)

    def transform(self, square: Index, row: Index) -> None:
        b, where = self.b, self.b.unravel(square, self.grid)

        def mixed(d: list[Value]) -> list[Value]:
            return [b.sub(d[0], d[2]), b.add(d[1], d[2]), b.sub(d[2], d[1]), b.sub(d[1], d[3])]

        for span in sweep(b, 0, self.inputs, self.tile.lanes):
            points = [
                [Points(self.frame, self.stage, [*where, y, x, 0, span]) for y in range(SIDE)]
                for x in range(SIDE)
            ]
            columns = [mixed([point.result() for point in column]) for column in points]
            for y in range(SIDE):
                for x, value in enumerate(mixed([column[y] for column in columns])):
                    at = (y * SIDE + x) * self.patch_plane + row * self.pitch + span.start
                    b.store(self.patches, b.index(at), b.splat(value, span.lanes))

    def accumulate(self, y: Index, x: Index, strip: Index, panel: Index) -> None:
        b, tile, plane = self.b, self.tile, y * SIDE + x
        starts = range(0, tile.columns, tile.lanes)

        def factors(k: Index) -> tuple[list[Value], list[Value]]:
            spans = (Span(panel * tile.columns + start, tile.lanes) for start in starts)
            points = (Points(self.frame, self.stage, [0, 0, 0, y, x, span, k]) for span in spans)
            vectors = [point.result(1) for point in points]
            at = plane * self.patch_plane + strip * tile.rows * self.pitch + k
            rows = range(tile.rows)
            return [b.load(self.patches, b.index(at + i * self.pitch)) for i in rows], vectors

        cells = multiply(b, tile, self.stage.dtype, self.inputs, factors, self.inputs)
        for (i, j), cell in cells.items():
            at = plane * self.sum_plane + (strip * tile.rows + i) * tile.columns + j * tile.lanes
            b.store(self.sums, b.index(at), b.read(cell))

    def finish(self, square: Index, row: Index, panel: Index) -> None:
        b, frame, tile = self.b, self.frame, self.tile
        (height, width, outputs), (image, down, across) = (
            self.stage.image,
            b.unravel(square, self.grid),
        )

        def mixed(m: list[Value]) -> list[Value]:
            return [b.add(b.add(m[0], m[1]), m[2]), b.sub(b.sub(m[1], m[2]), m[3])]

        def place(plane: Index, column: Index) -> Value:
            return b.index(plane * self.sum_plane + row * tile.columns + column)

        with b.loop(tile.vectors) as vector:
            planes = [
                b.load(self.sums, place(n, vector * tile.lanes), tile.lanes) for n in range(PLANES)
            ]
            columns = [mixed(planes[x::SIDE]) for x in range(SIDE)]
            for y in range(2):
                for x, value in enumerate(mixed([column[y] for column in columns])):
                    b.store(self.sums, place(2 * y + x, vector * tile.lanes), value)

        rows, count = (
            2 if n % 2 == 0 else b.least(2, n - 2 * at)
            for n, at in ((height, down), (width, across))
        )
        with b.loop(rows) as i, b.loop(count) as j:
            pixel = (image * height + 2 * down + i) * width + 2 * across + j
            pixel = b.named(pixel, self.stage.rows * height * width - 1)
            with b.when(b.less(b.index(panel * tile.columns), b.index(outputs))):
                for span in sweep(b, panel * tile.columns, outputs, tile.columns, tile.columns):
                    value = b.load(
                        self.sums, place(2 * i + j, span.start - panel * tile.columns), span.lanes
                    )
                    if memory := frame.memories.get(self.stage.buffer):
                        frame.store_run(memory, pixel * outputs + span.start, value, span.mask)
                    frame.run_maps(
                        frame.stages(Action.MAP), [pixel], span, {self.stage.buffer: value}
                    )
