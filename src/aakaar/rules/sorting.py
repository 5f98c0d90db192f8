"""Sorting and selection. They give positions, so their values and gradients are a gather's.

Ties go by position and NaN is greatest, which makes the order total. So every method gives the same
result, and the length of a line alone chooses among them:

                    up to the target's longest        longer
    argsort         sort_lines                        radix sort
    its first few   sort_lines, which may filter      sort only the groups with the least minima
    kth, median     a sort, up to 1,024               radix selection
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from aakaar.ir import build, ops
from aakaar.ir.arrays import Array
from aakaar.ir.build import cast, gather, reshape, where
from aakaar.ir.dtypes import float32, int32, int64, limits
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.ops import Axis, Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, shape_rule
from aakaar.ir.requirements import require, require_shape
from aakaar.ir.sizes import Shape, at_least, at_most, hint
from aakaar.rules.radix import radix_select, radix_sort
from aakaar.rules.reduction_order import current_order
from aakaar.rules.reductions import AMIN, SUM, reduce
from aakaar.rules.registry import Gradients, derivative, expansion

FEW = 8  # a line is filtered before it is sorted, if it is this many times as long as the result
LONGEST_SORTED_TO_SELECT = 1 << 10


class Sorting(NamedTuple):
    axis: int
    descending: bool


ARGSORT = Op("argsort", Kind.COMPOSITE, Sorting, gives=int64)  # its shape may cut the axis short
# x, a rank. These keep the axis, with a length of 1
ARGKTH = Op("argkth", Kind.COMPOSITE, Axis, gives=int64, shown_as="kthvalue")
ARGMEDIAN = Op("argmedian", Kind.COMPOSITE, Axis, gives=int64, shown_as="median")
MEDIAN = Op("median", Kind.COMPOSITE, Axis)  # ties share the gradient
# An argsort of each row of a matrix by one task. The flag says whether in descending order
SORT_LINES = Op("sort_lines", Kind.ANCHOR, bool, gives=int64, is_custom_call=True)


def keys_of(x: Node, descending: bool = False) -> Node:
    """Integers whose ascending order is the one that is asked for."""
    if x.dtype.is_floating_point:
        x = cast(elementwise(ops.ORDINAL, x), int32 if x.dtype is float32 else int64)
    return ~x if descending else x


def _along(node: Node, axis: int, x: Node, on_rows: Callable[[Node], Node]) -> Node:
    """The positions that `on_rows` finds in a matrix of the lines of `x`, in 32 bits or 64."""
    if 0 in node.shape or x.shape[axis] == 1:
        return constant(0, int64, node.shape)
    swap = [{axis: x.rank - 1, x.rank - 1: axis}.get(n, n) for n in range(x.rank)]
    lines = build.permute(cast(x, int32) if x.dtype.itemsize < 4 else x, swap)
    found = on_rows(build.as_matrix(lines))
    return build.permute(reshape(found, (*lines.shape[:-1], found.shape[1])), swap)


def _first(rows: Node, count: Index, descending: bool = False) -> Node:
    """The first `count` positions of each row, in order."""
    lines, length = rows.shape
    if at_most(length, current_order().longest_sorted_line):
        return Node(SORT_LINES, int64, (lines, count), (rows,), descending)
    if at_least(length - FEW * count, 0):
        return _first_of_best_groups(rows, count, descending)
    return build.narrow(radix_sort(keys_of(rows, descending)), 1, build.extent(0), count)


def _first_of_best_groups(rows: Node, count: Index, descending: bool) -> Node:
    """They lie in the `count` groups of neighbours whose minima come first."""
    lines, length = rows.shape
    width = 1 << (hint(length) // hint(count)).bit_length() // 2  # which balances the two sorts
    at_least(length - 2 * width * count, 0)  # a guard: both must be shorter than the line
    groups, end = ceil_divide(length, width), build.extent(length)

    def padded_keys(x: Node, positions: Node) -> Node:
        keys = keys_of(x, descending)
        return keys if length % width == 0 else where(positions < end, keys, limits(keys.dtype)[1])

    keys = padded_keys(build.shifted(rows, 1, 0, groups * width), build.iota((groups * width,)))
    minima = reduce(AMIN, reshape(keys, (lines, groups, width)), [2])
    best = _first(reshape(minima, (lines, groups)), count)
    best = gather(best, 1, _first(best, count)) if count != 1 else best  # to keep ties in order
    candidates = reshape(best, (lines, count, 1)) * width + build.iota((width,))
    candidates = reshape(candidates, (lines, count * width))
    found = gather(rows, 1, elementwise(ops.MINIMUM, candidates, end - 1))
    return gather(candidates, 1, _first(padded_keys(found, candidates), count))


def _ranked(rows: Node, rank: Node) -> Node:
    """The position of the element with this rank in each row."""
    lines, length = rows.shape
    rank = build.expand(rank, (lines, 1))
    if at_most(length, LONGEST_SORTED_TO_SELECT):
        return gather(_first(rows, length), 1, rank)
    return radix_select(keys_of(rows), rank)


@shape_rule(ARGSORT)
def _argsort_shape(node: Node, x: Node) -> Shape:
    return _start_of(node, x, node.attribute.axis)


@shape_rule(SORT_LINES)
def _sorted_lines_shape(node: Node, rows: Node) -> Shape:
    require(rows.rank == 2 and rows.dtype.itemsize >= 4, f"cannot take {rows.type}")
    return _start_of(node, rows, 1)


def _start_of(node: Node, x: Node, axis: int) -> Shape:
    if node.shape is build.OPEN or node.rank != x.rank:
        return x.shape
    require(hint(node.shape[axis]) <= hint(x.shape[axis]), f"is longer than {x.type}")
    return build.replace_axis(x.shape, axis, node.shape[axis])


@shape_rule(ARGKTH, ARGMEDIAN, MEDIAN)
def _selected_shape(node: Node, x: Node, rank: Node | None = None) -> Shape:
    require(hint(x.shape[node.attribute]), "has no element to select")
    if rank:
        require_shape("the rank", rank, (), int64)
    return build.kept_shape(x.shape, [node.attribute])


@expansion(ARGSORT)
def _argsort(node: Node, x: Node) -> Node:
    axis, descending = node.attribute
    return _along(node, axis, x, lambda rows: _first(rows, node.shape[axis], descending))


@expansion(ARGKTH)
def _argkth(node: Node, x: Node, rank: Node) -> Node:
    return _along(node, node.attribute, x, functools.partial(_ranked, rank=rank))


def _middle(rows: Node) -> Node:
    """The lower of two, or else the first NaN."""
    length = rows.shape[1]
    rank = build.extent((length - 1) // 2)
    if rows.dtype.is_floating_point:
        numbers = reduce(SUM, cast(rows.equals(rows), int64), [1])
        rank = where(numbers < build.extent(length), numbers, rank)
    return _ranked(rows, rank)


@expansion(ARGMEDIAN, MEDIAN)
def _median(node: Node, x: Node) -> Node:
    position = _along(node, node.attribute, x, _middle)
    return position if node.op is ARGMEDIAN else gather(x, node.attribute, position)


@derivative(MEDIAN)
def _median_vjp(grad: Node, out: Node, axis: Axis, x: Node) -> Gradients:
    is_hit = x.equals(out) | x.differs(x)
    return (where(is_hit, grad / reduce(SUM, cast(is_hit, x.dtype), [axis]), 0),)


@convention(SORT_LINES)
def _sort_convention(node: Node) -> Convention:
    is_filtered = hint(node.operands[0].shape[1]) >= FEW * hint(node.shape[1])
    return Convention(cost=4 if is_filtered else 128)


@reference(SORT_LINES)
def _sort_in_numpy(node: Node, rows: Array) -> list[Array]:
    if node.attribute:  # from the back, so that ties are in order once it is turned round
        order = rows.shape[1] - 1 - np.argsort(rows[:, ::-1], kind="stable")[:, ::-1]
    else:
        order = np.argsort(rows, kind="stable")
    return [order[:, : hint(node.shape[1])]]
