"""The schedule for contractions: packed panels round a register tile, after BLIS.

    for each task: a block of strips by a block of panels
        for each block of the depth
            pack the panels                                      they stay in L2
            for each strip
                for each panel: accumulate one tile              it stays in registers
                after the last block, run the epilogue on the strip

Strips come from the left operand and panels from the right. When a few rows meet a large matrix of
weights the two change places, so that the weights are read once, as they lie, and never packed.
The left operand is made ready a group of strips at a time, and a task takes whole units of strips.
Every element is summed in the same order, whatever the tile, the blocks and the threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.packing import FEW_LINES, Factor, Panels, Strips
from aakaar.codegen.cpu.tiles import THREAD_COUNT, Range, choose_tile, clamped, share, unrolling
from aakaar.codegen.microkernel import Factors, multiply
from aakaar.codegen.spans import WIDEST_SQUARE, sweep, transposed
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.loops import Value
from aakaar.ir.sizes import hint

PACKED_SHARE = 2  # a block of panels takes half of L2
BLOCK_ROWS = 1024  # enough to pay for packing the panels
UNPACKED_BLOCK_ROWS = 192  # where there is nothing to pay for, threads share out smaller blocks
BLOCK_COLUMNS = 512
FEW_PANELS, FEW_BATCHES = 4, 8  # too few to share out evenly
STRIPS_PER_GROUP = 8  # what is transposed is taken this wide, to use whole cache lines


def schedule_contraction(frame: CpuFrame) -> None:
    left, right = Factor(frame, 0), Factor(frame, 1)
    rows, columns, depth = map(hint, frame.kernel.stages[0].extents)
    if right.step == 1 and left.step == 1 and 2 * rows <= min(columns, depth, 2 * FEW_LINES):
        _Swapped(frame, right, left).run()
    else:
        _Contraction(frame, left, right).run()


def _capped(size: Index, cap: int) -> int:
    """The most that `min(size, cap)` can be."""
    return min(size, cap) if isinstance(size, int) else cap


class _Contraction:
    spare_rows = 0  # of the sums, which `finish` may read and drop

    def __init__(self, frame: CpuFrame, left: Factor, right: Factor) -> None:
        self.frame, self.b = frame, frame.b
        self.stage = stage = frame.kernel.stages[0]
        self.rows, self.columns, self.depth = left.lines, right.lines, left.depth
        exact = right.is_in_panels()
        self.tile = tile = choose_tile(frame.target, stage.dtype, self.rows, self.columns, exact)
        self.strips = ceil_divide(self.rows, tile.rows)
        self.panels = ceil_divide(self.columns, tile.columns)
        self.block_depth = left.block_depth
        self.depth_blocks = ceil_divide(self.depth, self.block_depth)

        most_depth = _capped(round_up(self.depth, tile.lanes), self.block_depth)
        column_bytes = min(hint(self.depth), self.block_depth) * max(stage.dtype.itemsize, 4)
        columns = min(frame.target.cache_bytes // PACKED_SHARE // column_bytes, BLOCK_COLUMNS)
        self.most_panels = _capped(self.panels, -(-columns // tile.columns))
        self.unit = self.strips_per_unit()
        self.units = ceil_divide(self.strips, self.unit)
        rows = UNPACKED_BLOCK_ROWS if exact else BLOCK_ROWS
        self.most_units = _capped(self.units, rows // (tile.rows * self.unit))
        is_transposed = left.is_dense_across and left.window_offset() is None and left.step != 1
        self.group = STRIPS_PER_GROUP if is_transposed else self.unit
        self.left = Strips(left, tile, self.group, most_depth)
        self.height = self.group * tile.rows
        # Scratch is sized by each run's own depth, and not by the most that a symbol allows.
        own_depth = ix.lesser(round_up(self.depth, tile.lanes), self.block_depth)
        self.right = Panels(right, tile, own_depth, self.most_panels)

        self.pitch = self.most_panels * tile.columns + tile.lanes  # of a row of sums
        later_groups = ceil_divide(self.most_units * self.unit, self.group) - 1  # see `kept`
        groups = 1 + later_groups * (ix.lesser(self.depth_blocks, 2) - 1)
        lines = groups * self.height + self.spare_rows
        self.sums = self.b.scratch("sums", stage.dtype, lines * self.pitch)

    def strips_per_unit(self) -> int:
        """Tasks take whole units."""
        return 1

    def run(self) -> None:
        b, tile, height = self.b, self.tile, self.height
        with self.tasks() as (batch, strips, panels), b.loop(self.depth_blocks) as block:
            start = block * self.block_depth
            depth = Range(start, b.least(self.block_depth, self.depth - start))
            self.right.pack(batch, panels, depth)
            self.left.start_block(depth)
            with b.loop(ceil_divide(strips.length, self.group)) as group:
                left = strips.length - group * self.group
                count = self.group if self.group == self.unit else b.least(self.group, left)
                top = strips.start * tile.rows + group * height
                rows = Range(top, b.least(count * tile.rows, self.rows - top))
                elements = self.left.fetch(batch, Range(top, count * tile.rows), depth)
                sums = self.kept(group) * height * self.pitch
                with b.loop(count) as strip:
                    lines, repeated = self.strip_rows(top + strip * tile.rows)
                    column_at = partial(elements, strip, lines)
                    with b.loop(panels.length) as panel:
                        corner = sums + strip * tile.rows * self.pitch + panel * tile.columns
                        self.accumulate(batch, column_at, panels, panel, depth, corner)
                is_last = b.equal(b.index(block), b.index(self.depth_blocks - 1))
                with nullcontext() if self.depth_blocks == 1 else b.when(is_last):
                    self.finish(batch, rows, panels, sums + repeated * self.pitch)

    def kept(self, group: Index) -> Index:
        """Where a group's sums lie. With one block of depth, all groups use the same place."""
        b = self.b
        if isinstance(self.depth_blocks, int):
            return 0 if self.depth_blocks == 1 else group
        place = b.select(b.less(1, b.index(self.depth_blocks)), b.index(group), 0)
        return b.as_index(place, 0, ix.bounds(group)[1])

    @contextmanager
    def tasks(self) -> Iterator[tuple[Index, Range, Range]]:
        """Cut the result into even blocks, as many as divide evenly among the threads."""
        down = ceil_divide(self.units, self.most_units)
        across = ceil_divide(self.panels, self.most_panels)
        if hint(self.stage.rows) < FEW_BATCHES:
            # Each cut packs one operand again. Strips that are read in place cost nothing.
            wide = hint(self.columns) * (1 if self.left.in_place else 0.25)
            if hint(self.rows) > 2 * wide or hint(self.panels) < FEW_PANELS:
                down = round_up(down, THREAD_COUNT)
            else:
                across = round_up(across, THREAD_COUNT)
        with self.frame.tasks(self.stage.rows * down * across) as task:
            batch, block_row, block_column = ix.unflatten(task, (self.stage.rows, down, across))
            first, units = share(self.b, self.units, block_row, down, self.most_units)
            yield (
                self.b.named(batch, self.stage.rows - 1),
                Range(first * self.unit, units * self.unit),
                share(self.b, self.panels, block_column, across, self.most_panels),
            )

    def strip_rows(self, top: Index) -> tuple[list[Index], Index]:
        """The rows that a strip computes, and how many at its start belong to the strip before.

        Where it can, a ragged strip slides back, so that its rows stay evenly spaced and need
        only one address.
        """
        height = self.tile.rows
        may_slide = self.left.in_place and self.group == 1
        if may_slide and isinstance(self.rows, int) and self.rows % height:
            first = self.b.least(self.rows - height, top)
            return [first + i for i in range(height)], top - first
        return [clamped(self.b, top + i, self.rows, height * self.unit) for i in range(height)], 0

    def accumulate(
        self,
        batch: Index,
        elements: Callable[[Index], list[Value]],
        panels: Range,
        panel: Index,
        depth: Range,
        corner: Index,
    ) -> None:
        """Add one strip times one panel to a tile of the sums."""
        b, tile = self.b, self.tile

        def factors(k: Index) -> Factors:
            vectors = self.right.vectors(batch, panels, panel, depth, k)
            return elements(k), vectors

        unroll = unrolling(tile)
        is_ragged = self.depth % unroll != 0
        cells = multiply(b, tile, self.stage.dtype, depth.length, factors, unroll, is_ragged)
        places = {(i, j): b.index(corner + i * self.pitch + j * tile.lanes) for i, j in cells}
        if self.depth_blocks != 1:
            with b.when(b.less(0, b.index(depth.start))):
                for at, cell in cells.items():
                    b.assign(cell, b.add(b.load(self.sums, places[at], tile.lanes), b.read(cell)))
        for at, cell in cells.items():
            b.store(self.sums, places[at], b.read(cell))

    def finish(self, batch: Index, rows: Range, panels: Range, sums: Index) -> None:
        b, width = self.b, self.tile.columns
        left = panels.start * width
        with b.loop(rows.length) as i:
            row = b.named(rows.start + i, self.rows - 1)
            for span in sweep(b, left, self.columns, width, panels.length * width):
                at = sums + i * self.pitch + span.start - left
                value = b.load(self.sums, b.index(at), span.lanes)
                self.frame.finish_product(batch, row, span, value)


class _Swapped(_Contraction):
    """Computes the transpose of the result, and turns it back a group of strips at a time."""

    spare_rows = WIDEST_SQUARE - 1  # squares start late in a strip that has slid back

    def strips_per_unit(self) -> int:
        """A unit is whole vectors of the result's columns, and at least two."""
        rows, lanes = self.tile.rows, self.tile.lanes
        return math.lcm(rows, lanes) // rows * (2 if lanes % rows == 0 else 1)

    def finish(self, batch: Index, rows: Range, panels: Range, sums: Index) -> None:
        b, height, side = self.b, self.height, min(self.tile.lanes, WIDEST_SQUARE)
        turned = b.scratch("turned", self.stage.dtype, side * height)
        left = panels.start * self.tile.columns
        count = b.least(panels.length * self.tile.columns, self.columns - left)
        with b.loop(ceil_divide(count, side)) as across:
            with b.loop(ceil_divide(rows.length, side)) as down:
                corner = sums + down * side * self.pitch + across * side
                square = [
                    b.load(self.sums, b.index(corner + n * self.pitch), side) for n in range(side)
                ]
                for n, value in enumerate(transposed(b, square)):
                    b.store(turned, b.index(n * height + down * side), value)
            with b.loop(b.least(side, count - across * side)) as i:
                row = b.named(left + across * side + i, self.columns - 1)
                for span in sweep(b, rows.start, self.rows, self.tile.lanes, height):
                    at = b.index(i * height + span.start - rows.start)
                    self.frame.finish_product(batch, row, span, b.load(turned, at, span.lanes))
