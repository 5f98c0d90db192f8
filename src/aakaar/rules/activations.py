"""Activation functions: pointwise composites, with derivatives that reuse what is at hand."""

from __future__ import annotations

import math

from aakaar.ir import build, ops
from aakaar.ir.build import exp, fma, like, where
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import FLOATS, Kind, Op
from aakaar.rules.elementary import LOG1P
from aakaar.rules.registry import Gradients, derivative, expansion

RELU = Op("relu", Kind.POINTWISE_COMPOSITE)
LEAKY_RELU = Op("leaky_relu", Kind.POINTWISE_COMPOSITE)  # x, slope
SIGMOID = Op("sigmoid", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
SILU = Op("silu", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
GELU = Op("gelu", Kind.POINTWISE_COMPOSITE, bool, domain=FLOATS)  # whether to approximate with tanh
SOFTPLUS = Op("softplus", Kind.POINTWISE_COMPOSITE, domain=FLOATS)  # x, beta, threshold
HUBER = Op("huber", Kind.POINTWISE_COMPOSITE, domain=FLOATS)  # error, delta


@expansion(RELU)
def _relu(node: Node, x: Node) -> Node:
    return elementwise(ops.MAXIMUM, 0, x)


@derivative(RELU)
def _relu_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (where(out <= 0, 0, grad),)


@expansion(LEAKY_RELU)
def _leaky_relu(node: Node, x: Node, slope: Node) -> Node:
    return where(x > 0, x, x * slope)


@expansion(SIGMOID)
def _sigmoid(node: Node, x: Node) -> Node:
    small = exp(-like(ops.ABS, x))  # exp(-x) would overflow before the result underflows
    return where(x < 0, small, 1) / (1 + small)


@derivative(SIGMOID)
def _sigmoid_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (1 - out) * out,)


@expansion(SILU)
def _silu(node: Node, x: Node) -> Node:
    return x / (1 + exp(-x))


@derivative(SILU)
def _silu_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    gate = like(SIGMOID, x)
    return (grad * gate * (1 + x * (1 - gate)),)


GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def gelu_switch(x: Node, approximate: bool) -> Node:
    """The function that goes from -1 to 1 in gelu(x) = x / 2 * (1 + switch(x))."""
    if approximate:
        return like(ops.TANH, x * fma(x * x, GELU_SCALE * GELU_CUBIC, GELU_SCALE))
    return like(ops.ERF, x * math.sqrt(0.5))


@expansion(GELU)
def _gelu(node: Node, x: Node) -> Node:
    return x * fma(gelu_switch(x, node.attribute), 0.5, 0.5)


def gelu_slope(x: Node, approximate: bool) -> Node:
    switch, scale = gelu_switch(x, approximate), GELU_SCALE
    if approximate:
        slope = (1 - switch * switch) * (scale + 3 * scale * GELU_CUBIC * (x * x))
    else:
        slope = scale * exp(-0.5 * (x * x))
    return 0.5 * (1 + build.fma(x, slope, switch))


@derivative(GELU)
def _gelu_vjp(grad: Node, out: Node, approximate: bool, x: Node) -> Gradients:
    # Stored by the forward pass, it takes the place of both `x` and the switch.
    return (grad * build.dense(gelu_slope(x, approximate)),)


@expansion(SOFTPLUS)
def _softplus(node: Node, x: Node, beta: Node, threshold: Node) -> Node:
    scaled = x * beta
    return where(scaled > threshold, x, like(LOG1P, exp(scaled)) / beta)


@derivative(SOFTPLUS)
def _softplus_vjp(grad: Node, out: Node, x: Node, beta: Node, threshold: Node) -> Gradients:
    scaled = x * beta
    return (where(scaled > threshold, grad, grad * like(SIGMOID, scaled)),)


@expansion(HUBER)
def _huber(node: Node, error: Node, delta: Node) -> Node:
    size = like(ops.ABS, error)
    return where(size >= delta, delta * (size - delta / 2), 0.5 * (error * error))


@derivative(HUBER)
def _huber_vjp(grad: Node, out: Node, error: Node, delta: Node) -> Gradients:
    """A NaN reaches the gradient."""
    return (grad * where(error >= delta, delta, where(error <= -delta, -delta, error)),)
