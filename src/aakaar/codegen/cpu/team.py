"""On a CPU, the team that takes a task of attention is one thread with wide vectors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.tiles import choose_tile
from aakaar.codegen.spans import Span, sweep
from aakaar.ir.index import Index, round_up
from aakaar.ir.kernel import Action
from aakaar.ir.loops import Memory
from aakaar.ir.sizes import hint

KEYS = 48  # with their values, and a panel's queries, weights and results, they stay in L1
CHUNK = 256  # queries that share the cost of fetching a block of keys
WIDE, SHORT = 16, 256  # lanes and queries with which a second vector is mostly spent on padding


class CpuTeam:
    def __init__(self, frame: CpuFrame) -> None:
        self.frame = frame
        stage = frame.kernel.stages[0]
        tile = choose_tile(frame.target, stage.dtype, KEYS, CHUNK)
        if tile.lanes >= WIDE and hint(stage.extents[0]) <= SHORT:
            tile = tile._replace(vectors=1)
        self.tile = tile
        self.keys = KEYS // tile.rows * tile.rows
        # The backward pass also sums along a panel, and a short sum is mostly overhead.
        self.panel = tile.columns if stage.action is Action.ATTEND else max(tile.columns, 32)
        length = stage.extents[0]
        whole = round_up(length, self.panel)
        self.chunk = min(whole, CHUNK) if isinstance(whole, int) else CHUNK // 2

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
