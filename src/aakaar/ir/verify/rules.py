"""What the verifiers share: how they report, and the types of elementwise ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aakaar.ir import ops
from aakaar.ir.dtypes import Category, DType, bool_, computed_as, int64
from aakaar.ir.ops import PREDICATES, Kind, Op

COMBINERS = frozenset({ops.ADD, ops.MAXIMUM, ops.MINIMUM})

_ROUNDING = {ops.FLOOR, ops.ROUND}
_FLOAT_ONLY = _ROUNDING | {
    ops.SQRT,
    ops.EXP,
    ops.LOG,
    ops.TANH,
    ops.ERF,
    ops.SIN,
    ops.COS,
    ops.SIGNBIT,
}
_BITWISE = {ops.NOT, ops.AND, ops.OR, ops.XOR, ops.SHIFT_LEFT, ops.SHIFT_RIGHT}
_NUMERIC = {ops.NEG, ops.SUB, ops.DIV, ops.FMOD, ops.POW, ops.SHIFT_LEFT, ops.SHIFT_RIGHT}
_UNARY = _FLOAT_ONLY | {ops.COPY, ops.CAST, ops.NEG, ops.ABS, ops.NOT}


class InvalidIR(Exception):
    """A pass made IR that breaks its grammar: a bug in the compiler, not in the user's program."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidIR(problem)


@contextmanager
def within(part: str) -> Iterator[None]:
    """Put the name of `part` in front of any problem found inside it."""
    try:
        yield
    except InvalidIR as error:
        raise InvalidIR(f"{part}: {error}") from None


def require_count(found: Sequence[object], wanted: int, what: str = "operands") -> None:
    require(len(found) == wanted, f"has {len(found)} {what}, not {wanted}")


def require_type(what: str, found: DType, wanted: DType) -> None:
    require(found is wanted, f"{what} is {found.name}, not {wanted.name}")


def require_computed_alike(what: str, found: DType, wanted: DType) -> None:
    """Like `require_type`, but half types and float32 may stand in for each other."""
    if computed_as(found) is not computed_as(wanted):
        require_type(what, found, wanted)


def verify_elementwise(op: Op, result: DType, operands: Sequence[DType]) -> None:
    require(op.kind is Kind.ELEMENTWISE, f"{op.label} is not elementwise")
    require_count(operands, 1 if op in _UNARY else 3 if op in (ops.WHERE, ops.FMA) else 2)
    if op is ops.CAST:
        return
    if op is ops.WHERE:
        require_type("the condition", operands[0], bool_)
        operands = operands[1:]
    if op in PREDICATES:
        require_type("the result", result, bool_)
    dtype = operands[0] if op in PREDICATES else result
    for operand in operands:
        require_computed_alike("an operand", operand, dtype)
    require(_is_defined(op, dtype), f"{op.label} is not defined on {dtype.name}")


def _is_defined(op: Op, dtype: DType) -> bool:
    if op is ops.PHILOX:
        return dtype is int64
    if dtype.is_floating_point:
        return op not in _BITWISE
    return op not in _FLOAT_ONLY and (dtype.category is Category.INTEGER or op not in _NUMERIC)
