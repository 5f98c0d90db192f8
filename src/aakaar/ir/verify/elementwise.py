"""The types of elementwise ops, which every IR has."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.ir import ops
from aakaar.ir.dtypes import Category, DType, bool_, int64
from aakaar.ir.ops import PREDICATES, Kind, Op
from aakaar.ir.requirements import require, require_computed_alike, require_count, require_type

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
