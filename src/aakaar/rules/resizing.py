"""Ops that give one axis another length: interpolation, and pooling into a given number of bins."""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

from aakaar.ir import build, ops
from aakaar.ir.build import cast, extent, like, reshape, where
from aakaar.ir.dtypes import Number, int64
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.index import Index
from aakaar.ir.kernel import SHORT
from aakaar.ir.ops import FLOATS, Axis, Kind, Op
from aakaar.ir.primitives import shape_rule
from aakaar.ir.requirements import require, require_shape
from aakaar.ir.sizes import Shape, at_most, hint
from aakaar.rules.reductions import ARGMAX, MAX, SUM, reduce
from aakaar.rules.registry import Gradients, derivative, expansion
from aakaar.rules.views import resized


class Sampling(NamedTuple):
    axis: int
    neighbours: int  # of the input, that make each result: 1, 2 or 4
    is_centered: bool  # an element stands for the middle of its cell, and not its start


# x, span, [parts]. Neighbours in the result are `span / parts` apart in x
RESAMPLE = Op("resample", Kind.COMPOSITE, Sampling, shown_as="interpolate")
BIN_MEAN = Op("bin_mean", Kind.COMPOSITE, Axis, domain=FLOATS, shown_as="adaptive_avg_pool")
BIN_MAX = Op("bin_max", Kind.COMPOSITE, Axis, domain=FLOATS, shown_as="adaptive_max_pool")


@shape_rule(RESAMPLE, BIN_MEAN, BIN_MAX)
def _resizing_shape(node: Node, x: Node, *numbers: Node) -> Shape:
    axis = node.attribute.axis if node.op is RESAMPLE else node.attribute
    require(hint(x.shape[axis]), "has nothing to resize")
    for number in numbers:
        require_shape("a step", number, ())
    return resized(node, axis)


def _taken(x: Node, axis: int, at: Node) -> Node:
    """`axis` replaced by those of `at`. A position beyond it takes the nearest end."""
    before, after, last = x.shape[:axis], x.shape[axis + 1 :], extent(x.shape[axis] - 1)
    inside = build.dense(elementwise(ops.MINIMUM, elementwise(ops.MAXIMUM, at, 0), last))
    spread = build.expand(_along(reshape(inside, (at.size,)), x, axis), (*before, at.size, *after))
    return reshape(build.gather(x, axis, spread), (*before, *at.shape, *after))


def _along(values: Node, x: Node, axis: int) -> Node:
    """In a shape that broadcasts along `axis` of `x`."""
    return reshape(values, (*values.shape, *[1] * (x.rank - axis - 1)))


@expansion(RESAMPLE)
def _resample(node: Node, x: Node, span: Node, parts: Node | None = None) -> Node:
    axis, neighbours, is_centered = node.attribute
    at = cast(build.iota((node.shape[axis],)), span.dtype)
    top = (at + 0.5 if is_centered else at) * span
    if parts is None:
        return _taken(x, axis, cast(top, int64))
    # The position is a fraction, since as one number its error would grow with the length.
    top = top - parts / 2 if is_centered else top
    top = elementwise(ops.MAXIMUM, top, 0) if neighbours == 2 else top
    low = like(ops.FLOOR, top / parts)
    share = (top - low * parts) / parts
    weights = {0: 1 - share, 1: share} if neighbours == 2 else _cubic_weights(share)
    terms = (
        _taken(x, axis, cast(low, int64) + offset) * _along(build.dense(weight), x, axis)
        for offset, weight in weights.items()
    )
    return functools.reduce(operator.add, terms)


def _cubic_weights(share: Node) -> dict[int, Node]:
    """Keys' cubic convolution, with PyTorch's coefficient of -0.75, by each neighbour's offset."""

    def weight(offset: int) -> Node:
        gap = like(ops.ABS, share - offset)
        if offset in (0, 1):
            return (1.25 * gap - 2.25) * gap * gap + 1
        return -0.75 * (gap - 1) * ((gap - 2) * (gap - 2))

    return {offset: weight(offset) for offset in (-1, 0, 1, 2)}


def _starts(x: Node, axis: int, count: Index) -> Node:
    return build.iota((count,)) * extent(x.shape[axis]) / extent(count)


def bins(x: Node, axis: int, count: Index, fill: Number) -> tuple[Node, Node]:
    """`axis` as `count` bins that cover it, and their members among `fill`; and each bin's size."""
    length, widest = x.shape[axis], x.shape[axis] // count + 2
    if not isinstance(widest, int):  # a few are written out, and more of `fill` changes no bit
        widest = next((n for n in (SHORT // 2, SHORT) if at_most(widest, n)), widest)
    ends = ((build.iota((count,)) + 1) * extent(length) + extent(count - 1)) / extent(count)
    starts, member = _starts(x, axis, count), build.iota((widest,))
    sizes = ends - starts
    is_member = _along(member < reshape(sizes, (count, 1)), x, axis)
    members = _taken(x, axis, reshape(starts, (count, 1)) + member)
    return where(is_member, members, fill), _along(sizes, x, axis)


@expansion(BIN_MEAN)
def _bin_mean(node: Node, x: Node) -> Node:
    members, sizes = bins(x, axis := node.attribute, node.shape[axis], 0)
    return reshape(reduce(SUM, members, [axis + 1]), node.shape) / cast(sizes, x.dtype)


@expansion(BIN_MAX)
def _bin_max(node: Node, x: Node) -> Node:
    members, _ = bins(x, axis := node.attribute, node.shape[axis], -math.inf)
    return reshape(reduce(MAX, members, [axis + 1]), node.shape)


@derivative(BIN_MAX)
def _bin_max_vjp(grad: Node, out: Node, axis: Axis, x: Node) -> Gradients:
    """Only the first of the greatest in each bin is written to."""
    members, _ = bins(x, axis, out.shape[axis], -math.inf)
    first = reshape(reduce(ARGMAX, members, [axis + 1]), out.shape)
    at = _along(_starts(x, axis, out.shape[axis]), x, axis) + first
    return derivative[ops.GATHER](grad, out, axis, x, at)
