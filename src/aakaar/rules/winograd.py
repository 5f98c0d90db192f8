"""A 3 by 3 convolution with 16 multiplications for each 2 by 2 square of results, in place of 36.

    square = A.T @ (sum over channels of (G @ filter @ G.T) * (B.T @ patch @ B)) @ A

This is Winograd's F(2x2, 3x3). Its coefficients are 0, 1 and a half, so it rounds about as well as
the plain sum, and no result depends on an input outside its own window. Larger squares save more,
but lose both. The graph transforms the filters, and one kernel does the rest.

Within a window, though, the transforms add pixels up and rely on their cancelling. An infinity
turns into NaN, and a pixel under a tap of zero leaves its rounding error behind. So the kernel also
has the plain filters, and makes by the direct sum any result that is not finite. A filter with a
zero gets NaN in its transform, which sends its whole output channel that way, and no other.
"""

from __future__ import annotations

import math

import numpy as np

from aakaar.ir import build
from aakaar.ir.arrays import Array
from aakaar.ir.build import extent, permute, reshape, where
from aakaar.ir.graph import Node
from aakaar.ir.index import ceil_divide, product
from aakaar.ir.kernel import PANEL
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import reference, shape_rule
from aakaar.ir.requirements import hints, require_shape, sizes_of
from aakaar.ir.sizes import Shape, at_least, at_most
from aakaar.ir.target import Target

WINOGRAD = Op("winograd", Kind.ANCHOR)  # (n, y, x, 4, 4, c) patches, transformed filters, filters

FEWEST_CHANNELS, MOST_CHANNELS = 16, 1024  # to pay for the transforms; to sum in one block
FEWEST_PLACES = 160  # to pay for reading filters that are 16/9 as large
SMALL_FILTERS = 1 << 14  # inputs times outputs


def suits(target: Target | None, filters: Shape, places: Shape) -> bool:
    """`filters` is (1, *taps, input, output), and `places` starts with the batch."""
    if not (target and target.has_winograd):
        return False
    _, height, width, inputs, outputs = filters
    least = [(inputs, FEWEST_CHANNELS), (outputs, FEWEST_CHANNELS), (places[1], 4), (places[2], 4)]
    # Small filters cost so little to read that the batch, which often varies, need not decide.
    if not at_most(inputs * outputs, SMALL_FILTERS):
        least.append((product(places), FEWEST_PLACES))
    return (
        all(at_most(size, 3) and at_least(size, 3) for size in (height, width))
        and all(at_least(size, bound) for size, bound in least)
        and at_most(inputs, MOST_CHANNELS)
    )


def _transformed(filters: Node, axis: int, marks_zeros: bool = False) -> Node:
    """G along one axis: from 3 taps to 4. Every result of a square uses the middle ones."""
    a, b, c = (build.narrow(filters, axis, extent(n), 1) for n in range(3))
    at = build.positions(build.replace_axis(filters.shape, axis, 4), axis)
    middle = (a + c + where(at.equals(1), b, -b)) * 0.5
    if marks_zeros:
        for tap in (a, b, c):
            middle = where(tap.equals(0), math.nan, middle)
    return where(at.equals(0), a, where(at.equals(3), c, middle))


def correlate(padded: Node, filters: Node, places: Shape) -> Node:
    """(batch, height + 2, width + 2, input) with (3, 3, input, output)."""
    patches, (inputs, outputs) = padded, filters.shape[2:]
    for axis in (2, 1):
        patches = build.shifted(patches, axis, 0, patches.shape[axis] + 1)  # an odd size needs it
        patches = build.window(patches, axis, ceil_divide(places[axis], 2), 4, 2, 1)
    patches = permute(patches, (0, 1, 3, 2, 4, 5))

    unit = 1 if isinstance(outputs, int) else 2  # a tile must divide the columns
    panels = unit * ceil_divide(outputs, unit * PANEL)
    packed = reshape(build.shifted(filters, 3, 0, panels * PANEL), (3, 3, inputs, panels, PANEL))
    packed = build.prepared(permute(packed, (3, 0, 1, 2, 4)))
    transformed = build.prepared(_transformed(_transformed(packed, 1, marks_zeros=True), 2))
    both = (
        reshape(permute(x, (1, 2, 3, 0, 4)), (*x.shape[1:4], panels * PANEL))
        for x in (transformed, packed)
    )
    return Node(WINOGRAD, padded.dtype, (*places, outputs), (patches, *both))


@shape_rule(WINOGRAD)
def _winograd_shape(node: Node, patches: Node, transformed: Node, filters: Node) -> Shape:
    (batch, height, width, outputs), inputs = hints(build.given(node)), sizes_of(patches)[-1]
    squares, columns = (-(-height // 2), -(-width // 2)), sizes_of(transformed)[-1]
    require_shape("the patches", patches, (batch, *squares, 4, 4, inputs))
    require_shape("the transform", transformed, (4, 4, inputs, max(columns, outputs)))
    require_shape("the filters", filters, (3, 3, inputs, columns))
    return node.shape


@reference(WINOGRAD)
def _winograd_in_numpy(
    node: Node, patches: Array, transformed: Array, filters: Array
) -> list[Array]:
    before = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
    after = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
    spread = np.einsum("ai,nyxijc,bj->nyxabc", before, patches, before)
    products = np.einsum("nyxabc,abco->nyxabo", spread, transformed)
    squares = np.einsum("ia,nyxabo,jb->nyixjo", after, products, after)
    if not np.isfinite(squares).all():
        windows = np.lib.stride_tricks.sliding_window_view(patches, (3, 3), (3, 4))
        direct = np.einsum("nyxijcab,abco->nyixjo", windows, filters)
        squares = np.where(np.isfinite(squares), squares, direct)
    batch, down, _, across, _, outputs = squares.shape
    return [
        squares.reshape(batch, 2 * down, 2 * across, outputs)[tuple(map(slice, sizes_of(node)))]
    ]
