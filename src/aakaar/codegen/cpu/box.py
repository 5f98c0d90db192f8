"""A box of windows, and the pixels under them in scratch, for a direct convolution.

A box is some images by some rows by some columns of cells. A cell is a window, or where pixels are
spaced, one window for each phase. The pixels are packed among zeros, a block of channels at a time,
and a table says where each cell starts. So a strip may run on into the next row, or the next image.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.tiles import Range
from aakaar.codegen.spans import sweep
from aakaar.ir import index as ix
from aakaar.ir.dtypes import int64
from aakaar.ir.index import Index
from aakaar.ir.kernel import Call
from aakaar.ir.sizes import hint
from aakaar.rules.direct import Direct
from aakaar.rules.stencils import Sliding

WIDEST_RUN = 32  # elements that one load takes
SPARE_CELLS = 8  # for the last strip


def even_part(size: Index, most: int, unit: int = 1) -> int:
    """At the hint, the length of the fewest even parts, in whole units, that `most` can hold."""
    parts = ix.ceil_divide(hint(size), max(most // unit, 1) * unit)
    return ix.round_up(ix.ceil_divide(hint(size), parts), unit)


def _reach(sliding: Sliding, cells: Index, taps: int) -> Index:
    """How many pixels lie under so many cells."""
    last = hint(sliding.position(sliding.spacing - 1, taps - 1)) // sliding.spacing
    return (cells - 1) * sliding.stride + last - -sliding.before // sliding.spacing + 1


class Box:
    def __init__(
        self,
        frame: CpuFrame,
        call: Call,
        taps: Sequence[int],
        most: Sequence[Index],
        most_cells: int,
        run: int,
        runs: int,
    ) -> None:
        """It has room for the `most` cells along each axis, and for `runs` of `run` channels."""
        self.b, self.image, self.taps, self.run = frame.b, frame.operands()[0], taps, run
        self.how: Direct = call.attribute
        self.shape = shape = call.operand_shapes[0]
        self.lengths = shape[2:] if self.how.is_planar else shape[1:3]
        self.grid = (most[0], *map(_reach, self.how.stencil, most[1:], taps), runs * run)
        self.size, self.most_cells = ix.product(self.grid), most_cells
        self.pixels = self.b.scratch("pixels", self.image.dtype, self.size + WIDEST_RUN)
        self.starts = self.b.scratch("starts", int64, most_cells + SPARE_CELLS)

    def start(self, cells: Sequence[Range]) -> None:
        """Move to some images, rows and columns. What `pack` leaves alone stays zero."""
        b, (down, across), self.cells = self.b, self.how.stencil, cells
        total = b.index(cells[0].length)
        for _, length in cells[1:]:
            total = b.mul(total, b.index(length))
        self.count = b.as_index(total, 0, self.most_cells)
        with b.loop(ix.ceil_divide(self.size, WIDEST_RUN)) as step:
            zeros = constant(0, self.pixels.dtype, WIDEST_RUN)
            b.store(self.pixels, b.index(step * WIDEST_RUN), zeros)
        with self.each_cell() as (number, (image, row, column)):
            start = ix.flatten((image, row * down.stride, column * across.stride, 0), self.grid)
            b.store(self.starts, b.index(number), b.index(start))
        with b.loop(SPARE_CELLS) as spare:
            b.store(self.starts, b.index(self.count + spare), constant(0, int64))

    @contextmanager
    def each_cell(self) -> Iterator[tuple[Index, list[Index]]]:
        """Loop over the cells, yielding the number of each and its position in the box."""
        b = self.b
        counter = b.accumulator(constant(0, int64))
        with b.nest([length for _, length in self.cells]) as position:
            number = b.read(counter)
            yield b.as_index(number, 0, self.most_cells - 1), position
            b.assign(counter, b.add(number, 1))

    def cell_start(self, number: Index) -> Index:
        return self.b.as_index(self.b.load(self.starts, self.b.index(number)), 0, self.size)

    def tap_start(self, phases: Sequence[Index], tap: Sequence[Index]) -> Index:
        """How far from its cell's start a window has the pixel under a tap that is in no gap."""
        steps = [
            (sliding.position(phase, at) - -sliding.before // sliding.spacing * sliding.spacing)
            // sliding.spacing
            for sliding, phase, at in zip(self.how.stencil, phases, tap, strict=True)
        ]
        return ix.flatten((0, *steps, 0), self.grid)

    def pack(self, groups: Range, channel: Index, channels: int) -> None:
        """Copy a run of each group's `channels`, from `channel` on."""
        b, (images, *cells) = self.b, self.cells
        corner, inside = [], []
        for sliding, (start, count), taps, length in zip(
            self.how.stencil, cells, self.taps, self.lengths, strict=True
        ):
            corner.append(start * sliding.stride + -sliding.before // sliding.spacing)
            reach = _reach(sliding, count, taps)
            first, end = (b.within(corner[-1] + n, length) for n in (0, reach))
            inside.append(Range(first, b.named(end - first, ix.bounds(reach)[1])))
        lanes = 1 if self.how.is_planar else WIDEST_RUN
        tail = channels % self.run
        is_last = b.less(channels - self.run, b.index(channel))
        for is_short in b.both_ways(is_last) if tail else [False]:
            with b.nest([images.length, *(n for _, n in inside), groups.length]) as at:
                row, column = inside[0].start + at[1], inside[1].start + at[2]
                place = (at[0], row - corner[0], column - corner[1], at[3] * self.run)
                first = (groups.start + at[3]) * channels + channel
                for span in sweep(b, 0, tail if is_short else self.run, lanes):
                    source = self._offset(images.start + at[0], row, column, first + span.start)
                    run = b.load(self.image, b.index(source), span.lanes)
                    b.store(self.pixels, b.index(ix.flatten(place, self.grid) + span.start), run)

    def _offset(self, image: Index, row: Index, column: Index, channel: Index) -> Index:
        if self.how.is_planar:
            return ix.flatten((image, channel, row, column), self.shape)
        return ix.flatten((image, row, column, channel), self.shape)
