"""Convolution and its gradients, and which way each is computed.

    out[n, p, g, o] = sum over (j, c) of padded[n, p*stride + j*dilation, g, c] * weight[g, o, c, j]

Inside each expansion the channels come last, so that vectors run along them whatever the size of
the image. The general way is a matrix product over windows, a view that it reads in place: an
implicit im2col. Where a target has quicker ones, `depthwise`, `direct` and `winograd` have the ops.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from aakaar.ir import build, ops
from aakaar.ir.build import cast, extent, permute, reshape
from aakaar.ir.dtypes import bool_
from aakaar.ir.graph import Node
from aakaar.ir.index import Index, product, round_up
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import shape_rule
from aakaar.ir.requirements import hints, require, require_alike, require_shape
from aakaar.ir.sizes import Shape, at_most, fixed
from aakaar.ir.target import Target
from aakaar.rules import depthwise, direct, winograd
from aakaar.rules.batch import Batch, batching, folded, unfolded
from aakaar.rules.direct import FEW_CHANNELS
from aakaar.rules.products import matmul
from aakaar.rules.reductions import SUM, reduce
from aakaar.rules.registry import Gradients, derivative, expansion
from aakaar.rules.stencils import Sliding
from aakaar.rules.views import overlaid

N = TypeVar("N", int, Index)
Steps = tuple[int, ...]
Zeros = tuple[tuple[int, int], ...]  # before and after

ALIGNED_CHANNELS = 8  # 16 bytes of halves
WEIGHTS_A_PLACE = 32  # up to here, one gradient of the weights for each image takes little memory


class Convolution(NamedTuple):
    """Each tuple has an item for each dimension after the batch and the channels."""

    stride: Steps
    padding: Zeros
    dilation: Steps
    groups: int
    tf32: bool
    target: Target | None = None  # set by a pass, once it is known


CONVOLVE = Op("convolve", Kind.COMPOSITE, Convolution, is_product=True)  # x, weight, [bias]
CONVOLVE_TRANSPOSED = Op("convolve_transposed", Kind.COMPOSITE, Convolution, is_product=True)
CONVOLUTION_WEIGHT = Op("convolution_weight", Kind.COMPOSITE, Convolution)  # x, result's gradient


def spread_sizes(
    places: Sequence[N], zeros: Zeros, taps: Sequence[N], stride: Steps, dilation: Steps
) -> tuple[N, ...]:
    """The least sizes that convolve to `places`."""
    sizes = zip(places, taps, zeros, stride, dilation, strict=True)
    return tuple((n - 1) * s + d * (k - 1) + 1 - sum(p) for n, k, p, s, d in sizes)


@shape_rule(CONVOLVE, CONVOLVE_TRANSPOSED, CONVOLUTION_WEIGHT)
def _convolution_shape(node: Node, x: Node, y: Node, *bias: Node) -> Shape:
    """Each op has two of an image, a weight and their convolution, and gives the third."""
    how, shape = node.attribute, node.shape
    require_alike(x, y, *bias)
    require(x.dtype is not bool_, "is not defined on bool")
    require(x.rank == y.rank == 2 + len(how.stride), f"{how} does not suit {x.type} and {y.type}")
    require(min(how.groups, *how.stride, *how.dilation) > 0, f"{how} has a step or groups below 1")
    if node.op is CONVOLVE and shape is build.OPEN:
        reaches = spread_sizes(
            [1] * (x.rank - 2), how.padding, y.shape[2:], how.stride, how.dilation
        )
        sizes = zip(x.shape[2:], reaches, how.stride, strict=True)
        shape = (x.shape[0], y.shape[0], *((n - reach) // step + 1 for n, reach, step in sizes))
    else:
        require(len(build.given(node)) == x.rank, f"the result has the rank {node.rank}")
    roles = {CONVOLVE: (x.shape, y.shape, shape), CONVOLVE_TRANSPOSED: (shape, y.shape, x.shape)}
    image, weight, result = map(hints, roles.get(node.op, (x.shape, shape, y.shape)))
    least = spread_sizes(result[2:], how.padding, weight[2:], how.stride, how.dilation)
    spare = zip(image[2:], least, map(max, how.stride, how.dilation), strict=True)
    fits = (*image[:2], result[1]) == (result[0], weight[1] * how.groups, weight[0])
    fits = fits and weight[0] % how.groups == 0 and all(0 <= n - m < most for n, m, most in spare)
    require(fits, f"a weight of {weight} does not convolve {image} to {result}")
    for offsets in bias:
        require_shape("the bias", offsets, shape[1:2])
    return shape


def channels_last(x: Node) -> Node:
    return build.permute(x, (0, *range(2, x.rank), 1))


def channels_first(x: Node) -> Node:
    return build.permute(x, (0, x.rank - 1, *range(1, x.rank - 1)))


def _padded(x: Node, how: Convolution) -> Node:
    for axis, (before, after) in enumerate(how.padding, 1):
        x = build.shifted(x, axis, before, x.shape[axis] + before + after)
    return x


def _patches(x: Node, how: Convolution, taps: Shape, places: Shape) -> Node:
    """The windows of an input, as (batch, *places, *taps, channel)."""
    x, count = build.dense(_padded(x, how)), len(taps)  # once, and not a guard in every window
    for n in reversed(range(count)):
        x = build.window(x, 1 + n, places[n], taps[n], how.stride[n], how.dilation[n])
    return permute(x, (0, *range(1, 2 * count, 2), *range(2, 2 * count + 1, 2), 2 * count + 1))


def _whole_pieces(x: Node, axis: int, how: Convolution) -> Node:
    """Add channels of zeros, so that tensor cores can be fed with aligned runs of them."""
    channels = x.shape[axis]
    if not (how.target and how.tf32 and how.groups == 1 and isinstance(channels, int)):
        return x
    return build.shifted(x, axis, 0, round_up(channels, ALIGNED_CHANNELS))


def _by_group(x: Node, axis: int, groups: Index) -> Node:
    # A size of 1 changes how a product sums, so it must not hide in a quotient of symbols.
    is_one = x.shape[axis] != 0 and at_most(x.shape[axis] - groups, 0)
    each = 1 if is_one else x.shape[axis] // groups
    return reshape(x, (*x.shape[:axis], groups, each, *x.shape[axis + 1 :]))


def _as_matrices(x: Node, groups: Index, rows: Shape) -> Node:
    """From (*rows, ..., channel) to a matrix for each group."""
    x = _by_group(x, x.rank - 1, groups)
    x = permute(x, (x.rank - 2, *range(x.rank - 2), x.rank - 1))
    return reshape(x, (groups, product(rows), product(x.shape[1 + len(rows) :])))


def _correlate(x: Node, filters: Node, how: Convolution, places: Shape) -> Node:
    """`filters` is (group, *taps, input, output), and the result is (batch, *places, channel)."""
    (groups, *taps, _, outputs), rows = filters.shape, (x.shape[0], *places)
    if outputs != 1:
        x, filters = (
            _whole_pieces(x, x.rank - 1, how),
            _whole_pieces(filters, filters.rank - 2, how),
        )
    patches = _patches(x, how, tuple(taps), places)
    if outputs == 1:  # as in a depthwise convolution: no product shares a factor with another
        count = len(taps)
        weights = build.prepared(permute(filters, (*range(1, count + 1), 0, count + 1, count + 2)))
        terms = _by_group(patches, patches.rank - 1, groups) * reshape(weights, weights.shape[:-1])
        axes = (*range(len(rows), len(rows) + count), terms.rank - 1)
        return reshape(reduce(SUM, terms, axes), (*rows, groups))
    matrices = reshape(filters, (groups, product(filters.shape[1:-1]), outputs))
    result = matmul(_as_matrices(patches, groups, rows), build.prepared(matrices), how.tf32)
    return reshape(permute(result, (1, 0, 2)), (*rows, groups * outputs))


def _is_pointwise(how: Convolution, weight: Node) -> bool:
    """Whether it is a linear layer on each pixel, whose product reads the weight as it lies."""
    is_cpu = how.target and how.target.has_stencils
    return bool(is_cpu) and how.groups == 1 and at_most(product(weight.shape[2:]), 1)


def _pointwise(x: Node, matrix: Node, how: Convolution, places: Shape) -> Node:
    patches = _patches(x, how, (1,) * len(places), places)
    rows = (x.shape[0], *places)
    result = matmul(reshape(patches, (product(rows), x.shape[-1])), matrix)
    return reshape(result, (*rows, matrix.shape[1]))


def _direct(x: Node, weight: Node, slidings: list[Sliding], node: Node) -> Node:
    (batch, outputs, *places), is_transposed = node.shape, node.op is CONVOLVE_TRANSPOSED
    call = direct.correlate(x, weight, slidings, node.attribute.groups, node.shape, is_transposed)
    return reshape(winograd.if_quicker(call), (batch, *places, outputs))


def _slidings(how: Convolution) -> list[Sliding]:
    return list(map(Sliding, how.stride, how.dilation, (before for before, _ in how.padding)))


def _taps_first(weight: Node) -> Node:
    """From a depthwise convolution's (channel, 1, *taps) to (*taps, channel)."""
    channels, _, *taps = weight.shape
    return permute(reshape(weight, (channels, *taps)), (*range(1, len(taps) + 1), 0))


def _multiplier(how: Convolution, weight: Node, outputs: Index) -> int:
    """How many filters each channel has to itself, if it is best taken as that many channels."""
    (filters, *rest), groups = weight.shape, how.groups
    if not depthwise.suits(how.target, (groups, *rest), groups) or at_most(filters, groups):
        return 1
    return 1 if direct.suits(how.target, weight, groups, outputs) else fixed(filters) // groups


def _as_depthwise(node: Node, multiplier: int, x: Node, other: Node, *bias: Node) -> Node:
    """The same op with a group for each filter, and so a copy of a channel for each of its own."""
    how = node.attribute._replace(groups=node.attribute.groups * multiplier)
    if node.op is not CONVOLVE_TRANSPOSED:
        *pixels, channels = (image := channels_last(x)).shape
        copies = build.expand(reshape(image, (*image.shape, 1)), (*image.shape, multiplier))
        x = channels_first(reshape(copies, (*pixels, channels * multiplier)))
        return Node(node.op, node.dtype, node.shape, (x, other, *bias), how)
    shape = build.replace_axis(node.shape, 1, x.shape[1])
    each = channels_last(Node(node.op, x.dtype, shape, (x, other), how))
    total = reduce(SUM, _by_group(each, each.rank - 1, node.shape[1]), [each.rank])
    return _finished(node, reshape(total, total.shape[:-1]), *bias)


def _mixes_planes(x: Node, how: Convolution, weight: Node) -> bool:
    """Whether it makes a few channels from planes, which then need not be transposed."""
    keeps_places = set(how.stride) == {1} and not any(map(any, how.padding))
    is_planar = keeps_places and x.op is not ops.PERMUTE and _is_pointwise(how, weight)
    return is_planar and at_most(weight.shape[0], FEW_CHANNELS)


def _finished(node: Node, result: Node, bias: Node | None = None) -> Node:
    return channels_first(cast(result if bias is None else result + bias, node.dtype))


@expansion(CONVOLVE)
def _convolve(node: Node, x: Node, weight: Node, bias: Node | None = None) -> Node:
    how, image, places = node.attribute, channels_last(x), node.shape[2:]
    if (multiplier := _multiplier(how, weight, node.shape[1])) > 1:
        return _as_depthwise(node, multiplier, *node.operands)
    if depthwise.suits(how.target, weight.shape, how.groups):
        result = depthwise.correlate(image, _taps_first(weight), _slidings(how), places)
    elif _mixes_planes(x, how, weight):
        planes = reshape(x, (*x.shape[:2], product(places)))
        mixed = matmul(reshape(weight, weight.shape[:2]), planes)
        result = channels_last(reshape(mixed, node.shape))
    elif _is_pointwise(how, weight):
        matrix = build.transpose(reshape(weight, weight.shape[:2]))
        result = _pointwise(image, matrix, how, places)
    elif direct.suits(how.target, weight, how.groups, node.shape[1]):
        result = _direct(x, weight, _slidings(how), node)
    else:
        filters = permute(_by_group(weight, 0, how.groups), (0, *range(3, weight.rank + 1), 2, 1))
        result = _correlate(image, filters, how, places)
    return _finished(node, result, bias)


@expansion(CONVOLVE_TRANSPOSED)
def _convolve_transposed(node: Node, x: Node, weight: Node, bias: Node | None = None) -> Node:
    """It is a convolution with mirrored filters, on an image whose pixels are a stride apart."""
    how: Convolution = node.attribute
    if (multiplier := _multiplier(how, weight, node.shape[1])) > 1:
        return _as_depthwise(node, multiplier, *node.operands)
    image, outputs, lengths = channels_last(x), node.shape[1], node.shape[2:]
    taps, mirrored = [*map(fixed, weight.shape[2:])], weight
    slidings = list(map(Sliding.transposed, _slidings(how), taps))
    padding = tuple(
        (each.before, each.before + before - after + each.dilation - 1)
        for each, (before, after) in zip(slidings, how.padding, strict=True)
    )
    forward, is_strided = how._replace(padding=padding), set(how.stride) != {1}
    for axis in range(2, weight.rank):
        mirrored = build.flip(mirrored, axis)
    has_few = how.groups == 1 and at_most(outputs, FEW_CHANNELS)
    overlaps = any(map(operator.gt, taps, how.stride))
    if depthwise.suits(how.target, weight.shape, how.groups):
        result = depthwise.correlate(image, _taps_first(mirrored), slidings, lengths)
    elif overlaps and not has_few and direct.suits(how.target, weight, how.groups, outputs):
        result = _direct(x, weight, slidings, node)
    elif is_strided or has_few:
        result = _spread(image, _by_group(weight, 0, how.groups), how, lengths)
    elif _is_pointwise(how, weight):
        result = _pointwise(image, reshape(weight, weight.shape[:2]), forward, lengths)
    else:
        filters = permute(_by_group(mirrored, 0, how.groups), (0, *range(3, weight.rank + 1), 1, 2))
        result = _correlate(image, filters, forward, lengths)
    return _finished(node, result, bias)


def _spread(x: Node, filters: Node, how: Convolution, lengths: Shape) -> Node:
    """Make each place's whole window by one product, and add up the windows where they overlap."""
    (groups, inputs, outputs, *taps), rows = filters.shape, x.shape[:-1]
    count = len(taps)
    filters = permute(filters, (0, 1, *range(3, 3 + count), 2))
    matrices = reshape(filters, (groups, inputs, product(taps) * outputs))
    matrices = matrices if product(taps) == 1 and not how.tf32 else build.prepared(matrices)
    windows = matmul(_as_matrices(x, groups, rows), matrices, how.tf32)
    windows = reshape(windows, (groups, *rows, *taps, outputs))
    pairs = (axis for n in range(count) for axis in (2 + n, 2 + count + n))
    windows = permute(windows, (1, *pairs, 0, windows.rank - 1))
    total = reshape(windows, (*windows.shape[:-2], groups * outputs))
    for n, (before, _) in enumerate(how.padding):
        total = overlaid(total, 1 + n, how.stride[n], how.dilation[n], lengths[n] + before)
        total = build.narrow(total, 1 + n, extent(before), lengths[n])
    return total


def _over_places(left: Node, right: Node, how: Convolution, batch: Index, places: Index) -> Node:
    """For each group, the product that sums over all images' places. Each is (group, place, n)."""
    is_gpu = how.target and how.target.has_tensor_cores  # which splits a long depth by itself
    weights = left.shape[0] * left.shape[2] * right.shape[2]
    if is_gpu or not at_most(weights - WEIGHTS_A_PLACE * places, 0):
        return matmul(build.transpose(left), right, how.tf32)
    left, right = (reshape(y, (y.shape[0], batch, places, y.shape[2])) for y in (left, right))
    return reduce(SUM, matmul(build.transpose(left), right, how.tf32), [1])


@expansion(CONVOLUTION_WEIGHT)
def _convolution_weight(node: Node, x: Node, grad: Node) -> Node:
    how, (_, inputs, *taps), places = node.attribute, node.shape, grad.shape[2:]
    batch, groups, count = x.shape[0], how.groups, len(places)
    if (multiplier := _multiplier(how, node, node.shape[0])) > 1:
        return _as_depthwise(node, multiplier, x, grad)
    first, x, grad = x, channels_last(x), channels_last(grad)
    if depthwise.suits(how.target, node.shape, groups):
        total = depthwise.filters_gradient(x, grad, _slidings(how), tuple(taps))
        return reshape(permute(total, (count, *range(count))), node.shape)
    if _is_pointwise(how, node):
        pixels = _patches(x, how, (1,) * count, places)
        pixels = pixels if set(how.stride) == {1} else build.dense(pixels)
        left, right = (_as_matrices(y, 1, (batch, *places)) for y in (grad, pixels))
        return reshape(_over_places(left, right, how, batch, product(places)), node.shape)
    if 0 not in (*x.shape, *places) and direct.suits(how.target, node, groups, node.shape[0]):
        return direct.weight_gradient(first, grad, _slidings(how), groups, node.shape)
    if at_most(node.shape[0], groups):
        patches = _patches(x, how, tuple(taps), places)
        factors = reshape(grad, (batch, *places, *[1] * count, groups, 1))
        terms = _by_group(patches, patches.rank - 1, groups) * factors
        total = reshape(reduce(SUM, terms, range(1 + count)), (*taps, groups, inputs))
        return permute(total, (count, count + 1, *range(count)))
    patches = _patches(_whole_pieces(x, x.rank - 1, how), how, tuple(taps), places)
    grad = build.dense(grad) if how.target and how.target.has_tensor_cores else grad
    left, right = (_as_matrices(y, groups, (batch, *places)) for y in (patches, grad))
    total = _over_places(left, right, how, batch, product(places))
    padded = inputs + patches.shape[-1] - x.shape[-1]
    total = reshape(total, (groups, *taps, padded, total.shape[-1]))
    total = build.shifted(total, count + 1, 0, inputs)
    return reshape(permute(total, (0, count + 2, count + 1, *range(1, count + 1))), node.shape)


def _convolve_vjp(other: Op, grad: Node, out: Node, how: Convolution, *operands: Node) -> Gradients:
    """Each of the two is the other's gradient."""
    x, weight = operands[:2]
    pair = (grad, x) if other is CONVOLVE else (x, grad)
    return (
        Node(other, x.dtype, x.shape, (grad, weight), how),
        Node(CONVOLUTION_WEIGHT, x.dtype, weight.shape, pair, how),
        reshape(reduce(SUM, grad, (0, *range(2, grad.rank))), grad.shape[1:2]),
    )


derivative[CONVOLVE] = functools.partial(_convolve_vjp, CONVOLVE_TRANSPOSED)
derivative[CONVOLVE_TRANSPOSED] = functools.partial(_convolve_vjp, CONVOLVE)


@derivative(CONVOLUTION_WEIGHT)
def _convolution_weight_vjp(grad: Node, out: Node, how: Convolution, x: Node, y: Node) -> Gradients:
    """All three ops are gradients of the one sum of convolve(x, weight) * y."""
    return (
        Node(CONVOLVE_TRANSPOSED, x.dtype, x.shape, (y, grad), how),
        Node(CONVOLVE, y.dtype, y.shape, (x, grad), how),
    )


@batching(CONVOLVE, CONVOLVE_TRANSPOSED)
def _convolve_batched(batch: Batch, node: Node, x: Node, weight: Node, *bias: Node) -> Node:
    """Examples that share their filters are more images, and those that do not are more groups."""
    how, axis = node.attribute, 0
    if not batch.are_shared(*bias):
        plain = node.with_operands((x, weight))
        spread = reshape(bias[0], (*bias[0].shape, *[1] * (node.rank - 2)))
        return batch.through(plain + spread, node)
    if weight in batch.forms:
        how, axis = how._replace(groups=how.groups * batch.size), 1
        weight, *offsets = (folded(batch.whole(y), 0) for y in (weight, *bias))
        bias = tuple(offsets)
    shape = build.replace_axis(node.shape, axis, batch.size * node.shape[axis])
    result = Node(node.op, node.dtype, shape, (folded(batch.whole(x), axis), weight, *bias), how)
    return unfolded(result, axis, batch, node.shape)


@batching(CONVOLUTION_WEIGHT)
def _convolution_weight_batched(batch: Batch, node: Node, *images: Node) -> Node:
    how = node.attribute._replace(groups=node.attribute.groups * batch.size)
    shape = (batch.size * node.shape[0], *node.shape[1:])
    operands = tuple(folded(batch.whole(x), 1) for x in images)
    return unfolded(Node(node.op, node.dtype, shape, operands, how), 0, batch, node.shape)
