"""Bring the operands of a product to the microkernel: in place if they are plain, or else packed.

A strip is as many rows of the left operand as the tile has, and a panel is as many columns of the
right. To pack one is to copy it to scratch, in the order in which the microkernel reads it.
Packing evaluates an operand's whole expression, so views, casts and prologues cost nothing more.
A convolution is implicit im2col: its windows are read where they lie, through a table of offsets.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.tiles import Range, clamped
from aakaar.codegen.frame import Points
from aakaar.codegen.microkernel import Tile
from aakaar.codegen.spans import WIDEST_SQUARE, Span, filled, sweep, transposed
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import int64
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import PANEL, Apply, Load, is_gathered, loop_name
from aakaar.ir.loops import Memory, Value
from aakaar.ir.sizes import hint, is_below

DEPTH = loop_name(2)
BLOCK_DEPTH_BYTES = 4096  # of one row of a strip
FAR, AHEAD = 128, 16  # a step in elements that is worth a prefetch, and how many steps ahead
UNCACHED = 1 << 16  # elements from which an operand is unlikely to be in a core's own cache
FEW_LINES = 256  # of the other operand, up to which moving this one is a large share of the work
PREFETCH_STEPS = 4  # of the depth, for each of which a tile asks for some of the next block
FEW_ADDRESSES = 4  # of a strip's rows, which leave a register for a prefetch's


class Part(NamedTuple):
    """Which of several tiles this is, that share the prefetching of some lines."""

    number: Index
    total: int


class Factor:
    """One operand, as lines along the depth. Its lines are the result's rows, or its columns."""

    def __init__(self, frame: CpuFrame, which: int) -> None:
        self.frame, self.which = frame, which
        self.stage = stage = frame.kernel.stages[0]
        self.lines, self.depth = stage.extents[which], stage.extents[2]
        self.block_depth = BLOCK_DEPTH_BYTES // max(stage.dtype.itemsize, 4)
        term, loop = stage.terms[stage.results[which]], loop_name(which)
        self.is_cast = isinstance(term, Apply) and term.op is ops.CAST
        while isinstance(term, Apply) and term.op is ops.CAST:
            term = stage.terms[term.operands[0]]
        self.load = term if isinstance(term, Load) and term.guard is None else None  # if plain
        self.step = stage.stride(self.load.offset, DEPTH) if self.load else None  # along the depth
        self.is_dense_across = stage.is_dense(loop, along=loop)
        self.is_dense_along = stage.is_dense(loop, along=DEPTH)
        # As strips. A cast would be made again for each panel, an element at a time.
        self.is_read_in_place = not self.is_cast and (
            self.step == 1 or self.window_offset() is not None
        )

    def points(self, batch: Index, line: Index | Span, k: Index | Span) -> Points:
        place = (0, line) if self.which else (line, 0)
        return Points(self.frame, self.stage, [batch, *place, k])

    def value(self, batch: Index, line: Index | Span, k: Index | Span) -> Value:
        return self.points(batch, line, k).result(self.which)

    def pack_across(
        self,
        batch: Index,
        lines: Range,
        depth: Range,
        width: int,
        into: Memory,
        size: Index,
        start: Index = 0,
    ) -> None:
        """Copy out strips or panels of `width` lines, `size` apart, one depth at a time."""
        b = self.frame.b
        with b.loop(depth.length) as k:
            for span in sweep(b, lines.start, self.lines, width, lines.length):
                self._prefetch_deeper(batch, span, depth.start + k)
                value = filled(b, self.value(batch, span, depth.start + k), span, width, 0)
                at = start + (span.start - lines.start) // width * size + k * width
                b.store(into, b.index(at), value)

    def _prefetch_deeper(self, batch: Index, span: Span, k: Index) -> None:
        """The hardware's prefetcher does not follow long steps from depth to depth."""
        if self.step is not None and not is_below(self.step, FAR):
            for line in range(0, span.lanes, PANEL):
                self.prefetch(batch, span.start + line, k + AHEAD)

    def prefetch(self, batch: Index, line: Index, k: Index, to_l2: bool = False) -> None:
        assert self.load is not None
        at = self.points(batch, line, k).located(self.load.offset)
        memory = self.frame.memories[self.load.buffer]
        self.frame.b.prefetch(memory, self.frame.b.index(at), to_l2)

    def prefetch_lines(self, batch: Index, lines: Range, part: Part, k: Index) -> None:
        """Bring a part of some lines that are dense along the depth, at one depth, to L2."""
        each = ceil_divide(hint(lines.length), part.total)
        first = lines.start + part.number % ceil_divide(lines.length, each) * each
        for line in range(each):
            self.prefetch(batch, self.frame.b.named(first, self.lines) + line, k, to_l2=True)

    def is_uncached(self) -> bool:
        """Whether it is plain, and so large that it has to come from far away."""
        is_plain = self.load is not None and not is_gathered(self.load.offset)
        return is_plain and self.step is not None and hint(self.lines * self.depth) >= UNCACHED

    def is_streamed(self) -> bool:
        """Whether its lines come from far away, too briefly used and too short for a prefetcher."""
        assert self.load is not None
        return (
            self.is_uncached()
            and self.stage.stride(self.load.offset, loop_name(self.which)) == self.depth
            and hint(self.depth) <= self.block_depth
            and hint(self.stage.extents[1 - self.which]) <= FEW_LINES
        )

    def is_in_panels(self) -> bool:
        """Whether it lies in memory as packing would leave it, with its last panel whole."""
        if self.load is None or self.step != PANEL or is_gathered(self.load.offset):
            return False
        panels = ceil_divide(self.lines, PANEL)
        line = ix.counter("panel", panels) * PANEL + ix.counter("lane", PANEL)
        offset = ix.substitute(self.load.offset, {loop_name(self.which): line})
        size = self.frame.kernel.buffers[self.load.buffer].size
        is_whole = self.lines % PANEL == 0 or ix.provably_within(offset, size)
        return is_whole and self.stage.stride(offset, "lane") == 1

    def window_offset(self) -> Index | None:
        """If the depth runs over a window, the part of the offset that all lines share."""
        if self.load is None or self.step is not None or is_gathered(self.load.offset):
            return None
        terms = ix.terms(self.load.offset).items()
        part = ix.polynomial({m: c for m, c in terms if any(DEPTH in a.variables for a in m)})
        return part if ix.variables(part) == {DEPTH} else None


# By a strip's place in its group, its rows, and the depth within the block.
Elements = Callable[[Index, list[Index], Index], list[Value]]


class Strips:
    """The operand that gives the microkernel one element for each row."""

    def __init__(
        self, factor: Factor, tile: Tile, group: int, most_depth: int, kept_groups: int
    ) -> None:
        """With several `kept_groups`, what is packed for one block of panels serves the rest."""
        self.factor, self.b, self.tile, self.most_depth = factor, factor.frame.b, tile, most_depth
        self.window = factor.window_offset() if factor.is_read_in_place else None
        self.kept_groups, self.group_size = kept_groups, group * (most_depth + 2) * tile.rows
        self.size = (most_depth + 2) * tile.rows  # the spare keeps strips in different cache sets
        if self.window is not None:
            self.offsets = self.b.scratch("offsets", int64, most_depth)
        elif not factor.is_read_in_place:
            self.packed = self.b.scratch("left", factor.stage.dtype, kept_groups * self.group_size)

    def start_block(self, depth: Range) -> None:
        """A table of offsets makes a window as quick to walk as a row, whatever its shape."""
        if self.window is not None:
            with self.b.loop(depth.length) as k:
                offset = ix.substitute(self.window, {DEPTH: depth.start + k})
                self.b.store(self.offsets, self.b.index(k), self.b.index(offset))

    def fetch(
        self, batch: Index, group: Range, depth: Range, number: Index, block: Index
    ) -> Elements:
        """Make ready a group of strips: many if the operand is transposed, and otherwise one."""
        b, factor, height = self.b, self.factor, self.tile.rows
        if self.window is not None:
            return lambda strip, rows, k: self._through_window(batch, rows, k)
        if factor.is_read_in_place:
            return lambda strip, rows, k: self._in_place(batch, rows, depth.start + k)
        start = number * self.group_size if self.kept_groups > 1 else 0
        is_new = nullcontext() if block == 0 else b.when(b.equal(b.index(block), 0))
        with is_new if self.kept_groups > 1 else nullcontext():
            if factor.is_dense_across:
                factor.pack_across(batch, group, depth, height, self.packed, self.size, start)
            else:
                self._pack_along(batch, group, depth, start)

        down, deeper = (1, height) if factor.is_dense_across else (self.most_depth, 1)
        return lambda strip, rows, k: [
            b.load(self.packed, b.index(start + strip * self.size + n * down + k * deeper))
            for n in range(height)
        ]

    def _pack_along(self, batch: Index, strip: Range, depth: Range, start: Index) -> None:
        b, factor, height = self.b, self.factor, self.tile.rows
        with b.loop(height) as row:
            line = clamped(b, strip.start + row, factor.lines, height)
            for span in sweep(b, depth.start, factor.depth, self.tile.lanes, factor.block_depth):
                value = b.splat(factor.value(batch, line, span), span.lanes)
                at = start + row * self.most_depth + span.start - depth.start
                b.store(self.packed, b.index(at), value)

    def _in_place(self, batch: Index, rows: list[Index], k: Index) -> list[Value]:
        factor, load = self.factor, self.factor.load
        if load is not None and factor.is_streamed():
            starts = [factor.points(batch, i, 0).located(load.offset) for i in rows]
            if self._should_prefetch(starts):
                next_strip = starts[0] + (factor.depth + k) * len(rows)
                self.b.prefetch(factor.frame.memories[load.buffer], self.b.index(next_strip))
        return [factor.value(batch, i, k) for i in rows]

    def _should_prefetch(self, starts: list[Index]) -> bool:
        """Rows at varying distances take an address each, and a prefetch takes one more.

        To free those registers LLVM loads early, and with 16 vector registers the sums spill. That
        halves the speed of a wide tile. A narrow one waits for memory, and gains all the same.
        """
        if all(isinstance(start - starts[0], int) for start in starts):
            return True
        has_room = len(starts) <= FEW_ADDRESSES or self.factor.frame.target.registers >= 32
        return has_room or self.tile.vectors == 1

    def _through_window(self, batch: Index, rows: list[Index], k: Index) -> list[Value]:
        b, factor, load = self.b, self.factor, self.factor.load
        assert load is not None and self.window is not None
        offset, memory = b.load(self.offsets, b.index(k)), factor.frame.memories[load.buffer]
        starts = (factor.points(batch, i, 0).located(load.offset - self.window) for i in rows)
        moved = b.as_index(offset, 0, factor.frame.kernel.buffers[load.buffer].size)
        stored = (b.load(memory, b.index(start + moved)) for start in starts)
        return [factor.frame.arithmetic.unpack(value, load.dtype) for value in stored]


class Panels:
    """The operand that gives the microkernel a row of vectors."""

    def __init__(self, factor: Factor, tile: Tile, most_depth: Index, most_panels: int) -> None:
        self.factor, self.b, self.tile = factor, factor.frame.b, tile
        self.in_place = factor.is_in_panels()
        # The extra row keeps the panels out of each other's cache sets.
        self.size = (most_depth + 1) * tile.columns
        if not self.in_place:
            self.packed = self.b.scratch("right", factor.stage.dtype, most_panels * self.size)

    def vectors(
        self, batch: Index, panels: Range, panel: Index, depth: Range, k: Index
    ) -> list[Value]:
        b, tile = self.b, self.tile
        if self.in_place:
            first, stored = (
                (panels.start + panel) * tile.vectors,
                round_up(self.factor.lines, PANEL),
            )
            numbers = (
                clamped(b, first + n, stored // tile.lanes, tile.vectors)
                for n in range(tile.vectors)
            )
            spans = (Span(number * tile.lanes, tile.lanes) for number in numbers)
            return [self.factor.value(batch, span, depth.start + k) for span in spans]
        at, starts = panel * self.size + k * tile.columns, range(0, tile.columns, tile.lanes)
        return [b.load(self.packed, b.index(at + start), tile.lanes) for start in starts]

    def prefetch(self, batch: Index, panel: Index, start: Index, part: Part, k: Index) -> None:
        """Bring a part of a panel's source, for the block of the depth from `start`, to L2."""
        b, factor, width = self.b, self.factor, self.tile.columns
        if factor.step == 1:
            factor.prefetch_lines(batch, Range(panel * width, width), part, start + k)
        elif self.in_place or factor.is_dense_across:
            parts = min(1 << part.total.bit_length() - 1, PANEL)
            each = ceil_divide(ix.lesser(factor.depth, factor.block_depth), parts)
            first = b.named(start + part.number % parts * each, factor.depth)
            depths = range(ceil_divide(PREFETCH_STEPS, parts))
            for n, line in itertools.product(depths, range(0, width, PANEL)):
                factor.prefetch(batch, panel * width + line, first + k // parts + n, to_l2=True)

    def pack(self, batch: Index, panels: Range, depth: Range) -> None:
        factor, width = self.factor, self.tile.columns
        if self.in_place:
            return
        if factor.is_dense_along and not factor.is_dense_across:
            self._pack_transposed(batch, panels, depth)
        else:
            columns = Range(panels.start * width, panels.length * width)
            factor.pack_across(batch, columns, depth, width, self.packed, self.size)

    def _pack_transposed(self, batch: Index, panels: Range, depth: Range) -> None:
        b, factor, tile, side = self.b, self.factor, self.tile, min(self.tile.lanes, WIDEST_SQUARE)
        with b.loop(panels.length) as panel, b.loop(tile.columns // side) as square:
            left = (panels.start + panel) * tile.columns + square * side
            lines = [clamped(b, left + n, factor.lines, tile.columns) for n in range(side)]
            for span in sweep(b, depth.start, factor.depth, side, factor.block_depth):
                values = [filled(b, factor.value(batch, j, span), span, side, 0) for j in lines]
                at = panel * self.size + square * side + (span.start - depth.start) * tile.columns
                for k, value in enumerate(transposed(b, values)):
                    b.store(self.packed, b.index(at + k * tile.columns), value)
