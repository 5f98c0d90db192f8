"""Sorting, selection and searching, where ties cannot tell our result from PyTorch's."""

from __future__ import annotations

from functools import partial

from aakaar.importers.aten.registry import Call, are_equal, axis_of, lowering, refuse
from aakaar.ir import build
from aakaar.ir.dtypes import int64
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.ops import Op
from aakaar.ir.sizes import at_least, at_most
from aakaar.rules.scans import ARGCUMMAX, ARGCUMMIN
from aakaar.rules.searching import SEARCHSORTED
from aakaar.rules.sorting import ARGKTH, ARGMEDIAN, ARGSORT, Sorting

ALWAYS_STABLE = 16  # elements, up to which PyTorch's CPU sorts by insertion
_TIES = "its indices are used, and PyTorch's among ties follow no order"


def _axis(x: Node, dim: int) -> int:
    refuse(not x.rank or 0 in x.shape, "its input has no axis, or is empty")
    return axis_of(x, dim)


def _picked(call: Call, x: Node, axis: int, positions: Node) -> list[Node]:
    return [build.reshape(y, call.shape) for y in (build.gather(x, axis, positions), positions)]


@lowering("sort.stable")
def _sort(call: Call, x: Node, is_stable: bool | None, dim: int, is_descending: bool) -> list[Node]:
    axis = _axis(x, dim)
    refuse(not is_stable and call.is_used(1) and not at_most(x.shape[axis], ALWAYS_STABLE), _TIES)
    order = Node(ARGSORT, int64, call.shape, (x,), Sorting(axis, is_descending))
    return _picked(call, x, axis, order)


@lowering("sort")
def _unstable_sort(call: Call, x: Node, dim: int, is_descending: bool) -> list[Node]:
    return _sort(call, x, False, dim, is_descending)


@lowering("topk")
def _topk(call: Call, x: Node, k: Index, dim: int, is_largest: bool, is_sorted: bool) -> list[Node]:
    refuse(call.is_used(1), _TIES)
    refuse(not is_sorted, "PyTorch's unsorted values follow no order")
    refuse(not at_least(x.shape[_axis(x, dim)] - k, 0), "k is out of range")
    return _sort(call, x, False, dim, is_largest)


def _selected(op: Op, call: Call, x: Node, axis: int, *rank: Node) -> list[Node]:
    positions = Node(op, int64, build.kept_shape(x.shape, [axis]), (x, *rank), axis)
    return _picked(call, x, axis, positions)


@lowering("kthvalue")
def _kthvalue(call: Call, x: Node, k: Index, dim: int, *_: object) -> list[Node]:
    refuse(call.is_used(1), _TIES)
    axis = _axis(x, dim)
    refuse(not (at_least(k, 1) and at_least(x.shape[axis] - k, 0)), "k is out of range")
    return _selected(ARGKTH, call, x, axis, build.extent(k - 1))


@lowering("median.dim")
def _median(call: Call, x: Node, dim: int, *_: object) -> list[Node]:
    return _selected(ARGMEDIAN, call, x, _axis(x, dim))


@lowering("median")
def _median_of_all(call: Call, x: Node) -> Node:
    return _median(call, build.reshape(x, (x.size,)), 0)[0]


def _running(op: Op, call: Call, x: Node, dim: int) -> list[Node]:
    axis = _axis(x, dim)
    return _picked(call, x, axis, Node(op, int64, x.shape, (x,), axis))


lowering("cummax")(partial(_running, ARGCUMMAX))
lowering("cummin")(partial(_running, ARGCUMMIN))


@lowering("searchsorted.Tensor")
def _searchsorted(
    call: Call, lines: Node, x: Node, _: bool, is_right: bool, side: str | None, sorter: Node | None
) -> Node:
    refuse(sorter, "it takes a sorter")
    refuse(not lines.rank or 0 in (*lines.shape, *x.shape), "an operand has no axis, or is empty")
    if lines.rank == 1:
        wanted = build.reshape(x, (x.size,))
    else:
        refuse(not are_equal(lines.shape[:-1], x.shape[:-1]), "its operands' lines do not pair up")
        wanted = build.reshape(x, (*lines.shape[:-1], x.shape[-1]))
    operands = tuple(build.cast(y, call.promoted()) for y in (lines, wanted))
    found = Node(SEARCHSORTED, int64, wanted.shape, operands, is_right or side == "right")
    return build.reshape(found, x.shape)


@lowering("bucketize.Tensor")
def _bucketize(call: Call, x: Node, boundaries: Node, is_int32: bool, is_right: bool) -> Node:
    refuse(boundaries.rank != 1, "the boundaries are no vector")
    return _searchsorted(call, boundaries, x, is_int32, is_right, None, None)
