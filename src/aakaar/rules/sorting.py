"""Sorting, in comparisons and gathers, so that it needs nothing new of a back end.

Ties go by position and NaN is greatest, which makes the order total: the sort is stable, and its
result is a permutation whatever the values.
"""

from __future__ import annotations

from aakaar.ir import build, ops
from aakaar.ir.build import cast, gather, reshape, where
from aakaar.ir.dtypes import int32, int64
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import shape_rule
from aakaar.ir.requirements import require, require_shape
from aakaar.ir.sizes import Shape, hint
from aakaar.rules.batch import batching, on_trailing_axes
from aakaar.rules.reductions import SUM, reduce
from aakaar.rules.registry import expansion

# x, *a network's masks. Along the last axis, and the flag says whether in descending order
ARGSORT = Op("argsort", Kind.COMPOSITE, bool, gives=int64)


def _precedes(a: Node, b: Node, is_earlier: Node, descending: bool) -> Node:
    if descending:
        a, b = b, a
    if not a.dtype.is_floating_point:
        return (a < b) | (a.equals(b) & is_earlier)
    return where(b.differs(b), a.equals(a) | is_earlier, (a < b) | (a.equals(b) & is_earlier))


def _moved(values: Node, places: Node) -> Node:
    """Each value at its place along the last axis. The places are a permutation.

    Adding to zeros is the same as writing, and a GPU need not put integers' sums in order.
    """
    blank = build.zeros_like(places)
    target = gather(build.place(blank), places.rank - 1, places)
    return build.update(blank, target, values, add=True)


def _by_rank(x: Node, descending: bool) -> Node:
    """Count the elements that precede each one, and write its position there."""
    last = x.rank - 1
    mine, others = reshape(x, (*x.shape, 1)), reshape(x, (*x.shape[:-1], 1, x.shape[-1]))
    is_earlier = build.positions(others.shape, last + 1) < build.positions(mine.shape, last)
    ahead = cast(_precedes(others, mine, is_earlier, descending), int32)
    ranks = cast(reshape(reduce(SUM, ahead, [last + 1]), x.shape), int64)
    return _moved(build.positions(x.shape, last), ranks)


def _by_network(x: Node, descending: bool, masks: tuple[Node, ...]) -> Node:
    """A bitonic network. Each pass pairs position i with i ^ mask, so all are the same kernel.

    In this form every pair puts its first element at the lower position. So a partner beyond the
    end stands for an element that comes last, and the length need not be a power of two.
    """
    last, levels = x.rank - 1, len(masks) // 2
    mirrors, halves = masks[:levels], masks[levels:]
    here, length = build.positions(x.shape, last), build.extent(x.shape[last])
    order = build.expand(here, x.shape)
    for level, mirror in enumerate(mirrors):
        for mask in (mirror, *reversed(halves[:level])):
            partner = elementwise(ops.XOR, here, mask)
            partner = where(partner < length, partner, here)
            other = gather(order, last, build.expand(partner, x.shape))
            keys = gather(x, last, order), gather(x, last, other)
            is_first = _precedes(*keys, order < other, descending)
            # A scatter runs alone. Maps would fuse into long kernels, each to be compiled.
            order = _moved(order, where(is_first.equals(here < partner), here, partner))
    return order


@shape_rule(ARGSORT)
def _argsort_shape(node: Node, x: Node, *masks: Node) -> Shape:
    require(x.rank, "has no axis to sort")
    is_enough = not masks or hint(x.shape[-1]) <= 1 << len(masks) // 2
    require(is_enough, f"{len(masks)} masks are too few for {x.type}")
    for mask in masks:
        require_shape("a mask", mask, (), int64)
    return x.shape


@expansion(ARGSORT)
def _argsort(node: Node, x: Node, *masks: Node) -> Node:
    x = cast(x, int32) if x.dtype.itemsize == 1 else x
    return _by_network(x, node.attribute, masks) if masks else _by_rank(x, node.attribute)


batching(ARGSORT)(on_trailing_axes)
