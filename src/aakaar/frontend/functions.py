"""Elementwise functions with floating-point results. Integers become float32."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from aakaar.frontend import arguments
from aakaar.frontend.promotion import binary, pointwise, unary
from aakaar.ir import dtypes
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor
    from aakaar.frontend.promotion import Operand


def sqrt(input: Tensor) -> Tensor:
    return unary("sqrt", Op.SQRT, input)


def rsqrt(input: Tensor) -> Tensor:
    return unary("rsqrt", Op.RSQRT, input)


def exp(input: Tensor) -> Tensor:
    return unary("exp", Op.EXP, input)


def log(input: Tensor) -> Tensor:
    return unary("log", Op.LOG, input)


def log1p(input: Tensor) -> Tensor:
    return unary("log1p", Op.LOG1P, input)


def tanh(input: Tensor) -> Tensor:
    return unary("tanh", Op.TANH, input)


def erf(input: Tensor) -> Tensor:
    return unary("erf", Op.ERF, input)


def sin(input: Tensor) -> Tensor:
    return unary("sin", Op.SIN, input)


def cos(input: Tensor) -> Tensor:
    return unary("cos", Op.COS, input)


def sigmoid(input: Tensor) -> Tensor:
    return unary("sigmoid", Op.SIGMOID, input)


def relu(input: Tensor) -> Tensor:
    if arguments.tensor_argument("relu", input).dtype is dtypes.bool_:
        raise RuntimeError("relu: not defined for bool")
    return pointwise("relu", Op.RELU, input.dtype, (input,))


def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return unary("leaky_relu", Op.LEAKY_RELU, input, negative_slope)


def expm1(input: Tensor) -> Tensor:
    return unary("expm1", Op.EXPM1, input)


def erfc(input: Tensor) -> Tensor:
    return unary("erfc", Op.ERFC, input)


def erfinv(input: Tensor) -> Tensor:
    return unary("erfinv", Op.ERFINV, input)


def tan(input: Tensor) -> Tensor:
    return unary("tan", Op.TAN, input)


def asin(input: Tensor) -> Tensor:
    return unary("asin", Op.ASIN, input)


def acos(input: Tensor) -> Tensor:
    return unary("acos", Op.ACOS, input)


def sinh(input: Tensor) -> Tensor:
    return unary("sinh", Op.SINH, input)


def cosh(input: Tensor) -> Tensor:
    return unary("cosh", Op.COSH, input)


def asinh(input: Tensor) -> Tensor:
    return unary("asinh", Op.ASINH, input)


def acosh(input: Tensor) -> Tensor:
    return unary("acosh", Op.ACOSH, input)


def atanh(input: Tensor) -> Tensor:
    return unary("atanh", Op.ATANH, input)


def atan2(input: Tensor, other: Tensor) -> Tensor:
    return binary("atan2", Op.ATAN2, input, other, floating=True)


def hypot(input: Tensor, other: Tensor) -> Tensor:
    return binary("hypot", Op.HYPOT, input, other, floating=True)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    return binary("logaddexp", Op.LOGADDEXP, input, other, floating=True)


def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, and zero where `input` is."""
    return binary("xlogy", Op.XLOGY, input, other, floating=True)


def atan(input: Tensor) -> Tensor:
    return unary("atan", Op.ATAN2, input, 1.0)


def exp2(input: Tensor) -> Tensor:
    return binary("exp2", Op.POW, 2.0, arguments.tensor_argument("exp2", input))


def log2(input: Tensor) -> Tensor:
    return unary("log2", Op.LOGARITHM, input, attribute=2)


def log10(input: Tensor) -> Tensor:
    return unary("log10", Op.LOGARITHM, input, attribute=10)


def deg2rad(input: Tensor) -> Tensor:
    return arguments.tensor_argument("deg2rad", input) * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    return arguments.tensor_argument("rad2deg", input) * (180 / math.pi)
