"""Cut a routine at its barriers, into phases that a block's threads can run in any order.

    if inside:                          g0 = inside
        a                               phase: if g0: a
        while more:           ->        g1 = g0 and more
            b                           while any thread has g1:
            barrier                         phase: if g1: b
            c                               phase: if g1: c; g1 = g1 and more

Every thread comes to every barrier, and one that would have gone round it does nothing on the way.
So no kernel can hang a GPU by a barrier in a branch or after a `return`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from aakaar.codegen.builder import constant
from aakaar.ir import ops, routine
from aakaar.ir.dtypes import bool_
from aakaar.ir.loops import Value
from aakaar.ir.routine import Assignment, Branch, Compute, Step, has_barrier, inputs_of, walk

_ACCESSES = (routine.Read, routine.Write, routine.FetchAdd)


class Phase(NamedTuple):
    body: list[Step]

    @property
    def assigned(self) -> dict[Value, None]:
        return dict.fromkeys(s.result for s in walk(self.body) if isinstance(s, Assignment))

    @property
    def mentioned(self) -> dict[Value, None]:
        return self.assigned | dict.fromkeys(x for s in walk(self.body) for x in inputs_of(s))

    @property
    def touches_memory(self) -> bool:
        return any(isinstance(step, _ACCESSES) for step in walk(self.body))


class Rounds(NamedTuple):
    """A loop that the whole block goes round. It stands between two phases."""

    condition: Value
    parts: list[Phase | Rounds]


Part = Phase | Rounds


def split(body: list[Step]) -> list[Part]:
    """The parts, with a barrier understood between each and the next."""
    parts: list[Part] = [Phase([])]
    _split(body, None, parts, (Value(f"g{n}", bool_) for n in itertools.count()))
    return parts


def _split(
    body: list[Step], guard: Value | None, parts: list[Part], guards: Iterator[Value]
) -> None:
    for waits, group in itertools.groupby(body, lambda step: has_barrier([step])):
        steps = list(group)
        if not waits:
            _open(parts).extend(steps if guard is None else [Branch(guard, steps)])
            continue
        for step in steps:
            if isinstance(step, routine.Meet):
                parts.append(Phase([]))
                continue
            assert isinstance(step, Branch | routine.Repeat)
            inner = next(guards)
            both = (guard or constant(True, bool_), step.condition)
            _open(parts).append(Compute(inner, ops.AND, both))
            if isinstance(step, Branch):
                _split(step.body, inner, parts, guards)
                continue
            repeated: list[Part] = [Phase([])]
            _split(step.body, inner, repeated, guards)
            _open(repeated).append(Compute(inner, ops.AND, (inner, step.condition)))
            parts += [Rounds(inner, repeated), Phase([])]


def _open(parts: list[Part]) -> list[Step]:
    last = parts[-1]
    assert isinstance(last, Phase)
    return last.body


def flattened(parts: list[Part]) -> Iterator[Part]:
    for part in parts:
        yield part
        if isinstance(part, Rounds):
            yield from flattened(part.parts)


def lasting(parts: list[Part]) -> list[Value]:
    """Liveness: the values that are used beyond the phase or guarded stretch that sets them."""
    homes: dict[Value, object] = {}
    found: dict[Value, None] = {}
    for part in flattened(parts):
        if isinstance(part, Rounds):
            found[part.condition] = None
            continue
        for step in part.body:
            stretch = Phase([step])
            for value in stretch.assigned:
                homes.setdefault(value, part if isinstance(step, Assignment) else step)
            for value in stretch.mentioned:
                if (home := homes.get(value, part)) is not part and home is not step:
                    found[value] = None
    return list(found)
