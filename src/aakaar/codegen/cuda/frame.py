"""Where a GPU differs from the shared way of computing a stage, and how threads share work."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.cuda.arithmetic import CudaArithmetic
from aakaar.codegen.cuda.target import BLOCK, QUAD, SHARED_BYTES, VECTOR_BYTES, WARP, CudaTarget
from aakaar.codegen.frame import Frame
from aakaar.codegen.spans import Span, Values, lanes_of
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import DType, float32, int16, int32, int64
from aakaar.ir.index import Index, ceil_divide, provably_at_most
from aakaar.ir.kernel import REDUCTIONS, Action, Kernel, Literal, Stage
from aakaar.ir.loops import Memory, Space, Value
from aakaar.ir.ops import Table
from aakaar.ir.sizes import is_below

schedule: Table[None] = Table()  # of each custom call. It takes the frame and the `Call`


_EXTREMES: dict[object, str] = {ops.MAXIMUM: "max_nan", ops.MINIMUM: "min_nan"}


def _counts(stage: Stage) -> set[int]:
    """The results of a column reduction that come from constants alone, as a count does."""
    if stage.action is not Action.REDUCE_COLUMN or not stage.combiner or not stage.further:
        return set()
    given = [isinstance(stage.terms[number], Literal) for number in stage.results]
    for _ in stage.results:  # each round rules out one, if any is left
        found = stage.combiner.apply(given, given, lambda _, operands: all(operands))
        given = [x and y for x, y in zip(given, found, strict=True)]
    return {n for n, is_constant in enumerate(given) if is_constant}


class _Run:
    """A run that a branch loads. Halves stay in pairs, as parting them would wait for the load."""

    def __init__(self, b: Builder, dtype: DType, lanes: int) -> None:
        self.b, self.dtype = b, dtype
        zeros = constant(0, int32, lanes // 2) if dtype is int16 else constant(0, dtype, lanes)
        self._held = b.accumulator(zeros)

    def assign(self, run: Value) -> None:
        self.b.assign(self._held, self.b.bitcast(run, int32) if self.dtype is int16 else run)

    def read(self) -> Value:
        held = self.b.read(self._held)
        return self.b.bitcast(held, int16) if self.dtype is int16 else held


class CudaFrame(Frame):
    """Every kernel is given the status, and does nothing once a check before it has failed."""

    def __init__(self, kernel: Kernel, target: CudaTarget) -> None:
        super().__init__(kernel, CudaArithmetic(Builder(), target))
        self.target = target
        self.block_threads = BLOCK
        self.resident_blocks: int | None = None
        self._shared_room = SHARED_BYTES
        self.status = self.b.memory("status", Space.STATUS, int64)
        if kernel.stages[0].is_check:
            self._code = self.b.scalar(int64)
        self.thread = self.b.as_index(self.b.thread(), 0, BLOCK - 1)

    def use_threads(self, count: int) -> None:
        """Give each block this many, before anything is computed from `thread`."""
        self.block_threads = count
        self.thread = self.b.as_index(self.b.thread(), 0, count - 1)

    def failure_code(self) -> Value:
        return self._code

    @contextmanager
    def tasks(self, count: Index) -> Iterator[Index]:
        """The grid-stride loop, in which a block takes one task at a time."""
        b = self.b
        is_sound = b.equal(b.load(self.status, b.index(0)), 0)
        with b.loop(count, parallel=True) as task, b.when(is_sound):
            yield task

    def when_below(self, index: Index, extent: Index) -> AbstractContextManager[None]:
        if provably_at_most(index, extent - 1):
            return nullcontext()
        return self.b.when(self.b.less(self.b.index(index), self.b.index(extent)))

    def block_memory(self, name: str, dtype: DType, size: Index) -> Memory:
        """Shared memory for as long as it lasts, and then global scratch."""
        if isinstance(size, int) and size * dtype.itemsize <= self._shared_room:
            self._shared_room -= size * dtype.itemsize
            return self.b.shared(name, dtype, size)
        return self.b.scratch(name, dtype, size)

    def at_most(self, size: Index, bound: int) -> Iterable[bool]:
        """Whether a size is within `bound`: once if that is known, or else in both branches."""
        if isinstance(size, int):
            return [size <= bound]
        return self.b.both_ways(self.b.apply(ops.LE, self.b.index(size), bound))

    @contextmanager
    def items(self, count: Index, team: int = 1) -> Iterator[Index]:
        """Spread items over the whole grid, one to each team of neighbouring threads."""
        teams = self.block_threads // team
        with self.tasks(ceil_divide(count, teams)) as task:
            item = task * teams + self.thread // team
            with self.when_below(item, count):
                yield self.b.named(item, count - 1)

    @contextmanager
    def turns(self, count: Index, member: Index, team: int) -> Iterator[Index]:
        """Spread items over one team, whose members take them in turn."""
        with (
            self.b.loop(ceil_divide(count, team)) as turn,
            self.when_below(turn * team + member, count),
        ):
            yield self.b.named(turn * team + member, count - 1)

    def quad(self, first: Index, width: Index) -> Iterator[Span]:
        """Yield for the four columns from `first`, or, at a ragged end, for one at a time."""
        b = self.b
        if width % QUAD == 0:
            yield Span(first, QUAD)
            return
        is_whole = b.apply(ops.LE, b.index(first + QUAD), b.index(width))
        if not is_below(width, QUAD):
            with b.when(is_whole):
                yield Span(first, QUAD)
        with b.when(b.not_(is_whole)), b.loop(b.named(width - first, QUAD - 1)) as step:
            yield Span(first + step)

    def _access_lanes(self, memory: Memory, first: Index, lanes: int) -> Iterable[int]:
        """The lanes of each access to a run: once if that is known, or else in two branches.

        Every buffer starts on an aligned address, so the offset alone decides.
        """
        b, widest = self.b, min(lanes, VECTOR_BYTES // memory.dtype.itemsize)
        sure = math.gcd(widest, *ix.terms(first).values())
        if sure == widest:
            return [lanes]
        if isinstance(first % widest, int):
            return [sure]
        is_aligned = b.equal(b.and_(b.index(first), widest - 1), 0)
        return (lanes if holds else sure for holds in b.both_ways(is_aligned))

    def load_run(self, memory: Memory, first: Index, lanes: int, mask: Value | None) -> Value:
        b = self.b
        if lanes == 1 or mask is not None:
            return super().load_run(memory, first, lanes, mask)

        def in_parts(each: int) -> Value:
            parts = [b.load(memory, b.index(first + n), each) for n in range(0, lanes, each)]
            return self.joined(parts)

        ways = self._access_lanes(memory, first, lanes)
        if isinstance(ways, list):
            return in_parts(*ways)
        run = _Run(b, memory.dtype, lanes)
        for each in ways:
            run.assign(in_parts(each))
        return run.read()

    def load_run_if(
        self, guard: Value, memory: Memory, first: Index, lanes: int, mask: Value | None
    ) -> Value:
        if lanes == 1 or mask is not None:
            return super().load_run_if(guard, memory, first, lanes, mask)
        run = _Run(self.b, memory.dtype, lanes)
        with self.b.when(guard):
            run.assign(self.load_run(memory, first, lanes, None))
        return run.read()

    def store_run(self, memory: Memory, first: Index, value: Value, mask: Value | None) -> None:
        assert mask is None
        b, lanes = self.b, value.lanes
        for each in self._access_lanes(memory, first, lanes):
            for n in range(0, lanes, each):
                part = value if each == lanes else b.shuffle(value, value, range(n, n + each))
                b.store(memory, b.index(first + n), part)

    def joined(self, parts: Values) -> Value:
        """A power of two of values with equal lanes, laid end to end."""
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.b.shuffle(x, y, range(2 * x.lanes)) for x, y in pairs]
        return parts[0]

    def add_run(self, stage: Stage, first: Index, value: Value, span: Span) -> None:
        if stage.action is Action.SCATTER and not stage.ordered:
            self.b.atomic_add(self.memories[stage.buffer], self.b.index(first), value)
        else:
            super().add_run(stage, first, value, span)

    def exchange(self, values: Values, lane: Value) -> Values:
        """`values` as another thread of the warp holds them. All 32 must ask together."""
        b = self.b
        if values[0].lanes > 1:
            each = [self.exchange(lanes_of(b, x), lane) for x in values]
            return list(map(b.assemble, each))
        wide = (x if x.dtype.itemsize >= 4 else b.cast(x, int32) for x in values)
        return [b.cast(b.exchange(x, lane), own.dtype) for x, own in zip(wide, values, strict=True)]

    def combine(self, stage: Stage, a: Values, b: Values) -> Values:
        op = stage.combiner and stage.combiner.op
        is_free = stage.action in REDUCTIONS and not stage.ordered  # to break a tie of zeros
        if op in _EXTREMES and is_free and a[0].dtype is float32 and self.target.has_tensor_cores:
            return [self.b.call(_EXTREMES[op], *a, *b)]
        if counts := _counts(stage):  # the compiler cannot see that their lanes are equal
            a, b = (
                [lanes_of(self.b, x)[0] if n in counts else x for n, x in enumerate(each)]
                for each in (a, b)
            )
        return super().combine(stage, a, b)

    def across_warp(self, stage: Stage, values: Values, team: int = WARP, apart: int = 1) -> Values:
        """Reduce over each `team` of a warp's threads, those that are a multiple `apart`."""
        b, distance = self.b, team // 2
        while distance >= apart:
            partner = b.apply(ops.XOR, b.index(self.thread % WARP), distance)
            values = self.combine(stage, values, self.exchange(values, partner))
            distance //= 2
        return values

    def shared_for(self, stage: Stage, name: str, size: int) -> list[Memory]:
        """Shared memory for each of a reduction's results."""
        pairs = zip(stage.outputs, self.result_types(stage), strict=True)
        return [self.b.shared(f"{name}{buffer}", stored_as(dtype), size) for buffer, dtype in pairs]
