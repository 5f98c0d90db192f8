"""Write one phase for neighbouring threads that run together, as the lanes of a vector.

A branch that they may not all take becomes a mask. Each access first tries the common case, in
which every lane is active and in bounds, and only otherwise looks at lanes one by one. On a GPU
there is one lane, so every branch is a plain one and no mask is ever made.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from aakaar.codegen.builder import constant
from aakaar.codegen.custom.block import Block
from aakaar.codegen.custom.phases import Phase
from aakaar.codegen.custom.spread import Spread, Spreads
from aakaar.codegen.spans import extreme_where
from aakaar.ir import ops, routine
from aakaar.ir.dtypes import DType, int64
from aakaar.ir.loops import Value
from aakaar.ir.ops import Op
from aakaar.ir.routine import Assignment, Place, Step, walk

Mask = Value | None  # None when every lane is active


class _Reach(NamedTuple):
    """The elements that an access takes: those from a scalar offset on, or one for each offset."""

    offset: Value
    lanes: int
    mask: Mask


class Threads:
    def __init__(
        self, block: Block, spreads: Spreads, lanes: int, values: dict[Value, Value]
    ) -> None:
        self.block, self.b, self.arithmetic = block, block.b, block.frame.arithmetic
        self.spreads, self.lanes = spreads, lanes
        self.values = block.given | values
        self.accumulators: dict[Value, Value] = {}

    def width(self, value: Value) -> int:
        """The lanes that hold it. Of consecutive values, only the first is held."""
        return self.lanes if self.spreads[value] is Spread.ANY else 1

    def get(self, value: Value) -> Value:
        if value in self.accumulators:
            return self.b.read(self.accumulators[value])
        return value if value.constant is not None else self.values[value]

    def vector(self, value: Value) -> Value:
        held = self.b.splat(self.get(value), self.lanes)
        if self.spreads[value] is Spread.CONSECUTIVE and self.lanes > 1:
            return self.b.add(held, self.b.lane_numbers(self.lanes))
        return held

    def run(self, phase: Phase, mask: Mask = None) -> None:
        self._assignments = Counter(s.result for s in walk(phase.body) if isinstance(s, Assignment))
        self._steps(phase.body, mask)

    def _set(self, result: Value, value: Value) -> None:
        value = self.b.splat(value, self.width(result))
        if result in self.accumulators:
            self.b.assign(self.accumulators[result], value)
        elif self._assignments[result] > 1:
            self.accumulators[result] = self.b.accumulator(value)
        else:
            self.values[result] = value

    def _as_held_by(self, result: Value, value: Value) -> Value:
        return self.vector(value) if self.width(result) > 1 else self.get(value)

    def _steps(self, body: list[Step], mask: Mask) -> None:
        b = self.b
        for step in body:
            match step:
                case routine.Compute(result, op, operands):
                    values = [self._as_held_by(result, x) for x in operands]
                    self._set(result, self._compute(op, result.dtype, values))
                case routine.Update(result, value):
                    new = self._as_held_by(result, value)
                    if mask is not None and new.lanes > 1:
                        new = b.select(mask, new, self.get(result))
                    self._set(result, new)
                case routine.Read(result, place):
                    self._set(result, self._read(result, place, mask))
                case routine.Write(place, value):
                    self._write(place, value, mask)
                case routine.FetchAdd(result, place, value):
                    self._set(result, self._fetch_add(place, value, mask))
                case routine.Require(condition, culprit, site):
                    self._require(self.vector(condition), self.vector(culprit), site, mask)
                case routine.Branch(condition, inner):
                    taken, inner_mask = self._test(condition, mask)
                    with b.when(taken):
                        self._steps(inner, inner_mask)
                case routine.Repeat(condition, inner):
                    more = b.accumulator(self._goes_on(condition, mask))
                    with b.repeat(more):
                        self._steps(inner, self._test(condition, mask)[1])
                        b.assign(more, self._goes_on(condition, mask))

    def _compute(self, op: Op, dtype: DType, operands: list[Value]) -> Value:
        if op is ops.COPY:
            return operands[0]
        is_division = op in (ops.DIV, ops.FMOD) and dtype is int64
        if is_division and operands[1].constant not in (None, 0, -1):  # it cannot trap
            return self.b.apply(op, *operands)
        return self.arithmetic.apply(op, dtype, operands)

    def _both(self, flags: Value, mask: Mask) -> Value:
        return flags if mask is None else self.b.and_(flags, mask)

    def _test(self, condition: Value, mask: Mask) -> tuple[Value, Mask]:
        """Whether any active lane finds the condition true, and which do."""
        flags = self.get(condition)
        if flags.lanes == 1:
            return flags, mask
        flags = self._both(flags, mask)
        return self.b.any(flags), flags

    def _goes_on(self, condition: Value, mask: Mask) -> Value:
        """A failed read gives zeros, on which a loop might never end."""
        return self.b.and_(self._test(condition, mask)[0], self.block.is_sound())

    # Memory

    def _pinned(self, value: Value) -> Value:
        """The builder would move whatever is computed from `value` out of this rare path."""
        return self.b.read(self.b.accumulator(value))

    def _require(self, ok: Value, culprits: Value, site: int, mask: Mask) -> None:
        b = self.b
        failed = self._both(b.not_(ok), mask)
        with b.when(b.any(failed)):
            self.block.fail(site, extreme_where(b, ops.MINIMUM, self._pinned(failed), culprits))

    def _within(self, position: Value, end: Value) -> Value:
        return self.b.and_(self.b.apply(ops.LE, 0, position), self.b.less(position, end))

    def _checked(self, place: Place, positions: Value, mask: Mask) -> Value:
        """The lanes that may make the access. Any other active one fails."""
        inside = self._within(positions, self.get(place.length))
        self._require(inside, positions, place.site, mask)
        return self._both(inside, mask)

    def _reaches(self, place: Place, mask: Mask, lanes: int) -> Iterator[_Reach]:
        """Yield inside each of the branches that an access may take."""
        b, first, length = self.b, self.get(place.position), self.get(place.length)
        if lanes == 1:
            inside = self._within(first, length)
            with b.when(inside):
                yield _Reach(first, 1, None)
            with b.when(b.not_(inside)):
                self.block.fail(place.site, first)
        elif self.spreads[place.position] is Spread.CONSECUTIVE:
            is_plain = self._within(first, b.sub(length, lanes - 1))
            if mask is not None:
                is_plain = b.and_(is_plain, b.not_(b.any(b.not_(mask))))
            with b.when(is_plain):
                yield _Reach(first, lanes, None)
            with b.when(b.not_(is_plain)):
                positions = b.add(self._pinned(first), b.lane_numbers(lanes))
                yield _Reach(first, lanes, self._checked(place, positions, mask))
        else:
            # Every array has a first element, and reading that is quicker than skipping a lane.
            positions = self.vector(place.position)
            allowed = self._checked(place, positions, mask)
            yield _Reach(b.select(allowed, positions, 0), lanes, None)

    def _one_by_one(
        self, place: Place, value: Value, mask: Mask
    ) -> Iterator[tuple[Value, Value, Value]]:
        """Yield in a loop over the lanes that make an access: its number, position and value."""
        b, positions = self.b, self.vector(place.position)
        positions = b.select(self._checked(place, positions, mask), positions, -1)
        places, values = self.block.tray("places", int64), self.block.tray("values", value.dtype)
        b.store(places, b.index(0), positions)
        b.store(values, b.index(0), value)
        with b.loop(self.lanes) as lane:
            at = b.index(lane)
            with b.when(b.apply(ops.LE, 0, position := b.load(places, at))):
                yield at, position, b.load(values, at)

    def _read(self, result: Value, place: Place, mask: Mask) -> Value:
        b, memory, lanes = self.b, self.block.memories[place.array], self.width(result)
        stored = b.accumulator(constant(0, memory.dtype, lanes))
        for reach in self._reaches(place, mask, lanes):
            b.assign(stored, b.load(memory, reach.offset, reach.lanes, reach.mask))
        dtype = self.block.routine.arrays[place.array].dtype
        return b.cast(self.arithmetic.unpack(b.read(stored), dtype), result.dtype)

    def _stored(self, place: Place, value: Value) -> Value:
        dtype = self.block.routine.arrays[place.array].dtype
        value = self.arithmetic.apply(ops.CAST, dtype, [self.vector(value)])
        return self.arithmetic.pack(value, dtype)

    def _write(self, place: Place, value: Value, mask: Mask) -> None:
        b, memory, stored = self.b, self.block.memories[place.array], self._stored(place, value)
        if self.lanes == 1 or self.spreads[place.position] is Spread.CONSECUTIVE:
            for reach in self._reaches(place, mask, self.lanes):
                b.store(memory, reach.offset, stored, reach.mask)
        else:
            for _, position, own in self._one_by_one(place, stored, mask):
                b.store(memory, position, own)

    def _fetch_add(self, place: Place, value: Value, mask: Mask) -> Value:
        b, memory, added = self.b, self.block.memories[place.array], self._stored(place, value)
        if self.lanes == 1:
            old = b.accumulator(constant(0, memory.dtype))
            for reach in self._reaches(place, mask, 1):
                b.assign(old, b.fetch_add(memory, reach.offset, added))
            found = b.read(old)
        else:
            tray = self.block.tray("values", memory.dtype)
            for lane, position, own in self._one_by_one(place, added, mask):
                b.store(tray, lane, b.fetch_add(memory, position, own))
            found = b.load(tray, b.index(0), self.lanes)
        return found if found.dtype.is_floating_point else b.cast(found, int64)
