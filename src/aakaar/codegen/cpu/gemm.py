"""The schedule for contractions: packed panels round a register tile, after BLIS.

    for each task: a block of strips by a block of panels
        for each block of the depth
            pack the right operand's panels                      stays in L2
            for each strip of the left operand
                for each panel: accumulate one tile              stays in registers
                after the last block, run the epilogue on the strip

Packing evaluates the operand's whole expression, so views, casts and prologues cost nothing more.
Every element is summed in the same order, whatever the tile, the blocks and the threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.lines import Lines
from aakaar.codegen.cpu.target import Target
from aakaar.codegen.frame import Points
from aakaar.codegen.spans import Span, filled, sweep, transposed
from aakaar.ir import index as ix
from aakaar.ir.dtypes import DType
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import Action, Load, loop_name
from aakaar.ir.loops import THREADS, Value
from aakaar.ir.ops import Op
from aakaar.ir.sizes import hint, is_below

ROWS, COLUMNS, DEPTH = map(loop_name, range(3))
DEPTH_BYTES = 4096  # of one row of a strip
PACKED_BYTES = 256 << 10  # of the right operand's block: half of a small L2
BLOCK_ROWS = 1024  # enough to pay for packing the right operand
STRIPS_PER_PACK = 8  # a transposed left operand is packed this wide, to use whole cache lines
TALLEST_TILE = 8  # each row also takes a register for its address, or on NEON for its element
LONGEST_RUN = 256
UNROLL = 4

Element = Callable[[Index, Index], Value]  # of the left operand, by row and depth within the block


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


class Range(NamedTuple):
    start: Index
    length: Index


def choose_tile(target: Target, dtype: DType, rows: Index, columns: Index) -> Tile:
    """The tallest tile whose accumulators fit in registers beside one step's operands."""
    lanes = target.lanes(dtype)
    vectors = 1 if is_below(columns, lanes + 1) else 2
    spare = vectors + (2 if target.has_fma else 3)
    height = min((target.registers - spare) // vectors, TALLEST_TILE)
    return Tile(min(height, rows) if isinstance(rows, int) else height, vectors, lanes)


def schedule_contraction(frame: CpuFrame) -> None:
    _Contraction(frame).run()


class _Contraction:
    def __init__(self, frame: CpuFrame) -> None:
        self.frame, self.b = frame, frame.b
        self.stage = stage = frame.kernel.stages[0]
        self.rows, self.columns, self.depth = stage.extents
        self.tile = tile = choose_tile(frame.target, stage.dtype, self.rows, self.columns)
        self.strips = ceil_divide(self.rows, tile.rows)
        self.panels = ceil_divide(self.columns, tile.columns)
        self.block_depth = DEPTH_BYTES // max(stage.dtype.itemsize, 4)
        self.packed_depth = _capped(
            ceil_divide(self.depth, tile.lanes) * tile.lanes, self.block_depth
        )
        self.most_strips = _capped(self.strips, BLOCK_ROWS // tile.rows)
        self.most_panels = _capped(self.panels, PACKED_BYTES // DEPTH_BYTES // tile.columns)
        left = stage.terms[stage.results[0]]
        self.in_place = (
            isinstance(left, Load) and left.guard is None and stage.stride(left.offset, DEPTH) == 1
        )
        self.depth_blocks = ceil_divide(self.depth, self.block_depth)
        # The extra row keeps the panels out of each other's cache sets.
        self.panel_size = (self.packed_depth + 1) * tile.columns
        self.packed = self.b.scratch("right", stage.dtype, self.most_panels * self.panel_size)
        self.strip_size = tile.rows * self.most_panels * tile.columns
        kept_strips = 1 if self.depth_blocks == 1 else self.most_strips
        self.sums = self.b.scratch("sums", stage.dtype, kept_strips * self.strip_size)

    def run(self) -> None:
        b = self.b
        with self.tasks() as (batch, strips, panels), b.loop(self.depth_blocks) as block:
            start = block * self.block_depth
            depth = Range(start, b.least(self.block_depth, self.depth - start))
            run = self.column_run()
            if isinstance(run, int) and run <= LONGEST_RUN:
                self.pack_runs(batch, panels, depth, run)
            elif run is not None:
                self.pack_lines(batch, panels, depth, run)
            elif self.stage.is_dense(COLUMNS, DEPTH) and not self.stage.is_dense(COLUMNS, COLUMNS):
                self.pack_transposed(batch, panels, depth)
            else:
                self.pack(batch, panels, depth)
            with self.left_strips(batch, strips, depth) as (strip, element):
                top = (strips.start + strip) * self.tile.rows
                sums = 0 if self.depth_blocks == 1 else strip * self.strip_size
                rows, repeated = self.strip_rows(top)
                with b.loop(panels.length) as panel:
                    self.accumulate(element, rows, panel, depth, sums)
                is_last = b.apply(Op.EQ, b.index(block), b.index(self.depth_blocks - 1))
                with nullcontext() if self.depth_blocks == 1 else b.when(is_last):
                    self.finish(
                        batch, top, panels, sums + repeated * self.most_panels * self.tile.columns
                    )

    @contextmanager
    def tasks(self) -> Iterator[tuple[Index, Range, Range]]:
        """Cut the result into even blocks, as many as divide evenly among the threads."""
        threads = ix.of(ix.Symbol(THREADS, 1, []))
        down = ceil_divide(self.strips, self.most_strips)
        across = ceil_divide(self.panels, self.most_panels)
        if hint(self.stage.rows) < 8:
            if hint(self.rows) > 2 * hint(self.columns):
                down = ceil_divide(down, threads) * threads
            else:
                across = ceil_divide(across, threads) * threads
        with self.b.loop(self.stage.rows * down * across, parallel=True) as task:
            batch, block_row, block_column = ix.unflatten(task, (self.stage.rows, down, across))
            yield (
                self.b.named(batch, self.stage.rows - 1),
                self.share(self.strips, block_row, down, self.most_strips),
                self.share(self.panels, block_column, across, self.most_panels),
            )

    def share(self, total: Index, part: Index, parts: Index, most: int) -> Range:
        if parts == 1:
            return Range(0, total)
        part = self.b.named(part, parts - 1)
        start, end = (self.b.named(n * total // parts, total) for n in (part, part + 1))
        return Range(start, self.b.named(end - start, most))

    def pack(self, batch: Index, panels: Range, depth: Range) -> None:
        b, width = self.b, self.tile.columns
        left = panels.start * width
        with b.loop(depth.length) as k:
            for span in sweep(b, left, self.columns, width, panels.length * width):
                value = Points(self.frame, self.stage, [batch, 0, span, depth.start + k]).result(1)
                self.put(value, span, left, k)

    def column_run(self) -> Index | None:
        """If the columns are a reshape of lines, as an image's are, their length."""
        column = ix.counter(COLUMNS, self.columns)
        atoms = (atom for load in self.stage.loads() for atom in ix.atoms(load.offset))
        runs = (a.divisor for a in atoms if isinstance(a, ix.Division) and a.dividend == column)
        return min((run for run in runs if self.columns % run == 0), key=hint, default=None)

    def pack_runs(self, batch: Index, panels: Range, depth: Range, run: int) -> None:
        """Lay whole lines end to end, each read with vectors, and cut the panels from them."""
        b, width = self.b, self.tile.columns
        left, most = panels.start * width, panels.length * width
        lines = b.scratch("lines", self.stage.dtype, self.most_panels * width + 2 * run)
        first = b.named(left // run, self.columns // run)
        count = ceil_divide(b.least(self.columns, left + most), run) - first
        with b.loop(depth.length) as k:
            with b.loop(b.named(count, self.columns // run)) as line:
                start = b.named(first + line, self.columns // run - 1) * run
                for span in sweep(b, 0, run, self.tile.lanes):
                    at = [batch, 0, span._replace(start=start + span.start), depth.start + k]
                    value = b.splat(Points(self.frame, self.stage, at).result(1), span.lanes)
                    b.store(lines, b.index(line * run + span.start), value)
            for span in sweep(b, left, self.columns, width, most):
                self.put(
                    b.load(lines, b.index(span.start - first * run), span.lanes, span.mask),
                    span,
                    left,
                    k,
                )

    def pack_lines(self, batch: Index, panels: Range, depth: Range, run: Index) -> None:
        b, width = self.b, self.tile.columns
        left, most = panels.start * width, panels.length * width
        right = b.least(self.columns, left + most)
        lines = Lines(self.frame, run, left, right, self.most_panels * width)
        with b.when(b.less(0, b.index(most))), b.loop(depth.length) as k:
            lines.fill(batch, depth.start + k)
            for span in sweep(b, left, self.columns, width, most):
                at = b.index(span.start - lines.origin)
                self.put(b.load(lines.memory, at, span.lanes, span.mask), span, left, k)

    def put(self, value: Value, span: Span, left: Index, k: Index) -> None:
        width = self.tile.columns
        at = (span.start - left) // width * self.panel_size + k * width
        self.b.store(self.packed, self.b.index(at), filled(self.b, value, span, width, 0))

    def pack_transposed(self, batch: Index, panels: Range, depth: Range) -> None:
        b, tile = self.b, self.tile
        with b.loop(panels.length) as panel, b.loop(tile.vectors) as vector:
            left = (panels.start + panel) * tile.columns + vector * tile.lanes
            columns = [
                self.clamped(left + n, self.columns, tile.columns) for n in range(tile.lanes)
            ]
            for span in sweep(b, depth.start, self.depth, tile.lanes, self.block_depth):
                values = [
                    Points(self.frame, self.stage, [batch, 0, j, span]).result(1) for j in columns
                ]
                square = transposed(b, [filled(b, x, span, tile.lanes, 0) for x in values])
                at = panel * self.panel_size + vector * tile.lanes
                for k, value in enumerate(square):
                    b.store(
                        self.packed,
                        b.index(at + (span.start - depth.start + k) * tile.columns),
                        value,
                    )

    def clamped(self, index: Index, extent: Index, unit: int) -> Index:
        """A ragged tile repeats the last row or column, and that result is dropped."""
        return index if extent % unit == 0 else self.b.least(extent - 1, index)

    def strip_rows(self, top: Index) -> tuple[list[Index], Index]:
        """The rows that a strip computes, and how many at its start belong to the strip before.

        Where it can, a ragged strip slides back, so that its rows stay evenly spaced and need
        only one address.
        """
        height = self.tile.rows
        if self.in_place and isinstance(self.rows, int) and self.rows % height:
            first = self.b.least(self.rows - height, top)
            return [first + i for i in range(height)], top - first
        return [self.clamped(top + i, self.rows, height) for i in range(height)], 0

    @contextmanager
    def left_strips(
        self, batch: Index, strips: Range, depth: Range
    ) -> Iterator[tuple[Index, Element]]:
        """Loop over the block's strips, reading the left operand in place if it is plain."""
        b, frame, stage, tile = self.b, self.frame, self.stage, self.tile
        if self.in_place:
            with b.loop(strips.length) as strip:
                yield (
                    strip,
                    lambda i, k: Points(frame, stage, [batch, i, 0, depth.start + k]).result(),
                )
        elif self.stage.is_dense(ROWS, ROWS):
            height = tile.rows * STRIPS_PER_PACK
            packed = b.scratch("left", stage.dtype, self.packed_depth * height)
            with b.loop(ceil_divide(strips.length, STRIPS_PER_PACK)) as group:
                first = group * STRIPS_PER_PACK
                top = (strips.start + first) * tile.rows
                count = b.least(height, self.rows - top)
                with b.loop(depth.length) as k:
                    for span in sweep(b, 0, count, tile.lanes):
                        at = [batch, span._replace(start=top + span.start), 0, depth.start + k]
                        value = b.splat(Points(frame, stage, at).result(), span.lanes)
                        b.store(packed, b.index(k * height + span.start), value)
                with b.loop(b.least(STRIPS_PER_PACK, strips.length - first)) as strip:
                    yield first + strip, lambda i, k: b.load(packed, b.index(k * height + i - top))
        else:
            packed = b.scratch("left", stage.dtype, self.packed_depth * tile.rows)
            with b.loop(strips.length) as strip:
                top = (strips.start + strip) * tile.rows
                with b.loop(b.least(tile.rows, self.rows - top)) as row:
                    for span in sweep(b, depth.start, self.depth, tile.lanes, self.block_depth):
                        value = Points(frame, stage, [batch, top + row, 0, span]).result()
                        offset = row * self.packed_depth + span.start - depth.start
                        b.store(packed, b.index(offset), b.splat(value, span.lanes))
                yield strip, lambda i, k: b.load(packed, b.index((i - top) * self.packed_depth + k))

    def accumulate(
        self, element: Element, rows: list[Index], panel: Index, depth: Range, sums: Index
    ) -> None:
        """The microkernel: add one strip times one panel to a tile of the sums."""
        b, tile = self.b, self.tile
        zero = constant(0, self.stage.dtype, tile.lanes)
        cells = {(i, j): b.accumulator(zero) for i in range(tile.rows) for j in range(tile.vectors)}

        def step(k: Index) -> None:
            at = panel * self.panel_size + k * tile.columns
            right = [
                b.load(self.packed, b.index(at + j * tile.lanes), tile.lanes)
                for j in range(tile.vectors)
            ]
            for i, row in enumerate(rows):
                left = element(row, k)
                for j, vector in enumerate(right):
                    b.assign(cells[i, j], b.fma(left, vector, b.read(cells[i, j])))

        whole = depth.length // UNROLL
        if whole != 0:
            with b.loop(whole) as turn:
                for n in range(UNROLL):
                    step(turn * UNROLL + n)
        if self.depth % UNROLL != 0:
            with b.loop(depth.length % UNROLL) as turn:
                step(whole * UNROLL + turn)

        width = self.most_panels * tile.columns
        corner = sums + panel * tile.columns
        places = {(i, j): b.index(corner + i * width + j * tile.lanes) for i, j in cells}
        if self.depth_blocks != 1:
            with b.when(b.less(0, b.index(depth.start))):
                for at, cell in cells.items():
                    b.assign(cell, b.add(b.load(self.sums, places[at], tile.lanes), b.read(cell)))
        for at, cell in cells.items():
            b.store(self.sums, places[at], b.read(cell))

    def finish(self, batch: Index, top: Index, panels: Range, sums: Index) -> None:
        b, tile, epilogue = self.b, self.tile, self.frame.stages(Action.MAP)
        left, width = panels.start * tile.columns, self.most_panels * tile.columns
        with b.loop(b.least(tile.rows, self.rows - top)) as i:
            row = self.b.named(top + i, self.rows - 1)
            for span in sweep(b, left, self.columns, tile.columns, panels.length * tile.columns):
                value = b.load(self.sums, b.index(sums + i * width + span.start - left), span.lanes)
                Points(self.frame, self.stage, [batch, row, span]).store(value)
                self.frame.run_maps(
                    epilogue, [batch * self.rows + row], span, {self.stage.buffer: value}
                )


def _capped(size: Index, cap: int) -> int:
    return min(size, cap) if isinstance(size, int) else cap
