"""The schedule for a direct convolution.

    for each task: a box of windows, by a block of panels of output channels
        for each block of input channels
            pack the box's pixels                                they stay in L2
            for each panel
                pack its filters, from the weight as it lies     they stay in L1
                for each strip of windows: add a tile to the sums
        run the epilogue

The weight is read once for each box, and no copy of it is made or kept. Every result is summed in
the same order, whatever the tile, the boxes and the threads: by block, then tap, then channel.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.cpu.box import Box, even_part
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.cpu.maps import CACHE_LINE_ELEMENTS, vector_lanes
from aakaar.codegen.cpu.tiles import THREAD_COUNT, Range, choose_tile, clamped, share
from aakaar.codegen.spans import WIDEST_SQUARE, filled, sweep, transposed
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Memory, Value
from aakaar.ir.sizes import hint
from aakaar.rules.direct import DIRECT, Direct

BLOCK_DEPTH = 384  # channels times taps
MOST_SUMS = 1 << 15  # of a task
MOST_CELLS = 256  # enough to pay for packing the filters
MOST_COLUMNS = 128  # output channels: enough to pay for packing the pixels
FEW_TASKS = 16  # too few to share out evenly
UNCACHED = 1 << 17  # elements from which a weight is unlikely to be in a core's own cache
MOST_PREFETCHES = 8  # for each tap


@schedule(DIRECT)
def _schedule_direct(frame: CpuFrame, call: Call) -> None:
    _Direct(frame, call).run()


def add_to_sums(b: Builder, sums: Memory, places: dict[Value, Value], channel: Index) -> None:
    """Store each accumulator to its place. After the first block of channels, add it."""
    if channel != 0:
        with b.when(b.less(0, b.index(channel))):
            for total, at in places.items():
                b.assign(total, b.add(b.load(sums, at, total.lanes), b.read(total)))
    for total, at in places.items():
        b.store(sums, at, b.read(total))


@contextmanager
def results_of(
    b: Builder, cell: Sequence[Index], sides: Sequence[int], places: Sequence[Index]
) -> Iterator[tuple[Index, Index]]:
    """Loop over a cell's results that exist, yielding the number of each among all, and in it."""
    corner = [at * side for at, side in zip(cell[1:], sides, strict=True)]
    counts = [
        side if length % side == 0 else b.least(side, length - at)
        for side, length, at in zip(sides, places[1:], corner, strict=True)
    ]
    with b.nest(counts) as (i, j):
        place = ix.flatten((cell[0], corner[0] + i, corner[1] + j), places)
        yield b.named(place, ix.product(places) - 1), i * sides[1] + j


class _Direct:
    def __init__(self, frame: CpuFrame, call: Call) -> None:
        self.frame, self.b, [self.shape] = frame, frame.b, call.result_shapes
        self.how: Direct = call.attribute
        self.dtype = frame.kernel.stages[0].dtype
        self.weight, groups = frame.operands()[1], self.how.groups
        first, second, *self.taps = map(hint, call.operand_shapes[1])
        sizes: tuple[int, int] = first // groups, second
        self.outputs, self.inputs = sizes[::-1] if self.how.is_transposed else sizes  # of a group
        self.area, self.is_grouped = math.prod(self.taps), groups > 1
        self.block = self.inputs
        if self.inputs * self.area > BLOCK_DEPTH:
            self.block = 1 << max(BLOCK_DEPTH // self.area, 1).bit_length() - 1
        self.spacings = [sliding.spacing for sliding in self.how.stencil]
        self.cells = (self.shape[0], *map(ceil_divide, self.shape[1:3], self.spacings))

        # Tasks take whole units: groups if there are several, and otherwise panels.
        columns = min(MOST_COLUMNS // max(self.spacings), groups * self.outputs)
        columns = max(columns, self.outputs if self.is_grouped else 1)
        self.most = self.box_size(min(MOST_CELLS, MOST_SUMS // columns // math.prod(self.spacings)))
        lanes = frame.target.lanes(self.dtype)
        lanes = math.gcd(lanes, self.outputs) if self.is_grouped else lanes
        rows = math.prod(self.most)
        self.tile = tile = choose_tile(
            frame.target, self.dtype, rows, self.outputs, self.is_grouped, lanes
        )
        self.unit = self.outputs if self.is_grouped else tile.columns
        self.units = ceil_divide(groups * self.outputs, self.unit)
        self.most_units = even_part(self.units, ceil_divide(columns, self.unit))

        self.box = Box(
            frame, call, self.taps, self.most, rows, self.block, min(groups, self.most_units)
        )
        self.pitch = self.most_units * self.unit + frame.target.lanes(self.dtype)
        self.plane = round_up(rows, tile.rows) * self.pitch  # of the sums, for each phase
        self.sums = self.b.scratch("sums", self.dtype, math.prod(self.spacings) * self.plane)
        self.filters = self.b.scratch("filters", self.dtype, self.block * self.area * tile.columns)

    def box_size(self, cells: int) -> list[int]:
        """The most images, rows and columns of a box of about so many cells."""
        batch, height, width = self.cells
        columns = even_part(width, cells // min(hint(height), 4))
        rows = even_part(height, cells // columns)
        return [even_part(batch, cells // (columns * rows)), rows, columns]

    def run(self) -> None:
        b, width = self.b, self.tile.columns
        with self.tasks() as (cells, units):
            self.box.start(cells)
            with b.loop(ceil_divide(self.inputs, self.block)) as block:
                start = block * self.block
                channels = Range(start, b.least(self.block, self.inputs - start))
                self.box.pack(units if self.is_grouped else Range(0, 1), start, self.inputs)
                with b.loop(units.length) as unit, b.loop(self.unit // width) as panel:
                    column, number = unit * self.unit + panel * width, units.start + unit
                    group, left = (
                        (number, panel * width) if self.is_grouped else (0, number * width)
                    )
                    self.pack_filters(group, left, channels)
                    following = self.weight_offset(group, left + width, start)
                    self.multiply(unit if self.is_grouped else 0, column, channels, following)
            self.deliver(cells, units)

    @contextmanager
    def tasks(self) -> Iterator[tuple[list[Range], Range]]:
        totals, most = (*self.cells, self.units), (*self.most, self.most_units)
        parts: list[Index] = [*map(ceil_divide, totals, most)]
        if hint(ix.product(parts)) < FEW_TASKS:
            axis = self.axis_to_cut()
            parts[axis] = round_up(parts[axis], THREAD_COUNT)
        with self.frame.tasks(ix.product(parts)) as task:
            shares = zip(totals, ix.unflatten(task, parts), parts, most, strict=True)
            *cells, units = (share(self.b, *each) for each in shares)
            yield cells, units

    def axis_to_cut(self) -> int:
        """For more tasks. Each cut packs one operand again, and filters cost more than pixels."""
        if self.units > 1 and 2 * self.units * self.unit > hint(ix.product(self.cells)):
            return 3
        return max(range(3), key=lambda axis: hint(self.cells[axis]))

    def weight_offset(self, group: Index, output: Index, channel: Index) -> Index:
        if self.how.is_transposed:
            return ((group * self.inputs + channel) * self.outputs + output) * self.area
        return ((group * self.outputs + output) * self.inputs + channel) * self.area

    def pack_filters(self, group: Index, left: Index, channels: Range) -> None:
        """Turn runs of the weight into rows of (channel, tap), square by square."""
        b, width = self.b, self.tile.columns
        side = min(self.tile.lanes, WIDEST_SQUARE)
        each = 1 if self.how.is_transposed else math.gcd(self.inputs, self.block)  # in a run
        with b.loop(channels.length // each) as run, b.loop(width // side) as square:
            outputs = (
                clamped(b, left + square * side + n, self.outputs, width) for n in range(side)
            )
            starts = [self.weight_offset(group, x, channels.start + run * each) for x in outputs]
            for span in sweep(b, 0, each * self.area, side):
                loaded = (b.load(self.weight, b.index(x + span.start), span.lanes) for x in starts)
                turned = transposed(b, [filled(b, x, span, side, 0) for x in loaded])
                for n, row in enumerate(turned[: span.lanes]):
                    at = (run * each * self.area + span.start + n) * width + square * side
                    b.store(self.filters, b.index(at), row)

    def multiply(self, run: Index, column: Index, channels: Range, following: Index) -> None:
        """It reads one `run` of each pixel, and adds to the sums from `column` on."""
        b, tile = self.b, self.tile
        strips, first = ceil_divide(self.box.count, tile.rows), run * self.block
        with b.nest(self.spacings) as phases, b.loop(strips) as strip:
            starts = [self.box.cell_start(strip * tile.rows + n) + first for n in range(tile.rows)]
            zeros = constant(0, self.dtype, tile.lanes)
            cells = [[b.accumulator(zeros) for _ in range(tile.vectors)] for _ in starts]
            with self.each_tap(phases) as tap:
                number = ix.flatten(tap, self.taps)
                self.prefetch(following, strip * self.area + number)
                number = self.area - 1 - number if self.how.is_transposed else number
                moved = b.named(self.box.tap_start(phases, tap), self.box.size)
                self.add_channels(cells, [x + moved for x in starts], number, channels.length)
            corner = ix.flatten(phases, self.spacings) * self.plane + column
            places = {
                total: b.index(corner + (strip * tile.rows + i) * self.pitch + j * tile.lanes)
                for i, sums in enumerate(cells)
                for j, total in enumerate(sums)
            }
            add_to_sums(b, self.sums, places, channels.start)

    @contextmanager
    def each_tap(self, phases: Sequence[Index]) -> Iterator[list[Index]]:
        """Loop over the taps that fall on pixels, and not between them."""
        b, tap = self.b, []
        with ExitStack() as stack:
            for sliding, phase, count in zip(self.how.stencil, phases, self.taps, strict=True):
                tap.append(stack.enter_context(b.loop(count)))
                if sliding.spacing > 1:
                    gap = sliding.position(phase, tap[-1]) % sliding.spacing
                    stack.enter_context(b.when(b.equal(b.index(gap), 0)))
            yield tap

    def prefetch(self, start: Index, turn: Index) -> None:
        """A share of the next panel's filters, which a few windows would otherwise wait for."""
        if self.how.groups * self.outputs * self.inputs * self.area < UNCACHED:
            return
        runs, length = self.tile.columns, self.block
        step = self.weight_offset(0, 1, 0)
        if self.how.is_transposed:
            runs, length, step = length, runs, self.weight_offset(0, 0, 1)
        lines = ceil_divide(length * self.area, CACHE_LINE_ELEMENTS)
        turns = ceil_divide(self.box.most_cells, self.tile.rows) * self.area
        count = min(ceil_divide(runs * lines, turns), MOST_PREFETCHES)
        first = self.b.least(runs * lines, turn * count)
        for line in (first + n for n in range(count)):
            at = start + line // lines * step + line % lines * CACHE_LINE_ELEMENTS
            self.b.prefetch(self.weight, self.b.index(at), to_l2=True)

    def add_channels(
        self, cells: list[list[Value]], starts: list[Index], tap: Index, count: Index
    ) -> None:
        b, tile = self.b, self.tile
        unroll = (
            self.inputs if self.inputs == self.block <= 4 else math.gcd(self.inputs, self.block, 2)
        )
        with b.loop(count // unroll) as turn:
            for channel in (turn * unroll + n for n in range(unroll)):
                row = (channel * self.area + tap) * tile.columns
                places = (b.index(row + n * tile.lanes) for n in range(tile.vectors))
                vectors = [b.load(self.filters, at, tile.lanes) for at in places]
                for start, sums in zip(starts, cells, strict=True):
                    element = b.load(self.box.pixels, b.index(start + channel))
                    for total, vector in zip(sums, vectors, strict=True):
                        b.assign(total, b.fma(element, vector, b.read(total)))

    def deliver(self, cells: list[Range], units: Range) -> None:
        b, frame, (*places, outputs) = self.b, self.frame, self.shape
        lanes = math.gcd(vector_lanes(frame, frame.epilogue), self.unit)
        left = units.start * self.unit
        with self.box.each_cell() as (number, position):
            cell = [start + at for (start, _), at in zip(cells, position, strict=True)]
            with results_of(b, cell, self.spacings, places) as (place, phase):
                row = phase * self.plane + number * self.pitch
                for span in sweep(b, left, outputs, lanes, units.length * self.unit):
                    value = b.load(self.sums, b.index(row + span.start - left), span.lanes)
                    frame.finish_call(place, span, value)
