"""Read an operand across the grain, as a change of layout does.

for each task: a block of rows by a tile of columns
    read that operand down its columns, and turn it square by square into scratch
    run the maps along each row

A kernel that works row by row does the same, with whole rows in place of a tile.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.tiles import clamped
from aakaar.codegen.frame import Points, Registers
from aakaar.codegen.spans import WIDEST_SQUARE, filled, sweep, transposed
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import PLAIN_STORES, ROW, Load, Role, Stage, inputs_of, loop_name
from aakaar.ir.loops import Memory
from aakaar.ir.sizes import hint, is_below

SIDE = WIDEST_SQUARE
BLOCK = 8192  # elements, which stay in L1 or near it
WIDEST = 256
ROWS_A_LINE = 16  # that read the same cache lines
LONGEST = 1 << 13  # row of which that many stay in L2
DOWN, ACROSS = map(loop_name, range(2))


def with_inner_rows(stage: Stage, height: Index) -> Stage:
    """Take the fastest part of the row out of it, as a loop outside the columns."""
    rows, [width] = stage.rows // height, stage.extents
    row = ix.counter(ROW, rows) * height + ix.counter(DOWN, height)
    return stage.reindexed({ROW: row, loop_name(0): ix.counter(ACROSS, width)}, rows, height, width)


def _crossing(frame: CpuFrame, stage: Stage) -> list[int]:
    """The terms that are dense down a column, and not along a row.

    They are read ahead of the maps, so no position or guard of theirs may come from one.
    """
    made, loops = {other.buffer for other in frame.kernel.stages}, {ROW, DOWN, ACROSS}
    return [
        number
        for number, term in enumerate(stage.terms)
        if isinstance(term, Load)
        and frame.kernel.buffers[term.buffer].role is Role.INPUT
        and not any(x.buffer in made for x in stage.loads() if inputs_of(term) - loops)
        and stage.stride(term.offset, DOWN) == 1
        and (step := stage.stride(term.offset, ACROSS)) is not None
        and not is_below(step, SIDE)
    ]


def inner_rows(stages: list[Stage]) -> Index:
    """The fastest part of the row: so many in turn need no division to find their offsets."""
    rows, offsets = stages[0].rows, (index for stage in stages for index in stage.indices())
    row, atoms = ix.counter(ROW, rows), (atom for offset in offsets for atom in ix.atoms(offset))
    parts = [a.divisor for a in atoms if isinstance(a, ix.Division) and a.dividend == row]
    return min((n for n in (rows, *parts) if rows % n == 0), key=hint)


def _height(frame: CpuFrame, stages: list[Stage]) -> Index | None:
    """If any of these stages crosses, how many rows in turn read neighbours in memory."""
    steps = (ix.stride(load.offset, loop_name(0)) for stage in stages for load in stage.loads())
    if is_below(stages[0].rows, SIDE) or all(step in (0, 1) for step in steps):
        return None
    height = inner_rows(stages)
    suits = any(_crossing(frame, with_inner_rows(stage, height)) for stage in stages)
    return height if suits and not is_below(height, SIDE) else None


def transposing_height(frame: CpuFrame) -> Index | None:
    """That of a kernel of maps, if `schedule_transposing` suits it."""
    first, *_ = stages = list(frame.kernel.stages)
    suits = first.action in PLAIN_STORES and first.stores_densely
    return _height(frame, stages) if suits and not is_below(first.extents[0], SIDE) else None


class _Block(NamedTuple):
    """Up to so many rows from `top`, and columns from `left`."""

    outer: Index
    top: Index
    rows: int
    left: Index
    columns: Index


def _turn(
    frame: CpuFrame, stage: Stage, number: int, block: _Block, copy: Memory, pitch: Index
) -> None:
    """Copy a block of a crossing term. `copy` has room for whole squares."""
    b, (height, width), dtype = frame.b, stage.extents, stage.terms[number].dtype
    with b.loop(ceil_divide(b.least(block.columns, width - block.left), SIDE)) as square:
        lines = [clamped(b, block.left + square * SIDE + n, width, SIDE) for n in range(SIDE)]
        for span in sweep(b, block.top, height, SIDE, block.rows):
            values = (Points(frame, stage, [block.outer, span, x]).value(number) for x in lines)
            runs = [filled(b, frame.arithmetic.pack(x, dtype), span, SIDE, 0) for x in values]
            for n, run in enumerate(transposed(b, runs)):
                b.store(copy, b.index((span.start - block.top + n) * pitch + square * SIDE), run)


@contextmanager
def each_row(frame: CpuFrame) -> Iterator[Index]:
    """The parallel loop of a kernel that works row by row. What crosses is found in scratch."""
    b, rows = frame.b, frame.kernel.stages[0].rows
    stages = [
        stage
        for stage in frame.kernel.stages
        if len(stage.extents) == 1 and not stage.limit and SIDE <= hint(*stage.extents) <= LONGEST
    ]
    if not stages or (height := _height(frame, stages)) is None:
        with frame.tasks(rows) as row:
            yield row
        return
    crossing = {}
    for stage in stages:
        for number in _crossing(frame, inner := with_inner_rows(stage, height)):
            load = stage.terms[number]
            if isinstance(load, Load) and inputs_of(load) <= {ROW, loop_name(0)}:
                crossing[load, stage.extents] = inner, number
    pitches = {key: ix.round_up(ix.product(key[1]), SIDE) + 2 * SIDE for key in crossing}
    copies = {
        key: b.scratch(f"turned{n}", stored_as(key[0].dtype), ROWS_A_LINE * pitches[key])
        for n, key in enumerate(crossing)
    }
    grid = (rows // height, ceil_divide(height, ROWS_A_LINE))
    with frame.tasks(ix.product(grid)) as task:
        outer, down = b.unravel(task, grid)
        top = down * ROWS_A_LINE
        for key, (stage, number) in crossing.items():
            block = _Block(outer, top, ROWS_A_LINE, 0, stage.extents[1])
            _turn(frame, stage, number, block, copies[key], pitches[key])
        with b.loop(b.least(ROWS_A_LINE, height - top)) as step:
            frame.dense_copies |= {key: (copies[key], step * pitches[key]) for key in crossing}
            yield b.named(outer * height + top + step, rows - 1)


def schedule_transposing(frame: CpuFrame, height: Index, lanes: int) -> None:
    b, stages = frame.b, [with_inner_rows(stage, height) for stage in frame.kernel.stages]
    width = stages[0].extents[1]
    unit = max(lanes, SIDE)
    columns = min(-(-hint(width) // unit) * unit, WIDEST)
    rows, pitch = BLOCK // columns // SIDE * SIDE, columns + 2 * SIDE
    copies = {
        (stage.buffer, number): b.scratch(
            f"turned{stage.buffer}_{number}", stored_as(stage.terms[number].dtype), rows * pitch
        )
        for stage in stages
        for number in _crossing(frame, stage)
    }
    grid = (stages[0].rows, ceil_divide(height, rows), ceil_divide(width, columns))
    with frame.tasks(ix.product(grid)) as task:
        outer, down, across = b.unravel(task, grid)
        top, left = down * rows, across * columns
        for stage in stages:
            for number in _crossing(frame, stage):
                block = _Block(outer, top, rows, left, columns)
                _turn(frame, stage, number, block, copies[stage.buffer, number], pitch)

        with b.loop(b.least(rows, height - top)) as step:
            row = b.named(top + step, height - 1)
            for span in sweep(b, left, width, lanes, columns):
                registers: Registers = {}
                points = [Points(frame, stage, [outer, row, span], registers) for stage in stages]
                at = step * pitch + span.start - left
                for point, stage in zip(points, stages, strict=True):
                    for number in _crossing(frame, stage):
                        run = b.load(copies[stage.buffer, number], b.index(at), span.lanes)
                        dtype = stage.terms[number].dtype
                        point.values[number] = frame.arithmetic.unpack(run, dtype)
                    registers[stage.buffer] = point.result()
                for point in points:
                    point.store(point.result())
