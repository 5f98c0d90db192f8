"""Schedules for kernels whose columns are independent: maps, column reductions and scans.

Neighbouring threads take neighbouring columns, so that a warp's accesses coalesce.
"""

from __future__ import annotations

import functools
from contextlib import nullcontext

from aakaar.codegen.cuda.frame import CudaFrame
from aakaar.codegen.cuda.target import BLOCK, QUAD, WARP
from aakaar.codegen.frame import Points, Totals
from aakaar.codegen.spans import Span, Values
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.index import ceil_divide
from aakaar.ir.kernel import Action, Stage, loop_name
from aakaar.ir.loops import Memory
from aakaar.ir.sizes import hint

SLICES = BLOCK // WARP  # of a column, each reduced by one warp of the block
BUSY_THREADS = 1 << 14  # that an ordered scatter tries to have
ROWS_AN_OWNER = 8  # at least
GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2**64: Fibonacci hashing spreads evenly spaced offsets


def schedule_map(frame: CudaFrame) -> None:
    stages = list(frame.kernel.stages)
    first = stages[0]
    if first.ordered:
        _scatter_in_order(frame, first)
        return
    [width] = first.extents
    lanes = QUAD if first.stores_densely and first.action is not Action.SCATTER else 1
    pieces = ceil_divide(width, lanes)
    with frame.items(first.rows * pieces) as item:
        row, piece = frame.b.unravel(item, (first.rows, pieces))
        for span in frame.quad(piece * QUAD, width) if lanes == QUAD else [Span(piece)]:
            frame.run_maps(stages, [row], span, {})


def _scatter_in_order(frame: CudaFrame, stage: Stage) -> None:
    """One thread makes all the writes to an element, going down the rows of its column.

    Where columns are few, several threads go down each, and a hash shares its elements among
    them. All read every index, but each waits for memory only at its own elements.
    """
    b, [width] = frame.b, stage.extents
    owners = ix.lesser(ceil_divide(stage.rows, ROWS_AN_OWNER), -(-BUSY_THREADS // hint(width)))
    within_column = ix.substitute(stage.offset, {loop_name(0): 0})
    with frame.items(owners * width) as item, b.loop(stage.rows) as row:
        owner, column = b.unravel(item, (owners, width))
        place = b.index(Points(frame, stage, [row, column]).located(within_column))
        hashed = b.apply(ops.SHIFT_RIGHT, b.mul(place, GOLDEN_RATIO), 32)
        its_owner = b.apply(ops.SHIFT_RIGHT, b.mul(hashed, b.index(owners)), 32)
        with nullcontext() if owners == 1 else b.when(b.equal(its_owner, b.index(owner))):
            frame.run_maps([stage], [row], Span(column), {})


def schedule_columns(frame: CudaFrame) -> None:
    """A block takes 32 columns. Each warp reduces a slice, and the first combines them."""
    b, reductions = frame.b, frame.stages(Action.REDUCE_COLUMN)
    first, width = reductions[0], reductions[0].extents[0]
    tiles = ceil_divide(width, WARP)
    slices = [frame.shared_for(stage, "slices", BLOCK) for stage in reductions]

    def across_slices(stage: Stage, memories: list[Memory]) -> Values:
        parts = (frame.load_all(stage, memories, n * WARP + frame.thread) for n in range(SLICES))
        combine = functools.partial(frame.combine, stage)
        return functools.reduce(combine, parts, frame.identities(stage))

    with frame.tasks(first.rows * tiles) as task:
        row, tile = frame.b.unravel(task, (first.rows, tiles))
        column = tile * WARP + frame.thread % WARP
        length, _ = frame.reduced_range(first, [row, 0])
        sums = [Totals(frame, stage) for stage in reductions]
        with (
            frame.when_below(column, width),
            frame.turns(length, frame.thread // WARP, SLICES) as at,
        ):
            for stage, partial in zip(reductions, sums, strict=True):
                partial.add(Points(frame, stage, [row, column, at]).results())
        for stage, partial, memory in zip(reductions, sums, slices, strict=True):
            frame.store_all(stage, memory, frame.thread, partial.read())
        b.barrier()
        with frame.when_below(frame.thread, WARP), frame.when_below(column, width):
            frame.finish_columns(row, Span(column), map(across_slices, reductions, slices))
        b.barrier()


def schedule_scan(frame: CudaFrame) -> None:
    """A thread scans each column; where the axis is the dense one, a warp scans each line."""
    b, [stage] = frame.b, frame.kernel.stages
    width, length = stage.extents
    team = 1 if stage.stores_densely else WARP
    member = frame.thread % team
    with frame.items(stage.rows * width, team) as item:
        row, column = frame.b.unravel(item, (stage.rows, width))
        carry = Totals(frame, stage)
        with b.loop(ceil_divide(length, team)) as turn:
            at = turn * team + member
            own = Totals(frame, stage)
            with frame.when_below(at, length):
                own.assign(frame.scanned(Points(frame, stage, [row, column, at])))
            totals, distance = own.read(), 1
            while distance < team:
                source = b.index(member - distance)
                earlier = frame.exchange(totals, b.and_(source, WARP - 1))
                is_first = b.less(source, 0)
                pairs = zip(totals, frame.combine(stage, earlier, totals), strict=True)
                totals = [b.select(is_first, alone, joined) for alone, joined in pairs]
                distance *= 2
            totals = frame.combine(stage, carry.read(), totals)
            with frame.when_below(at, length):
                frame.store_scanned(Points(frame, stage, [row, column, at]), totals)
            carry.assign(totals if team == 1 else frame.exchange(totals, b.index(WARP - 1)))
