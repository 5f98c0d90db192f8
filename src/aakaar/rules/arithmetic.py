"""Elementwise arithmetic, rounding and selection.

A derivative here may leave its gradients in the result's broadcast shape.
"""

from __future__ import annotations

import math

from aakaar.ir import build, ops
from aakaar.ir.build import cast, like, log, where
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import Kind, Op
from aakaar.rules.registry import Gradients, derivative, expansion

REMAINDER = Op("remainder", Kind.POINTWISE_COMPOSITE)  # has the sign of the divisor
FLOOR_DIVIDE = Op("floor_divide", Kind.POINTWISE_COMPOSITE)
CEIL = Op("ceil", Kind.POINTWISE_COMPOSITE)
TRUNC = Op("trunc", Kind.POINTWISE_COMPOSITE)
SIGN = Op("sign", Kind.POINTWISE_COMPOSITE)
WHOLE_POWER = Op("whole_power", Kind.POINTWISE_COMPOSITE, int, shown_as="pow")  # a small exponent
CLAMP = Op("clamp", Kind.POINTWISE_COMPOSITE)  # x, low, high
LERP = Op("lerp", Kind.POINTWISE_COMPOSITE)  # start, end, weight
NAN_TO_NUM = Op("nan_to_num", Kind.POINTWISE_COMPOSITE)  # x, the values for NaN, inf and -inf


@derivative(ops.COPY, ops.CAST, ops.EXPAND)
def _identity_vjp(grad: Node, *_: object) -> Gradients:
    return (grad,)


@derivative(ops.NEG)
def _neg_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (-grad,)


@derivative(ops.ABS)
def _abs_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * like(SIGN, x),)


@derivative(ops.ADD)
def _add_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad, grad


@derivative(ops.SUB)
def _sub_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad, -grad


@derivative(ops.MUL)
def _mul_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad * b, grad * a


@derivative(ops.FMA)
def _fma_vjp(grad: Node, out: Node, a: Node, b: Node, c: Node) -> Gradients:
    return grad * b, grad * a, grad


@derivative(ops.DIV)
def _div_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad / b, -grad * (out / b)


@derivative(ops.FMOD)
def _fmod_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad, -grad * like(TRUNC, a / b)


def _truncated_too_high(left: Node, divisor: Node) -> Node:
    return left.differs(0) & (left < 0).differs(divisor < 0)


@expansion(REMAINDER)
def _remainder(node: Node, a: Node, b: Node) -> Node:
    left = elementwise(ops.FMOD, a, b)
    return where(_truncated_too_high(left, b), left + b, left)


@derivative(REMAINDER)
def _remainder_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad, -grad * elementwise(FLOOR_DIVIDE, a, b)


@expansion(FLOOR_DIVIDE)
def _floor_divide(node: Node, a: Node, b: Node) -> Node:
    left = elementwise(ops.FMOD, a, b)
    excess = cast(_truncated_too_high(left, b), a.dtype)
    if not a.dtype.is_floating_point:
        return a / b - excess
    whole = like(ops.ROUND, (a - left) / b - excess)  # floor(a / b) is wrong when a / b rounds up
    return where(b.equals(0), a / b, where(whole.equals(0), a / b * 0, whole))


@derivative(ops.FLOOR, CEIL, ops.ROUND, TRUNC, SIGN, FLOOR_DIVIDE)
def _steps_vjp(grad: Node, out: Node, *operands: Node) -> Gradients:
    return [build.zeros_like(x) for x in operands]


@expansion(CEIL)
def _ceil(node: Node, x: Node) -> Node:
    return -like(ops.FLOOR, -x)


@expansion(TRUNC)
def _trunc(node: Node, x: Node) -> Node:
    return where(x < 0, like(CEIL, x), like(ops.FLOOR, x))


@expansion(SIGN)
def _sign(node: Node, x: Node) -> Node:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@derivative(ops.POW)
def _pow_vjp(grad: Node, out: Node, base: Node, exponent: Node) -> Gradients:
    slope = exponent * elementwise(ops.POW, base, exponent - 1)
    growth = where(base.equals(0) & (exponent >= 0), 0, out * log(base))
    return where(exponent.equals(0), 0, grad * slope), grad * growth


@expansion(WHOLE_POWER)
def _whole_power(node: Node, x: Node) -> Node:
    power = x
    for _ in range(abs(node.attribute) - 1):
        power = power * x
    return power if node.attribute > 0 else 1 / power


@derivative(WHOLE_POWER)
def _whole_power_vjp(grad: Node, out: Node, power: int, x: Node) -> Gradients:
    if power == 1:
        return (grad,)
    return (grad * (power * like(WHOLE_POWER, x, attribute=power - 1)),)


@derivative(ops.MAXIMUM)
def _maximum_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    share = where(a.equals(b), grad * 0.5, grad)
    return where(a < b, 0, share), where(a > b, 0, share)


@derivative(ops.MINIMUM)
def _minimum_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return _maximum_vjp(grad, out, b, a)


@expansion(CLAMP)
def _clamp(node: Node, x: Node, low: Node, high: Node) -> Node:
    return elementwise(ops.MINIMUM, high, elementwise(ops.MAXIMUM, low, x))


@derivative(CLAMP)
def _clamp_vjp(grad: Node, out: Node, x: Node, low: Node, high: Node) -> Gradients:
    return (
        where((x >= low) & (x <= high), grad, 0),
        where((x < low) & (low < high), grad, 0),
        where((x > high) | (high < low), grad, 0),
    )


@expansion(LERP)
def _lerp(node: Node, start: Node, end: Node, weight: Node) -> Node:
    is_near = like(ops.ABS, weight) < 0.5
    return where(is_near, start, end) + where(is_near, weight, weight - 1) * (end - start)


@derivative(LERP)
def _lerp_vjp(grad: Node, out: Node, start: Node, end: Node, weight: Node) -> Gradients:
    return grad * (1 - weight), grad * weight, grad * (end - start)


@expansion(NAN_TO_NUM)
def _nan_to_num(node: Node, x: Node, nan: Node, high: Node, low: Node) -> Node:
    number = where(x.equals(x), x, nan)
    return where(x.equals(math.inf), high, where(x.equals(-math.inf), low, number))


@derivative(NAN_TO_NUM)
def _nan_to_num_vjp(grad: Node, out: Node, x: Node, nan: Node, high: Node, low: Node) -> Gradients:
    return where(like(ops.ABS, x) < math.inf, grad, grad * 0), None, None, None


@derivative(ops.WHERE)
def _where_vjp(grad: Node, out: Node, condition: Node, a: Node, b: Node) -> Gradients:
    return None, where(condition, grad, 0), where(condition, 0, grad)
