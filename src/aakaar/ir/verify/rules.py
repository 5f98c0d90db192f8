"""What the verifiers share: how they report, and the types of elementwise ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aakaar.ir.dtypes import Category, DType, bool_, computed_as, int64
from aakaar.ir.ops import PREDICATES, Kind, Op

COMBINERS = frozenset({Op.ADD, Op.MAXIMUM, Op.MINIMUM})

_ROUNDING = {Op.FLOOR, Op.ROUND}
_FLOAT_ONLY = _ROUNDING | {Op.SQRT, Op.EXP, Op.LOG, Op.TANH, Op.ERF, Op.SIN, Op.COS, Op.SIGNBIT}
_BITWISE = {Op.NOT, Op.AND, Op.OR, Op.XOR, Op.SHIFT_LEFT, Op.SHIFT_RIGHT}
_NUMERIC = {Op.NEG, Op.SUB, Op.DIV, Op.FMOD, Op.POW, Op.SHIFT_LEFT, Op.SHIFT_RIGHT}
_UNARY = _FLOAT_ONLY | {Op.COPY, Op.CAST, Op.NEG, Op.ABS, Op.NOT}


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
    require_count(operands, 1 if op in _UNARY else 3 if op in (Op.WHERE, Op.FMA) else 2)
    if op is Op.CAST:
        return
    if op is Op.WHERE:
        require_type("the condition", operands[0], bool_)
        operands = operands[1:]
    if op in PREDICATES:
        require_type("the result", result, bool_)
    dtype = operands[0] if op in PREDICATES else result
    for operand in operands:
        require_computed_alike("an operand", operand, dtype)
    require(_is_defined(op, dtype), f"{op.label} is not defined on {dtype.name}")


def _is_defined(op: Op, dtype: DType) -> bool:
    if op is Op.PHILOX:
        return dtype is int64
    if dtype.is_floating_point:
        return op not in _BITWISE
    return op not in _FLOAT_ONLY and (dtype.category is Category.INTEGER or op not in _NUMERIC)
