"""Write loop IR in the order that it reads.

    with b.loop(rows) as row:
        x = b.load(source, b.index(row * width), lanes=8)
        b.store(result, b.index(row * 8), b.mul(x, 2.0))

Equal values are made once (CSE), and each is placed in the outermost block where its operands exist
(loop-invariant code motion). That does the work of LLVM's own IR passes, which would double the
time to compile.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from aakaar.ir import index as ix
from aakaar.ir import loops, ops
from aakaar.ir.dtypes import DType, Number, bool_, coerce, int32, int64
from aakaar.ir.index import Index
from aakaar.ir.loops import Instruction, Let, Memory, Program, Space, Statement, Value
from aakaar.ir.ops import COMPARISONS, Op
from aakaar.ir.sizes import is_below

Operand = Value | Number
SCRATCH_ALIGNMENT = 64


class _Block:
    def __init__(self, conditional: bool = False) -> None:
        self.statements: list[Statement] = []
        self.known: dict[object, Value] = {}
        self.conditional = conditional


def _is_tail(trips: Index) -> bool:
    """Whether a loop may not run, and is so short that its counter may drop out of an offset."""
    atom = ix.as_atom(trips)
    is_remainder = isinstance(atom, ix.Division) and atom.is_remainder
    return is_remainder or (trips != 1 and ix.bounds(trips)[1] == 1)


def constant(value: Number, dtype: DType, lanes: int = 1) -> Value:
    value = coerce(value, dtype)
    return Value(repr(value), dtype, lanes, value)  # the name tells -0.0 from 0.0


class Builder:
    def __init__(self) -> None:
        self._blocks = [_Block()]
        self._depths: dict[str, int] = {}
        self._numbers = itertools.count()
        self._named: dict[str, Value] = {}  # what each index variable and symbol stands for
        self._monomials: dict[tuple[ix.Monomial, int], Value] = {}
        self._memories: list[Memory] = []
        self._scalars: list[Value] = []
        self._symbols: list[Value] = []
        self._tasks: Index = 0
        self._scratch_bytes: Index = 0

    def finish(self, block_threads: int = 1, resident_blocks: int | None = None) -> Program:
        return Program(
            tuple(self._memories),
            tuple(self._scalars),
            tuple(self._symbols),
            self._blocks[0].statements,
            self._tasks,
            self._scratch_bytes,
            block_threads,
            resident_blocks,
        )

    # Arguments

    def memory(self, name: str, space: Space, dtype: DType) -> Memory:
        self._memories.append(Memory(name, space, dtype))
        return self._memories[-1]

    def scratch(self, name: str, dtype: DType, size: Index) -> Memory:
        start = self.index(self._scratch_bytes)
        lines = ix.ceil_divide(size * dtype.itemsize, SCRATCH_ALIGNMENT)
        self._scratch_bytes += lines * SCRATCH_ALIGNMENT
        self._memories.append(Memory(name, Space.SCRATCH, dtype, start))
        return self._memories[-1]

    def shared(self, name: str, dtype: DType, size: int, start: int | None = None) -> Memory:
        """With `start`, it lies that many bytes into dynamic shared memory, and may overlap."""
        place = None if start is None else constant(start, int64)
        self._memories.append(Memory(name, Space.SHARED, dtype, place, size))
        return self._memories[-1]

    def scalar(self, dtype: DType) -> Value:
        self._scalars.append(Value(f"a{len(self._scalars)}", dtype))
        return self._scalars[-1]

    # Control

    @contextmanager
    def loop(
        self, trips: Index, parallel: bool = False, unrolled: bool | None = None
    ) -> Iterator[Index]:
        """Count from 0 to `trips`. The parallel loop shares its iterations among threads."""
        if parallel:
            self._tasks = trips
        elif trips == 1:
            yield 0
            return
        count = self.index(trips)
        self._blocks.append(_Block(conditional=_is_tail(trips)))
        counter = self._fresh("i", int64, 1, len(self._blocks) - 1)
        most = ix.bounds(trips)[1]
        yield self.as_index(counter, 0, most - 1)
        body = self._blocks.pop().statements
        known = most if isinstance(most, int) else None
        self._append(loops.Loop(counter, count, parallel, body, unrolled, known))

    @contextmanager
    def nest(self, extents: Sequence[Index]) -> Iterator[list[Index]]:
        """A loop for each extent, with the first outermost."""
        with ExitStack() as stack:
            yield [stack.enter_context(self.loop(extent)) for extent in extents]

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        self._blocks.append(_Block(conditional=True))
        yield
        self._append(loops.If(condition, self._blocks.pop().statements))

    def both_ways(self, condition: Value) -> Iterator[bool]:
        """Yield True inside the branch where it holds, and then False inside the other."""
        with self.when(condition):
            yield True
        with self.when(self.not_(condition)):
            yield False

    @contextmanager
    def repeat(self, condition: Value) -> Iterator[None]:
        """Loop while an accumulator is true."""
        self._blocks.append(_Block(conditional=True))
        yield
        self._append(loops.While(condition, self._blocks.pop().statements))

    def barrier(self, whole_block: bool = True) -> None:
        self._append(loops.Barrier(whole_block))

    def accumulator(self, initial: Value) -> Value:
        accumulator = self._fresh("acc", initial.dtype, initial.lanes, len(self._blocks) - 1)
        self.assign(accumulator, initial)
        return accumulator

    def assign(self, accumulator: Value, value: Value) -> None:
        self._append(loops.Assign(accumulator, self.splat(value, accumulator.lanes)))

    def read(self, accumulator: Value) -> Value:
        return self._here(Instruction.READ, accumulator.dtype, accumulator.lanes, (accumulator,))

    # Memory

    def load(
        self, memory: Memory, offset: Value, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        """Consecutive elements from `offset`, or with a vector of offsets, one from each."""
        op = Instruction.LOAD if offset.lanes == 1 else Instruction.GATHER
        lanes = max(lanes, offset.lanes)
        operands = (offset,) if mask is None else (offset, self.splat(mask, lanes))
        if memory.space is not Space.INPUT:
            return self._here(op, memory.dtype, lanes, operands, memory)
        # A load may be out of bounds outside its `if`, and a vector one outside a loop of no trips.
        floor = len(self._blocks) - 1
        while floor and lanes == 1 and not self._blocks[floor].conditional:
            floor -= 1
        return self._shared(op, memory.dtype, lanes, operands, memory, floor)

    def store(self, memory: Memory, offset: Value, value: Value, mask: Value | None = None) -> None:
        if mask is not None and value.lanes == 1:
            with self.when(mask):
                self.store(memory, offset, value)
        else:
            self._append(loops.Store(memory, offset, value, mask))

    def atomic_add(self, memory: Memory, offset: Value, value: Value) -> None:
        self._append(loops.Store(memory, offset, value, None, adds=True))

    def fetch_add(self, memory: Memory, offset: Value, value: Value) -> Value:
        return self._here(Instruction.FETCH_ADD, memory.dtype, 1, (offset, value), memory)

    def prefetch(self, memory: Memory, offset: Value, to_l2: bool = False) -> None:
        op = Instruction.PREFETCH_L2 if to_l2 else Instruction.PREFETCH
        self._here(op, bool_, 1, (offset,), memory)

    # Arithmetic

    def apply(self, op: Op, *operands: Operand) -> Value:
        """Numbers take the type of the values beside them, and scalars spread to their lanes."""
        typed = operands[1:] if op is ops.WHERE else operands
        [dtype, *_] = [x.dtype for x in typed if isinstance(x, Value)]
        values = [x if isinstance(x, Value) else constant(x, dtype) for x in operands]
        lanes = max([value.lanes for value in values])
        spread = tuple([x if x.lanes == lanes else self.splat(x, lanes) for x in values])
        return self._shared(op, bool_ if op in COMPARISONS else dtype, lanes, spread)

    def add(self, a: Operand, b: Operand) -> Value:
        return self.apply(ops.ADD, a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.apply(ops.SUB, a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.apply(ops.MUL, a, b)

    def fma(self, a: Operand, b: Operand, c: Operand) -> Value:
        return self.apply(ops.FMA, a, b, c)

    def less(self, a: Operand, b: Operand) -> Value:
        return self.apply(ops.LT, a, b)

    def equal(self, a: Operand, b: Operand) -> Value:
        return self.apply(ops.EQ, a, b)

    def and_(self, a: Operand, b: Operand) -> Value:
        return self.apply(ops.AND, a, b)

    def not_(self, x: Value) -> Value:
        return self.apply(ops.NOT, x)

    def select(self, condition: Value, then: Operand, otherwise: Operand) -> Value:
        return self.apply(ops.WHERE, condition, then, otherwise)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype is dtype else self._shared(ops.CAST, dtype, x.lanes, (x,))

    def bitcast(self, x: Value, dtype: DType) -> Value:
        lanes = x.lanes * x.dtype.itemsize // dtype.itemsize
        return self._shared(Instruction.BITCAST, dtype, lanes, (x,))

    def call(self, function: str, *operands: Value, dtype: DType | None = None) -> Value:
        """A C math function on each lane. It stays in its block, which may be a rare path."""
        lanes = max(x.lanes for x in operands)
        spread = tuple(self.splat(x, lanes) for x in operands)
        floor = len(self._blocks) - 1 if self._blocks[-1].conditional else 0
        dtype = dtype or operands[0].dtype
        return self._shared(Instruction.CALL, dtype, lanes, spread, function, floor)

    # Lanes

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if x.constant is not None:
            return Value(x.name, x.dtype, lanes, x.constant)
        return self._shared(Instruction.SPLAT, x.dtype, lanes, (x,))

    def assemble(self, values: Sequence[Value]) -> Value:
        return self._shared(Instruction.ASSEMBLE, values[0].dtype, len(values), tuple(values))

    def lane_numbers(self, lanes: int, dtype: DType = int64) -> Value:
        if lanes == 1:
            return constant(0, dtype)
        return self._shared(Instruction.LANES, dtype, lanes, ())

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        return self._shared(Instruction.SHUFFLE, a.dtype, len(picks), (a, b), tuple(picks))

    def any(self, flags: Value) -> Value:
        return flags if flags.lanes == 1 else self._shared(Instruction.ANY, bool_, 1, (flags,))

    # GPU threads

    def thread(self) -> Value:
        return self._shared(Instruction.THREAD, int64, 1, ())

    def vote(self, flag: Value) -> Value:
        return self._here(Instruction.VOTE, bool_, 1, (flag,))

    def exchange(self, x: Value, lane: Value) -> Value:
        return self._here(Instruction.EXCHANGE, x.dtype, 1, (x, lane))

    def intrinsic(
        self, name: str, *operands: Value | loops.Address, updates: Sequence[Value] = ()
    ) -> None:
        self._append(loops.Intrinsic(name, tuple(updates), operands))

    # Indices

    def named(self, index: Index, high: Index) -> Index:
        """Compute an index that is known to lie in `0..high`, and go on with it as one variable."""
        return self.as_index(self.index(index), 0, high)

    def unravel(self, index: Index, grid: Sequence[Index]) -> list[Index]:
        """The position of a row-major index in `grid`, each coordinate as one variable."""
        position = ix.unflatten(index, grid)
        return [self.named(at, extent - 1) for at, extent in zip(position, grid, strict=True)]

    def as_index(self, value: Value, low: Index, high: Index) -> Index:
        """Let an int64 value that lies in `low..high` take part in index arithmetic."""
        if value.constant is not None:
            return int(value.constant)
        self._named[value.name] = value
        return ix.variable(value.name, low, high)

    def least(self, a: Index, b: Index) -> Index:
        """The smaller of two non-negative indices, of which `a` has the tighter upper bound."""
        if ix.provably_at_most(a, b):
            return a
        if ix.provably_at_most(b, a):
            return b
        value = self.apply(ops.MINIMUM, self.index(a), self.index(b))
        return self.as_index(value, 0, ix.bounds(a)[1])

    def within(self, index: Index, end: Index) -> Index:
        """The nearest value to `index` in `0..end`, ends included."""
        if isinstance(index, int) and isinstance(end, int):
            return min(max(index, 0), end)
        raised = self.apply(ops.MAXIMUM, self.index(index), 0)
        return self.as_index(self.apply(ops.MINIMUM, raised, self.index(end)), 0, end)

    def index(self, index: Index) -> Value:
        """Compute an index, adding first the terms that change least often."""
        parts = [self._monomial(atoms, factor) for atoms, factor in ix.terms(index).items()]
        parts.sort(key=lambda part: (part.lanes, part.constant is not None, self._depth(part)))
        total = parts[0] if parts else constant(0, int64)
        for part in parts[1:]:
            total = self._on_indices(Instruction.OFFSET, total, part)
        return total

    def _on_indices(self, op: Instruction, a: Value, b: Value, attribute: Any = None) -> Value:
        if a.lanes != b.lanes:
            a, b = (self.splat(x, max(a.lanes, b.lanes)) for x in (a, b))
        return self._shared(op, int64, a.lanes, (a, b), attribute)

    def _monomial(self, atoms: ix.Monomial, coefficient: int) -> Value:
        if known := self._monomials.get((atoms, coefficient)):
            return known
        factors = sorted(map(self._atom, atoms), key=self._depth)
        total = constant(coefficient, int64)
        for factor in factors:
            is_one = total.constant == 1
            total = factor if is_one else self._on_indices(Instruction.SCALE, factor, total)
        self._monomials[atoms, coefficient] = total  # it is visible wherever its variables are
        return total

    def _atom(self, atom: ix.Atom) -> Value:
        if isinstance(atom, ix.Division):
            return self._division(atom)
        if isinstance(atom, ix.Symbol) and atom.text not in self._named:
            self._symbols.append(Value(atom.text, int64))
            self._named[atom.text] = self._symbols[-1]
        return self._named[atom.text]

    def _division(self, atom: ix.Division) -> Value:
        dividend, divisor = self.index(atom.dividend), self.index(atom.divisor)
        if ix.provably_at_most(0, atom.dividend):
            op = Instruction.MODULUS if atom.is_remainder else Instruction.QUOTIENT
            ends = ix.bounds(atom.dividend)[1], atom.divisor
            is_narrow = dividend.lanes > 1 and all(is_below(end, 1 << 31) for end in ends)
            return self._on_indices(op, dividend, divisor, int32 if is_narrow else None)
        left = self.apply(ops.FMOD, dividend, divisor)
        negative = self.less(left, 0)
        if atom.is_remainder:
            return self.select(negative, self.add(left, divisor), left)
        return self.sub(self.apply(ops.DIV, dividend, divisor), self.cast(negative, int64))

    # Placement

    def _append(self, statement: Statement) -> None:
        self._blocks[-1].statements.append(statement)

    def _depth(self, value: Value) -> int:
        return self._depths.get(value.name, 0)

    def _fresh(self, prefix: str, dtype: DType, lanes: int, depth: int) -> Value:
        value = Value(f"{prefix}{next(self._numbers)}", dtype, lanes)
        self._depths[value.name] = depth
        return value

    def _here(
        self,
        op: Instruction,
        dtype: DType,
        lanes: int,
        operands: tuple[Value, ...],
        attribute: Any = None,
    ) -> Value:
        """Emit something whose value depends on when it runs."""
        result = self._fresh("v", dtype, lanes, len(self._blocks) - 1)
        self._append(Let(result, op, operands, attribute))
        return result

    def _shared(
        self,
        op: Op | Instruction,
        dtype: DType,
        lanes: int,
        operands: tuple[Value, ...],
        attribute: Any = None,
        floor: int = 0,
    ) -> Value:
        """Emit a pure value, or find it, as far out as its operands and `floor` allow."""
        depth = floor
        for operand in operands:
            if (own := self._depths.get(operand.name, 0)) > depth:
                depth = own
        block = self._blocks[depth]
        key = (op, dtype, lanes, operands, attribute)
        result = block.known.get(key)
        if result is None:
            result = block.known[key] = self._fresh("v", dtype, lanes, depth)
            block.statements.append(Let(result, op, operands, attribute))
        return result
