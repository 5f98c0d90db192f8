"""On a CPU, the team that takes a task of attention is one thread with wide vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from aakaar.codegen.attention import BIAS, Mask, is_given
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.masks import CpuMask
from aakaar.codegen.cpu.tiles import THREAD_COUNT, choose_tile, cuts_for
from aakaar.codegen.cpu.vector_math import exp_of_nonpositive
from aakaar.codegen.spans import WIDEST_SQUARE, Span, sweep
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import float32
from aakaar.ir.index import Index, ceil_divide, round_up
from aakaar.ir.kernel import Action
from aakaar.ir.loops import Memory, Value
from aakaar.ir.sizes import hint

KEYS, BACKWARD_KEYS = 96, 48  # of a block, whose matrices stay in or near L1
CHUNK = 256  # queries that share the cost of fetching a block of keys
MANY_QUERIES = 1 << 13  # of all heads, from which chunks twice as long still share out evenly
WIDE, SHORT = 16, 256  # lanes and queries with which a second vector is mostly spent on padding


class CpuTeam:
    def __init__(self, frame: CpuFrame) -> None:
        self.frame = frame
        stage = frame.kernel.stages[0]
        tile = choose_tile(frame.target, stage.dtype, KEYS, CHUNK)
        if tile.lanes >= WIDE and hint(stage.extents[0]) <= SHORT:
            tile = tile._replace(vectors=1)
        self.tile = tile
        side = min(tile.lanes, WIDEST_SQUARE)
        is_forward, length = stage.action is Action.ATTEND, stage.extents[0]
        self.keys = round_up(KEYS if is_forward else BACKWARD_KEYS, math.lcm(tile.rows, side))
        # The backward pass also sums along a panel, and a short sum is mostly overhead.
        self.panel = tile.columns if is_forward else max(tile.columns, 32)
        has_bias = is_given(stage, BIAS, 0)
        self.mask: Mask | None = CpuMask(frame, side, self.panel, self.keys) if has_bias else None
        typical = length if isinstance(length, int) else max(hint(length), CHUNK // 2)
        most = 2 * CHUNK if hint(stage.rows) * typical >= MANY_QUERIES else CHUNK
        self.chunk = round_up(ceil_divide(typical, ceil_divide(typical, most)), self.panel)
        tasks = stage.rows * ceil_divide(length, self.chunk) if is_forward else stage.rows
        self.cuts = cuts_for(frame.kernel, tasks, each=4 if stage.causal else 2)
        if self.cuts != 1 and not is_forward:  # where a cut adds much work, only for idle threads
            self.cuts = THREAD_COUNT // ix.lesser(tasks, THREAD_COUNT)

    def exp(self, x: Value) -> Value:
        if x.dtype is float32:
            return exp_of_nonpositive(self.frame.b, x)
        return self.frame.arithmetic.transcendental(ops.EXP, x)

    def memory(self, name: str, size: Index) -> Memory:
        return self.frame.b.scratch(name, self.frame.kernel.stages[0].dtype, size)

    @contextmanager
    def grid(self, rows: Index, columns: Index) -> Iterator[tuple[Index, Index]]:
        with self.frame.b.loop(columns) as column, self.frame.b.loop(rows) as row:
            yield row, column

    def runs(
        self, rows: Index, start: Index, end: Index, most: int | None = None
    ) -> Iterator[tuple[Index, Span]]:
        with self.frame.b.loop(rows) as row:
            for span in sweep(self.frame.b, start, end, self.tile.columns, most):
                yield row, span
