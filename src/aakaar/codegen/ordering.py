"""What both targets' schedules for sorting, searching and permuting share."""

from __future__ import annotations

from collections.abc import Callable

from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.frame import Frame
from aakaar.codegen.spans import Span
from aakaar.ir import ops
from aakaar.ir.dtypes import DType, bool_, float32, int32, int64
from aakaar.ir.index import Index
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Memory, Value
from aakaar.rules.permutations import (
    HASH_BITS,
    HASH_SHIFT,
    LONG,
    MULTIPLIERS,
    ROUNDS,
    ROUNDS_IF_LONG,
)
from aakaar.rules.radix import RADIX


def key_type(values: Memory) -> DType:
    return int32 if values.dtype.itemsize == 4 else int64


def key_of(frame: Frame, x: Value, descending: bool) -> Value:
    """As `rules.sorting.keys_of`."""
    key = frame.arithmetic.ordinal(x) if x.dtype.is_floating_point else x
    return frame.b.not_(key) if descending else key


def digit_of(b: Builder, key: Value, shift: Value) -> Value:
    return b.and_(b.apply(ops.SHIFT_RIGHT, key, shift), RADIX - 1)


def increment(b: Builder, memory: Memory, offset: Value) -> Value:
    """Add one to a counter in a thread's own scratch, and give what it held."""
    before = b.load(memory, offset)
    b.store(memory, offset, b.add(before, 1))
    return before


def bisect(b: Builder, low: Value, high: Value, is_before: Callable[[Value], Value]) -> Value:
    """The first position from `low` up to `high` that is not before what is looked for.

    A lane that has finished before the others is asked about its answer, which may be `high`.
    """
    lows, highs = b.accumulator(low), b.accumulator(high)
    goes_on = b.accumulator(b.any(b.less(low, high)))
    with b.repeat(goes_on):
        low, high = b.read(lows), b.read(highs)
        middle = b.apply(ops.SHIFT_RIGHT, b.add(low, high), 1)
        rises = b.and_(b.less(low, high), is_before(middle))
        low, high = b.select(rises, b.add(middle, 1), low), b.select(rises, high, middle)
        b.assign(lows, low)
        b.assign(highs, high)
        b.assign(goes_on, b.any(b.less(low, high)))
    return b.read(lows)


def search(frame: Frame, call: Call, line: Index, span: Span) -> None:
    """The probes and the tests are PyTorch's, so a line with a NaN gives its result too."""
    b, [rows, wanted], [out] = frame.b, frame.operands(), frame.results()
    (_, length), (_, count) = call.operand_shapes
    at = b.index(line * count + span.start)
    value = b.load(wanted, at, span.lanes, span.mask)

    def is_before(middle: Value) -> Value:
        place = b.add(b.index(line * length), b.apply(ops.MINIMUM, middle, b.index(length - 1)))
        return b.not_(b.apply(ops.LT if call.attribute else ops.LE, value, b.load(rows, place)))

    low, high = (b.splat(b.index(end), span.lanes) for end in (0, length))
    b.store(out, at, bisect(b, low, high, is_before), span.mask)


class Feistel:
    """The network of `rules/permutations.py`. Make it before the parallel loop."""

    def __init__(self, frame: Frame, call: Call) -> None:
        self.b = b = frame.b
        [self.words], [self.out] = frame.operands(), frame.results()
        [(self.lines, self.length)] = call.result_shapes
        length = b.index(self.length)
        bits, goes_on = b.accumulator(constant(0, int64)), b.accumulator(constant(True, bool_))
        with b.repeat(goes_on):
            more = b.add(b.read(bits), 1)
            b.assign(bits, more)
            b.assign(goes_on, b.less(1, b.apply(ops.SHIFT_RIGHT, length, b.add(more, more))))
        self.bits = b.read(bits)  # of a column's number
        rounds = b.select(b.less(length, LONG), constant(ROUNDS, int64), ROUNDS_IF_LONG)
        self.rounds = b.as_index(rounds, ROUNDS_IF_LONG, ROUNDS)
        self.height, self.rest = self._cell(length)
        self.width = b.cast(b.apply(ops.SHIFT_LEFT, 1, self.bits), int32)

    def _cell(self, position: Value) -> tuple[Value, Value]:
        b = self.b
        row = b.apply(ops.SHIFT_RIGHT, position, self.bits)
        column = b.sub(position, b.apply(ops.SHIFT_LEFT, row, self.bits))
        return b.cast(row, int32), b.cast(column, int32)

    def _turned(self, place: Value, line: Value, word: Value, length: Value) -> Value:
        b = self.b
        mixed = b.mul(b.apply(ops.XOR, line, word), MULTIPLIERS[0])
        mixed = b.apply(ops.XOR, mixed, b.apply(ops.SHIFT_RIGHT, mixed, HASH_SHIFT))
        mixed = b.apply(ops.SHIFT_RIGHT, b.mul(mixed, MULTIPLIERS[1]), 32 - HASH_BITS)
        amount = b.mul(b.cast(mixed, float32), b.mul(b.cast(length, float32), 2.0**-HASH_BITS))
        moved = b.add(place, b.cast(amount, int32))
        return b.sub(moved, b.select(b.less(moved, length), 0, length))

    def permute(self, line: Index, span: Span) -> None:
        b = self.b
        first = b.add(b.index(span.start), b.lane_numbers(span.lanes))
        rows, columns = map(b.accumulator, self._cell(first))
        with b.loop(self.rounds) as turn:
            at = (line * ROUNDS + turn) * 2
            across, down = (b.load(self.words, b.index(at + n)) for n in range(2))
            row = b.read(rows)
            width = b.select(b.less(row, self.height), self.width, self.rest)
            column = self._turned(b.read(columns), row, across, width)
            height = b.add(self.height, b.cast(b.less(column, self.rest), int32))
            b.assign(rows, self._turned(row, column, down, height))
            b.assign(columns, column)
        row, column = (b.cast(b.read(x), int64) for x in (rows, columns))
        position = b.add(b.apply(ops.SHIFT_LEFT, row, self.bits), column)
        b.store(self.out, b.index(line * self.length + span.start), position, span.mask)
