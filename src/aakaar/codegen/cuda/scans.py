"""The schedule for scans.

A thread scans each column. Where the axis is the dense one, a warp or a block takes each line: a
thread scans a run of neighbours, the team scans the runs' totals, and a carry goes down the line.
"""

from __future__ import annotations

from aakaar.codegen.cuda import turns
from aakaar.codegen.cuda.frame import CudaFrame
from aakaar.codegen.cuda.target import LARGEST_BLOCK, QUAD, WARP
from aakaar.codegen.frame import Points, Totals
from aakaar.codegen.spans import Span, Values, lanes_of
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import Stage
from aakaar.ir.loops import Memory, Value
from aakaar.ir.sizes import hint

RUN = 8  # elements that a thread takes at a time


def schedule_scan(frame: CudaFrame) -> None:
    b, [stage] = frame.b, frame.kernel.stages
    width, length = stage.extents
    team, run, lanes = _choose_team(frame, stage)
    warps: list[Memory] = []
    if team > WARP:
        frame.use_threads(team)
        kinds = (identity.dtype for identity in frame.identities(stage))
        warps = [b.shared(f"warps{n}", x, team // WARP) for n, x in enumerate(kinds)]
    member = frame.thread % team
    with frame.items(stage.rows * width, team) as item:
        row, column = b.unravel(item, (stage.rows, width))
        carry = Totals(frame, stage)
        with b.loop(ceil_divide(length, team * run)) as step:
            # Stand-ins come after the line's end, so they reach no result.
            first = (step * team + member) * (run // lanes)
            taken = [turns.clamped(b, first + n, length // lanes) for n in range(run // lanes)]
            points = [
                Points(frame, stage, [row, column, Span(x.item * lanes, lanes)]) for x in taken
            ]
            running = [each for point in points for each in _by_lane(frame, point)]
            if team == 1:
                running[0] = frame.combine(stage, carry.read(), running[0])
            for n in range(1, run):
                running[n] = frame.combine(stage, running[n - 1], running[n])
            if team > 1:
                before, whole = _across_team(frame, stage, running[-1], warps)
                before = frame.combine(stage, carry.read(), before)
                running = [frame.combine(stage, before, values) for values in running]
                carry.add(whole)
            else:
                carry.assign(running[-1])
            for n, (point, turn) in enumerate(zip(points, taken, strict=True)):
                results = zip(*running[n * lanes : (n + 1) * lanes], strict=True)
                with turns.when_live(b, turn.is_live):
                    frame.store_scanned(point, list(map(b.assemble, results)))


def _choose_team(frame: CudaFrame, stage: Stage) -> tuple[int, int, int]:
    """The threads for a line, the elements in a run, and the lanes of an access."""
    width, length = stage.extents
    if stage.stores_densely:
        return 1, RUN, 1
    lanes = turns.dividing_lanes(length, min(turns.vector_lanes(frame.kernel, [stage], 1), QUAD))
    if stage.ordered:  # the team and the run decide the bits
        return WARP, QUAD, lanes
    wanted = min(turns.BUSY_THREADS // hint(stage.rows * width), hint(length) // RUN)
    team = min(max(1 << wanted.bit_length() >> 1, WARP), LARGEST_BLOCK // 2)
    return team, RUN if lanes > 1 else QUAD, lanes


def _by_lane(frame: CudaFrame, point: Points) -> list[Values]:
    spread = (frame.b.splat(x, point.span.lanes) for x in frame.scanned(point))
    return list(map(list, zip(*(lanes_of(frame.b, x) for x in spread), strict=True)))


def _chosen(frame: CudaFrame, condition: Value, then: Values, otherwise: Values) -> Values:
    return [frame.b.select(condition, x, y) for x, y in zip(then, otherwise, strict=True)]


def _across_lanes(frame: CudaFrame, stage: Stage, totals: Values, count: int) -> Values:
    """Scan the values of a warp's first `count` threads."""
    b, distance = frame.b, 1
    while distance < count:
        source = b.index(frame.thread % WARP - distance)
        joined = frame.combine(stage, frame.exchange(totals, b.and_(source, WARP - 1)), totals)
        totals = _chosen(frame, b.less(source, 0), totals, joined)
        distance *= 2
    return totals


def _before(frame: CudaFrame, stage: Stage, scanned: Values, lane: Index) -> Values:
    b, source = frame.b, frame.b.index(lane - 1)
    earlier = frame.exchange(scanned, b.and_(source, WARP - 1))
    return _chosen(frame, b.less(source, 0), frame.identities(stage), earlier)


def _across_team(
    frame: CudaFrame, stage: Stage, totals: Values, warps: list[Memory]
) -> tuple[Values, Values]:
    """What the earlier members' totals come to, and what all of them do."""
    b, lane, warp = frame.b, frame.thread % WARP, frame.thread // WARP
    scanned = _across_lanes(frame, stage, totals, WARP)
    before = _before(frame, stage, scanned, lane)
    if not warps:
        return before, frame.exchange(scanned, b.index(WARP - 1))
    count = frame.block_threads // WARP
    with b.when(b.equal(b.index(lane), WARP - 1)):
        for memory, value in zip(warps, scanned, strict=True):
            b.store(memory, b.index(warp), value)
    b.barrier()
    each = [b.load(memory, b.index(lane % count)) for memory in warps]
    b.barrier()
    scanned = _across_lanes(frame, stage, each, count)
    before = frame.combine(stage, _before(frame, stage, scanned, warp), before)
    return before, frame.exchange(scanned, b.index(count - 1))
