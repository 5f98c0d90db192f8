"""Write a routine's steps, giving every number a type, with constant folding."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any, NamedTuple

from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import DType, coerce
from aakaar.ir.loops import Value
from aakaar.ir.ops import COMPARISONS, Op
from aakaar.ir.routine import Branch, Compute, Repeat, Require, Step, Update, inputs_of, walk
from aakaar.language.source import Location

MOST_STEPS = 30_000
DEEPEST = 60  # levels of branches and loops


class Misuse(Exception):
    """Something that a kernel may not do. Whoever knows the place in the source adds it."""


class Type(IntEnum):
    """An operation takes the higher of its operands' types.

    FLOAT is Python's own: a double that, as in PyTorch, yields to a float32 that it meets.
    """

    BOOL = 0
    INT = 1
    FLOAT = 2
    FLOAT32 = 3
    FLOAT64 = 4

    @property
    def dtype(self) -> DType:
        return (dtypes.bool_, dtypes.int64, dtypes.float64, dtypes.float32, dtypes.float64)[self]

    @staticmethod
    def of(dtype: DType) -> Type:
        """What an element of a tensor is loaded as."""
        if dtype.is_floating_point:
            return Type.FLOAT64 if dtype is dtypes.float64 else Type.FLOAT32
        return Type.BOOL if dtype is dtypes.bool_ else Type.INT


class Typed(NamedTuple):
    value: Value
    type: Type

    @property
    def constant(self) -> dtypes.Number | None:
        return self.value.constant


class Site(NamedTuple):
    """Where a launch can fail. In the message, `{culprit}` is the value at fault."""

    error: type[Exception]
    message: str
    location: Location


Operand = Typed | dtypes.Number


def literal(number: dtypes.Number, type: Type | None = None) -> Typed:
    if type is None:
        is_float = isinstance(number, float)
        type = Type.FLOAT if is_float else Type.BOOL if isinstance(number, bool) else Type.INT
        if type is Type.INT and number != coerce(number, dtypes.int64):
            raise Misuse("this integer does not fit in 64 bits")
    number = coerce(number, type.dtype)
    return Typed(Value(repr(number), type.dtype, 1, number), type)


def _quotient(a: Any, b: Any) -> Any:
    return a / b if isinstance(a, float) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_FOLDS: dict[Op, Callable[..., Any]] = {
    ops.CAST: lambda x: x,
    ops.NEG: operator.neg,
    ops.ABS: abs,
    ops.FLOOR: lambda x: math.copysign(math.floor(x), x),
    ops.ROUND: lambda x: round(x, 0),
    **{op: getattr(math, op.label) for op in (ops.SQRT, ops.EXP, ops.LOG, ops.TANH, ops.ERF)},
    ops.SIN: math.sin,
    ops.COS: math.cos,
    ops.POW: lambda a, b: math.pow(a, b) if isinstance(a, float) else pow(a, b, 1 << 64),
    ops.NOT: lambda x: not x if isinstance(x, bool) else ~x,
    ops.ADD: operator.add,
    ops.SUB: operator.sub,
    ops.MUL: operator.mul,
    ops.DIV: _quotient,
    ops.AND: operator.and_,
    ops.OR: operator.or_,
    ops.XOR: operator.xor,
    ops.SHIFT_LEFT: operator.lshift,
    ops.SHIFT_RIGHT: lambda x, count: x % (1 << 64) >> count,
    ops.EQ: operator.eq,
    ops.NE: operator.ne,
    ops.LT: operator.lt,
    ops.LE: operator.le,
    ops.MINIMUM: lambda a, b: a if a != a or a < b else b,
    ops.MAXIMUM: lambda a, b: a if a != a or a > b else b,
}


class Writer:
    location: Location  # of what is being translated

    def __init__(self) -> None:
        self.body: list[Step] = []
        self.sites: list[Site] = []
        self.depth = 0
        self._numbers, self._steps = itertools.count(), 0

    def spend(self) -> None:
        """Count a step, even one that is folded away or written again: translation is bounded."""
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise Misuse(f"with its calls written out, this kernel exceeds {MOST_STEPS:,} steps")

    def emit(self, step: Step) -> None:
        self.spend()
        self.body.append(step)

    @contextmanager
    def into(self, body: list[Step]) -> Iterator[list[Step]]:
        if self.depth >= DEEPEST:
            raise Misuse(f"branches, loops and early exits are nested more than {DEEPEST} deep")
        outer, self.body = self.body, body
        self.depth += 1
        yield body
        self.depth -= 1
        self.body = outer

    def fresh(self, type: Type) -> Typed:
        return Typed(Value(f"r{next(self._numbers)}", type.dtype), type)

    def compute(self, op: Op, type: Type, *operands: Typed) -> Typed:
        known = [x.constant for x in operands if x.type is not Type.FLOAT32]
        if op in _FOLDS and len(known) == len(operands) and None not in known:
            with suppress(ValueError, ArithmeticError):  # where Python raises, IEEE has an answer
                return literal(_FOLDS[op](*known), type)
        result = self.fresh(type)
        self.emit(Compute(result.value, op, tuple(x.value for x in operands)))
        return result

    def convert(self, x: Operand, type: Type) -> Typed:
        x = x if isinstance(x, Typed) else literal(x)
        return (
            Typed(x.value, type) if x.value.dtype is type.dtype else self.compute(ops.CAST, type, x)
        )

    def unify(self, operands: Sequence[Operand], least: Type = Type.BOOL) -> list[Typed]:
        typed = [x if isinstance(x, Typed) else literal(x) for x in operands]
        type = max(least, *(x.type for x in typed))
        return [self.convert(x, type) for x in typed]

    def apply(self, op: Op, *operands: Operand, least: Type = Type.INT) -> Typed:
        typed = self.unify(operands, least)
        return self.compute(op, Type.BOOL if op in COMPARISONS else typed[0].type, *typed)

    def logic(self, op: Op, *flags: Operand) -> Typed:
        return self.apply(op, *flags, least=Type.BOOL)

    def select(self, condition: Typed, then: Operand, otherwise: Operand) -> Typed:
        a, b = self.unify((then, otherwise))
        if condition.constant is not None:
            return a if condition.constant else b
        return self.compute(ops.WHERE, a.type, condition, a, b)

    def copy(self, x: Typed) -> Typed:
        """A new value, which unlike `x` may be updated, or stays as it is when `x` is."""
        return self.compute(ops.COPY, x.type, x)

    def update(self, variable: Typed, x: Typed) -> None:
        self.emit(Update(variable.value, self.convert(x, variable.type).value))

    def site(self, error: type[Exception], message: str) -> int:
        self.sites.append(Site(error, message, self.location))
        return len(self.sites) - 1

    def require(self, ok: Typed, culprit: Typed, error: type[Exception], message: str) -> None:
        if ok.constant is not True:
            self.emit(Require(ok.value, culprit.value, self.site(error, message)))

    def join(
        self, condition: Typed, arms: Sequence[list[Step]], pairs: Sequence[tuple[Typed, Typed]]
    ) -> list[Typed]:
        """Run one of two bodies, and give the side of each pair that goes with it."""
        if all(isinstance(step, Compute) for arm in arms for step in arm):
            self.body += itertools.chain(*arms)
            return [self.select(condition, *pair) for pair in pairs]
        results = [self.copy(literal(0, max(a.type, b.type))) for a, b in pairs]
        for side, taken in enumerate((condition, self.logic(ops.NOT, condition))):
            with self.into(arms[side]):
                for result, pair in zip(results, pairs, strict=True):
                    self.update(result, pair[side])
            self.emit(Branch(taken.value, arms[side]))
        return results


def pruned(body: list[Step]) -> list[Step]:
    """Dead code elimination. A read that nothing uses stays, since it may fail."""
    needs: dict[Value, list[Value]] = {}
    waiting: list[Value] = []
    for step in walk(body):
        if isinstance(step, Compute | Update):
            needs.setdefault(step.result, []).extend(inputs_of(step))
        else:
            waiting += inputs_of(step)
    while waiting:
        waiting += needs.pop(waiting.pop(), ())

    def kept(steps: list[Step]) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, Branch | Repeat):
                if (inner := list(kept(step.body))) or isinstance(step, Repeat):
                    yield step._replace(body=inner)
            elif not (isinstance(step, Compute | Update) and step.result in needs):
                yield step

    return list(kept(body))
