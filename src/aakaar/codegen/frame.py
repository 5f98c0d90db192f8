"""What schedules share: a kernel's arguments, and its stages' values at a vector of points."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager

from aakaar.codegen.arithmetic import Arithmetic, stored_as
from aakaar.codegen.builder import constant
from aakaar.codegen.spans import Span, Values, extreme_where, filled
from aakaar.ir import dtypes, ops
from aakaar.ir import index as ix
from aakaar.ir.dtypes import DType
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.kernel import (
    PARTIAL_WRITES,
    PLAIN_STORES,
    ROW,
    Action,
    Apply,
    Kernel,
    Literal,
    Load,
    Position,
    Role,
    Scalar,
    Stage,
    loop_name,
    term_name,
)
from aakaar.ir.loops import Memory, Space, Value
from aakaar.ir.ops import Table

Registers = dict[int, Value]  # what each of the kernel's own buffers holds at the current points


class Frame:
    """One kernel as it is being lowered: its builder, memories and scalars.

    A target's subclass says how a run, some consecutive elements, moves to and from memory.
    """

    status: Memory

    def __init__(self, kernel: Kernel, arithmetic: Arithmetic) -> None:
        self.kernel, self.arithmetic = kernel, arithmetic
        self.b = b = arithmetic.b
        self.memories: dict[int, Memory] = {}
        for number, buffer in enumerate(kernel.buffers):
            if buffer.role is not Role.LOCAL:
                space = Space.INPUT if buffer.role is Role.INPUT else Space.OUTPUT
                self.memories[number] = b.memory(f"b{number}", space, stored_as(buffer.dtype))
        # By load and loops: scratch that holds the current row's values in order, and from where.
        self.dense_copies: dict[tuple[Load, tuple[Index, ...]], tuple[Memory, Index]] = {}
        self.row_starts: dict[int, Index] = {}  # where in its memory a local buffer's row lies
        self.scalars = [
            b.scalar(dtypes.float64 if dtype.is_floating_point else dtypes.int64)
            for dtype in kernel.scalars
        ]

    def stages(self, *actions: Action) -> list[Stage]:
        return [stage for stage in self.kernel.stages if stage.action in actions]

    @property
    def epilogue(self) -> list[Stage]:
        """The stages that follow a product or a custom call."""
        return self.stages(*PLAIN_STORES)

    def tasks(self, count: Index) -> AbstractContextManager[Index]:
        """The parallel loop."""
        return self.b.loop(count, parallel=True)

    def run_call(self, schedule: Table[None], package: str) -> None:
        """Run a custom call's schedule, which lies in the module that is named after its op."""
        call = self.kernel.stages[0].call
        assert call is not None
        if call.op not in schedule:
            importlib.import_module(f"{package}.{call.op.label}")
        schedule[call.op](self, call)

    def operands(self) -> list[Memory]:
        """The memory of each operand of a custom call that has any. An alias has its result's."""
        return [self.memories[load.buffer] for load in self.kernel.stages[0].loads()]

    def scalar_operands(self) -> list[Value]:
        """Those that are passed by value, each as a float64 or an int64."""
        return [self.scalars[x.slot] for x in self.kernel.stages[0].terms if isinstance(x, Scalar)]

    def results(self) -> list[Memory]:
        """The memory of each result of the first stage."""
        return [self.memories[buffer] for buffer in self.kernel.stages[0].outputs]

    def row_length(self, stage: Stage) -> Index:
        return self.kernel.buffers[stage.buffer].size // stage.rows

    def load_run(self, memory: Memory, first: Index, lanes: int, mask: Value | None) -> Value:
        return self.b.load(memory, self.b.index(first), lanes, mask)

    def load_run_if(
        self, guard: Value, memory: Memory, first: Index, lanes: int, mask: Value | None
    ) -> Value:
        """Zeros where the one guard of the whole run is false."""
        mask = guard if mask is None else self.b.and_(mask, guard)
        return self.load_run(memory, first, lanes, mask)

    def load_strided(self, memory: Memory, first: Index, step: Index, lanes: int) -> Value:
        b = self.b
        return b.assemble([b.load(memory, b.index(first + step * n)) for n in range(lanes)])

    def load_gathered(self, memory: Memory, offsets: Value, mask: Value | None) -> Value:
        """At positions that were loaded or computed. The first lane exists."""
        return self.b.load(memory, offsets, offsets.lanes, mask)

    def store_run(self, memory: Memory, first: Index, value: Value, mask: Value | None) -> None:
        self.b.store(memory, self.b.index(first), value, mask)

    def add_run(self, stage: Stage, first: Index, value: Value, span: Span) -> None:
        memory, arithmetic = self.memories[stage.buffer], self.arithmetic
        old = arithmetic.unpack(self.load_run(memory, first, span.lanes, span.mask), stage.dtype)
        total = arithmetic.pack(arithmetic.apply(ops.ADD, stage.dtype, (old, value)), stage.dtype)
        self.store_run(memory, first, total, span.mask)

    def apply(self, points: Points, term: Apply) -> Value:
        return self.arithmetic.apply(term.op, term.dtype, [points.value(x) for x in term.operands])

    def failure_code(self) -> Value:
        return constant(1, dtypes.int64)

    def result_types(self, stage: Stage) -> list[DType]:
        return [self.kernel.buffers[buffer].dtype for buffer in stage.outputs]

    def reduced_range(self, stage: Stage, at: Sequence[Index]) -> tuple[Index, Index]:
        """How many elements a reduction takes at a point, and how many its limit would allow."""
        if stage.limit is None:
            return stage.extents[-1], stage.extents[-1]
        end = Points(self, stage, at).located(stage.limit)
        return self.b.least(stage.extents[-1], end), end

    def identities(self, stage: Stage, lanes: int = 1) -> Values:
        assert stage.combiner is not None
        pairs = zip(stage.combiner.identities, stage.combiner.dtypes, strict=True)
        return [self.arithmetic.literal(value, dtype, lanes) for value, dtype in pairs]

    def combine(self, stage: Stage, a: Values, b: Values) -> Values:
        """The stage's combiner. Every result has as many lanes as the widest operand."""

        def compute(node: Node, operands: Values) -> Value:
            if node.op is ops.CONSTANT:
                return self.arithmetic.literal(node.attribute, node.dtype)
            return self.arithmetic.apply(node.op, node.dtype, operands)

        assert stage.combiner is not None
        lanes = max(x.lanes for x in (*a, *b))
        return [self.b.splat(x, lanes) for x in stage.combiner.apply(a, b, compute)]

    def load_all(self, stage: Stage, memories: list[Memory], at: Index, lanes: int = 1) -> Values:
        """A reduction's partial results, from a memory for each."""
        stored = [self.b.load(memory, self.b.index(at), lanes) for memory in memories]
        return list(map(self.arithmetic.unpack, stored, self.result_types(stage)))

    def store_all(self, stage: Stage, memories: list[Memory], at: Index, values: Values) -> None:
        stored = list(map(self.arithmetic.pack, values, self.result_types(stage)))
        for memory, value in zip(memories, stored, strict=True):
            self.b.store(memory, self.b.index(at), value)

    def scanned(self, points: Points) -> Values:
        """A scan's operands, in the types that its combiner works in."""
        assert points.stage.combiner is not None
        wide = map(dtypes.computed_as, points.stage.combiner.dtypes)
        return list(map(self.b.cast, points.results(), wide))

    def store_scanned(self, points: Points, totals: Values) -> None:
        narrow = map(dtypes.computed_as, self.result_types(points.stage))
        points.store(*map(self.b.cast, totals, narrow))

    def compute_maps(
        self, stages: Sequence[Stage], at: Sequence[Index], span: Span, registers: Registers
    ) -> list[Points]:
        """Compute maps along the loop after those in `at`, adding their values to `registers`."""
        points = [Points(self, stage, [*at, span], registers) for stage in stages]
        for point in points:
            registers[point.stage.buffer] = point.result()
        return points

    def run_maps(
        self, stages: Sequence[Stage], at: Sequence[Index], span: Span, registers: Registers
    ) -> None:
        """Compute all the maps and only then store them, since an output may lie over an input."""
        for point in self.compute_maps(stages, at, span, registers):
            point.store(point.result())

    def finish_product(self, batch: Index, row: Index, span: Span, sums: Value) -> None:
        """Store some of a contraction's sums, and run the epilogue, the maps after it, on them."""
        product = self.kernel.stages[0]
        Points(self, product, [batch, row, span]).store(sums)
        at = [batch * product.extents[0] + row]
        self.run_maps(self.epilogue, at, span, {product.buffer: sums})

    def finish_call(self, row: Index, span: Span, value: Value) -> None:
        """Store some of a custom call's result, along its last axis, and run the epilogue on it."""
        stage = self.kernel.stages[0]
        assert stage.call is not None
        if memory := self.memories.get(stage.buffer):
            first = row * stage.call.result_shapes[0][-1] + span.start
            self.store_run(memory, first, value, span.mask)
        self.run_maps(self.epilogue, [row], span, {stage.buffer: value})

    def finish_columns(self, row: Index, span: Span, totals: Iterable[Values]) -> None:
        """Store some of each column reduction's totals, and run the epilogue on them."""
        registers: Registers = {}
        for stage, values in zip(self.stages(Action.REDUCE_COLUMN), totals, strict=True):
            Points(self, stage, [row, span]).store(*values)
            registers.update(zip(stage.outputs, values, strict=True))
        self.run_maps(self.stages(Action.MAP), [row], span, registers)


class Totals:
    """The accumulators of a reduction or a scan, which start as its identities."""

    def __init__(self, frame: Frame, stage: Stage, lanes: int = 1) -> None:
        self.frame, self.b, self.stage = frame, frame.b, stage
        self._accumulators = list(map(self.b.accumulator, frame.identities(stage, lanes)))

    def read(self) -> Values:
        return list(map(self.b.read, self._accumulators))

    def assign(self, values: Values) -> None:
        for accumulator, value in zip(self._accumulators, values, strict=True):
            self.b.assign(accumulator, value)

    def add(self, values: Values) -> None:
        """Combine them with later values."""
        self.assign(self.frame.combine(self.stage, self.read(), values))


class Points:
    """A stage at some points: `at` has its row and then its loops, of which one may be a span."""

    def __init__(
        self,
        frame: Frame,
        stage: Stage,
        at: Sequence[Index | Span],
        registers: Mapping[int, Value] | None = None,
    ) -> None:
        self.frame, self.b, self.stage = frame, frame.b, stage
        self.registers = {} if registers is None else registers
        self.span = next((place for place in at if isinstance(place, Span)), Span(0))
        self.values: dict[int, Value] = {}
        self.vectors: set[str] = set()  # the index variables that differ between lanes
        self.lane_name = ""
        lane: Index = 0
        if self.span.lanes > 1:
            numbers = self.b.lane_numbers(self.span.lanes)
            lane, self.lane_name = self.b.as_index(numbers, 0, self.span.lanes - 1), numbers.name
            self.vectors.add(numbers.name)
        self.at = {
            loop_name(depth - 1) if depth else ROW: p.start + lane if isinstance(p, Span) else p
            for depth, p in enumerate(at)
        }

    def result(self, which: int = 0) -> Value:
        return self.value(self.stage.results[which])

    def results(self) -> Values:
        return [self.value(number) for number in self.stage.results]

    def value(self, number: int) -> Value:
        if number not in self.values:
            self.values[number] = self._compute(number)
        return self.values[number]

    def _compute(self, number: int) -> Value:
        arithmetic = self.frame.arithmetic
        match term := self.stage.terms[number]:
            case Apply():
                return self.frame.apply(self, term)
            case Literal(dtype, value):
                return arithmetic.literal(value, dtype)
            case Scalar(dtype, slot):
                return arithmetic.apply(ops.CAST, dtype, [self.frame.scalars[slot]])
            case Position(_, offset):
                return self.b.index(self.located(offset))
            case Load():
                return self._load(term)

    def located(self, offset: Index) -> Index:
        """An index of the stage in terms of the builder's values."""
        values = dict(self.at)
        for atom in ix.atoms(offset):
            if isinstance(atom, ix.Variable) and atom.text not in values:
                number = next(n for n in range(len(self.stage.terms)) if term_name(n) == atom.text)
                value = self.b.cast(self.value(number), dtypes.int64)
                values[atom.text] = self.b.as_index(value, atom.low, atom.high)
                if value.lanes > 1:
                    self.vectors.add(value.name)
        return ix.substitute(offset, values)

    def _address(self, buffer: int, offset: Index) -> Index:
        operand = self.frame.kernel.buffers[buffer]
        if operand.role is Role.LOCAL and self.stage.rows != 1:
            offset -= ix.counter(ROW, self.stage.rows) * (operand.size // self.stage.rows)
        return self.located(offset) + self.frame.row_starts.get(buffer, 0)

    def _load(self, load: Load) -> Value:
        b = self.b
        guard = None if load.guard is None else self.value(load.guard)
        if load.buffer in self.registers:
            value = self.registers[load.buffer]
            return value if guard is None else b.select(guard, value, 0)
        if copy := self.frame.dense_copies.get((load, self.stage.extents)):
            memory, start = copy
            stored = self._read(memory, start + self.located(self.stage.flat_position), None)
        else:
            memory = self.frame.memories[load.buffer]
            stored = self._read(memory, self._address(load.buffer, load.offset), guard)
        return self.frame.arithmetic.unpack(stored, load.dtype)

    def _read(self, memory: Memory, offset: Index, guard: Value | None) -> Value:
        b, lanes, mask = self.b, self.span.lanes, self.span.mask
        varying = self.vectors & ix.variables(offset)
        if not varying and (guard is None or guard.lanes == 1):
            return b.load(memory, b.index(offset), 1, guard)
        step = ix.stride(offset, self.lane_name) if varying == {self.lane_name} else None
        if guard is not None and guard.lanes == 1 and step == 1:
            first = ix.substitute(offset, {self.lane_name: 0})
            return self.frame.load_run_if(guard, memory, first, lanes, mask)
        if guard is not None:
            mask = guard if mask is None else b.and_(mask, guard)
        if not varying:
            assert mask is not None
            return b.select(mask, b.load(memory, b.index(offset), 1, b.any(mask)), 0)
        if guard is None and varying != {self.lane_name}:
            return self.frame.load_gathered(memory, b.index(offset), mask)
        if step is None or (step not in (1, -1) and mask is not None):
            return b.load(memory, b.index(offset), lanes, mask)
        first = ix.substitute(offset, {self.lane_name: 0})
        if step == -1 and mask is not None:  # a masked run is far quicker than a gather
            mask, backwards = b.splat(mask, lanes), range(lanes)[::-1]
            mask = b.shuffle(mask, mask, backwards)
            run = b.load(memory, b.index(first - lanes + 1), lanes, mask)
            return b.shuffle(run, run, backwards)
        if step == 1:
            return self.frame.load_run(memory, first, lanes, mask)
        return self.frame.load_strided(memory, first, step, lanes)

    def store(self, *values: Value) -> None:
        """Write consecutive elements of each of the stage's buffers that has any memory."""
        for buffer, value in zip(self.stage.outputs, values, strict=True):
            if buffer in self.frame.memories:
                self._store(buffer, value)

    def _store(self, buffer: int, value: Value) -> None:
        b, stage, span, arithmetic = self.b, self.stage, self.span, self.frame.arithmetic
        memory, dtype = self.frame.memories[buffer], self.frame.kernel.buffers[buffer].dtype
        address = self._address(buffer, stage.offset)
        first = ix.substitute(address, {self.lane_name: 0})
        if stage.action in PARTIAL_WRITES and stage.combiner:
            self.frame.add_run(stage, first, value, span)
        else:
            stored = b.splat(arithmetic.pack(value, dtype), span.lanes)
            self.frame.store_run(memory, first, stored, span.mask)
        if stage.action is Action.CHECK:
            self._report_failures(value)

    def _report_failures(self, value: Value) -> None:
        b, span = self.b, self.span
        failed = filled(b, b.not_(self.result(1)), span, span.lanes, False)
        with b.when(b.any(failed)):
            culprit = extreme_where(b, ops.MAXIMUM, failed, b.cast(value, dtypes.int64))
            b.store(self.frame.status, b.index(0), self.frame.failure_code())
            b.store(self.frame.status, b.index(1), culprit)
