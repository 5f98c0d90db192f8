"""The schedule for a convolution by Winograd's F(2x2, 3x3).

    for each task: a block of squares by a block of panels
        for each panel of output channels
            unless all their filters have zeros
                transform each square's 4 by 4 patch             16 matrices, which stay in L2
                multiply each of the 16 by its filters
                transform the products into 2 by 2 results
            if any result is missing or not finite
                copy the patches as they are
                multiply them directly: 9 taps for each of the 4 results
                add up the taps of those results
            run the epilogue

Both ways are turns of one loop, so that the microkernel is compiled once. Which way a result comes
from depends on its own window and filter alone, and never on the tile or the task.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.tiles import THREAD_COUNT, Range, choose_tile, clamped, share, unrolling
from aakaar.codegen.frame import Points
from aakaar.codegen.microkernel import Factors, multiply
from aakaar.codegen.spans import Span, sweep
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import bool_, int32, int64
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import PANEL, Load, loop_name
from aakaar.ir.loops import Memory, Value
from aakaar.ir.sizes import hint

PATCH_BYTES = 256 << 10  # of a block's transformed patches
FEWEST_SQUARES, MOST_SQUARES = 56, 64  # in a block; each block reads all of its filters again
CACHED_FILTER_BYTES = 1 << 20  # up to here, reading them again costs little
SIDE, PLANES, TAPS, RESULTS = 4, 16, 3, 4
DIRECT_PRODUCTS = TAPS * TAPS * RESULTS
SUM_PLANES = RESULTS + DIRECT_PRODUCTS
PATCH, TRANSFORMED, FILTER = range(3)  # the stage's results
FAST, DIRECT, NEITHER = range(3)  # the ways to make results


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
        self.strips = ceil_divide(self.squares, tile.rows)
        self.panels = ceil_divide(stage.image[-1], tile.columns)  # none holds only padding

        fitting = PATCH_BYTES // (PLANES * hint(self.inputs) * stage.dtype.itemsize)
        if PLANES * hint(self.inputs * columns) * stage.dtype.itemsize > CACHED_FILTER_BYTES:
            fitting = max(fitting, FEWEST_SQUARES)
        self.most_strips = ceil_divide(min(max(fitting, 1), MOST_SQUARES), tile.rows)
        # One more vector in each row and plane keeps them out of each other's cache sets.
        self.pitch = round_up(self.inputs, tile.lanes) + tile.lanes
        self.patch_plane = self.most_strips * tile.rows * self.pitch + tile.lanes
        self.sum_plane = self.most_strips * tile.rows * tile.columns + tile.lanes
        self.patches = self.b.scratch("patches", stage.dtype, PLANES * self.patch_plane)
        self.sums = self.b.scratch("sums", stage.dtype, SUM_PLANES * self.sum_plane)

    def run(self) -> None:
        b, tile = self.b, self.tile
        down = ceil_divide(self.strips, self.most_strips)
        across: Index = 1
        if hint(down) == 1 < hint(self.panels):
            across = THREAD_COUNT
        else:
            down = round_up(down, THREAD_COUNT)
        with self.frame.tasks(down * across) as task:
            row, column = ix.unflatten(task, (down, across))
            strips = share(b, self.strips, row, down, self.most_strips)
            panels = share(b, self.panels, column, across, self.panels)
            self.held = b.accumulator(constant(NEITHER, int64))  # whose patches scratch has
            with b.loop(panels.length) as step:
                self.run_panel(strips, b.named(panels.start + step, self.panels - 1) * tile.columns)

    def run_panel(self, strips: Range, left: Index) -> None:
        b, top = self.b, strips.start * self.tile.rows
        count = b.least(strips.length * self.tile.rows, self.squares - top)
        is_tried = self.is_worth_trying(left)
        wanted = b.accumulator(b.select(is_tried, constant(FAST, int64), DIRECT))
        with b.loop(2) as way, b.when(b.equal(b.read(wanted), b.index(way))):
            is_fast, is_direct = (b.equal(b.index(way), n) for n in (FAST, DIRECT))
            with b.when(b.apply(ops.NE, b.read(self.held), b.index(way))):
                b.assign(self.held, b.index(way))
                with b.loop(strips.length * self.tile.rows) as row:
                    square = clamped(b, top + row, self.squares, self.tile.rows)
                    with b.when(is_fast):
                        self.transform(b.unravel(square, self.grid), row)
                    with b.when(is_direct):
                        self.copy(b.unravel(square, self.grid), row)
            self.multiply(is_fast, strips.length, left)
            with b.when(is_fast):
                are_finite = self.transform_back(count, left)
                b.assign(wanted, b.select(are_finite, constant(NEITHER, int64), DIRECT))
            with b.when(is_direct):
                self.mend(count, is_tried)
        with b.loop(count) as row:
            self.deliver(b.unravel(top + row, self.grid), row, left)

    def is_worth_trying(self, left: Index) -> Value:
        """False if the filters of the first input already show a zero for every channel.

        That is so under any mask of the taps. To try in vain costs only time.
        """
        b, flags = self.b, []
        for span in self.spans(left):
            middle = Points(self.frame, self.stage, [0, 0, 0, 1, 1, span, 0]).result(TRANSFORMED)
            flags.append(b.and_(self.exists(span), b.equal(middle, middle)))
        return b.any(functools.reduce(functools.partial(b.apply, ops.OR), flags))

    def exists(self, span: Span) -> Value:
        """Which of these channels are the result's. The others fill the last panel with zeros."""
        b, outputs = self.b, self.stage.image[-1]
        if outputs == self.stage.extents[-2]:
            return constant(True, bool_, span.lanes)
        lanes = b.lane_numbers(span.lanes, int32)
        return b.less(lanes, b.cast(b.index(outputs - span.start), int32))

    def spans(self, left: Index) -> list[Span]:
        lanes = self.tile.lanes
        return [Span(left + start, lanes) for start in range(0, self.tile.columns, lanes)]

    def transform(self, where: list[Index], row: Index) -> None:
        b = self.b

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
                    self.put(y * SIDE + x, row, span, value)

    def copy(self, where: list[Index], row: Index) -> None:
        with self.b.loop(PLANES) as plane:
            y, x = self.b.unravel(plane, (SIDE, SIDE))
            for span in sweep(self.b, 0, self.inputs, self.tile.lanes):
                point = Points(self.frame, self.stage, [*where, y, x, 0, span])
                self.put(plane, row, span, point.result(PATCH))

    def put(self, plane: Index, row: Index, span: Span, value: Value) -> None:
        at = plane * self.patch_plane + row * self.pitch + span.start
        self.b.store(self.patches, self.b.index(at), self.b.splat(value, span.lanes))

    def multiply(self, is_fast: Value, strips: Index, left: Index) -> None:
        """Each product takes one plane of the patches and one of the filters, into one of sums."""
        b, tile = self.b, self.tile

        def pick(fast: Index, direct: Index, end: Index) -> Index:
            return b.as_index(b.select(is_fast, b.index(fast), b.index(direct)), 0, end - 1)

        def start(load: Load, tap: Sequence[Index], span: Span) -> Index:
            point = Points(self.frame, self.stage, [0, 0, 0, *tap, span.start, 0])
            return point.located(load.offset)

        loads = [self.filters(which) for which in (TRANSFORMED, FILTER)]
        filters = b.either(is_fast, *(self.frame.memories[load.buffer] for load in loads))
        size = self.frame.kernel.buffers[loads[0].buffer].size
        with b.loop(pick(PLANES, DIRECT_PRODUCTS, DIRECT_PRODUCTS + 1)) as number:
            y, x, i, j = b.unravel(number, (TAPS, TAPS, 2, 2))
            source = pick(number, (i + y) * SIDE + j + x, PLANES)
            result = pick(number, RESULTS + number, SUM_PLANES)
            taps = ix.unflatten(number, (SIDE, SIDE))
            starts = [
                pick(start(loads[0], taps, span), start(loads[1], (y, x), span), size)
                for span in self.spans(left)
            ]
            with b.loop(strips) as strip:
                self.accumulate(source, filters, starts, result, strip * tile.rows)

    def filters(self, which: int) -> Load:
        """Both kinds are prepared in panels, so they differ only in where a vector starts."""
        load = self.stage.terms[self.stage.results[which]]
        assert isinstance(load, Load) and self.stage.stride(load.offset, loop_name(5)) == PANEL
        return load

    def accumulate(
        self, source: Index, filters: Memory, starts: list[Index], result: Index, top: Index
    ) -> None:
        b, tile = self.b, self.tile

        def factors(k: Index) -> Factors:
            vectors = [b.load(filters, b.index(at + k * PANEL), tile.lanes) for at in starts]
            at = source * self.patch_plane + top * self.pitch + k
            rows = range(tile.rows)
            return [b.load(self.patches, b.index(at + i * self.pitch)) for i in rows], vectors

        cells = multiply(b, tile, self.stage.dtype, self.inputs, factors, unrolling(tile))
        for (i, j), cell in cells.items():
            b.store(self.sums, self.place(result, top + i, j * tile.lanes), b.read(cell))

    def place(self, plane: Index, row: Index, column: Index) -> Value:
        """Where a sum lies. A square's four results take the place of its first four planes."""
        return self.b.index(plane * self.sum_plane + row * self.tile.columns + column)

    def transform_back(self, rows: Index, left: Index) -> Value:
        """Returns true only if all the results are finite."""
        b, lanes = self.b, self.tile.lanes

        def mixed(m: list[Value]) -> list[Value]:
            return [b.add(b.add(m[0], m[1]), m[2]), b.sub(b.sub(m[1], m[2]), m[3])]

        probe = b.accumulator(constant(0, self.stage.dtype, lanes))
        with b.loop(rows) as row, b.loop(self.tile.vectors) as vector:
            places = [self.place(n, row, vector * lanes) for n in range(PLANES)]
            planes = [b.load(self.sums, place, lanes) for place in places]
            columns = [mixed(planes[x::SIDE]) for x in range(SIDE)]
            results = [x for y in range(2) for x in mixed([column[y] for column in columns])]
            for place, result in zip(places, results, strict=False):
                b.store(self.sums, place, result)
            total = b.add(b.add(*results[:2]), b.add(*results[2:]))
            if (exists := self.exists(Span(left + vector * lanes, lanes))).constant is None:
                total = b.select(exists, total, 0)
            b.assign(probe, b.add(b.read(probe), total))
        return b.not_(b.any(b.not_(self.is_finite(b.read(probe)))))

    def is_finite(self, x: Value) -> Value:
        return self.b.less(self.b.apply(ops.ABS, x), math.inf)

    def mend(self, rows: Index, is_tried: Value) -> None:
        b, lanes = self.b, self.tile.lanes
        with b.loop(RESULTS) as result, b.loop(rows * self.tile.vectors) as vector:
            planes = (result + n for n in range(0, SUM_PLANES, RESULTS))
            places = [self.place(plane, 0, vector * lanes) for plane in planes]
            fast, *taps = (b.load(self.sums, place, lanes) for place in places)
            is_kept = b.and_(is_tried, self.is_finite(fast))
            b.store(self.sums, places[0], b.select(is_kept, fast, functools.reduce(b.add, taps)))

    def deliver(self, where: list[Index], row: Index, left: Index) -> None:
        b, frame, (image, down, across) = self.b, self.frame, where
        height, width, outputs = self.stage.image
        rows = 2 if height % 2 == 0 else b.least(2, height - 2 * down)
        columns = 2 if width % 2 == 0 else b.least(2, width - 2 * across)
        with b.loop(rows) as i, b.loop(columns) as j:
            pixel = (image * height + 2 * down + i) * width + 2 * across + j
            pixel = b.named(pixel, self.stage.rows * height * width - 1)
            for span in sweep(b, left, outputs, self.tile.columns, self.tile.columns):
                place = self.place(2 * i + j, row, span.start - left)
                value = b.load(self.sums, place, span.lanes)
                if memory := frame.memories.get(self.stage.buffer):
                    frame.store_run(memory, pixel * outputs + span.start, value, span.mask)
                registers = {self.stage.buffer: value}
                frame.run_maps(frame.epilogue, [pixel], span, registers)
