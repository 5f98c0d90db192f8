"""A 3 by 3 convolution with 16 multiplications for each 2 by 2 square of results, in place of 36.

    square = A.T @ (sum over channels of (G @ filter @ G.T) * (B.T @ patch @ B)) @ A

This is Winograd's F(2x2, 3x3). Its coefficients are 0, 1 and a half, so it rounds about as well as
the plain sum, and no result depends on an input outside its own window. Larger squares save more,
but lose both. One kernel does all of it, from the operands of a direct convolution.

Within a window, though, the transforms add pixels up and rely on their cancelling. An infinity
turns into NaN, and a pixel under a tap of zero leaves its rounding error behind. So the kernel
makes by the direct sum any result that is not finite. A filter with a zero gets NaN in its
transform, which sends its whole output channel that way, and no other.
"""

from __future__ import annotations

from aakaar.ir.graph import Node
from aakaar.ir.index import ceil_divide, product
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, shape_rule
from aakaar.ir.sizes import at_least, hint
from aakaar.rules.direct import DIRECT, Direct
from aakaar.rules.stencils import Sliding

WINOGRAD = Op("winograd", Kind.ANCHOR, Direct, is_custom_call=True, shown_as="convolve")
shape_rule[WINOGRAD], reference[WINOGRAD] = shape_rule[DIRECT], reference[DIRECT]

FEWEST_CHANNELS, MOST_CHANNELS = 16, 1024  # to pay for the transforms; to keep patches in cache
SHORTEST_SIDE = 4


def if_quicker(direct: Node) -> Node:
    """A direct convolution, by Winograd's method if that suits it."""
    how, (image, weight) = direct.attribute, direct.operands
    is_plain = all(each == Sliding(before=each.before) for each in how.stencil)
    suits = (
        is_plain
        and how.groups == 1
        and weight.shape[2:] == (3, 3)
        and min(map(hint, weight.shape[:2])) >= FEWEST_CHANNELS
        and hint(image.shape[-1]) <= MOST_CHANNELS
        and all(at_least(side, SHORTEST_SIDE) for side in direct.shape[1:3])
    )
    return Node(WINOGRAD, direct.dtype, direct.shape, direct.operands, how) if suits else direct


@convention(WINOGRAD)
def _winograd_convention(node: Node) -> Convention:
    squares = node.shape[0] * product(ceil_divide(side, 2) for side in node.shape[1:3])
    points = 16 * squares * product(node.operands[1].shape[:2])
    return Convention(points=points, cost=1, flops=2, has_epilogue=True)
