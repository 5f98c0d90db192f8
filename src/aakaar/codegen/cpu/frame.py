"""Where a CPU differs from the shared way of computing a stage."""

from __future__ import annotations

import math
from collections.abc import Iterator

from aakaar.codegen.arithmetic import Arithmetic
from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.cpu import double_math, vector_math
from aakaar.codegen.cpu.ramps import compare_ramps
from aakaar.codegen.cpu.target import CpuTarget
from aakaar.codegen.frame import Frame, Points
from aakaar.codegen.spans import Span, sweep
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import DType, float16, float32, float64, int16, int32, int64, uint8
from aakaar.ir.index import Index
from aakaar.ir.kernel import Apply, Kernel
from aakaar.ir.loops import Memory, Space, Value
from aakaar.ir.ops import Op, Table

WIDEST_SHUFFLED_STRIDE = 4
PIECE = 1024  # elements of a line that a task of `spans` takes

schedule: Table[None] = Table()  # of each custom call. It takes the frame and the `Call`


class CpuArithmetic(Arithmetic):
    def __init__(self, b: Builder, target: CpuTarget) -> None:
        super().__init__(b)
        self.target = target

    def transcendental(self, op: Op, *operands: Value) -> Value:
        functions = vector_math if operands[0].dtype is float32 else double_math
        value: Value = functions.transcendental(self.b, self.target, op, *operands)
        return value

    def fmod(self, a: Value, divisor: Value) -> Value:
        """For float32, float64 gives the exact remainder of any quotient below 2**24."""
        b = self.b
        if a.dtype is not float32:
            return super().fmod(a, divisor)
        x, y = (b.cast(b.apply(ops.ABS, value), float64) for value in (a, divisor))
        quotient = b.apply(ops.DIV, x, y)
        left = b.cast(b.sub(x, b.mul(b.cast(b.cast(quotient, int32), float64), y)), float32)
        sign = b.and_(b.bitcast(a, int32), 1 << 31)
        result = b.accumulator(b.bitcast(b.apply(ops.OR, sign, b.bitcast(left, int32)), float32))
        is_easy = b.and_(b.less(quotient, 2.0**24), b.less(y, math.inf))
        with b.when(b.any(b.not_(is_easy))):
            b.assign(result, b.call("fmodf", a, divisor))
        return b.read(result)

    def truncated_as(self, source: DType, result: DType) -> DType:
        """Beyond int32, a float32 has a low byte of zero, and so has what x86 makes of it."""
        if source is float32 and result is uint8 and self.target.triple.startswith("x86"):
            return int32
        return super().truncated_as(source, result)

    def pack(self, value: Value, dtype: DType) -> Value:
        if dtype is float16 and self.target.converts_float16:
            return self.b.bitcast(self.b.cast(value, float16), int16)
        return super().pack(value, dtype)

    def unpack(self, stored: Value, dtype: DType) -> Value:
        if dtype is float16 and self.target.converts_float16:
            return self.b.cast(self.b.bitcast(stored, float16), float32)
        return super().unpack(stored, dtype)


class CpuFrame(Frame):
    def __init__(self, kernel: Kernel, target: CpuTarget) -> None:
        super().__init__(kernel, CpuArithmetic(Builder(), target))
        self.target = target
        if kernel.stages[0].is_check:
            self.status = self.b.memory("status", Space.STATUS, int64)

    def spans(self, lines: Index, length: Index, lanes: int) -> Iterator[tuple[Index, Span]]:
        """Yield each line, and spans that cover it, within the parallel loop."""
        pieces = ix.ceil_divide(length, PIECE)
        with self.tasks(lines * pieces) as task:
            line, piece = self.b.unravel(task, (lines, pieces))
            for span in sweep(self.b, piece * PIECE, length, lanes, PIECE):
                yield line, span

    def load_run_if(
        self, guard: Value, memory: Memory, first: Index, lanes: int, mask: Value | None
    ) -> Value:
        """Reading the buffer's first run instead is quicker than a mask."""
        b = self.b
        if mask is not None or memory.space is not Space.INPUT:
            return super().load_run_if(guard, memory, first, lanes, mask)
        start = b.as_index(b.select(guard, b.index(first), 0), 0, ix.bounds(first)[1])
        return b.select(guard, self.load_run(memory, start, lanes, None), constant(0, memory.dtype))

    def apply(self, points: Points, term: Apply) -> Value:
        quick = compare_ramps(points, term) if term.op in ops.COMPARISONS else None
        return quick or super().apply(points, term)

    def load_gathered(self, memory: Memory, offsets: Value, mask: Value | None) -> Value:
        """Those of a roll or a border are mostly consecutive, and one load then takes them all."""
        b, lanes = self.b, offsets.lanes
        first = b.shuffle(offsets, offsets, [0])
        strays = b.apply(ops.NE, b.sub(offsets, b.lane_numbers(lanes)), first)
        found = b.accumulator(constant(0, memory.dtype, lanes))
        for is_apart in b.both_ways(b.any(strays if mask is None else b.and_(strays, mask))):
            b.assign(found, b.load(memory, offsets if is_apart else first, lanes, mask))
        return b.read(found)

    def load_strided(self, memory: Memory, first: Index, step: Index, lanes: int) -> Value:
        if not isinstance(step, int) or abs(step) > WIDEST_SHUFFLED_STRIDE:
            return super().load_strided(memory, first, step, lanes)
        reach = step * (lanes - 1)
        wide = self.load_run(memory, first + min(reach, 0), abs(reach) + 1, None)
        return self.b.shuffle(wide, wide, [n * step - min(reach, 0) for n in range(lanes)])
