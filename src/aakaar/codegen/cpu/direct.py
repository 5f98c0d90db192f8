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
from contextlib import contextmanager, nullcontext

from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.cpu.box import Box, even_part
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.cpu.maps import vector_lanes
from aakaar.codegen.cpu.tiles import THREAD_COUNT, Range, choose_tile, clamped, cuts_for, share
from aakaar.codegen.cpu.weights import Weight
from aakaar.codegen.spans import WIDEST_SQUARE, sweep
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Memory, Value
from aakaar.ir.sizes import hint
from aakaar.rules.direct import DIRECT, Direct

BLOCK_DEPTH = 384  # channels times the taps of a phase
MOST_SUMS = 1 << 15  # of a task
MOST_CELLS = 256  # enough to pay for packing the filters
MOST_COLUMNS = 128  # output channels: enough to pay for packing the pixels
FEW_TASKS = 16  # too few to share out evenly
FEW_CHANNELS = 4  # which need no loop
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
        self.dtype = dtype = frame.kernel.stages[0].dtype
        self.weight = weight = Weight(frame, call)
        self.spacings = [sliding.spacing for sliding in self.how.stencil]
        self.cells = (self.shape[0], *map(ceil_divide, self.shape[1:3], self.spacings))
        groups, phases = self.how.groups, math.prod(self.spacings)
        taps = math.prod(map(ceil_divide, weight.taps, self.spacings))  # of a phase
        self.block = weight.inputs
        if weight.inputs * taps > BLOCK_DEPTH:
            self.block = 1 << max(BLOCK_DEPTH // taps, 1).bit_length() - 1

        # Tasks take whole units: groups if there are several, and otherwise panels.
        self.is_grouped = is_grouped = groups > 1
        columns = min(MOST_COLUMNS // max(self.spacings), groups * weight.outputs)
        columns = max(columns, weight.outputs if is_grouped else 1)
        self.most = self.box_size(min(MOST_CELLS, MOST_SUMS // columns // phases))
        cells, widest = math.prod(self.most), frame.target.lanes(dtype)
        lanes = math.gcd(widest, weight.outputs) if is_grouped else widest
        self.tile = choose_tile(frame.target, dtype, cells, weight.outputs, is_grouped, lanes)
        self.unit = weight.outputs if is_grouped else self.tile.columns
        self.units = ceil_divide(groups * weight.outputs, self.unit)
        self.most_units = even_part(self.units, ceil_divide(columns, self.unit))

        runs = min(groups, self.most_units)
        self.box = Box(frame, call, weight.taps, self.most, cells, self.block, runs)
        self.pitch = self.most_units * self.unit + widest
        self.plane = round_up(cells, self.tile.rows) * self.pitch  # of the sums, for each phase
        self.sums = self.b.scratch("sums", dtype, phases * self.plane)
        rows = (self.block + 1) * weight.area
        self.filters = self.b.scratch("filters", dtype, rows * self.tile.columns)

    def box_size(self, cells: int) -> list[int]:
        """The most images, rows and columns of a box of about so many cells."""
        batch, height, width = self.cells
        columns = even_part(width, cells // min(hint(height), 4))
        rows = even_part(height, cells // columns)
        return [even_part(batch, cells // (columns * rows)), rows, columns]

    def run(self) -> None:
        b, inputs = self.b, self.weight.inputs
        with self.tasks() as (cells, units):
            self.box.start(cells)
            with b.loop(ceil_divide(inputs, self.block)) as block:
                start = block * self.block
                channels = Range(start, b.least(self.block, inputs - start))
                self.box.pack(units if self.is_grouped else Range(0, 1), start, inputs)
                with b.loop(units.length) as unit, b.loop(self.unit // self.tile.columns) as panel:
                    self.run_panel(units.start, unit, panel * self.tile.columns, channels)
            self.deliver(cells, units)

    def run_panel(self, first: Index, unit: Index, left: Index, channels: Range) -> None:
        """`unit` counts from the task's `first`, and the panel lies `left` columns into it."""
        group, output, run = first + unit, left, unit
        if not self.is_grouped:
            group, output, run = 0, (first + unit) * self.unit, 0
        self.pack_filters(group, output, channels)
        following = self.weight.offset(group, output + self.tile.columns, channels.start)
        self.multiply(run, unit * self.unit + left, channels, following)

    @contextmanager
    def tasks(self) -> Iterator[tuple[list[Range], Range]]:
        totals, most = (*self.cells, self.units), (*self.most, self.most_units)
        parts: list[Index] = [*map(ceil_divide, totals, most)]
        axis = self.axis_to_cut()
        if hint(ix.product(parts)) < FEW_TASKS:
            parts[axis] = round_up(parts[axis], THREAD_COUNT)
        else:
            parts[axis] *= cuts_for(self.frame.kernel, ix.product(parts))
        with self.frame.tasks(ix.product(parts)) as task:
            shares = zip(totals, ix.unflatten(task, parts), parts, most, strict=True)
            *cells, units = (share(self.b, *each) for each in shares)
            yield cells, units

    def axis_to_cut(self) -> int:
        """For more tasks. Each cut packs one operand again, and filters cost more than pixels."""
        if self.units > 1 and 2 * self.units * self.unit > hint(ix.product(self.cells)):
            return 3
        return max(range(3), key=lambda axis: hint(self.cells[axis]))

    def filter_row(self, channel: Index, tap: Index) -> Index:
        """A phase of a transposed convolution takes some taps only, so each has rows together."""
        if self.weight.is_transposed:
            return tap * (self.block + 1) + channel
        return channel * self.weight.area + tap

    def pack_filters(self, group: Index, left: Index, channels: Range) -> None:
        """Turn runs of the weight into a row for each channel and tap, square by square."""
        b, weight, width = self.b, self.weight, self.tile.columns
        side = min(self.tile.lanes, WIDEST_SQUARE)
        each = 1 if weight.is_transposed else math.gcd(weight.inputs, self.block)  # in a run
        with b.loop(channels.length // each) as run, b.loop(width // side) as square:
            first, channel = left + square * side, channels.start + run * each
            outputs = (clamped(b, first + n, weight.outputs, width) for n in range(side))
            starts = [weight.offset(group, output, channel) for output in outputs]
            for span in sweep(b, 0, each * weight.area, side):
                for n, vector in enumerate(weight.turned(starts, span)):
                    at = self.filter_row(run * each, span.start + n) * width + square * side
                    b.store(self.filters, b.index(at), vector)

    def multiply(self, run: Index, column: Index, channels: Range, following: Index) -> None:
        """It reads one `run` of each pixel, and adds to the sums from `column` on."""
        b, tile, weight = self.b, self.tile, self.weight
        turns = ceil_divide(self.box.most_cells, tile.rows) * weight.area
        strips, first = ceil_divide(self.box.count, tile.rows), run * self.block
        with b.nest(self.spacings) as phases, b.loop(strips) as strip:
            starts = [self.box.cell_start(strip * tile.rows + n) + first for n in range(tile.rows)]
            zeros = constant(0, self.dtype, tile.lanes)
            cells = [[b.accumulator(zeros) for _ in range(tile.vectors)] for _ in starts]
            with self.each_tap(0, phases[0]) as y, self.each_tap(1, phases[1]) as x:
                number = ix.flatten((y, x), weight.taps)
                turn, block = strip * weight.area + number, (tile.columns, self.block)
                weight.prefetch(following, *block, turn, turns, MOST_PREFETCHES)
                number = weight.area - 1 - number if weight.is_transposed else number
                moved = b.named(self.box.tap_start(phases, (y, x)), self.box.size)
                self.add_channels(cells, [at + moved for at in starts], number, channels.length)
            corner = ix.flatten(phases, self.spacings) * self.plane + column
            places = {
                total: b.index(corner + (strip * tile.rows + i) * self.pitch + j * tile.lanes)
                for i, sums in enumerate(cells)
                for j, total in enumerate(sums)
            }
            add_to_sums(b, self.sums, places, channels.start)

    @contextmanager
    def each_tap(self, axis: int, phase: Index) -> Iterator[Index]:
        """Loop over the taps along an axis that fall on pixels, and not between them."""
        b, sliding, count = self.b, self.how.stencil[axis], self.weight.taps[axis]
        # They solve `tap * dilation = gap`, modulo the spacing. For some phases none does.
        gap = (sliding.before - phase) % sliding.spacing
        common = math.gcd(sliding.dilation, sliding.spacing)
        period = sliding.spacing // common
        inverse = pow(sliding.dilation // common, -1, period)
        first = b.named(gap // common * inverse % period, period - 1)
        with (
            b.when(b.equal(b.index(gap % common), 0)) if common > 1 else nullcontext(),
            b.loop(ceil_divide(count - first, period)) as step,
        ):
            yield b.named(first + step * period, count - 1)

    def add_channels(
        self, cells: list[list[Value]], starts: list[Index], tap: Index, count: Index
    ) -> None:
        b, tile = self.b, self.tile
        inputs = self.weight.inputs
        unroll = inputs if inputs == self.block <= FEW_CHANNELS else math.gcd(inputs, self.block, 2)
        with b.loop(count // unroll) as turn:
            for channel in (turn * unroll + n for n in range(unroll)):
                row = self.filter_row(channel, tap) * tile.columns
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
