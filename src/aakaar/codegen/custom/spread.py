"""Find how each value differs between neighbouring threads, which a CPU runs as a vector's lanes.

This is uniformity analysis, also called divergence analysis:

row = tid_y                 same: one scalar serves every lane
at = row * n + tid_x        consecutive: a scalar plus the lane's number, so a plain vector load
v = x[at]                   any: a vector
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum

from aakaar.codegen.custom.phases import Phase
from aakaar.ir import ops
from aakaar.ir.loops import Value
from aakaar.ir.ops import Op
from aakaar.ir.routine import THREAD_IDS, Branch, Compute, FetchAdd, Read, Repeat, Step, Update


class Spread(Enum):
    SAME = "same"
    CONSECUTIVE = "consecutive"
    ANY = "any"


_STAYS_CONSECUTIVE = {
    (ops.COPY, Spread.CONSECUTIVE),
    (ops.ADD, Spread.CONSECUTIVE, Spread.SAME),
    (ops.ADD, Spread.SAME, Spread.CONSECUTIVE),
    (ops.SUB, Spread.CONSECUTIVE, Spread.SAME),
}


class Spreads:
    """With no phases to look at, every value is a scalar: that is how a GPU's thread sees them."""

    def __init__(self, phases: Iterable[Phase] = ()) -> None:
        body = [step for phase in phases for step in phase.body]
        self._known = {THREAD_IDS[0]: Spread.CONSECUTIVE} if body else {}
        self._homes: dict[Value, tuple[Value, ...]] = {}  # the conditions round a first assignment
        before = None
        while before != self._known:
            before = dict(self._known)
            self._visit(body, ())

    def __getitem__(self, value: Value) -> Spread:
        return self._known.get(value, Spread.SAME)

    def _note(self, value: Value, spread: Spread) -> None:
        self._known[value] = spread if self._known.get(value, spread) is spread else Spread.ANY

    def _visit(self, body: list[Step], conditions: tuple[Value, ...]) -> None:
        for step in body:
            match step:
                case Compute(result, op, operands):
                    self._homes.setdefault(result, conditions)
                    self._note(result, self._computed(op, operands))
                case Update(result, value):
                    since = set(conditions).difference(self._homes[result])
                    all_update = all(self[condition] is Spread.SAME for condition in since)
                    self._note(result, self[value] if all_update else Spread.ANY)
                case Read(result, place):
                    is_same = self[place.position] is Spread.SAME
                    self._note(result, Spread.SAME if is_same else Spread.ANY)
                case FetchAdd(result):
                    self._note(result, Spread.ANY)
                case Branch(condition, inner) | Repeat(condition, inner):
                    self._visit(inner, (*conditions, condition))

    def _computed(self, op: Op, operands: tuple[Value, ...]) -> Spread:
        spreads = [self[operand] for operand in operands]
        if all(spread is Spread.SAME for spread in spreads):
            return Spread.SAME
        return Spread.CONSECUTIVE if (op, *spreads) in _STAYS_CONSECUTIVE else Spread.ANY
