"""Elementwise functions with floating-point results. Integers become float32."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aakaar.frontend import arguments
from aakaar.frontend.promotion import pointwise, unary
from aakaar.ir import dtypes
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor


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
