"""The schedule for contractions: packed panels round a register tile, after BLIS.

    for each task: some strips by some panels
        for each block of the depth
            for each block of the panels
                pack it                                          it stays in L2
                for each strip
                    for each panel: accumulate one tile          it stays in registers
                    after the last depth, run the epilogue on the strip

While the strips pass over one block of panels, each prefetches a part of the next. A
shallow product with a cheap epilogue runs that on each tile, straight from its registers.
Strips come from the left operand and panels from the right. When a few rows meet a large matrix of
weights the two change places, so that the weights are read once, as they lie, and never packed.
The left operand is made ready a group of strips at a time, and a task takes whole units of strips.
Every element is summed in the same order, whatever the tile, the blocks and the threads.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.packing import PREFETCH_STEPS, UNCACHED, Factor, Panels, Part, Strips
from aakaar.codegen.cpu.tiles import (
    LARGE_WORK,
    MANY_THREADS,
    THREAD_COUNT,
    Range,
    choose_tile,
    clamped,
    cuts_for,
    share,
    unrolling,
)
from aakaar.codegen.microkernel import Cells, Factors, multiply
from aakaar.codegen.spans import WIDEST_SQUARE, Span, sweep, transposed
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import PANEL, Action
from aakaar.ir.loops import Memory
from aakaar.ir.sizes import hint

TASK_ROWS = 1024  # enough to pay for packing the panels
UNPACKED_TASK_ROWS = 192  # where there is nothing to pay for, threads share out smaller tasks
TASK_COLUMNS = 512
FEW_ROWS = 128  # beside which packing the panels is a large share of the work
FEW_PANELS, FEW_BATCHES = 4, 8  # too few to share out evenly
FEW_STRIPS = 4
SHALLOW, CHEAP_EPILOGUE = 128, 16  # a depth, and a cost
# What a task spends on a row or a column, as the number of columns or rows that it could multiply.
READING, PACKING_STRIPS, PACKING_PANELS = 8, 32, 16
STRIPS_PER_GROUP = 8  # what is transposed is taken this wide, to use whole cache lines


def schedule_contraction(frame: CpuFrame) -> None:
    left, right = Factor(frame, 0), Factor(frame, 1)
    if left.step == right.step == 1 and right.is_read_in_place and _has_few_rows(frame, left):
        _Swapped(frame, right, left).run()
    else:
        _Contraction(frame, left, right).run()


def _has_few_rows(frame: CpuFrame, left: Factor) -> bool:
    """Whether it is quicker to turn the rows and the result than to pack the right operand."""
    rows, columns, depth = map(hint, left.stage.extents)
    width = 2 * frame.target.lanes(left.stage.dtype)  # of a usual tile, which the rows must fill
    most = FEW_ROWS if depth <= left.block_depth else FEW_ROWS // 2
    fills_tiles = rows <= FEW_ROWS // 4 or -rows % width <= rows // 16
    return fills_tiles and 2 * rows <= min(columns, depth, 2 * most)


def _capped(size: Index, cap: int) -> int:
    """The most that `min(size, cap)` can be."""
    return min(size, cap) if isinstance(size, int) else cap


def _aligned_memories(frame: CpuFrame) -> list[Memory]:
    """The results, and what the epilogue reads in the same order."""
    buffers = [stage.buffer for stage in frame.stages(Action.CONTRACT, Action.MAP)]
    for stage in frame.stages(Action.MAP):
        buffers += [load.buffer for load in stage.loads() if load.offset == stage.offset]
    return [frame.memories[n] for n in dict.fromkeys(buffers) if n in frame.memories]


class _Block(NamedTuple):
    """Some of a task's panels over some of the depth, and where the block after it starts."""

    batch: Index
    number: Index
    panels: Range
    depth: Range
    next_panel: Index
    next_depth: Index


class _Contraction:
    spare_rows = 0  # of the sums, which `finish` may read and drop
    cache_share = 4  # L2 holds a block of panels, the next, and what passes through
    blocks_per_task = 4  # only the first is not prefetched

    def __init__(self, frame: CpuFrame, left: Factor, right: Factor) -> None:
        self.frame, self.b = frame, frame.b
        self.stage = stage = frame.kernel.stages[0]
        self.rows, self.columns, self.depth = left.lines, right.lines, left.depth
        is_packed = right.is_in_panels()
        self.tile = tile = choose_tile(frame.target, stage.dtype, self.rows, self.columns)
        self.strips = ceil_divide(self.rows, tile.rows)
        self.panels = ceil_divide(self.columns, tile.columns)
        self.block_depth = left.block_depth
        self.depth_blocks = ceil_divide(self.depth, self.block_depth)

        column_bytes = min(hint(self.depth), self.block_depth) * max(stage.dtype.itemsize, 4)
        # A few strips leave only packing, which is quickest from long pieces of each row.
        is_copying = hint(self.strips) < FEW_STRIPS and not (is_packed or right.step == 1)
        room = frame.target.cache_bytes // (2 if is_copying else self.cache_share)
        columns = min(room // column_bytes, TASK_COLUMNS)
        self.block_panels = _capped(self.panels, ceil_divide(columns, tile.columns))
        blocks = self.blocks_per_task * (1 if left.is_read_in_place else 3)  # to pay for packing it
        blocks = max(min(blocks, TASK_COLUMNS // columns), 1)
        self.most_panels = _capped(self.panels, blocks * self.block_panels)
        self.most_blocks = ceil_divide(self.most_panels, self.block_panels)

        self.unit = self.strips_per_unit()
        self.units = ceil_divide(self.strips, self.unit)
        rows = UNPACKED_TASK_ROWS if is_packed else TASK_ROWS // (1 if left.is_read_in_place else 2)
        self.most_units = _capped(self.units, rows // (tile.rows * self.unit))
        is_transposed = left.is_dense_across and not left.is_read_in_place
        self.group = STRIPS_PER_GROUP if is_transposed else self.unit
        self.height = self.group * tile.rows
        self.most_groups = ceil_divide(self.most_units * self.unit, self.group)

        # Scratch is sized by each run's own depth, and not by the most that a symbol allows.
        own_depth = ix.lesser(round_up(self.depth, tile.lanes), self.block_depth)
        most_depth = _capped(round_up(self.depth, tile.lanes), self.block_depth)
        kept_groups = self.most_groups if self.most_blocks > 1 else 1
        self.left = Strips(left, tile, self.group, most_depth, kept_groups)
        self.right = Panels(right, tile, own_depth, self.block_panels)
        has_next = self.most_blocks > 1 or hint(self.depth_blocks) > 1
        is_even = isinstance(self.rows, int) or not left.is_read_in_place
        # Rows of a varying count take an address each. Unroll a tall tile too, and its sums spill.
        has_room = is_even or unrolling(tile) == PREFETCH_STEPS
        self.prefetches = has_next and has_room and right.is_uncached() and not is_copying
        self.skips_sums = self.is_shallow()
        self.pitch = self.block_panels * tile.columns + tile.lanes  # of a row of sums
        later = self.most_blocks * self.most_groups - 1  # see `kept`
        lines = (1 + later * (ix.lesser(self.depth_blocks, 2) - 1)) * self.height + self.spare_rows
        self.sums = self.b.scratch("sums", stage.dtype, lines * self.pitch)

    def strips_per_unit(self) -> int:
        """Tasks take whole units."""
        return 1

    def run(self) -> None:
        b = self.b
        with self.tasks() as (batch, strips, panels), b.loop(self.depth_blocks) as deep:
            start = deep * self.block_depth
            depth = Range(start, b.least(self.block_depth, self.depth - start))
            self.left.start_block(depth)
            for block in self.blocks(batch, panels, depth):
                self.right.pack(batch, block.panels, depth)
                with b.loop(ceil_divide(strips.length, self.group)) as group:
                    sums = self.kept(block.number * self.most_groups + group)
                    rows, repeated = self.multiply_group(block, strips, group, sums)
                    if not self.skips_sums:
                        with self.when_last(depth):
                            self.finish(batch, rows, block.panels, sums + repeated * self.pitch)

    def when_last(self, depth: Range) -> AbstractContextManager[None]:
        if self.depth_blocks == 1:
            return nullcontext()
        b = self.b
        return b.when(b.less(b.index(self.depth - 1), b.index(depth.start + self.block_depth)))

    def blocks(self, batch: Index, panels: Range, depth: Range) -> Iterator[_Block]:
        """Loop over the blocks of a task's panels."""
        b, most = self.b, self.block_panels
        if self.most_blocks == 1:
            yield _Block(batch, 0, panels, depth, panels.start, depth.start + self.block_depth)
            return
        count = b.named(ceil_divide(panels.length, most), self.most_blocks)
        with b.loop(count) as number:
            first = number * most
            length = b.least(most, panels.length - first)
            is_last = b.equal(b.index(number + 1), b.index(count))
            following = b.select(is_last, 0, b.index(first + most))
            deeper = b.select(is_last, b.index(self.block_depth), 0)
            yield _Block(
                batch,
                number,
                Range(b.named(panels.start + first, self.panels - 1), length),
                depth,
                panels.start + b.as_index(following, 0, self.most_panels),
                depth.start + b.as_index(deeper, 0, self.block_depth),
            )

    def multiply_group(
        self, block: _Block, strips: Range, group: Index, sums: Index
    ) -> tuple[Range, Index]:
        """Returns the group's rows, and how many rows of the sums come before those."""
        b, tile, (batch, _, panels, depth, *_) = self.b, self.tile, block
        first = group * self.group
        count = (
            self.group if self.group == self.unit else b.least(self.group, strips.length - first)
        )
        top = (strips.start + first) * tile.rows
        rows = Range(top, b.least(count * tile.rows, self.rows - top))
        slid = self.slid(top)
        elements = self.left.fetch(batch, Range(top, count * tile.rows), depth, group, block.number)
        with b.loop(count) as strip, b.loop(panels.length) as panel:
            lines = self.strip_rows(top, slid, strip)

            def factors(k: Index) -> Factors:
                if self.prefetches and k % PREFETCH_STEPS == 0:
                    self.prefetch(block, first + strip, panel, k)
                vectors = self.right.vectors(batch, panels, panel, depth, k)
                return elements(strip, lines, k), vectors

            left = (panels.start + panel) * tile.columns
            unroll = PREFETCH_STEPS if self.prefetches else unrolling(tile)
            self.prefetch_results(batch, lines, left, depth)
            is_ragged = self.depth % unroll != 0
            cells = multiply(b, tile, self.stage.dtype, depth.length, factors, unroll, is_ragged)
            if self.skips_sums:
                first_row = strip * tile.rows + (top if slid is None else slid)
                self.finish_tile(batch, cells, first_row, left, top)
            else:
                corner = sums + strip * tile.rows * self.pitch + panel * tile.columns
                self.accumulate(cells, depth, corner)
        return rows, 0 if slid is None else top - slid

    def prefetch(self, block: _Block, strip: Index, panel: Index, k: Index) -> None:
        """Ask for a little of what later tiles will need, in one turn of this tile's loop."""
        part = Part(strip, min(hint(self.strips), self.most_units * self.unit))
        self.right.prefetch(block.batch, block.next_panel + panel, block.next_depth, part, k)

    def prefetch_results(self, batch: Index, rows: list[Index], left: Index, depth: Range) -> None:
        """Ask for the memory that a tile's epilogue will use, which would else wait for it."""
        b, frame = self.b, self.frame
        if hint(self.stage.rows * self.rows * self.columns) < UNCACHED:
            return
        with self.when_last(depth):
            for row, column in itertools.product(rows, range(0, self.tile.columns, PANEL)):
                at = b.index((batch * self.rows + row) * self.columns + left + column)
                for memory in _aligned_memories(frame):
                    b.prefetch(memory, at)

    def kept(self, place: Index) -> Index:
        """Where a group's sums for a block lie. With one block of depth, all use the same place."""
        b = self.b
        if not isinstance(self.depth_blocks, int):
            chosen = b.select(b.less(1, b.index(self.depth_blocks)), b.index(place), 0)
            place = b.as_index(chosen, 0, ix.bounds(place)[1])
        return 0 if self.depth_blocks == 1 else place * self.height * self.pitch

    @contextmanager
    def tasks(self) -> Iterator[tuple[Index, Range, Range]]:
        """Cut the result into even blocks, as many as divide evenly among the threads."""
        down = ceil_divide(self.units, self.most_units)
        across = ceil_divide(self.panels, self.most_panels)
        is_batched = hint(self.stage.rows) >= FEW_BATCHES
        pieces = cuts_for(self.frame.kernel, self.stage.rows) if is_batched else THREAD_COUNT
        down, across = map(round_up, (down, across), self.grid(pieces))
        with self.frame.tasks(self.stage.rows * down * across) as task:
            # A thread takes neighbouring tasks, which should share a part of the larger operand.
            if hint(self.rows) < hint(self.columns):
                batch, block_column, block_row = ix.unflatten(task, (self.stage.rows, across, down))
            else:
                batch, block_row, block_column = ix.unflatten(task, (self.stage.rows, down, across))
            first, units = share(self.b, self.units, block_row, down, self.most_units)
            yield (
                self.b.named(batch, self.stage.rows - 1),
                Range(first * self.unit, units * self.unit),
                share(self.b, self.panels, block_column, across, self.most_panels),
            )

    def grid(self, pieces: Index) -> tuple[Index, Index]:
        """Cuts down and across that make so many pieces, or a few less.

        Each cut fetches one operand again. So one axis takes the first few, and both the rest.
        """
        row_cost = READING if self.left.factor.is_read_in_place else PACKING_STRIPS
        is_tall = hint(self.rows) * row_cost > hint(self.columns) * PACKING_PANELS
        step = 1 if is_tall or hint(self.panels) < FEW_PANELS else -1

        def time(first: int) -> int:
            down, across = (first, MANY_THREADS // first)[::step]
            rows = ceil_divide(hint(self.units), down) * self.unit * self.tile.rows
            columns = ceil_divide(hint(self.panels), across) * self.tile.columns
            return hint(rows * columns + rows * row_cost + columns * PACKING_PANELS)

        second: Index = 1
        if hint(self.frame.kernel.work) >= LARGE_WORK:
            second = ceil_divide(pieces, min((64, 32, 16, 8, 4, 2), key=time))
        down, across = (pieces // second, second)[::step]
        return down, across

    def slid(self, top: Index) -> Index | None:
        """Where a group's rows start, if a ragged one can slide back over the one before.

        Its rows then stay evenly spaced, and need only one address.
        """
        is_ragged = isinstance(self.rows, int) and self.rows % self.height
        if is_ragged and self.left.factor.is_read_in_place and hint(self.rows) > self.height:
            return self.b.least(self.rows - self.height, top)
        return None

    def strip_rows(self, top: Index, slid: Index | None, strip: Index) -> list[Index]:
        rows = [strip * self.tile.rows + i for i in range(self.tile.rows)]
        if slid is not None:
            return [slid + row for row in rows]
        return [clamped(self.b, top + row, self.rows, self.tile.rows * self.unit) for row in rows]

    def accumulate(self, cells: Cells, depth: Range, corner: Index) -> None:
        """Add a tile to the sums."""
        b, tile = self.b, self.tile
        places = {(i, j): b.index(corner + i * self.pitch + j * tile.lanes) for i, j in cells}
        if self.depth_blocks != 1:
            with b.when(b.less(0, b.index(depth.start))):
                for at, cell in cells.items():
                    b.assign(cell, b.add(b.load(self.sums, places[at], tile.lanes), b.read(cell)))
        for at, cell in cells.items():
            b.store(self.sums, places[at], b.read(cell))

    def is_shallow(self) -> bool:
        """Whether a tile's way through the sums costs more than the code of an epilogue for each
        of its registers."""
        cost = sum(stage.cost for stage in self.frame.stages(Action.MAP))
        is_whole = self.depth_blocks == 1 and self.columns % self.tile.columns == 0
        return is_whole and (cost == 0 or (cost <= CHEAP_EPILOGUE and hint(self.depth) <= SHALLOW))

    def finish_tile(
        self, batch: Index, cells: Cells, first: Index, left: Index, top: Index
    ) -> None:
        """Run the epilogue on a tile's registers, in the rows that belong to the group at `top`."""
        b, tile = self.b, self.tile
        for i in range(tile.rows):
            row, is_exact = b.index(first + i), self.rows % self.height == 0
            is_own = b.and_(b.less(b.index(top - 1), row), b.less(row, b.index(self.rows)))
            with nullcontext() if is_exact else b.when(is_own):
                for j in range(tile.vectors):
                    span, at = (
                        Span(left + j * tile.lanes, tile.lanes),
                        b.as_index(row, 0, self.rows - 1),
                    )
                    self.frame.finish_product(batch, at, span, b.read(cells[i, j]))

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

    spare_rows = WIDEST_SQUARE - 1  # squares start late in a group that has slid back
    cache_share, blocks_per_task = 2, 1  # the weights are read again for each block

    def strips_per_unit(self) -> int:
        """A unit is whole vectors of the result's columns, and at least two."""
        rows, lanes = self.tile.rows, self.tile.lanes
        return math.lcm(rows, lanes) // rows * (2 if lanes % rows == 0 else 1)

    def is_shallow(self) -> bool:
        return False

    def prefetch_results(self, batch: Index, rows: list[Index], left: Index, depth: Range) -> None:
        """A tile's results are scattered over too many rows."""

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
