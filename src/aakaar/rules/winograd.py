"""Winograd's convolution with 3 taps, which makes pairs of results from fewer multiplications.

    square = A.T @ (sum over channels of (G @ filter @ G.T) * (B.T @ patch @ B)) @ A

Along one axis, F(2, 3) takes 4 in place of 6, so a 2 by 2 square takes 16 in place of 36. With a
stride of 2 it is F(2, 2) on the outer taps, and takes 5. The coefficients are 0, 1 and a half, so
it rounds about as well as the plain sum, and no result depends on an input outside its own window.
Larger squares save more, but lose both. One kernel does it all, on a direct convolution's operands.

Within a window, though, the transforms add pixels up and rely on their cancelling. An infinity
turns into NaN, and a pixel under a tap of zero leaves its rounding error behind. So the kernel
makes by the direct sum any result that is not finite. A filter with a zero gets NaN in its
transform, which sends its whole output channel that way, and no other.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from aakaar.ir.graph import Node
from aakaar.ir.index import ceil_divide, product
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, shape_rule
from aakaar.ir.sizes import Shape, at_least, hint
from aakaar.rules.direct import DIRECT, Direct

WINOGRAD = Op("winograd", Kind.ANCHOR, Direct, is_custom_call=True, shown_as="convolve")
shape_rule[WINOGRAD], reference[WINOGRAD] = shape_rule[DIRECT], reference[DIRECT]

Matrix = tuple[tuple[float, ...], ...]


class Scheme(NamedTuple):
    """The three transforms along one axis. Of two results, both use the second product."""

    pixels: Matrix  # B.T
    taps: Matrix  # G
    products: Matrix  # A.T


_SCHEMES = {  # by the taps and the stride
    (1, 1): Scheme(((1,),), ((1,),), ((1,),)),
    (3, 1): Scheme(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)),
        ((1, 1, 1, 0), (0, 1, -1, -1)),
    ),
    (3, 2): Scheme(
        ((1, 0, -1, 0, 0), (0, 0, 1, 0, 0), (0, 0, -1, 0, 1), (0, 1, 0, 0, 0), (0, 0, 0, 1, 0)),
        ((1, 0, 0), (1, 0, 1), (0, 0, 1), (0, 1, 0), (0, 1, 0)),
        ((1, 1, 0, 1, 0), (0, 1, 1, 0, 1)),
    ),
}
# For a share of the multiplications that is saved, the channels and places that pay for transforms.
_BREAK_EVEN = ((1 / 2, 16, 36), (1 / 4, 32, 160), (1 / 8, 128, 256))
MOST_CHANNELS = 1024  # whose patches stay in cache


def schemes(how: Direct, taps: Shape) -> list[Scheme]:
    """For each axis that has one."""
    pairs = zip(map(hint, taps), how.stencil, strict=True)
    keys = ((n, each.stride) for n, each in pairs if each.dilation == each.spacing == 1)
    return [_SCHEMES[key] for key in keys if key in _SCHEMES]


def if_quicker(direct: Node) -> Node:
    """A direct convolution, by Winograd's method if that suits it."""
    how, (image, weight) = direct.attribute, direct.operands
    found, channels = schemes(how, weight.shape[2:]), min(map(hint, weight.shape[:2]))
    if len(found) < 2 or how.groups > 1 or hint(image.shape[-1]) > MOST_CHANNELS:
        return direct
    saved = 1 - math.prod(len(x.taps) / len(x.taps[0]) / len(x.products) for x in found)
    pays = any(
        saved > share and channels >= fewest and at_least(product(direct.shape[1:3]), places)
        for share, fewest, places in _BREAK_EVEN
    )
    return Node(WINOGRAD, direct.dtype, direct.shape, direct.operands, how) if pays else direct


@convention(WINOGRAD)
def _winograd_convention(node: Node) -> Convention:
    weight = node.operands[1].shape
    points = node.shape[0] * weight[0] * weight[1]
    for side, scheme in zip(node.shape[1:3], schemes(node.attribute, weight[2:]), strict=True):
        points *= ceil_divide(side, len(scheme.products)) * len(scheme.taps)
    return Convention(points=points, cost=1, flops=2, has_epilogue=True)
