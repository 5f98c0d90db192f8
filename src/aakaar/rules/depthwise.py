"""Depthwise convolution, in which each channel has a filter of its own, as two custom calls.

    result[n, y, x, c] = sum over (i, j) of image[n, down(y, i), across(x, j), c] * filters[i, j, c]

No two channels share a factor, so it is no matrix product. What can be shared is a pixel, among the
windows that hold it, and that takes a schedule of its own. The input's gradient is the same sum.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from aakaar.ir import build
from aakaar.ir.arrays import Array
from aakaar.ir.build import reshape
from aakaar.ir.graph import Node
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, shape_rule
from aakaar.ir.requirements import hints, require_alike, require_shape, sizes_of
from aakaar.ir.sizes import Shape, at_most, fixed
from aakaar.ir.target import Target
from aakaar.rules.reductions import SUM, reduce
from aakaar.rules.stencils import Sliding, Stencil, as_image, as_plane, under_each_tap

MOST_TAPS = 64  # along a row, where each has instructions of its own


DEPTHWISE = Op("depthwise", Kind.ANCHOR, Stencil, is_custom_call=True)  # image, filters
# image, the result's gradient. Gives the filters' gradient from each image: (n, i, j, c)
DEPTHWISE_WEIGHT = Op("depthwise_weight", Kind.ANCHOR, Stencil, is_custom_call=True)


def suits(target: Target | None, weight: Shape, groups: int) -> bool:
    """`weight` is (output, input, *taps)."""
    outputs, inputs, *taps = weight
    return (
        bool(target and target.has_stencils)
        and groups > 1
        and len(taps) <= 2
        and 0 not in taps
        and at_most(outputs, groups)
        and at_most(inputs, 1)
        and at_most(taps[-1], MOST_TAPS)
    )


def correlate(x: Node, filters: Node, slidings: Sequence[Sliding], places: Shape) -> Node:
    """(batch, *lengths, channel) with (*taps, channel)."""
    *taps, channels = filters.shape
    filters = reshape(build.prepared(filters), (*map(fixed, as_plane(taps)), channels))
    shape = (x.shape[0], *as_plane(places), channels)
    result = Node(DEPTHWISE, x.dtype, shape, (as_image(x), filters), Stencil.of(slidings))
    return reshape(result, (x.shape[0], *places, channels))


def filters_gradient(x: Node, grad: Node, slidings: Sequence[Sliding], taps: Shape) -> Node:
    """As (*taps, channel)."""
    shape = (x.shape[0], *map(fixed, as_plane(taps)), x.shape[-1])
    images = as_image(x), as_image(grad)
    each = Node(DEPTHWISE_WEIGHT, x.dtype, shape, images, Stencil.of(slidings))
    return reshape(reduce(SUM, each, [0]), (*taps, x.shape[-1]))


@shape_rule(DEPTHWISE, DEPTHWISE_WEIGHT)
def _depthwise_shape(node: Node, image: Node, other: Node) -> Shape:
    batch, _, _, channels = hints(build.given(node))
    require_alike(image, other)
    require_shape("the image", image, (batch, *image.shape[1:3], channels))
    leading = () if node.op is DEPTHWISE else (batch,)
    require_shape("the second operand", other, (*leading, *other.shape[-3:-1], channels))
    return node.shape


@convention(DEPTHWISE, DEPTHWISE_WEIGHT)
def _depthwise_convention(node: Node) -> Convention:
    height, width = node.operands[1].shape[-3:-1]
    points = node.size * height * width
    return Convention(points=points, cost=1, flops=2, has_epilogue=node.op is DEPTHWISE)


@reference(DEPTHWISE)
def _depthwise_in_numpy(node: Node, image: Array, filters: Array) -> list[Array]:
    total = np.zeros(shape := sizes_of(node), image.dtype)
    for tap, pixels, is_real in under_each_tap(
        image, node.attribute, shape[1:3], filters.shape[:2]
    ):
        total += np.where(is_real, pixels * filters[tap], 0)
    return [total]


@reference(DEPTHWISE_WEIGHT)
def _depthwise_weight_in_numpy(node: Node, image: Array, grad: Array) -> list[Array]:
    totals = np.zeros(shape := sizes_of(node), image.dtype)
    for (i, j), pixels, _ in under_each_tap(image, node.attribute, grad.shape[1:3], shape[1:3]):
        totals[:, i, j] = (pixels * grad).sum((1, 2))
    return [totals]
