"""The schedule for the gradient of a depthwise convolution's filters.

for each task: an image, by a block of channels
    for each block of columns, and each row of the result's gradient
        pack the pixels that it is the first to need           into a ring, which stays in L1
        for each row of taps
            sum along the row, for each tap                    in registers
            add those sums to the task's totals
"""

from __future__ import annotations

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.cpu.maps import CACHE_LINE_ELEMENTS
from aakaar.codegen.cpu.ring import Ring
from aakaar.codegen.spans import filled, sweep
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import Call
from aakaar.ir.sizes import hint
from aakaar.rules.depthwise import DEPTHWISE_WEIGHT

COLUMNS = 64  # of a block. It fixes the order of the sums
TAPS_AT_ONCE = 7
FEW_TAPS = 3  # whose sums are too few to keep the multipliers busy on two vectors of channels


@schedule(DEPTHWISE_WEIGHT)
def _schedule_depthwise_weight(frame: CpuFrame, call: Call) -> None:
    _FiltersGradient(frame, call).run()


class _FiltersGradient:
    def __init__(self, frame: CpuFrame, call: Call) -> None:
        self.frame, self.b, self.shape = frame, frame.b, call.operand_shapes[1]
        self.taps = taps = hint(call.result_shapes[0][1]), hint(call.result_shapes[0][2])
        self.dtype = dtype = frame.kernel.stages[0].dtype
        self.lanes = lanes = frame.target.lanes(dtype)
        self.block = lanes * (4 if taps[1] <= FEW_TAPS and hint(self.shape[3]) > 2 * lanes else 2)
        width = self.shape[2]
        windows = min(width, COLUMNS) if isinstance(width, int) else COLUMNS
        self.ring = Ring(frame, call, taps, windows, self.block)
        self.gradients = self.b.scratch("gradients", dtype, windows * self.block)
        self.totals = self.b.scratch("totals", dtype, taps[0] * taps[1] * self.block)

    def run(self) -> None:
        b, frame, (batch, height, width, channels) = self.b, self.frame, self.shape
        grid, taps = (batch, ceil_divide(channels, self.block)), ix.product(self.taps)
        with frame.tasks(ix.product(grid)) as task:
            image, deep = b.unravel(task, grid)
            channel = deep * self.block
            with b.loop(taps) as tap:
                b.store(self.totals, b.index(tap * self.block), constant(0, self.dtype, self.block))
            with b.loop(ceil_divide(width, COLUMNS)) as across:
                left = across * COLUMNS
                columns = b.least(COLUMNS, width - left)
                self.ring.start(image, 0, left, channel)
                with b.loop(height) as row:
                    self.ring.move_to(row)
                    self.pack_gradients((image, row, left, channel), columns)
                    with b.loop(self.taps[0]) as down:
                        for first in range(0, self.taps[1], TAPS_AT_ONCE):
                            last = min(first + TAPS_AT_ONCE, self.taps[1])
                            self.accumulate(
                                down, range(first, last), columns, (image, row + 1, left, channel)
                            )
            for span in sweep(b, channel, channels, self.block, self.block):
                with b.loop(taps) as tap:
                    total = b.load(self.totals, b.index(tap * self.block), span.lanes)
                    at = (image * taps + tap) * channels + span.start
                    frame.store_run(frame.results()[0], at, total, span.mask)

    def pack_gradients(self, corner: tuple[Index, ...], columns: Index) -> None:
        b, channels, source = self.b, self.shape[-1], self.frame.operands()[1]
        for span in sweep(b, corner[-1], channels, self.block, self.block):
            with b.loop(columns) as column:
                at = b.index(ix.flatten(corner, self.shape) + column * channels)
                run = filled(b, b.load(source, at, span.lanes, span.mask), span, self.block, 0)
                b.store(self.gradients, b.index(column * self.block), run)

    def accumulate(
        self, down: Index, taps: range, columns: Index, below: tuple[Index, ...]
    ) -> None:
        b, ring, lanes = self.b, self.ring, range(0, self.block, self.lanes)
        zeros = constant(0, self.dtype, self.lanes)
        sums = {(lane, tap): b.accumulator(zeros) for lane in lanes for tap in taps}
        start = ring.row_start(down)
        with b.loop(columns) as column:
            for line in range(0, self.block, CACHE_LINE_ELEMENTS):  # of the next row
                at = ix.flatten(below, self.shape) + column * self.shape[-1] + line
                b.prefetch(self.frame.operands()[1], b.index(at), to_l2=True)
                for n in range(ring.across.stride):
                    ring.prefetch(down % ring.down.stride, column * ring.across.stride + n, line)
            for lane in lanes:
                grad = b.load(self.gradients, b.index(column * self.block + lane), self.lanes)
                for tap in taps:
                    at = (column * ring.across.stride + ring.column(0, tap)) * self.block + lane
                    total = sums[lane, tap]
                    b.assign(total, b.fma(ring.load(start, at), grad, b.read(total)))
        for (lane, tap), total in sums.items():
            place = b.index((down * self.taps[1] + tap) * self.block + lane)
            so_far = b.load(self.totals, place, self.lanes)
            b.store(self.totals, place, b.add(so_far, b.read(total)))
