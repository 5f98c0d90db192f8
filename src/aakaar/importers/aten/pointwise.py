"""Elementwise arithmetic and the elementary functions. Halves are computed in float32."""

from __future__ import annotations

from functools import partial

from aakaar.importers.aten.registry import Call, Operand, as_node, checked, lowering, refuse
from aakaar.ir import ops
from aakaar.ir.build import like, where
from aakaar.ir.dtypes import bool_
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import Op
from aakaar.rules import arithmetic, elementary, error_functions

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
    ops.MUL: ["mul.Tensor", "mul.Scalar"],
    ops.DIV: ["div.Tensor", "div.Scalar", "true_divide.Tensor"],
    arithmetic.LERP: ["lerp.Scalar", "lerp.Tensor"],
    elementary.RSQRT: ["rsqrt"],
    elementary.LOG1P: ["log1p"],
    elementary.EXPM1: ["expm1"],
    elementary.LOGADDEXP: ["logaddexp"],
    elementary.XLOGY: ["xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other"],
    error_functions.ERFC: ["erfc"],
    error_functions.ERFINV: ["erfinv"],
    elementary.TAN: ["tan"],
    elementary.ATAN2: ["atan2"],
    elementary.ASIN: ["asin"],
    elementary.ACOS: ["acos"],
    elementary.HYPOT: ["hypot"],
    elementary.SINH: ["sinh"],
    elementary.COSH: ["cosh"],
    elementary.ASINH: ["asinh"],
    elementary.ACOSH: ["acosh"],
    elementary.ATANH: ["atanh"],
}


def apply_pointwise(op: Op, call: Call, *operands: Operand) -> Node:
    return elementwise(op, *map(call.operand, operands))


for _op, _names in _SAME_MEANING.items():
    lowering(*_names)(partial(apply_pointwise, _op))


def scaled(x: Node, alpha: Operand) -> Node:
    return x if alpha == 1 else x * as_node(alpha, x.dtype)


def _term(call: Call, x: Operand, alpha: Operand) -> Node:
    return scaled(call.rounded_operand(x), alpha if alpha == 1 else call.rounded_operand(alpha))


@lowering("add.Tensor", "add.Scalar")
def _add(call: Call, a: Operand, b: Operand, alpha: Operand) -> Node:
    return call.rounded_operand(a) + _term(call, b, alpha)


@lowering("sub.Tensor", "sub.Scalar")
def _sub(call: Call, a: Operand, b: Operand, alpha: Operand) -> Node:
    return call.rounded_operand(a) - _term(call, b, alpha)


@lowering("rsub.Tensor", "rsub.Scalar")
def _rsub(call: Call, a: Operand, b: Operand, alpha: Operand) -> Node:
    return _sub(call, b, a, alpha)


@lowering("reciprocal")
def _reciprocal(call: Call, x: Node) -> Node:
    return 1 / call.operand(x)


@lowering("sign", "sgn")
def _sign(call: Call, x: Node) -> Node:
    return x if x.dtype is bool_ else like(arithmetic.SIGN, x)


@lowering("copysign.Tensor", "copysign.Scalar")
def _copysign(call: Call, x: Operand, sign: Operand) -> Node:
    size = like(ops.ABS, call.operand(x))
    return where(elementwise(ops.SIGNBIT, call.operand(sign)), -size, size)


def _rounding(op: Op, call: Call, x: Node) -> Node:
    return like(op, x) if x.dtype.is_floating_point else x


lowering("floor")(partial(_rounding, ops.FLOOR))
lowering("round")(partial(_rounding, ops.ROUND))
lowering("ceil")(partial(_rounding, arithmetic.CEIL))
lowering("trunc")(partial(_rounding, arithmetic.TRUNC))


@lowering("round.decimals")
def _round_to(call: Call, x: Node, decimals: int) -> Node:
    x, scale = call.operand(x), call.rounded_operand(10.0 ** abs(decimals))
    if decimals < 0:
        return like(ops.ROUND, x / scale) * scale
    return like(ops.ROUND, x * scale) / scale


def _divide(op: Op, call: Call, a: Operand, b: Operand) -> Node:
    divisor = call.rounded_operand(b)
    if not call.dtype.is_floating_point and (isinstance(b, Node) or divisor.attribute == 0):
        divisor = checked(divisor, divisor.differs(0))
    return elementwise(op, call.rounded_operand(a), divisor)


lowering("fmod.Tensor", "fmod.Scalar")(partial(_divide, ops.FMOD))
lowering("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")(
    partial(_divide, arithmetic.REMAINDER)
)


@lowering("div.Tensor_mode", "div.Scalar_mode", "floor_divide", "floor_divide.Scalar")
def _divide_rounding(call: Call, a: Operand, b: Operand, mode: str | None = "floor") -> Node:
    if mode is None:
        return apply_pointwise(ops.DIV, call, a, b)
    refuse(call.dtype.is_half, "where PyTorch rounds a quotient of halves depends on its layout")
    if mode == "floor":
        return _divide(arithmetic.FLOOR_DIVIDE, call, a, b)
    return _rounding(arithmetic.TRUNC, call, _divide(ops.DIV, call, a, b))


@lowering("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _pow(call: Call, base: Operand, exponent: Operand) -> Node:
    x = call.rounded_operand(base)
    refuse(call.dtype is bool_ or exponent is True, "it raises booleans to a power")
    if not isinstance(exponent, Node):
        if exponent in (1, 2, 3) or (exponent in (-1, -2) and x.dtype.is_floating_point):
            return like(arithmetic.WHOLE_POWER, x, attribute=int(exponent))
        if exponent in (0.5, -0.5):
            return like(ops.SQRT if exponent == 0.5 else elementary.RSQRT, x)
    return elementwise(ops.POW, x, call.rounded_operand(exponent))


@lowering("exp2")
def _exp2(call: Call, x: Node) -> Node:
    return apply_pointwise(ops.POW, call, 2, x)


def _logarithm(base: int, call: Call, x: Node) -> Node:
    return like(elementary.LOGARITHM, call.operand(x), attribute=base)


lowering("log2")(partial(_logarithm, 2))
lowering("log10")(partial(_logarithm, 10))


@lowering("atan")
def _atan(call: Call, x: Node) -> Node:
    return apply_pointwise(elementary.ATAN2, call, x, 1)
