"""The schedule for kernels that work row by row, such as softmax and layer norm.

A team of threads takes each row: a warp if the row is short, and otherwise the whole block. Results
that a later pass needs wait in shared memory, or in global scratch if they might not fit.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.cuda.frame import CudaFrame
from aakaar.codegen.cuda.target import BLOCK, QUAD, WARP
from aakaar.codegen.frame import Points, Registers, Totals
from aakaar.codegen.row_passes import into_passes, kept_between
from aakaar.codegen.spans import Span, Values, fold
from aakaar.ir import ops
from aakaar.ir.index import Index, ceil_divide, product, round_up
from aakaar.ir.kernel import SHORT, Action, Stage
from aakaar.ir.loops import Memory, Value
from aakaar.ir.sizes import hint

LONGEST_WARP_ROW = 1024


class _Row(NamedTuple):
    """One pass along an axis."""

    maps: list[Stage]
    reductions: list[Stage]
    at: list[Index]
    length: Index
    is_ragged: bool


def schedule_rows(frame: CudaFrame) -> None:
    _Rows(frame).run()


class _Rows:
    def __init__(self, frame: CudaFrame) -> None:
        self.frame, self.b = frame, frame.b
        longest = max(hint(product(stage.extents)) for stage in frame.kernel.stages)
        self.team = WARP if longest <= LONGEST_WARP_ROW else BLOCK
        self.member = frame.thread % self.team
        self.registers: Registers = {}
        self.warps: dict[int, list[Memory]] = {}  # for each reduction, its results in each warp
        frame.resident_blocks = 1  # left to choose, the assembler spills to fit eight blocks

    def run(self) -> None:
        frame, passes = self.frame, into_passes(self.frame.kernel)
        self.make_room(kept_between(passes, frame.kernel))
        with frame.items(frame.kernel.stages[0].rows, self.team) as row:
            for stages in passes:
                maps = [stage for stage in stages if stage.action is Action.MAP]
                reductions = [stage for stage in stages if stage.action is not Action.MAP]
                if reductions:
                    self.reduce(maps, reductions, row)
                else:
                    self.map(maps, row)
                self.b.barrier(whole_block=self.team == BLOCK)

    def make_room(self, kept: dict[int, Stage]) -> None:
        frame, teams = self.frame, BLOCK // self.team
        for buffer, stage in kept.items():
            dtype = stored_as(frame.kernel.buffers[buffer].dtype)
            length = round_up(frame.row_length(stage), QUAD)
            frame.memories[buffer] = frame.block_memory(f"b{buffer}", dtype, teams * length)
            frame.row_starts[buffer] = frame.thread // self.team * length

    def map(self, stages: list[Stage], row: Index) -> None:
        frame, extents = self.frame, stages[0].extents
        if not extents:  # every member needs the values, and one stores them
            for point in frame.compute_maps(stages, [row], Span(0), self.registers):
                self.store_once(point, point.result())
            return
        grid = (*extents[:-1], ceil_divide(extents[-1], QUAD))
        with frame.turns(product(grid), self.member, self.team) as item:
            *outer, piece = self.b.unravel(item, grid)
            for span in frame.quad(piece * QUAD, extents[-1]):
                frame.run_maps(stages, [row, *outer], span, dict(self.registers))

    def store_once(self, point: Points, *values: Value) -> None:
        if any(buffer in self.frame.memories for buffer in point.stage.outputs):
            with self.frame.when_below(self.member, 1):
                point.store(*values)

    def reduce(self, maps: list[Stage], reductions: list[Stage], row: Index) -> None:
        frame, first = self.frame, reductions[0]
        with self.b.nest(first.free_extents) as outer:
            at = [row, *outer]
            length, end = frame.reduced_range(first, at)
            line = _Row(maps, reductions, at, length, is_ragged=end % QUAD != 0)
            is_ordered = any(stage.ordered for stage in reductions)
            totals = self.totals_in_order(line) if is_ordered else self.totals(line)
            for stage, values in zip(reductions, totals, strict=True):
                self.store_once(Points(frame, stage, at), *values)
                if not stage.free_extents:
                    self.registers.update(zip(stage.outputs, values, strict=True))

    def totals(self, row: _Row) -> Iterator[Values]:
        return map(self.across_team, row.reductions, self.partials(row, self.member, self.team))

    def totals_in_order(self, row: _Row) -> list[Values]:
        """The same bits from either team, and from a short sum that is written out in a map.

        A lone warp does in turn what each of a block's warps would. Up to `SHORT` elements get a
        lane each, since a warp's shuffles then combine them by halves.
        """
        b, frame, extent = self.b, self.frame, row.reductions[0].extents[-1]
        totals = [Totals(frame, stage) for stage in row.reductions]

        def add(partials: list[Values]) -> None:
            for stage, total, partial in zip(row.reductions, totals, partials, strict=True):
                total.add(self.across_team(stage, partial))

        for is_short in frame.at_most(extent, SHORT):
            if is_short:
                add(self.partials(row, self.member, self.team, lanes=1))
            elif self.team == BLOCK:
                add(self.partials(row, self.member, BLOCK))
            else:
                with b.loop(b.least(BLOCK // WARP, ceil_divide(row.length, WARP * QUAD))) as warp:
                    add(self.partials(row, warp * WARP + self.member, BLOCK))
        return [total.read() for total in totals]

    def partials(self, row: _Row, member: Index, team: int, lanes: int = QUAD) -> list[Values]:
        """Run the maps on one member's pieces of the row, and reduce those pieces."""
        b, frame = self.b, self.frame
        sums = [Totals(frame, stage) for stage in row.reductions]
        with frame.turns(ceil_divide(row.length, lanes), member, team) as piece:
            quads = frame.quad(piece * QUAD, row.length, row.is_ragged)
            for span in quads if lanes == QUAD else [Span(piece)]:
                here = dict(self.registers)
                frame.run_maps(row.maps, row.at, span, here)
                for stage, partial in zip(row.reductions, sums, strict=True):
                    found = Points(frame, stage, [*row.at, span], here).results()
                    values = [b.splat(value, span.lanes) for value in found]
                    partial.add(fold(b, values, functools.partial(frame.combine, stage)))
        return [partial.read() for partial in sums]

    def across_team(self, stage: Stage, values: Values) -> Values:
        b, frame = self.b, self.frame
        values = frame.across_warp(stage, values)
        if self.team == WARP:
            # A tie between 0.0 and -0.0 goes either way, lane by lane, so one lane speaks for all.
            op = stage.combiner and stage.combiner.op
            may_differ = op is None or (stage.dtype.is_floating_point and op is not ops.ADD)
            return frame.exchange(values, b.index(0)) if may_differ else values
        if stage.buffer not in self.warps:
            self.warps[stage.buffer] = frame.shared_for(stage, "warps", BLOCK // WARP)
        warps = self.warps[stage.buffer]
        with frame.when_below(frame.thread % WARP, 1):
            frame.store_all(stage, warps, frame.thread // WARP, values)
        b.barrier()
        parts = [frame.load_all(stage, warps, warp) for warp in range(BLOCK // WARP)]
        b.barrier()
        return functools.reduce(functools.partial(frame.combine, stage), parts)
