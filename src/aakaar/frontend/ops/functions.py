"""Elementwise functions with floating-point results. Integers become float32."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments
from aakaar.frontend.ops.inplace import in_place
from aakaar.frontend.ops.promotion import binary, pointwise, unary
from aakaar.ir import dtypes, ops
from aakaar.rules.activations import LEAKY_RELU, RELU, SIGMOID
from aakaar.rules.elementary import (
    ACOS,
    ACOSH,
    ASIN,
    ASINH,
    ATAN2,
    ATANH,
    COSH,
    EXP2,
    EXPM1,
    HYPOT,
    LOG1P,
    LOGADDEXP,
    LOGARITHM,
    RSQRT,
    SINH,
    TAN,
    XLOGY,
)
from aakaar.rules.error_functions import ERFC, ERFINV

if TYPE_CHECKING:
    from aakaar.frontend.ops.promotion import Operand
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arcsin",
    "arctan",
    "arctan2",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "hypot",
    "leaky_relu",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "rad2deg",
    "relu",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "xlogy",
]  # fmt: skip


def sqrt(input: Tensor) -> Tensor:
    """The square root, which is NaN below zero."""
    return unary("sqrt", ops.SQRT, input)


def rsqrt(input: Tensor) -> Tensor:
    """`1 / sqrt(input)`."""
    return unary("rsqrt", RSQRT, input)


def exp(input: Tensor) -> Tensor:
    """`e ** input`."""
    return unary("exp", ops.EXP, input)


def log(input: Tensor) -> Tensor:
    """The logarithm to base e, which is `-inf` at zero and NaN below it."""
    return unary("log", ops.LOG, input)


def log1p(input: Tensor) -> Tensor:
    """`log(1 + input)`, and accurate near zero."""
    return unary("log1p", LOG1P, input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent, `sinh(input) / cosh(input)`."""
    return unary("tanh", ops.TANH, input)


def erf(input: Tensor) -> Tensor:
    """The error function: the integral of `2 / sqrt(pi) * exp(-t * t)` from 0 to `input`."""
    return unary("erf", ops.ERF, input)


def sin(input: Tensor) -> Tensor:
    """The sine of an angle in radians."""
    return unary("sin", ops.SIN, input)


def cos(input: Tensor) -> Tensor:
    """The cosine of an angle in radians."""
    return unary("cos", ops.COS, input)


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-input))`."""
    return unary("sigmoid", SIGMOID, input)


def relu(input: Tensor) -> Tensor:
    """`maximum(input, 0)`. Integers stay integers."""
    if arguments.tensor_argument("relu", input).dtype is dtypes.bool_:
        raise RuntimeError("relu: not defined for bool")
    return pointwise("relu", RELU, input.dtype, (input,))


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    return unary("leaky_relu", LEAKY_RELU, input, negative_slope)


def expm1(input: Tensor) -> Tensor:
    """`exp(input) - 1`, and accurate near zero."""
    return unary("expm1", EXPM1, input)


def erfc(input: Tensor) -> Tensor:
    """`1 - erf(input)`, and accurate where that is tiny."""
    return unary("erfc", ERFC, input)


def erfinv(input: Tensor) -> Tensor:
    """The inverse of `erf`, which is NaN outside [-1, 1]."""
    return unary("erfinv", ERFINV, input)


def tan(input: Tensor) -> Tensor:
    """The tangent of an angle in radians."""
    return unary("tan", TAN, input)


def asin(input: Tensor) -> Tensor:
    """The angle in [-pi/2, pi/2] that has this sine."""
    return unary("asin", ASIN, input)


def acos(input: Tensor) -> Tensor:
    """The angle in [0, pi] that has this cosine."""
    return unary("acos", ACOS, input)


def sinh(input: Tensor) -> Tensor:
    """`(exp(input) - exp(-input)) / 2`."""
    return unary("sinh", SINH, input)


def cosh(input: Tensor) -> Tensor:
    """`(exp(input) + exp(-input)) / 2`."""
    return unary("cosh", COSH, input)


def asinh(input: Tensor) -> Tensor:
    """The inverse of `sinh`."""
    return unary("asinh", ASINH, input)


def acosh(input: Tensor) -> Tensor:
    """The inverse of `cosh` that is not negative. It is NaN below 1."""
    return unary("acosh", ACOSH, input)


def atanh(input: Tensor) -> Tensor:
    """The inverse of `tanh`, which is NaN outside [-1, 1]."""
    return unary("atanh", ATANH, input)


def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle in [-pi, pi] of the point whose y is `input` and whose x is `other`."""
    return binary("atan2", ATAN2, input, other, floating=True)


def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, with no overflow in the squares."""
    return binary("hypot", HYPOT, input, other, floating=True)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """`log(exp(input) + exp(other))`, with no overflow in the powers."""
    return binary("logaddexp", LOGADDEXP, input, other, floating=True)


def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and zero where `input` is."""
    return binary("xlogy", XLOGY, input, other, floating=True)


def atan(input: Tensor) -> Tensor:
    """The angle in [-pi/2, pi/2] that has this tangent."""
    return unary("atan", ATAN2, input, 1.0)


def exp2(input: Tensor) -> Tensor:
    """`2 ** input`, in floating point."""
    return unary("exp2", EXP2, input)


def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return unary("log2", LOGARITHM, input, attribute=2)


def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return unary("log10", LOGARITHM, input, attribute=10)


def deg2rad(input: Tensor) -> Tensor:
    """`input * pi / 180`."""
    return arguments.tensor_argument("deg2rad", input) * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    """`input * 180 / pi`."""
    return arguments.tensor_argument("rad2deg", input) * (180 / math.pi)


arcsin = asin
arccos = acos
arctan = atan
arctan2 = atan2


class Methods:
    sqrt, sqrt_ = sqrt, in_place(sqrt)
    rsqrt, rsqrt_ = rsqrt, in_place(rsqrt)
    exp, exp_ = exp, in_place(exp)
    log, log_ = log, in_place(log)
    log1p, log1p_ = log1p, in_place(log1p)
    tanh, tanh_ = tanh, in_place(tanh)
    erf, erf_ = erf, in_place(erf)
    sin, sin_ = sin, in_place(sin)
    cos, cos_ = cos, in_place(cos)
    sigmoid, sigmoid_ = sigmoid, in_place(sigmoid)
    relu, relu_ = relu, in_place(relu)
    leaky_relu = leaky_relu
    exp2, exp2_ = exp2, in_place(exp2)
    expm1, expm1_ = expm1, in_place(expm1)
    log2, log2_ = log2, in_place(log2)
    log10, log10_ = log10, in_place(log10)
    logaddexp = logaddexp
    xlogy = xlogy
    erfc, erfc_ = erfc, in_place(erfc)
    erfinv, erfinv_ = erfinv, in_place(erfinv)
    tan, tan_ = tan, in_place(tan)
    asin, asin_ = asin, in_place(asin)
    acos, acos_ = acos, in_place(acos)
    atan, atan_ = atan, in_place(atan)
    atan2 = atan2
    hypot = hypot
    sinh, sinh_ = sinh, in_place(sinh)
    cosh, cosh_ = cosh, in_place(cosh)
    asinh = asinh
    acosh = acosh
    atanh = atanh
    deg2rad = deg2rad
    rad2deg = rad2deg
    arcsin = asin
    arccos = acos
    arctan = atan
    arctan2 = atan2
