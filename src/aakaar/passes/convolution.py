"""Convolution as a matrix product over windows of its input, and its gradients.

    out[n, g, o, p] = sum over (c, j) of weight[g, o, c, j] * padded[n, g, c, p*stride + j*dilation]

The windows are a view, which the product's packing reads, so the forward pass and the input's
gradient never store them. The weight's gradient does, to make its long inner dimension dense.
"""

from __future__ import annotations

import functools

from aakaar.ir import build
from aakaar.ir.build import extent, permute, reshape
from aakaar.ir.graph import Convolution, Node, constant
from aakaar.ir.index import product
from aakaar.ir.ops import Op
from aakaar.ir.sizes import Shape, fixed
from aakaar.passes.composites import expansion
from aakaar.passes.derivatives import Gradients, derivative


def _padded(x: Node, how: Convolution) -> Node:
    padded = x
    for axis, (before, after) in enumerate(how.padding, 2):
        if before or after:
            padded = build.pad(padded, axis, extent(before), x.shape[axis] + before + after)
    return x if padded is x else build.dense(padded)  # once, and not a guard in every window


def _patches(x: Node, how: Convolution, taps: Shape, places: Shape) -> Node:
    """The windows of a padded input, as (batch, group, channel, *taps, *places)."""
    batch, channels, *_ = x.shape
    count = len(taps)
    for n in reversed(range(count)):
        x = build.window(x, 2 + n, places[n], taps[n], how.stride[n], how.dilation[n])
    x = permute(x, (0, 1, *range(3, 2 + 2 * count, 2), *range(2, 2 + 2 * count, 2)))
    return reshape(x, (batch, how.groups, channels // how.groups, *taps, *places))


def _correlate(x: Node, filters: Node, how: Convolution, shape: Shape) -> Node:
    """`x` is padded already, and `filters` is (group, output, input, *taps)."""
    depth, places = product(filters.shape[2:]), shape[2:]
    patches = _patches(x, how, filters.shape[3:], places)
    right = reshape(patches, (shape[0], how.groups, depth, product(places)))
    left = reshape(filters, (*filters.shape[:2], depth))
    return reshape(build.matmul(left, right, how.tf32), shape)


def _by_group(weight: Node, groups: int) -> Node:
    return reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))


def _with_bias(result: Node, bias: Node | None) -> Node:
    if bias is None:
        return result
    return result + reshape(bias, (*bias.shape, *[1] * (result.rank - 2)))


@expansion(Op.CONVOLVE)
def _convolve(node: Node, x: Node, weight: Node, bias: Node | None = None) -> Node:
    how = node.attribute
    filters = _by_group(weight, how.groups)
    return _with_bias(_correlate(_padded(x, how), filters, how, node.shape), bias)


@expansion(Op.CONVOLVE_TRANSPOSED)
def _convolve_transposed(node: Node, x: Node, weight: Node, bias: Node | None = None) -> Node:
    """Spread the input out by the stride, among zeros, and convolve with the mirrored filters."""
    how: Convolution = node.attribute
    axes = list(
        enumerate(zip(x.shape[2:], weight.shape[2:], how.stride, how.dilation, strict=True), 2)
    )
    # The end has room for any output padding, which is less than the stride or the dilation.
    lengths = [(n - 1) * s + 1 + 2 * d * (k - 1) + max(s, d) - 1 for _, (n, k, s, d) in axes]
    zeros = constant(0, x.dtype, (*x.shape[:2], *lengths))
    target, filters = build.place(zeros), _by_group(weight, how.groups)
    for axis, (n, k, s, d) in axes:
        target = build.narrow(target, axis, extent(d * (k - 1)), n, s)
        filters = build.flip(filters, axis + 1)
    spread = build.update(zeros, target, x)
    for axis, (before, _) in enumerate(how.padding, 2):
        spread = build.narrow(spread, axis, extent(before), spread.shape[axis] - before)
    filters = build.dense(permute(filters, (0, 2, 1, *range(3, filters.rank))))
    unstrided = how._replace(stride=(1,) * len(axes))
    return _with_bias(_correlate(spread, filters, unstrided, node.shape), bias)


@expansion(Op.CONVOLUTION_WEIGHT)
def _convolution_weight(node: Node, x: Node, grad: Node) -> Node:
    how, (batch, outputs, *_), places = node.attribute, grad.shape, grad.shape[2:]
    patches = _patches(_padded(x, how), how, node.shape[2:], places)
    width, depth = product(node.shape[1:]), batch * product(places)
    inner = 3 + len(places)  # where the places start
    order = (*range(1, inner), 0, *range(inner, patches.rank))
    right = reshape(build.dense(permute(patches, order)), (how.groups, width, depth))
    left = build.dense(permute(grad, (1, 0, *range(2, grad.rank))))
    left = reshape(left, (how.groups, outputs // how.groups, depth))
    return reshape(build.matmul(left, build.transpose(right), how.tf32), node.shape)


def _gradients(op: Op, grad: Node, out: Node, x: Node, weight: Node, *rest: object) -> Gradients:
    """Each of the two is the other's gradient."""
    how, is_forward = rest[-1], op is Op.CONVOLVE
    other = Op.CONVOLVE_TRANSPOSED if is_forward else Op.CONVOLVE
    pair = (x, grad) if is_forward else (grad, x)
    return (
        Node(other, x.dtype, x.shape, (grad, weight), how),
        Node(Op.CONVOLUTION_WEIGHT, x.dtype, weight.shape, pair, how),
        reshape(build.reduce(Op.SUM, grad, (0, *range(2, grad.rank))), grad.shape[1:2]),
    )


for _op in (Op.CONVOLVE, Op.CONVOLVE_TRANSPOSED):
    derivative(_op)(functools.partial(_gradients, _op))


@derivative(Op.WINDOW)
def _window(grad: Node, out: Node, x: Node, along: tuple[int, int, int]) -> Gradients:
    """Windows overlap, but one tap of each does not, so add the taps in turn."""
    axis, stride, dilation = along
    places, total = out.shape[axis], build.zeros_like(build.widen(x))
    for tap in range(fixed(out.shape[axis + 1])):
        part = build.narrow(build.widen(grad), axis + 1, extent(tap), 1)
        target = build.narrow(build.place(total), axis, extent(tap * dilation), places, stride)
        total = build.update(total, target, reshape(part, target.shape), add=True)
    return (total,)
