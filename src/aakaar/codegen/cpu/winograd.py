"""The schedule for a convolution by Winograd's method, here with the counts of F(2x2, 3x3).

    for each task: a block of squares by a block of panels
        for each panel of output channels
            unless all their filters have zeros
                transform each square's 4 by 4 patch, once       into 16 matrices
                for each block of input channels
                    transform the filters, from the weight as it lies
                    multiply each of the 16 matrices by its filters
                transform the products into 2 by 2 results
            if any result is missing or not finite
                copy the patches and the filters as they are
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

from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.cpu.direct import add_to_sums, results_of
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.cpu.maps import CACHE_LINE_ELEMENTS
from aakaar.codegen.cpu.tiles import THREAD_COUNT, Range, choose_tile, clamped, share, unrolling
from aakaar.codegen.cpu.weights import Weight
from aakaar.codegen.microkernel import Factors, multiply
from aakaar.codegen.spans import WIDEST_SQUARE, Span, sweep
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import bool_, int64
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Value
from aakaar.ir.sizes import hint
from aakaar.rules.direct import Direct
from aakaar.rules.winograd import WINOGRAD, Matrix, schemes

FEWEST_SQUARES, MOST_SQUARES = 64, 192  # in a block
PLANE_BLOCK, LINE_BLOCK = 64, 128  # input channels, whose transformed filters stay in L2
FAST, DIRECT, NEITHER = range(3)  # the ways to make results


@schedule(WINOGRAD)
def _schedule_winograd(frame: CpuFrame, call: Call) -> None:
    _Winograd(frame, call).run()


def _transformed(b: Builder, matrices: list[Matrix], square: list[Value]) -> list[Value]:
    """Apply one matrix to the columns of a row-major square, and the other to its rows."""

    def combined(factors: Sequence[float], values: Sequence[Value]) -> Value:
        """The factors of a row are of one size, and not all negative."""
        terms = zip(factors, values, strict=True)
        (scale, total), *rest = sorted((x for x in terms if x[0]), key=lambda x: x[0] < 0)
        for factor, value in rest:
            total = b.add(total, value) if factor > 0 else b.sub(total, value)
        return total if scale == 1 else b.mul(total, scale)

    down, across = matrices
    width = len(across[0])
    rows = [[combined(factors, square[x::width]) for x in range(width)] for factors in down]
    return [combined(factors, row) for row in rows for factors in across]


class _Winograd:
    def __init__(self, frame: CpuFrame, call: Call) -> None:
        self.frame, self.b, [self.shape] = frame, frame.b, call.result_shapes
        self.how: Direct = call.attribute
        self.dtype = dtype = frame.kernel.stages[0].dtype
        self.image, self.image_shape = frame.operands()[0], call.operand_shapes[0]
        self.weight = weight = Weight(frame, call)
        self.outputs, self.inputs, self.taps = weight.outputs, weight.inputs, weight.taps
        self.schemes = schemes(self.how, call.operand_shapes[1][2:])
        # How many pixels of a patch and results of a square there are along each axis.
        self.sides = [len(scheme.pixels) for scheme in self.schemes]
        self.results = [len(scheme.products) for scheme in self.schemes]
        self.area, self.planes = weight.area, math.prod(self.sides)
        self.direct_products = self.area * math.prod(self.results)
        self.sum_planes = math.prod(self.results) + self.direct_products
        self.grid = (self.shape[0], *map(ceil_divide, self.shape[1:3], self.results))
        self.squares = ix.product(self.grid)
        self.tile = tile = choose_tile(frame.target, dtype, self.squares, self.outputs)
        self.strips = ceil_divide(self.squares, tile.rows)
        self.panels = ceil_divide(self.outputs, tile.columns)

        # Each block transforms the filters again, but a small one keeps its patches in L2.
        squares = min(max(2 * self.outputs, FEWEST_SQUARES), MOST_SQUARES)
        self.most_strips = ceil_divide(squares, tile.rows)
        if isinstance(self.strips, int):
            self.most_strips = min(self.most_strips, self.strips)
        rows = self.most_strips * tile.rows
        self.block = min(
            round_up(self.inputs, tile.lanes), LINE_BLOCK if 1 in self.taps else PLANE_BLOCK
        )
        self.blocks = ceil_divide(self.inputs, self.block)
        # One more line in each plane keeps them out of each other's cache sets.
        self.patch_plane = rows * self.block + CACHE_LINE_ELEMENTS
        self.filter_plane = self.block * tile.columns + CACHE_LINE_ELEMENTS
        self.sum_plane = rows * tile.columns + CACHE_LINE_ELEMENTS
        self.patches = self.b.scratch(
            "patches", dtype, self.blocks * self.planes * self.patch_plane
        )
        self.filters = self.b.scratch("filters", dtype, self.planes * self.filter_plane)
        self.sums = self.b.scratch("sums", dtype, self.sum_planes * self.sum_plane)

    def run(self) -> None:
        b, tile = self.b, self.tile
        down = ceil_divide(self.strips, self.most_strips)
        across: Index = 1
        if hint(down) % 2 and self.panels > 1 and hint(self.squares) < 2 * self.outputs:
            across = THREAD_COUNT  # patches cost less to transform twice than filters do
        else:
            down = round_up(down, THREAD_COUNT)
        with self.frame.tasks(down * across) as task:
            row, column = ix.unflatten(task, (down, across))
            strips = share(b, self.strips, row, down, self.most_strips)
            panels = share(b, self.panels, column, across, self.panels)
            self.held = b.accumulator(constant(NEITHER, int64))  # whose patches scratch has
            with b.loop(panels.length) as step, b.when(b.less(0, b.index(strips.length))):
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
                    self.pack_patch(b.unravel(square, self.grid), row, is_fast)
            with b.loop(self.blocks) as block:
                start = block * self.block
                channels = Range(start, b.least(self.block, self.inputs - start))
                self.pack_filters(left, channels, is_fast)
                self.multiply(is_fast, strips.length, left, channels)
            with b.when(is_fast):
                are_finite = self.transform_back(count)
                b.assign(wanted, b.select(are_finite, constant(NEITHER, int64), DIRECT))
            with b.when(is_direct):
                self.mend(count, is_tried)
        with b.loop(count) as row:
            self.deliver(b.unravel(top + row, self.grid), row, left)

    def load_taps(self, outputs: list[Index], channel: Index) -> list[Value]:
        """A vector over the outputs for each tap."""
        starts, side = [self.weight.offset(0, x, channel) for x in outputs], len(outputs)
        spans = (Span(first, min(side, self.area - first)) for first in range(0, self.area, side))
        taps = [tap for span in spans for tap in self.weight.turned(starts, span)]
        return taps[::-1] if self.weight.is_transposed else taps

    def is_worth_trying(self, left: Index) -> Value:
        """False if the filters of the first input already show a zero for every channel.

        That is so under any mask of the taps. To try in vain costs only time.
        """
        b = self.b
        is_any_dense = b.accumulator(constant(False, bool_))
        with b.loop(b.least(self.tile.columns, self.outputs - left)) as column:
            start = b.index(self.weight.offset(0, left + column, 0))
            taps = b.load(self.weight.memory, start, self.area)
            is_dense = b.not_(b.any(b.equal(taps, 0)))
            b.assign(is_any_dense, b.apply(ops.OR, b.read(is_any_dense), is_dense))
        return b.read(is_any_dense)

    def pack_filters(self, left: Index, channels: Range, is_fast: Value) -> None:
        b, width, side = self.b, self.tile.columns, min(self.tile.lanes, WIDEST_SQUARE)

        shared = hint(ix.flatten([min(n - 1, 1) for n in self.sides], self.sides))  # by all results

        def put(planes: list[Value], row: Index) -> None:
            for n, value in enumerate(planes):
                b.store(self.filters, b.index(n * self.filter_plane + row), value)

        with b.loop(channels.length) as channel, b.loop(width // side) as part:
            outputs = [clamped(b, left + part * side + n, self.outputs, width) for n in range(side)]
            taps, row = (
                self.load_taps(outputs, channels.start + channel),
                channel * width + part * side,
            )
            with b.when(is_fast):
                planes = _transformed(b, [scheme.taps for scheme in self.schemes], taps)
                zeros = (b.equal(tap, 0) for tap in taps)
                has_zero = functools.reduce(functools.partial(b.apply, ops.OR), zeros)
                planes[shared] = b.select(has_zero, math.nan, planes[shared])
                put(planes, row)
            with b.when(b.not_(is_fast)):
                put(taps, row)

    def pack_patch(self, where: list[Index], row: Index, is_fast: Value) -> None:
        b, (image, *square), lengths = self.b, where, self.image_shape[1:3]

        def line(axis: int, step: Index) -> tuple[Index, Value]:
            """The nearest row or column that exists, and whether it is the one that is wanted."""
            wanted = self.how.stencil[axis].position(square[axis] * self.results[axis], step)
            nearest = b.within(wanted, lengths[axis] - 1)
            return nearest, b.equal(b.index(nearest), b.index(wanted))

        def pixel(down: Index, across: Index, span: Span) -> Value:
            (y, is_row), (x, is_column) = line(0, down), line(1, across)
            at = b.index(ix.flatten((image, y, x, span.start), self.image_shape))
            return b.select(b.and_(is_row, is_column), b.load(self.image, at, span.lanes), 0)

        def put(plane: Index, span: Span, value: Value) -> None:
            at = (
                ix.flatten((span.start // self.block, plane), (self.blocks, self.planes))
                * self.patch_plane
            )
            at += row * self.block + span.start % self.block
            b.store(self.patches, b.index(at), value)

        with b.when(is_fast):
            for span in sweep(b, 0, self.inputs, self.tile.lanes):
                patch = [pixel(*divmod(n, self.sides[1]), span) for n in range(self.planes)]
                for n, value in enumerate(
                    _transformed(b, [scheme.pixels for scheme in self.schemes], patch)
                ):
                    put(n, span, value)
        with b.when(b.not_(is_fast)), b.nest(self.sides) as (y, x):
            for span in sweep(b, 0, self.inputs, self.tile.lanes):
                put(y * self.sides[1] + x, span, pixel(y, x, span))

    def multiply(self, is_fast: Value, strips: Index, left: Index, channels: Range) -> None:
        """Each product takes one plane of the patches and one of the filters, into one of sums."""
        b, tile, (down, across) = self.b, self.tile, self.how.stencil

        def pick(fast: Index, direct: Index, end: Index) -> Index:
            return b.as_index(b.select(is_fast, b.index(fast), b.index(direct)), 0, end - 1)

        with b.loop(pick(self.planes, self.direct_products, self.direct_products + 1)) as number:
            y, x, i, j = b.unravel(number, (*self.taps, *self.results))
            pixel = ix.flatten((i * down.stride + y, j * across.stride + x), self.sides)
            plane = channels.start // self.block * self.planes + pick(number, pixel, self.planes)
            filters = pick(number, y * self.taps[1] + x, self.planes) * self.filter_plane
            result = pick(number, math.prod(self.results) + number, self.sum_planes)
            with b.loop(strips) as strip:
                self.prefetch(left, channels.start, number, strip)
                top = strip * tile.rows
                rows = plane * self.patch_plane + top * self.block
                self.accumulate(rows, filters, channels, result, top)

    def prefetch(self, left: Index, channel: Index, number: Index, strip: Index) -> None:
        """A product's share of the filters that the next panel will want for these channels."""
        strips, width = min(hint(self.strips), self.most_strips), self.tile.columns
        start, turn = self.weight.offset(0, left + width, channel), number * strips + strip
        self.weight.prefetch(start, width, self.block, turn, self.planes * strips, self.block)

    def accumulate(
        self, patches: Index, filters: Index, channels: Range, result: Index, top: Index
    ) -> None:
        b, tile = self.b, self.tile

        def factors(k: Index) -> Factors:
            lanes, at = range(0, tile.columns, tile.lanes), filters + k * tile.columns
            vectors = [b.load(self.filters, b.index(at + n), tile.lanes) for n in lanes]
            rows = (patches + i * self.block + k for i in range(tile.rows))
            return [b.load(self.patches, b.index(row)) for row in rows], vectors

        unroll = unrolling(tile)
        cells = multiply(
            b, tile, self.dtype, channels.length, factors, unroll, self.inputs % unroll != 0
        )
        places = {cells[i, j]: self.place(result, top + i, j * tile.lanes) for i, j in cells}
        add_to_sums(b, self.sums, places, channels.start)

    def place(self, plane: Index, row: Index, column: Index) -> Value:
        """Where a sum lies. A square's results take the place of its first planes."""
        return self.b.index(plane * self.sum_plane + row * self.tile.columns + column)

    def transform_back(self, rows: Index) -> Value:
        """Returns true only if all the results are finite."""
        b, lanes = self.b, self.tile.lanes

        probe = b.accumulator(constant(0, self.dtype, lanes))
        with b.loop(rows * self.tile.vectors) as vector:
            places = [self.place(n, 0, vector * lanes) for n in range(self.planes)]
            products = [b.load(self.sums, place, lanes) for place in places]
            results = _transformed(b, [scheme.products for scheme in self.schemes], products)
            for place, result in zip(places, results, strict=False):
                b.store(self.sums, place, result)
            b.assign(probe, b.add(b.read(probe), functools.reduce(b.add, results)))
        return b.not_(b.any(b.not_(self.is_finite(b.read(probe)))))

    def is_finite(self, x: Value) -> Value:
        return self.b.less(self.b.apply(ops.ABS, x), math.inf)

    def mend(self, rows: Index, is_tried: Value) -> None:
        b, lanes = self.b, self.tile.lanes
        with b.loop(math.prod(self.results)) as result, b.loop(rows * self.tile.vectors) as vector:
            planes = (result + n for n in range(0, self.sum_planes, math.prod(self.results)))
            places = [self.place(plane, 0, vector * lanes) for plane in planes]
            fast, *taps = (b.load(self.sums, place, lanes) for place in places)
            is_kept = b.and_(is_tried, self.is_finite(fast))
            b.store(self.sums, places[0], b.select(is_kept, fast, functools.reduce(b.add, taps)))

    def deliver(self, where: list[Index], row: Index, left: Index) -> None:
        b, (*places, outputs) = self.b, self.shape
        with results_of(b, where, self.results, places) as (pixel, result):
            for span in sweep(b, left, outputs, self.tile.columns, self.tile.columns):
                place = self.place(result, row, span.start - left)
                self.frame.finish_call(pixel, span, b.load(self.sums, place, span.lanes))
