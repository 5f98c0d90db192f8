"""Direct convolution: a custom call that takes its image unpadded, and its weight as it lies.

    result[n, y, x, g, o] = sum over (c, i, j) of image[n, down(y, i), across(x, j), g, c]
                                                  * weight[g, o, c, i, j]

It is a matrix product, but one that knows of windows: a pixel is packed once for all the taps that
fall on it, and a strided convolution's gradient multiplies no inserted zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aakaar.ir import build, ops
from aakaar.ir.arrays import Array
from aakaar.ir.build import permute, reshape
from aakaar.ir.graph import Node
from aakaar.ir.index import Index, ceil_divide, product
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, shape_rule
from aakaar.ir.requirements import hints, require, require_alike, sizes_of
from aakaar.ir.sizes import Shape, at_most, fixed, hint
from aakaar.ir.target import Target
from aakaar.rules.reductions import SUM, reduce
from aakaar.rules.stencils import Sliding, Stencil, as_image, as_plane, under_each_tap

FEW_CHANNELS = 7  # too few to fill a vector
NARROWEST = 4  # vector. A group's outputs must be a multiple of it
MOST_TAPS = 1024
SHARED_WEIGHTS, MOST_PARTS = 1 << 18, 64  # so many weights, in all parts, make enough tasks


class Direct(NamedTuple):
    stencil: Stencil
    groups: int
    is_transposed: bool  # the weight is (g, c, o, i, j), and its taps are mirrored
    is_planar: bool  # the image is (n, g, c, height, width)


DIRECT = Op(
    "direct", Kind.ANCHOR, Direct, is_custom_call=True, shown_as="convolve"
)  # image, weight


# image, the result's gradient. Gives the weight's gradient in parts, which are yet to be added up
DIRECT_WEIGHT = Op("direct_weight", Kind.ANCHOR, Direct, is_custom_call=True, shown_as="convolve")


def suits(target: Target | None, weight: Node, groups: int, outputs: Index) -> bool:
    """The schedules are written for the very sizes of the weight."""
    return (
        bool(target and target.has_stencils)
        and weight.dtype.is_floating_point
        and weight.rank <= 4
        and all(map(fixed, weight.shape))
        and hint(product(weight.shape[2:])) <= MOST_TAPS
        and hint(outputs) > 1
        and (groups == 1 or hint(outputs) % (groups * NARROWEST) == 0)
    )


def _constant_plane(weight: Shape) -> Shape:
    """A kernel's text is its key, so the sizes that its schedule relies on must be no symbols."""
    return tuple(map(fixed, (*weight[:2], *as_plane(weight[2:]))))


def _image(x: Node) -> tuple[Node, bool]:
    """`x` with two axes of places, and whether it is planar, as a network's input is."""
    if at_most(x.shape[1], FEW_CHANNELS) and x.op is not ops.PERMUTE:
        return reshape(x, (*x.shape[:2], *as_plane(x.shape[2:]))), True
    return as_image(permute(x, (0, *range(2, x.rank), 1))), False


def correlate(
    x: Node, weight: Node, slidings: Sequence[Sliding], groups: int, shape: Shape, transposed: bool
) -> Node:
    """`x` has its channels first, as has `shape`. The result is an image, with them last."""
    (batch, outputs, *places), (image, is_planar) = shape, _image(x)
    weight = reshape(build.dense(weight), _constant_plane(weight.shape))  # kept, if frozen
    how = Direct(Stencil.of(slidings), groups, transposed, is_planar)
    return Node(DIRECT, x.dtype, (batch, *as_plane(places), outputs), (image, weight), how)


def weight_gradient(
    x: Node, grad: Node, slidings: Sequence[Sliding], groups: int, shape: Shape
) -> Node:
    """`x` has its channels first, and `grad` last. A small weight takes parts, to make tasks."""
    image, is_planar = _image(x)
    parts = min(1 << (SHARED_WEIGHTS // hint(product(shape))).bit_length() >> 1 or 1, MOST_PARTS)
    how = Direct(Stencil.of(slidings), groups, False, is_planar)
    each = (parts, *_constant_plane(shape))
    result = Node(DIRECT_WEIGHT, x.dtype, each, (image, as_image(grad)), how)
    return reshape(reduce(SUM, result, [0]), shape)


@shape_rule(DIRECT, DIRECT_WEIGHT)
def _direct_shape(node: Node, image: Node, other: Node) -> Shape:
    how, sizes, own = node.attribute, sizes_of(image), hints(build.given(node))
    weight, result = (
        (own[1:], sizes_of(other)) if node.op is DIRECT_WEIGHT else (sizes_of(other), own)
    )
    require_alike(image, other)
    inputs, outputs = sizes[1 if how.is_planar else 3], result[3]
    channels = (inputs, outputs) if how.is_transposed else (outputs, inputs)
    fits = sizes[0] == result[0] and channels == (weight[0], weight[1] * how.groups)
    require(fits, f"a weight of {weight} does not convolve {sizes} to {result}")
    return node.shape


@convention(DIRECT_WEIGHT)
def _direct_weight_convention(node: Node) -> Convention:
    points = product((*node.operands[1].shape[:-1], *node.shape[1:]))
    return Convention(points=points, cost=1, flops=2)


@convention(DIRECT)
def _direct_convention(node: Node) -> Convention:
    down, across = node.attribute.stencil
    points = (
        ceil_divide(product(node.shape[:-1]), down.spacing * across.spacing) * node.operands[1].size
    )
    return Convention(points=points, cost=1, flops=2, has_epilogue=True)


@reference(DIRECT)
def _direct_in_numpy(node: Node, image: Array, weight: Array) -> list[Array]:
    how: Direct = node.attribute
    image = image.transpose(0, 2, 3, 1) if how.is_planar else image
    filters = weight.reshape(how.groups, -1, *weight.shape[1:])
    filters = filters.swapaxes(1, 2)[..., ::-1, ::-1] if how.is_transposed else filters
    total = np.zeros(shape := sizes_of(node), image.dtype)
    for (i, j), pixels, is_real in under_each_tap(image, how.stencil, shape[1:3], weight.shape[2:]):
        by_group = pixels.reshape(*shape[:3], how.groups, -1)
        terms = np.einsum("nyxgc,goc->nyxgo", by_group, filters[..., i, j])
        total += np.where(is_real, terms.reshape(shape), 0)
    return [total]


@reference(DIRECT_WEIGHT)
def _direct_weight_in_numpy(node: Node, image: Array, grad: Array) -> list[Array]:
    """All of it is in the first part."""
    how, total = node.attribute, np.zeros(sizes_of(node), image.dtype)
    image = image.transpose(0, 2, 3, 1) if how.is_planar else image
    for (i, j), pixels, _ in under_each_tap(image, how.stencil, grad.shape[1:3], total.shape[3:]):
        factors = (x.reshape(*grad.shape[:3], how.groups, -1) for x in (grad, pixels))
        total[0, ..., i, j] = np.einsum("nyxgo,nyxgc->goc", *factors).reshape(total.shape[1:3])
    return [total]
