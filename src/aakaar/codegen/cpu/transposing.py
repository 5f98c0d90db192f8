"""The schedule for maps that read an operand across the grain, as a change of layout does.

for each task: a block of rows by a tile of columns
    read that operand down its columns, and turn it square by square into scratch
    run the maps along each row
"""

from __future__ import annotations

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.tiles import clamped
from aakaar.codegen.frame import Points, Registers
from aakaar.codegen.spans import WIDEST_SQUARE, filled, sweep, transposed
from aakaar.ir import index as ix
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import PLAIN_STORES, ROW, Load, Role, Stage, inputs_of, loop_name
from aakaar.ir.sizes import hint, is_below

SIDE = WIDEST_SQUARE
BLOCK = 8192  # elements, which stay in L1 or near it
WIDEST = 256
DOWN, ACROSS = map(loop_name, range(2))


def _with_inner_rows(stage: Stage, height: Index) -> Stage:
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


def transposing_height(frame: CpuFrame) -> Index | None:
    """If the schedule suits, how many rows in turn read neighbours in memory."""
    stages = frame.kernel.stages
    rows, [width] = stages[0].rows, stages[0].extents
    if stages[0].action not in PLAIN_STORES or not stages[0].stores_densely:
        return None
    if is_below(width, SIDE) or is_below(rows, SIDE):
        return None
    offsets = [load.offset for stage in stages for load in stage.loads()]
    if all(ix.stride(offset, loop_name(0)) in (0, 1) for offset in offsets):
        return None
    row = ix.counter(ROW, rows)
    atoms = (atom for offset in offsets for atom in ix.atoms(offset))
    parts = [a.divisor for a in atoms if isinstance(a, ix.Division) and a.dividend == row]
    height = min((n for n in (rows, *parts) if rows % n == 0), key=hint)
    suits = any(_crossing(frame, _with_inner_rows(stage, height)) for stage in stages)
    return height if suits and not is_below(height, SIDE) else None


def schedule_transposing(frame: CpuFrame, height: Index, lanes: int) -> None:
    b, stages = frame.b, [_with_inner_rows(stage, height) for stage in frame.kernel.stages]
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
        with b.loop(ceil_divide(b.least(columns, width - left), SIDE)) as square:
            lines = [clamped(b, left + square * SIDE + n, width, SIDE) for n in range(SIDE)]
            for span in sweep(b, top, height, SIDE, rows):
                for stage in stages:
                    points = [Points(frame, stage, [outer, span, line]) for line in lines]
                    for number in _crossing(frame, stage):
                        dtype = stage.terms[number].dtype
                        runs = (frame.arithmetic.pack(p.value(number), dtype) for p in points)
                        turned = transposed(b, [filled(b, run, span, SIDE, 0) for run in runs])
                        for n, run in enumerate(turned):
                            at = (span.start - top + n) * pitch + square * SIDE
                            b.store(copies[stage.buffer, number], b.index(at), run)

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
