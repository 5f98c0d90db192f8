"""Softmax and the norms."""

from __future__ import annotations

from aakaar.ir.build import exp, fma, like, log
from aakaar.ir.graph import Node
from aakaar.ir.ops import Kind, Op
from aakaar.rules.batch import along_an_axis, batching, over_axes
from aakaar.rules.elementary import RSQRT
from aakaar.rules.reductions import AMAX, MEAN, SUM, centered, reduce
from aakaar.rules.registry import Axes, Gradients, derivative, expansion

SOFTMAX = Op("softmax", Kind.COMPOSITE)  # ; axis
LOG_SOFTMAX = Op("log_softmax", Kind.COMPOSITE)  # ; axis
NORMALIZE = Op("normalize", Kind.COMPOSITE)  # x, epsilon ; axes. Zero mean and unit variance
LAYER_NORM = Op("layer_norm", Kind.COMPOSITE)  # x, epsilon, weight, bias ; axes
RMS_NORM = Op("rms_norm", Kind.COMPOSITE)  # x, epsilon, weight ; axes


@expansion(SOFTMAX)
def _softmax(node: Node, x: Node) -> Node:
    weights = exp(x - reduce(AMAX, x, [node.attribute]))
    return weights * (1 / reduce(SUM, weights, [node.attribute]))


@derivative(SOFTMAX)
def _softmax_vjp(grad: Node, out: Node, x: Node, axis: int) -> Gradients:
    return (out * (grad - reduce(SUM, grad * out, [axis])),)


@expansion(LOG_SOFTMAX)
def _log_softmax(node: Node, x: Node) -> Node:
    shifted = x - reduce(AMAX, x, [node.attribute])
    return shifted - log(reduce(SUM, exp(shifted), [node.attribute]))


@derivative(LOG_SOFTMAX)
def _log_softmax_vjp(grad: Node, out: Node, x: Node, axis: int) -> Gradients:
    return (grad - exp(out) * reduce(SUM, grad, [axis]),)


def inverse_deviation(x: Node, epsilon: Node, axes: tuple[int, ...]) -> Node:
    deviation = centered(x, axes)
    return like(RSQRT, reduce(MEAN, deviation * deviation, axes) + epsilon)


@expansion(NORMALIZE)
def _normalize(node: Node, x: Node, epsilon: Node) -> Node:
    return centered(x, node.attribute) * inverse_deviation(x, epsilon, node.attribute)


@derivative(NORMALIZE)
def _normalize_vjp(grad: Node, out: Node, x: Node, epsilon: Node, axes: Axes) -> Gradients:
    across = centered(grad, axes) - out * reduce(MEAN, grad * out, axes)
    return (across * inverse_deviation(x, epsilon, axes),)


@expansion(LAYER_NORM)
def _layer_norm(node: Node, x: Node, epsilon: Node, weight: Node, bias: Node) -> Node:
    return fma(like(NORMALIZE, x, epsilon, attribute=node.attribute), weight, bias)


@expansion(RMS_NORM)
def _rms_norm(node: Node, x: Node, epsilon: Node, weight: Node) -> Node:
    return x * like(RSQRT, reduce(MEAN, x * x, node.attribute) + epsilon) * weight


batching(SOFTMAX, LOG_SOFTMAX)(along_an_axis)
batching(NORMALIZE, LAYER_NORM, RMS_NORM)(over_axes)
