"""On a GPU, the team that takes a task of attention is a block."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from aakaar.codegen.attention import Mask
from aakaar.codegen.cuda.frame import CudaFrame
from aakaar.codegen.cuda.target import BLOCK, QUAD
from aakaar.codegen.microkernel import Tile
from aakaar.codegen.spans import Span
from aakaar.ir import ops
from aakaar.ir.index import Index
from aakaar.ir.loops import Memory, Value


class CudaTeam:
    tile = Tile(rows=QUAD, vectors=1, lanes=QUAD)
    keys = 32
    cuts: Index = 1
    mask: Mask | None = None
    panel = chunk = 128  # so that the scores have a tile for each thread

    def __init__(self, frame: CudaFrame) -> None:
        self.frame = frame
        frame.resident_blocks = 1

    def exp(self, x: Value) -> Value:
        return self.frame.arithmetic.transcendental(ops.EXP, x)

    def memory(self, name: str, size: Index) -> Memory:
        return self.frame.block_memory(name, self.frame.kernel.stages[0].dtype, size)

    @contextmanager
    def grid(self, rows: Index, columns: Index) -> Iterator[tuple[Index, Index]]:
        b = self.frame.b
        with self.frame.turns(rows * columns, self.frame.thread, BLOCK) as item:
            yield b.named(item // columns, rows - 1), b.named(item % columns, columns - 1)
        b.barrier()

    def runs(
        self, rows: Index, start: Index, end: Index, most: int | None = None
    ) -> Iterator[tuple[Index, Span]]:
        with (
            self.grid(rows, end - start if most is None else most) as (row, column),
            self.frame.when_below(start + column, end),
        ):
            yield row, Span(start + column)
