"""A ring of an image's rows in scratch, from which a depthwise convolution reads its windows.

Each row is packed once, as the windows come down to it: a block of its columns by a block of its
channels, among zeros. So the loops over the taps need no guards, and find their pixels close by.
"""

from __future__ import annotations

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.spans import sweep
from aakaar.ir import index as ix
from aakaar.ir.dtypes import int64
from aakaar.ir.index import Index
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Value
from aakaar.ir.sizes import hint
from aakaar.rules.stencils import Stencil


class Ring:
    def __init__(
        self, frame: CpuFrame, call: Call, taps: tuple[int, int], windows: int, block: int
    ) -> None:
        """It has room for so many `windows` side by side, and for a `block` of channels."""
        self.frame, self.b, self.taps, self.block = frame, frame.b, taps, block
        self.image, self.shape = frame.operands()[0], call.operand_shapes[0]
        stencil: Stencil = call.attribute
        self.down, self.across = stencil
        self.lanes = frame.target.lanes(self.image.dtype)
        self.rows = (taps[0] - 1) * self.down.dilation // self.down.spacing + 1
        self.columns = self.column(windows - 1, taps[1] - 1) + 1
        self.pitch = (self.columns | 1) * block  # odd, to keep rows out of each other's cache sets
        # One more row stays zero, and stands for all those above and below the image.
        self.pixels = self.b.scratch("pixels", self.image.dtype, (self.rows + 1) * self.pitch)
        self.starts = self.b.scratch("starts", int64, taps[0])

    def column(self, window: int, tap: int) -> int:
        """Where in a row of the ring a window has a tap."""
        across = self.across
        return (
            hint(across.position(window, tap)) // across.spacing - -across.before // across.spacing
        )

    def start(self, image: Index, top: Index, left: Index, channel: Index) -> None:
        """Begin at the window (top, left), of which `left` is a multiple of the spacing."""
        b, down, across = self.b, self.down, self.across
        with b.loop((self.rows + 1) * self.pitch // self.block) as pixel:
            zeros = constant(0, self.pixels.dtype, self.block)
            b.store(self.pixels, b.index(pixel * self.block), zeros)
        self.number, self.channel = image, channel
        self.left = (left * across.stride - across.before) // across.spacing
        first = b.within((top * down.stride - down.before) // down.spacing, self.shape[1])
        self.packed = b.accumulator(b.index(first))  # the rows of the image before this one

    def move_to(self, row: Index) -> None:
        """Pack what a row of windows needs, and note where each of its rows of taps lies."""
        b, down, height = self.b, self.down, self.shape[1]
        top = row * down.stride - down.before
        end = b.within((top + (self.taps[0] - 1) * down.dilation) // down.spacing + 1, height)
        first = b.as_index(b.read(self.packed), 0, height)
        with b.loop(b.named(end - first, max(self.rows, down.stride) + 1)) as step:
            self._pack(b.named(first + step, height - 1))
        b.assign(self.packed, b.index(end))
        with b.loop(self.taps[0]) as tap:
            position = top + tap * down.dilation
            source = b.index(position // down.spacing)
            is_inside = b.and_(b.less(-1, source), b.less(source, b.index(height)))
            line = b.as_index(b.select(is_inside, source, 0), 0, height) % self.rows
            start = b.mul(b.select(is_inside, b.index(line), self.rows), self.pitch)
            if down.spacing > 1:
                start = b.select(b.equal(b.index(position % down.spacing), 0), start, -1)
            b.store(self.starts, b.index(tap), start)

    def prefetch(self, row: Index, column: Index, channel: int = 0) -> None:
        """A pixel of the block, in one of the rows that are next to be packed."""
        b = self.b
        top = b.as_index(b.read(self.packed), 0, self.shape[1])
        at = (self.number, top + row, self.left + column, self.channel + channel)
        b.prefetch(self.image, b.index(ix.flatten(at, self.shape)), to_l2=True)

    def row_start(self, tap: Index) -> Value:
        """Negative for a gap between the image's rows."""
        return self.b.load(self.starts, self.b.index(tap))

    def load(self, row_start: Value, at: Index) -> Value:
        start = self.b.as_index(row_start, 0, self.rows * self.pitch)
        return self.b.load(self.pixels, self.b.index(start + at), self.lanes)

    def _pack(self, row: Index) -> None:
        b, (_, _, width, channels) = self.b, self.shape
        first, end = (b.within(self.left + n, width) for n in (0, self.columns))
        for span in sweep(b, self.channel, channels, self.block, self.block):
            with b.loop(b.named(end - first, self.columns)) as step:
                source = ix.flatten((self.number, row, first + step, span.start), self.shape)
                at = row % self.rows * self.pitch + (first + step - self.left) * self.block
                pixel = b.load(self.image, b.index(source), span.lanes, span.mask)
                b.store(self.pixels, b.index(at), pixel)
