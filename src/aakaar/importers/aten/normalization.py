"""Softmax and the norms, with their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from aakaar.importers.aten.registry import Call, Operand, as_node, axis_of, lowering, refuse
from aakaar.ir import build, ops
from aakaar.ir.build import cast, like, reshape, widen
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import Index
from aakaar.ir.ops import Op
from aakaar.rules.elementary import RSQRT
from aakaar.rules.normalization import LOG_SOFTMAX, NORMALIZE, SOFTMAX, inverse_deviation
from aakaar.rules.reductions import AMAX, MEAN, SQUARED_DEVIATIONS, SUM, reduce, sum_to
from aakaar.rules.registry import derivative

Axes = tuple[int, ...]


def _softmax(op: Op, call: Call, x: Node, dim: int, *_: object) -> Node:
    refuse(not x.rank or 0 in x.shape, "its input has no axis, or is empty")
    return like(op, widen(x), attribute=axis_of(x, dim))


def _softmax_backward(op: Op, call: Call, grad: Node, y: Node, dim: int, *_: object) -> Node | None:
    refuse(not y.rank, "its input has no axis")
    return derivative[op](widen(grad), widen(y), axis_of(y, dim), y)[0]


lowering("_softmax")(partial(_softmax, SOFTMAX))
lowering("_log_softmax")(partial(_softmax, LOG_SOFTMAX))
lowering("_softmax_backward_data")(partial(_softmax_backward, SOFTMAX))
lowering("_log_softmax_backward_data")(partial(_softmax_backward, LOG_SOFTMAX))


@lowering("_safe_softmax")
def _safe_softmax(call: Call, x: Node, dim: int, *_: object) -> Node:
    x = widen(cast(x, call.dtype))
    weights = _softmax(SOFTMAX, call, x, dim)
    return build.where(reduce(AMAX, x, [weights.attribute]).equals(-math.inf), 0, weights)


def _affine(x: Node, weight: Node | None, bias: Node | None) -> Node:
    if weight and bias:
        return build.fma(x, cast(weight, x.dtype), cast(bias, x.dtype))
    x = x * cast(weight, x.dtype) if weight else x
    return x + cast(bias, x.dtype) if bias else x


def _check_types(x: Node, *parameters: Node | None) -> None:
    """PyTorch's kernels take parameters of one type: that of `x`, or float32 beside a half."""
    types = {y.dtype for y in parameters if y}
    fits = types <= {x.dtype} or types == {widen(x).dtype}
    refuse(not (fits and x.dtype.is_floating_point), "its operands' types do not go together")


def _standardized(x: Node, axes: Axes, epsilon: Operand) -> tuple[Node, Node, Node]:
    """The result, the mean and the inverse deviation. CSE merges the reductions that they share."""
    refuse(0 in x.shape, "its input is empty")
    x = widen(x)
    small = as_node(epsilon, x.dtype)
    result = like(NORMALIZE, x, small, attribute=axes)
    return result, reduce(MEAN, x, axes), inverse_deviation(x, small, axes)


def _standardized_vjp(grad: Node, standard: Node, inverse: Node, axes: Axes) -> Node:
    means = reduce(MEAN, grad, axes), reduce(MEAN, grad * standard, axes)
    return (grad - means[0] - standard * means[1]) * inverse


@lowering("native_layer_norm")
def _layer_norm(
    call: Call, x: Node, shape: Sequence[Index], weight: Node, bias: Node, epsilon: Operand
) -> list[Node]:
    _check_types(x, weight, bias)
    result, *statistics = _standardized(x, tuple(range(x.rank - len(shape), x.rank)), epsilon)
    return [_affine(result, weight, bias), *statistics]


@lowering("native_layer_norm_backward")
def _layer_norm_backward(
    call: Call,
    grad: Node,
    x: Node,
    shape: Sequence[Index],
    mean: Node,
    inverse: Node,
    weight: Node | None,
    *_: object,
) -> list[Node]:
    refuse(0 in x.shape, "its input is empty")
    grad, x, first = widen(grad), widen(x), x.rank - len(shape)
    standard, axes = (x - widen(mean)) * widen(inverse), tuple(range(first, x.rank))
    of_x = _standardized_vjp(_affine(grad, weight, None), standard, widen(inverse), axes)
    return [of_x, sum_to(grad * standard, x.shape[first:]), sum_to(grad, x.shape[first:])]


def _per_channel(x: Node, *vectors: Node | None) -> list[Any]:
    """Each in a shape that broadcasts along the channels of `x`. None stays None."""
    shape = (1, x.shape[1], *[1] * (x.rank - 2))
    return [y and reshape(cast(y, x.dtype), shape) for y in vectors]


def _fitted(call: Call, results: Sequence[Node]) -> list[Node]:
    """Each in its result's shape. PyTorch leaves some statistics empty outside training."""
    return [
        wanted and (constant(0, *wanted) if 0 in wanted.shape else reshape(x, wanted.shape))
        for x, wanted in zip(results, call.results, strict=False)
    ]


@lowering("_native_batch_norm_legit_functional")
def _batch_norm(
    call: Call,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    old_mean: Node | None,
    old_variance: Node | None,
    is_training: bool,
    momentum: Operand,
    epsilon: Operand,
) -> list[Node]:
    _check_types(x, weight, bias, old_mean, old_variance)
    x, axes = widen(x), (0, *range(2, x.rank))
    weight, bias, old_mean, old_variance = _per_channel(x, weight, bias, old_mean, old_variance)
    if not is_training:
        inverse = like(RSQRT, old_variance + as_node(epsilon, x.dtype))
        scale = _affine(inverse, weight, None)
        result = _affine(x, scale, _affine(-old_mean, scale, bias))
        return _fitted(call, [result, old_mean, inverse, old_mean, old_variance])
    result, mean, inverse = _standardized(x, axes, epsilon)
    results = [_affine(result, weight, bias), mean, inverse]
    if old_mean:
        variance = reduce(SQUARED_DEVIATIONS, x, axes) / (build.count(x, axes) - 1)
        share = as_node(momentum, x.dtype)
        pairs = (old_mean, mean), (old_variance, variance)
        results += [share * new + (1 - share) * old for old, new in pairs]
    return _fitted(call, results)


@lowering("_native_batch_norm_legit_no_training")
def _batch_norm_in_inference(call: Call, *given: Any) -> list[Node]:
    x, weight, bias, mean, variance, momentum, epsilon = given
    return _batch_norm(call, x, weight, bias, mean, variance, False, momentum, epsilon)


@lowering("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    call: Call, x: Node, weight: Node, bias: Node, *rest: Any
) -> list[Node]:
    return _batch_norm(call, x, weight, bias, None, None, *rest)


@lowering("native_batch_norm_backward")
def _batch_norm_backward(
    call: Call,
    grad: Node,
    x: Node,
    weight: Node | None,
    old_mean: Node | None,
    old_variance: Node | None,
    mean: Node,
    inverse: Node,
    is_training: bool,
    epsilon: Operand,
    *_: object,
) -> list[Node]:
    refuse(0 in x.shape, "its input is empty")
    if grad.op is ops.WHERE:  # a ReLU's, whose mask two passes would otherwise read
        grad = build.dense(grad)
    grad, x, axes = widen(grad), widen(x), (0, *range(2, x.rank))
    if is_training:
        weight, mean, inverse = _per_channel(x, weight, mean, inverse)
    else:
        weight, mean, variance = _per_channel(x, weight, old_mean, old_variance)
        inverse = like(RSQRT, variance + as_node(epsilon, x.dtype))
    standard, scale = (x - mean) * inverse, _affine(inverse, weight, None)
    of_x = _standardized_vjp(grad, standard, scale, axes) if is_training else grad * scale
    return _fitted(call, [of_x, reduce(SUM, grad * standard, axes), reduce(SUM, grad, axes)])


def _over_places(op: Op, x: Node) -> Node:
    """The places of each channel come first, so that the channels may lie in memory either way."""
    return reduce(op, x, range(2, x.rank)) if x.rank > 2 else x


def _by_channel(x: Node, of_groups: Node) -> Node:
    """Each group's number, for each of its channels in `x`."""
    (batch, channels, *places), groups = x.shape, of_groups.shape[1]
    spread = build.expand(
        reshape(of_groups, (batch, groups, 1)), (batch, groups, channels // groups)
    )
    return reshape(widen(spread), (batch, channels, *[1] * len(places)))


def _group_mean(of_channels: Node, groups: Index) -> Node:
    batch, channels = of_channels.shape[:2]
    return reduce(MEAN, reshape(of_channels, (batch, groups, channels // groups)), [2])


@lowering("native_group_norm")
def _group_norm(
    call: Call,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    batch: Index,
    channels: Index,
    places: Index,
    groups: Index,
    epsilon: Operand,
) -> list[Node]:
    refuse(0 in x.shape, "its input is empty")
    _check_types(x, weight, bias)
    x = widen(x)
    mean = _group_mean(_over_places(MEAN, x), groups)
    deviation = x - _by_channel(x, mean)
    variance = _group_mean(_over_places(MEAN, deviation * deviation), groups)
    inverse = like(RSQRT, variance + as_node(epsilon, x.dtype))
    result = _affine(deviation * _by_channel(x, inverse), *_per_channel(x, weight, bias))
    return _fitted(call, [result, mean, inverse])


@lowering("native_group_norm_backward")
def _group_norm_backward(
    call: Call, grad: Node, x: Node, mean: Node, inverse: Node, weight: Node | None, *_: object
) -> list[Node]:
    refuse(0 in x.shape, "its input is empty")
    grad, x, groups = widen(grad), widen(x), mean.shape[1]
    [weight], inverse = _per_channel(x, weight), _by_channel(x, inverse)
    standard = (x - _by_channel(x, mean)) * inverse
    sums = [_over_places(SUM, y) for y in (grad * standard, grad)]
    places = build.count(x, range(2, x.rank))
    along, shift = (
        _by_channel(x, _group_mean(_affine(y, weight, None), groups) / places) for y in sums
    )
    of_x = (_affine(grad, weight, None) - shift - standard * along) * inverse
    return _fitted(call, [of_x, *(reduce(SUM, y, [0]) for y in sums)])


def _all_but(x: Node, dim: int) -> list[int]:
    refuse(0 in x.shape or x.rank < 2, "its weight is empty, or no matrix")
    return [axis for axis in range(x.rank) if axis != axis_of(x, dim)]


@lowering("_weight_norm_interface")
def _weight_norm(call: Call, direction: Node, length: Node, dim: int) -> list[Node]:
    direction = widen(direction)
    norm = build.sqrt(reduce(SUM, direction * direction, _all_but(direction, dim)))
    return _fitted(call, [direction * (reshape(widen(length), norm.shape) / norm), norm])


@lowering("_weight_norm_interface_backward")
def _weight_norm_backward(
    call: Call, grad: Node, direction: Node, length: Node, norm: Node, dim: int
) -> list[Node]:
    grad, direction = widen(grad), widen(direction)
    along = reduce(SUM, grad * direction, _all_but(direction, dim))
    length, norm = (reshape(widen(x), along.shape) for x in (length, norm))
    of_direction = (grad - direction * (along / (norm * norm))) * (length / norm)
    return _fitted(call, [of_direction, along / norm])
