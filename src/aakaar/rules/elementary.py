"""The elementary functions: the derivatives of those that are primitives, and then the others.

Those are written in the primitives, to a few units in the last place of float32 and of float64.
Their expansions branch by range, so each has a rule of its own: a gradient taken through a branch
that was not chosen could be NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from aakaar.ir import ops
from aakaar.ir.build import exp, fma, like, log, sqrt, where
from aakaar.ir.dtypes import float64
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.ops import FLOATS, Kind, Op
from aakaar.rules.registry import Gradients, derivative, expansion

RSQRT = Op("rsqrt", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
LOG1P = Op("log1p", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
EXP2 = Op("exp2", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
EXPM1 = Op("expm1", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
LOGARITHM = Op("logarithm", Kind.POINTWISE_COMPOSITE, int, domain=FLOATS)  # to that base
LOGADDEXP = Op("logaddexp", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
XLOGY = Op("xlogy", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
LOGIT = Op("logit", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
TAN = Op("tan", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
ATAN2 = Op("atan2", Kind.POINTWISE_COMPOSITE, domain=FLOATS)  # y, x
ASIN = Op("asin", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
ACOS = Op("acos", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
HYPOT = Op("hypot", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
SINH = Op("sinh", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
COSH = Op("cosh", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
ASINH = Op("asinh", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
ACOSH = Op("acosh", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
ATANH = Op("atanh", Kind.POINTWISE_COMPOSITE, domain=FLOATS)


@derivative(ops.SQRT)
def _sqrt_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / (2 * out),)


@derivative(ops.EXP)
def _exp_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * out,)


@derivative(ops.LOG)
def _log_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / x,)


@derivative(ops.TANH)
def _tanh_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (1 - out * out),)


@derivative(ops.ERF)
def _erf_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (2 / math.sqrt(math.pi) * exp(-(x * x))),)


@derivative(ops.SIN)
def _sin_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * like(ops.COS, x),)


@derivative(ops.COS)
def _cos_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * -like(ops.SIN, x),)


_HUGE = 2.0**28  # beyond this, x * x + 1 is x * x in every type


def _abs(x: Node) -> Node:
    return like(ops.ABS, x)


def _is_negative(x: Node) -> Node:
    """True of -0.0 too."""
    return (x < 0) | (1 / x < 0)


def signed_as(x: Node, size: Node) -> Node:
    """An odd function's value at `x`, from its value at `abs(x)`."""
    return where(x.equals(0), x, where(x < 0, -size, size))


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


@expansion(RSQRT)
def _rsqrt(node: Node, x: Node) -> Node:
    return 1 / sqrt(x)


@derivative(RSQRT)
def _rsqrt_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (-0.5 * grad * (out * out * out),)


@expansion(LOG1P)
def _log1p(node: Node, x: Node) -> Node:
    near = 1 + x
    corrected = log(near) * (x / (near - 1))  # the ratio undoes the rounding of 1 + x
    return where(near.equals(1) | near.equals(math.inf), x, corrected)


@derivative(LOG1P)
def _log1p_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / (x + 1),)


@expansion(EXP2)
def _exp2(node: Node, x: Node) -> Node:
    return elementwise(ops.POW, 2, x)


@derivative(EXP2)
def _exp2_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (out * math.log(2)),)


@expansion(EXPM1)
def _expm1(node: Node, x: Node) -> Node:
    """Up to log(3), taking 1 from exp(x) would lower its exponent, and so double its error."""
    terms = range(1, 21 if x.dtype is float64 else 12)
    series = x * polynomial(x, [1 / math.factorial(n) for n in terms])
    return where((x > -0.7) & (x < 1.1), series, exp(x) - 1)


@derivative(EXPM1)
def _expm1_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * exp(x),)


@expansion(LOGARITHM)
def _logarithm(node: Node, x: Node) -> Node:
    """Exact at the powers of the base, since programs round the result up or down."""
    estimate = log(x) * (1 / math.log(node.attribute))
    whole = like(ops.ROUND, estimate)
    is_power = elementwise(ops.POW, node.attribute, whole).equals(x)
    if node.attribute != 2:  # a subnormal is too coarse to stand for the power that rounds to it
        is_power = is_power & (x >= 2.0 ** (-1022 if x.dtype is float64 else -126))
    return where(is_power, whole, estimate)


@derivative(LOGARITHM)
def _logarithm_vjp(grad: Node, out: Node, base: int, x: Node) -> Gradients:
    return (grad / (x * math.log(base)),)


@expansion(LOGADDEXP)
def _logaddexp(node: Node, a: Node, b: Node) -> Node:
    gap = where(a.equals(b), 0, _abs(a - b))  # equal infinities have no difference
    return elementwise(ops.MAXIMUM, a, b) + like(LOG1P, exp(-gap))


@derivative(LOGADDEXP)
def _logaddexp_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad / (1 + exp(b - a)), grad / (1 + exp(a - b))


@expansion(XLOGY)
def _xlogy(node: Node, x: Node, y: Node) -> Node:
    return where(x.equals(0) & y.equals(y), 0, x * log(y))


@derivative(XLOGY)
def _xlogy_vjp(grad: Node, out: Node, x: Node, y: Node) -> Gradients:
    return where(x.equals(0) & (y <= 0), 0, elementwise(XLOGY, grad, y)), grad * x / y


@expansion(LOGIT)
def _logit(node: Node, x: Node) -> Node:
    """Near a half, the odds would round to within a few places of 1."""
    return where(x < 0.3, log(x / (1 - x)), like(LOG1P, (2 * x - 1) / (1 - x)))


@derivative(LOGIT)
def _logit_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (where((x < 0) | (x > 1), math.nan, grad / (x * (1 - x))),)


@expansion(TAN)
def _tan(node: Node, x: Node) -> Node:
    return like(ops.SIN, x) / like(ops.COS, x)


@derivative(TAN)
def _tan_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (1 + out * out),)


@expansion(ATAN2)
def _atan2(node: Node, y: Node, x: Node) -> Node:
    """Fold the angle to within pi / 8 of zero, where Taylor's series is short."""
    rise, run = _abs(y), _abs(x)
    low, high = elementwise(ops.MINIMUM, rise, run), elementwise(ops.MAXIMUM, rise, run)
    ratio = where(high.equals(0), 0, where(low.equals(high), 1, low / high))
    is_wide = ratio > math.tan(math.pi / 8)
    near = where(is_wide, (ratio - 1) / (ratio + 1), ratio)
    terms = range(21 if y.dtype is float64 else 10)
    angle = near * polynomial(near * near, [(-1) ** n / (2 * n + 1) for n in terms])
    angle = where(is_wide, angle + math.pi / 4, angle)
    angle = where(rise > run, math.pi / 2 - angle, angle)
    angle = where(_is_negative(x), math.pi - angle, angle)
    return where(_is_negative(y), -angle, angle)


@derivative(ATAN2)
def _atan2_vjp(grad: Node, out: Node, y: Node, x: Node) -> Gradients:
    square = x * x + y * y
    scale = where(square.equals(0), 0, 1 / square)
    return grad * x * scale, grad * -y * scale


def _other_side(x: Node) -> Node:
    return sqrt((1 - x) * (1 + x))


def _folded_arcsine(x: Node) -> Node:
    """asin(abs(x)) below a half, and acos(abs(x)) / 2 from there on, by one series."""
    size = _abs(x)
    square = where(size < 0.5, x * x, (1 - size) * 0.5)
    sine = where(size < 0.5, size, sqrt(square))
    terms = range(1, 25 if x.dtype is float64 else 11)
    series = polynomial(square, [math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in terms])
    return fma(sine * square, series, sine)


@expansion(ASIN)
def _asin(node: Node, x: Node) -> Node:
    angle = _folded_arcsine(x)
    return signed_as(x, where(_abs(x) < 0.5, angle, math.pi / 2 - 2 * angle))


@derivative(ASIN)
def _asin_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / _other_side(x),)


@expansion(ACOS)
def _acos(node: Node, x: Node) -> Node:
    angle = _folded_arcsine(x)
    steep = where(x < 0, math.pi - 2 * angle, 2 * angle)
    return where(_abs(x) < 0.5, math.pi / 2 - signed_as(x, angle), steep)


@derivative(ACOS)
def _acos_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (-grad / _other_side(x),)


@expansion(HYPOT)
def _hypot(node: Node, a: Node, b: Node) -> Node:
    a, b = _abs(a), _abs(b)
    high = elementwise(ops.MAXIMUM, a, b)
    ratio = where(high.equals(0), 0, elementwise(ops.MINIMUM, a, b) / high)
    is_infinite = a.equals(math.inf) | b.equals(math.inf)
    return where(is_infinite, math.inf, high * sqrt(fma(ratio, ratio, 1)))


@derivative(HYPOT)
def _hypot_vjp(grad: Node, out: Node, a: Node, b: Node) -> Gradients:
    return grad * (a / out), grad * (b / out)


def _half_exp(x: Node) -> Node:
    """exp(x) / 2, which is finite a little further than exp(x) is."""
    shift = 45 / 64  # a little over log(2), and short enough to be taken from x exactly
    less = exp(x - shift)
    return fma(less, math.expm1(shift) / 2 - 0.5, less)


@expansion(SINH)
def _sinh(node: Node, x: Node) -> Node:
    size = _abs(x)
    terms = range(3, 27 if x.dtype is float64 else 17, 2)
    series = fma(size * x * x, polynomial(x * x, [1 / math.factorial(n) for n in terms]), size)
    half = _half_exp(size)
    return signed_as(x, where(size < 2, series, half - 0.25 / half))


@derivative(SINH)
def _sinh_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * like(COSH, x),)


@expansion(COSH)
def _cosh(node: Node, x: Node) -> Node:
    half = _half_exp(_abs(x))
    return half + 0.25 / half


@derivative(COSH)
def _cosh_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * like(SINH, x),)


@expansion(ASINH)
def _asinh(node: Node, x: Node) -> Node:
    size = _abs(x)
    near = like(LOG1P, size + x * x / (1 + sqrt(fma(x, x, 1))))
    return signed_as(x, where(size < _HUGE, near, log(size) + math.log(2)))


@derivative(ASINH)
def _asinh_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / sqrt(fma(x, x, 1)),)


@expansion(ACOSH)
def _acosh(node: Node, x: Node) -> Node:
    near = like(LOG1P, x - 1 + sqrt(x - 1) * sqrt(x + 1))
    return where(x < _HUGE, near, log(x) + math.log(2))


@derivative(ACOSH)
def _acosh_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / sqrt((x - 1) * (x + 1)),)


@expansion(ATANH)
def _atanh(node: Node, x: Node) -> Node:
    size = _abs(x)
    value = 0.5 * like(LOG1P, 2 * size / (1 - size))
    return where(size > 1, math.nan, signed_as(x, value))


@derivative(ATANH)
def _atanh_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad / ((1 - x) * (1 + x)),)
