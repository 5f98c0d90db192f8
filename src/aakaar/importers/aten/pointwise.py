"""Elementwise arithmetic, comparisons and activations. Halves are computed in float32."""

from __future__ import annotations

import math
from functools import partial

from aakaar.importers.aten.registry import Call, Operand, as_node, checked, lowering, refuse
from aakaar.ir import build, ops
from aakaar.ir.build import like, where
from aakaar.ir.dtypes import bool_
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import Op
from aakaar.rules import activations, arithmetic, elementary

_SAME_MEANING = {
    ops.NEG: ["neg"],
    ops.ABS: ["abs"],
    ops.SQRT: ["sqrt"],
    ops.EXP: ["exp"],
    ops.LOG: ["log"],
    ops.TANH: ["tanh"],
    ops.ERF: ["erf"],
    ops.SIN: ["sin"],
    ops.COS: ["cos"],
    ops.NOT: ["bitwise_not"],
    ops.MUL: ["mul.Tensor", "mul.Scalar"],
    ops.DIV: ["div.Tensor", "div.Scalar", "true_divide.Tensor"],
    ops.MAXIMUM: ["maximum"],
    ops.MINIMUM: ["minimum"],
    ops.AND: ["bitwise_and.Tensor", "bitwise_and.Scalar"],
    ops.OR: ["bitwise_or.Tensor", "bitwise_or.Scalar"],
    ops.XOR: ["bitwise_xor.Tensor", "bitwise_xor.Scalar"],
    elementary.RSQRT: ["rsqrt"],
    elementary.LOG1P: ["log1p"],
    elementary.EXPM1: ["expm1"],
    activations.RELU: ["relu"],
    activations.LEAKY_RELU: ["leaky_relu"],
    activations.SIGMOID: ["sigmoid"],
    activations.SILU: ["silu"],
    activations.SOFTPLUS: ["softplus"],
}


def _apply(op: Op, call: Call, *operands: Operand) -> Node:
    return elementwise(op, *map(call.operand, operands))


for _op, _names in _SAME_MEANING.items():
    lowering(*_names)(partial(_apply, _op))


def _rounding(op: Op, call: Call, x: Node) -> Node:
    return like(op, x) if x.dtype.is_floating_point else x


lowering("floor")(partial(_rounding, ops.FLOOR))
lowering("round")(partial(_rounding, ops.ROUND))
lowering("ceil")(partial(_rounding, arithmetic.CEIL))
lowering("trunc")(partial(_rounding, arithmetic.TRUNC))


def scaled(x: Node, alpha: Operand) -> Node:
    return x if alpha == 1 else x * as_node(alpha, x.dtype)


@lowering("add.Tensor", "add.Scalar")
def _add(call: Call, a: Operand, b: Operand, alpha: Operand) -> Node:
    return call.operand(a) + scaled(call.operand(b), alpha)


@lowering("sub.Tensor", "sub.Scalar")
def _sub(call: Call, a: Operand, b: Operand, alpha: Operand) -> Node:
    return call.operand(a) - scaled(call.operand(b), alpha)


@lowering("reciprocal")
def _reciprocal(call: Call, x: Node) -> Node:
    return 1 / call.operand(x)


def _divide(op: Op, call: Call, a: Operand, b: Operand) -> Node:
    divisor = call.operand(b)
    if not call.dtype.is_floating_point and (isinstance(b, Node) or divisor.attribute == 0):
        divisor = checked(divisor, divisor.differs(0))
    return elementwise(op, call.operand(a), divisor)


lowering("fmod.Tensor", "fmod.Scalar")(partial(_divide, ops.FMOD))
lowering("remainder.Tensor", "remainder.Scalar")(partial(_divide, arithmetic.REMAINDER))
lowering("floor_divide", "floor_divide.Scalar")(partial(_divide, arithmetic.FLOOR_DIVIDE))


@lowering("div.Tensor_mode", "div.Scalar_mode")
def _divide_rounding(call: Call, a: Operand, b: Operand, mode: str | None) -> Node:
    quotient = _divide(arithmetic.FLOOR_DIVIDE if mode == "floor" else ops.DIV, call, a, b)
    return _rounding(arithmetic.TRUNC, call, quotient) if mode == "trunc" else quotient


@lowering("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _pow(call: Call, base: Operand, exponent: Operand) -> Node:
    x = call.operand(base)
    refuse(call.dtype is bool_, "it raises booleans to a power")
    if exponent in (1, 2, 3) or (exponent in (-1, -2) and x.dtype.is_floating_point):
        return like(arithmetic.WHOLE_POWER, x, attribute=int(exponent))
    if exponent in (0.5, -0.5):
        return like(ops.SQRT if exponent == 0.5 else elementary.RSQRT, x)
    return elementwise(ops.POW, x, call.operand(exponent))


def _compare(op: Op, is_swapped: bool, call: Call, a: Operand, b: Operand) -> Node:
    pair = [as_node(x, call.promoted()) for x in (a, b)]
    return elementwise(op, *(pair[::-1] if is_swapped else pair))


for _name, _op in {"eq": ops.EQ, "ne": ops.NE, "lt": ops.LT, "le": ops.LE}.items():
    lowering(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compare, _op, False))
for _name, _op in {"gt": ops.LT, "ge": ops.LE}.items():
    lowering(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compare, _op, True))


def _logical(op: Op, call: Call, *operands: Node) -> Node:
    return elementwise(op, *(build.cast(x, bool_) for x in operands))


for _name, _op in {"and": ops.AND, "or": ops.OR, "xor": ops.XOR, "not": ops.NOT}.items():
    lowering(f"logical_{_name}")(partial(_logical, _op))


@lowering("isnan")
def _isnan(call: Call, x: Node) -> Node:
    return x.differs(x)


@lowering("isinf")
def _isinf(call: Call, x: Node) -> Node:
    return like(ops.ABS, x).equals(math.inf) if x.dtype.is_floating_point else x.differs(x)


@lowering("where.self")
def _where(call: Call, condition: Node, a: Operand, b: Operand) -> Node:
    return where(build.cast(condition, bool_), as_node(a, call.dtype), as_node(b, call.dtype))


@lowering("masked_fill.Scalar", "masked_fill.Tensor")
def _masked_fill(call: Call, x: Node, mask: Node, value: Operand) -> Node:
    return _where(call, mask, value, x)


@lowering("clamp", "clamp.Tensor", "hardtanh")
def _clamp(call: Call, x: Node, low: Operand | None, high: Operand | None) -> Node:
    x = call.operand(x)
    x = x if low is None else elementwise(ops.MAXIMUM, call.operand(low), x)
    return x if high is None else elementwise(ops.MINIMUM, call.operand(high), x)


@lowering("gelu")
def _gelu(call: Call, x: Node, approximate: str) -> Node:
    return like(activations.GELU, x, attribute=approximate == "tanh")


@lowering("gelu_backward")
def _gelu_backward(call: Call, grad: Node, x: Node, approximate: str) -> Node | None:
    grad, x = call.operand(grad), call.operand(x)
    return grad * activations.gelu_slope(x, approximate == "tanh")
