"""The schedule for a depthwise convolution. Vectors run along the channels.

    for each task: a band of rows, by a block of columns, by a block of channels
        for each row
            pack the pixels that it is the first to need           into a ring, which stays in L1
            for each tile of neighbouring windows                  their sums stay in registers
                for each row of taps: load each pixel once, for all the windows that hold it
            run the epilogue on the row

Every result adds its taps in row-major order, whatever the tile, the blocks and the threads.
"""

from __future__ import annotations

import itertools
from contextlib import nullcontext

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.box import even_part
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.cpu.maps import vector_lanes
from aakaar.codegen.cpu.ring import Ring
from aakaar.codegen.cpu.tiles import THREAD_COUNT, share
from aakaar.codegen.spans import filled, sweep
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Value
from aakaar.ir.sizes import hint
from aakaar.rules.depthwise import DEPTHWISE

BLOCK = 16  # channels: a cache line, and a whole number of vectors
MOST_COLUMNS = 64
BAND = 28  # rows. Each band packs again those that it shares with the one above
WIDEST_TILE = 8
TAPS_AT_ONCE = 7  # whose filters stay in registers, beside the tile and a pixel


@schedule(DEPTHWISE)
def _schedule_depthwise(frame: CpuFrame, call: Call) -> None:
    _Depthwise(frame, call).run()


class _Depthwise:
    def __init__(self, frame: CpuFrame, call: Call) -> None:
        self.frame, self.b = frame, frame.b
        [self.shape] = call.result_shapes
        self.taps = taps = hint(call.operand_shapes[1][0]), hint(call.operand_shapes[1][1])
        self.dtype = dtype = frame.kernel.stages[0].dtype
        self.across = across = call.attribute.across
        self.lanes = frame.target.lanes(dtype)
        self.tile = even_part(self.shape[2], WIDEST_TILE, across.spacing)
        self.columns = even_part(self.shape[2], MOST_COLUMNS, self.tile)
        self.ring = Ring(frame, call, taps, self.columns, BLOCK)
        self.filters = self.b.scratch("filters", dtype, taps[0] * taps[1] * BLOCK)
        self.sums = self.b.scratch("sums", dtype, self.columns * BLOCK)

    def run(self) -> None:
        b, (batch, height, width, channels) = self.b, self.shape
        bands = ceil_divide(height, BAND)
        if hint(batch) == 1 and hint(height) > BAND // 2:
            bands = round_up(bands, THREAD_COUNT)
        grid = (batch, bands, ceil_divide(width, self.columns), ceil_divide(channels, BLOCK))
        with self.frame.tasks(ix.product(grid)) as task:
            image, band, across, deep = b.unravel(task, grid)
            rows = share(b, height, band, bands, BAND)
            left, channel = across * self.columns, deep * BLOCK
            columns = b.least(self.columns, width - left)
            vectors = ceil_divide(b.least(BLOCK, channels - channel), self.lanes)
            self.pack_filters(channel)
            self.ring.start(image, rows.start, left, channel)
            with b.loop(rows.length) as step:
                row = b.named(rows.start + step, height - 1)
                self.ring.move_to(row)
                first = (image * height + row) * width + left
                with b.loop(ceil_divide(columns, self.tile)) as tile:
                    self.prefetch(first, tile * self.tile, channel)
                    with b.loop(vectors) as vector:
                        self.accumulate(tile, vector * self.lanes)
                self.deliver(first, columns, channel)

    def prefetch(self, first: Index, left: Index, channel: Index) -> None:
        """A tile's pixels for the next row, and its epilogue's memory, come during the sums."""
        ring, place = self.ring, first + left
        with self.b.nest((min(ring.down.stride, ring.rows), self.across.stride)) as (row, part):
            for n in range(0, self.tile, self.across.spacing):
                window = (left + n) // self.across.spacing
                ring.prefetch(row, window * self.across.stride + part)
        for number, memory in self.frame.memories.items():
            is_whole = self.frame.kernel.buffers[number].size == ix.product(self.shape)
            if is_whole and memory is not self.ring.image:
                for n in range(self.tile):
                    self.b.prefetch(memory, self.b.index((place + n) * self.shape[-1] + channel))

    def pack_filters(self, channel: Index) -> None:
        b, channels, source = self.b, self.shape[-1], self.frame.operands()[1]
        for span in sweep(b, channel, channels, BLOCK, BLOCK):
            with b.loop(self.taps[0] * self.taps[1]) as tap:
                run = b.load(source, b.index(tap * channels + span.start), span.lanes, span.mask)
                b.store(self.filters, b.index(tap * BLOCK), filled(b, run, span, BLOCK, 0))

    def accumulate(self, tile: Index, lane: Index) -> None:
        b, across, width = self.b, self.across, self.taps[1]
        sums = [b.accumulator(constant(0, self.dtype, self.lanes)) for _ in range(self.tile)]
        corner = tile * (self.tile * across.stride // across.spacing) * BLOCK + lane
        with b.loop(self.taps[0]) as row:
            start = self.ring.row_start(row)
            with b.when(b.less(-1, start)) if self.ring.down.spacing > 1 else nullcontext():
                for first in range(0, width, TAPS_AT_ONCE):
                    taps = range(first, min(first + TAPS_AT_ONCE, width))
                    self.add_taps(sums, taps, row * width * BLOCK + lane, start, corner)
        for n, total in enumerate(sums):
            b.store(self.sums, b.index((tile * self.tile + n) * BLOCK + lane), b.read(total))

    def add_taps(
        self, sums: list[Value], taps: range, filters: Index, row_start: Value, corner: Index
    ) -> None:
        b, across = self.b, self.across
        weights = {
            tap: b.load(self.filters, b.index(filters + tap * BLOCK), self.lanes) for tap in taps
        }
        uses = sorted(
            (self.ring.column(window, tap), window, tap)
            for window, tap in itertools.product(range(self.tile), taps)
            if across.position(window, tap) % across.spacing == 0
        )
        for column, users in itertools.groupby(uses, key=lambda use: use[0]):
            pixel = self.ring.load(row_start, corner + column * BLOCK)
            for _, window, tap in users:
                b.assign(sums[window], b.fma(pixel, weights[tap], b.read(sums[window])))

    def deliver(self, first: Index, columns: Index, channel: Index) -> None:
        b, frame, (*places, channels) = self.b, self.frame, self.shape
        lanes = min(vector_lanes(frame, frame.epilogue), BLOCK)
        with b.loop(columns) as column:
            place = b.named(first + column, ix.product(places) - 1)
            for span in sweep(b, channel, channels, lanes, BLOCK):
                at = b.index(column * BLOCK + span.start - channel)
                frame.finish_call(place, span, b.load(self.sums, at, span.lanes))
