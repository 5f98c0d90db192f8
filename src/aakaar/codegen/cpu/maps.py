"""Schedules for kernels whose columns are independent: maps and column reductions.

Each task takes one tile of one row, and vectors run along the tile.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.tiles import cuts_for
from aakaar.codegen.cpu.transposing import (
    inner_rows,
    schedule_transposing,
    transposing_height,
    with_inner_rows,
)
from aakaar.codegen.frame import Points, Totals
from aakaar.codegen.spans import Span, sweep
from aakaar.ir.index import Index, ceil_divide, product
from aakaar.ir.kernel import PLAIN_STORES, Action, Stage, loop_name
from aakaar.ir.sizes import hint, is_below

MAP_TILE = 4096
CACHE_LINE_ELEMENTS = 16
ROWS_AT_ONCE = 8  # streams that the hardware prefetcher follows; also the first level of a sum
NARROWEST_COLUMNS = 256  # of a task. Shorter runs are read at half the speed
HEAVY = 48  # a loop body of this cost keeps the CPU busy with one register a value
LIGHT = 15  # one of this cost takes less time for a point than a masked store does
FEW_LANES = 4
SHORT_ROW = 33


def vector_lanes(frame: CpuFrame, stages: list[Stage], registers: int = 2) -> int:
    """How many points to take at once: enough for a value to fill some registers."""
    lanes = min(frame.target.lanes(buffer.dtype) for buffer in frame.kernel.buffers)
    return lanes if sum(stage.cost for stage in stages) > HEAVY else lanes * registers


def map_spans(
    frame: CpuFrame,
    stages: list[Stage],
    start: Index,
    end: Index,
    lanes: int,
    most: int | None = None,
) -> Iterator[Span]:
    """As `sweep`, but where masks are slow, a light body ends with a few points at a time.

    A plan for any width also serves rows of 3, which are all tail.
    """
    b, is_light = frame.b, sum(stage.cost for stage in stages) <= LIGHT
    if frame.target.has_masks or not is_light or isinstance((end - start) % lanes, int):
        yield from sweep(b, start, end, lanes, most)
        return
    left = end - start if most is None else b.least(most, end - start)
    for width in sorted({lanes, min(lanes, FEW_LANES), 1}, reverse=True):
        with b.loop(left // width) as step:
            yield Span(start + step * width, width)
        start, left = start + left // width * width, left % width


@contextmanager
def _tiles(frame: CpuFrame, tile: Index, downwards: bool = False) -> Iterator[tuple[Index, Index]]:
    """Loop over tiles, along rows or else down columns, yielding the row and the first column."""
    b, stage = frame.b, frame.kernel.stages[0]
    tiles = ceil_divide(stage.extents[0], tile)
    with frame.tasks(stage.rows * tiles) as task:
        if downwards:
            column, row = task // stage.rows, task % stage.rows
        else:
            row, column = task // tiles, task % tiles
        yield b.named(row, stage.rows - 1), b.named(column, tiles - 1) * tile


def _transposes(stage: Stage) -> bool:
    """Whether it reads far apart along its rows, where the next row will want the same lines."""
    steps = (stage.stride(load.offset, loop_name(0)) for load in stage.loads())
    return any(step is not None and not is_below(step, CACHE_LINE_ELEMENTS) for step in steps)


def schedule_map(frame: CpuFrame) -> None:
    stages = list(frame.kernel.stages)
    lanes = vector_lanes(frame, stages) if stages[0].stores_densely else 1
    if (height := transposing_height(frame)) is not None:
        schedule_transposing(frame, height, lanes)
        return
    if is_below(stages[0].extents[0], SHORT_ROW) and (run := inner_rows(stages)) != stages[0].rows:
        _schedule_short_rows(frame, run, lanes)
        return
    downwards = stages[0].action in PLAIN_STORES and any(map(_transposes, stages))
    tile = max(lanes, CACHE_LINE_ELEMENTS) if downwards else MAP_TILE
    with _tiles(frame, tile, downwards) as (row, left):
        for span in map_spans(frame, stages, left, stages[0].extents[0], lanes, tile):
            frame.run_maps(stages, [row], span, {})


def _schedule_short_rows(frame: CpuFrame, height: Index, lanes: int) -> None:
    """A task takes many, or else dividing to find each would take longer than its points."""
    b, stages = frame.b, [with_inner_rows(stage, height) for stage in frame.kernel.stages]
    width = stages[0].extents[1]
    most = MAP_TILE // hint(width)
    grid = (stages[0].rows, ceil_divide(height, most))
    with frame.tasks(product(grid)) as task:
        outer, part = b.unravel(task, grid)
        with b.loop(b.least(most, height - part * most)) as step:
            row = b.named(part * most + step, height - 1)
            for span in sweep(b, 0, width, lanes):
                frame.run_maps(stages, [outer, row], span, {})


def _narrowed(frame: CpuFrame, tile: int) -> Index:
    """A tile of columns that gives all the threads work."""
    stage = frame.kernel.stages[0]
    width = stage.extents[0]
    cuts = cuts_for(frame.kernel, stage.rows * ceil_divide(width, tile))
    used = min(tile, width) if isinstance(width, int) else tile
    if cuts == 1 or used <= NARROWEST_COLUMNS:
        return tile
    return ceil_divide(ceil_divide(used, NARROWEST_COLUMNS), cuts) * NARROWEST_COLUMNS


def schedule_columns(frame: CpuFrame) -> None:
    """Reduce a few rows at a time in registers, and add each result to a row of totals."""
    b, reductions = frame.b, frame.stages(Action.REDUCE_COLUMN)
    first, count = reductions[0], sum(len(stage.outputs) for stage in reductions)
    lanes = vector_lanes(frame, reductions, 4 // min(count, 2))
    width, buffers = first.extents[0], frame.kernel.buffers
    widest = NARROWEST_COLUMNS if is_below(first.rows, 8) else 1024
    totals = [
        [b.scratch(f"total{n}", stored_as(buffers[n].dtype), widest) for n in x.outputs]
        for x in reductions
    ]
    tile = _narrowed(frame, widest)
    with _tiles(frame, tile) as (row, left):
        length, _ = frame.reduced_range(first, [row, 0])
        with b.loop(ceil_divide(b.least(tile, width - left), lanes)) as step:
            for stage, total in zip(reductions, totals, strict=True):
                frame.store_all(stage, total, step * lanes, frame.identities(stage, lanes))

        with b.loop(ceil_divide(length, ROWS_AT_ONCE)) as group:
            top = group * ROWS_AT_ONCE
            for span in sweep(b, left, width, lanes, tile):
                sums = [Totals(frame, stage, span.lanes) for stage in reductions]
                with b.loop(b.least(ROWS_AT_ONCE, length - top)) as step:
                    for stage, partial in zip(reductions, sums, strict=True):
                        partial.add(Points(frame, stage, [row, span, top + step]).results())
                for stage, partial, total in zip(reductions, sums, totals, strict=True):
                    so_far = frame.load_all(stage, total, span.start - left, span.lanes)
                    joined = frame.combine(stage, so_far, partial.read())
                    frame.store_all(stage, total, span.start - left, joined)

        for span in sweep(b, left, width, vector_lanes(frame, [], 1), tile):
            pairs, at = zip(reductions, totals, strict=True), span.start - left
            frame.finish_columns(row, span, (frame.load_all(*x, at, span.lanes) for x in pairs))
