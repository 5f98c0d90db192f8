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
from aakaar.ir.index import ceil_divide, product
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, shape_rule
from aakaar.ir.requirements import hints, require, require_alike, sizes_of
from aakaar.ir.sizes import Shape, at_least, at_most, fixed
from aakaar.ir.target import Target
from aakaar.rules.stencils import Sliding, Stencil, as_image, as_plane, under_each_tap

FEW_CHANNELS = 7  # too few to fill a vector
NARROWEST = 4  # vector. A group's outputs must be a multiple of it
MOST_TAPS = 1024


class Direct(NamedTuple):
    stencil: Stencil
    groups: int
    is_transposed: bool  # the weight is (g, c, o, i, j), and its taps are mirrored
    is_planar: bool  # the image is (n, g, c, height, width)


DIRECT = Op(
    "direct", Kind.ANCHOR, Direct, is_custom_call=True, shown_as="convolve"
)  # image, weight


def suits(target: Target | None, weight: Node, groups: int, outputs: Shape) -> bool:
    """`outputs` is the result's shape. With a single tap, a convolution is a plain product."""
    taps = product(weight.shape[2:])
    return (
        bool(target and target.has_stencils)
        and weight.dtype.is_floating_point
        and weight.rank <= 4
        and at_least(weight.size, 1)
        and at_least(taps, 2)
        and at_most(taps, MOST_TAPS)
        and at_least(outputs[1], 2)
        and (groups == 1 or fixed(outputs[1]) % (groups * NARROWEST) == 0)
    )


def correlate(
    x: Node, weight: Node, slidings: Sequence[Sliding], groups: int, shape: Shape, transposed: bool
) -> Node:
    """`x` has its channels first, as has `shape`. The result has them last."""
    batch, outputs, *places = shape
    channels = fixed(x.shape[1])
    is_planar = channels <= FEW_CHANNELS and x.op is not ops.PERMUTE  # as a network's input is
    if is_planar:
        image = reshape(x, (batch, x.shape[1], *as_plane(x.shape[2:])))
    else:
        image = as_image(permute(x, (0, *range(2, x.rank), 1)))
    for extent in weight.shape:  # its schedule is written for these very sizes
        fixed(extent)
    weight = reshape(weight, (*weight.shape[:2], *as_plane(weight.shape[2:])))
    how = Direct(Stencil.of(slidings), groups, transposed, is_planar)
    result = Node(DIRECT, x.dtype, (batch, *as_plane(places), outputs), (image, weight), how)
    return reshape(result, (batch, *places, outputs))


@shape_rule(DIRECT)
def _direct_shape(node: Node, image: Node, weight: Node) -> Shape:
    how, (batch, _, _, outputs) = node.attribute, hints(build.given(node))
    require_alike(image, weight)
    sizes, (first, second, _, _) = sizes_of(image), sizes_of(weight)
    channels = (sizes[1 if how.is_planar else 3], outputs)[:: 1 if how.is_transposed else -1]
    fits = sizes[0] == batch and channels == (first, second * how.groups)
    require(fits, f"a weight of {weight.shape} does not convolve {image.shape} to {node.shape}")
    return node.shape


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
