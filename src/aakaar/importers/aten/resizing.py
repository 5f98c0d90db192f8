"""Adaptive pooling, one axis after another."""

from __future__ import annotations

from functools import partial

from aakaar.importers.aten.pooling import greatest, over_members
from aakaar.importers.aten.registry import Call, gradient_of, lowering, refuse
from aakaar.ir.build import cast, extent, reshape, widen
from aakaar.ir.dtypes import Number
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.sizes import Shape, fixed
from aakaar.rules.reductions import SUM
from aakaar.rules.resizing import bins


def _bins(x: Node, axis: int, count: Index, fill: Number) -> tuple[Node, Node]:
    """`axis` as `count` bins and their members, among `fill`; and how many members each has."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if count == 1 or fixed(length) % fixed(count) == 0:
        width = length if count == 1 else fixed(length) // fixed(count)
        return reshape(x, (*before, count, width, *after)), extent(width)
    return bins(x, axis, count, fill)


def _averaged(x: Node, count: int, result: Shape) -> Node:
    refuse(0 in x.shape or 0 in result, "it is empty")
    refuse(not x.dtype.is_floating_point, "its input is integral")
    for axis in range(x.rank - count, x.rank):
        members, sizes = _bins(x, axis, result[axis], 0)
        x = over_members(SUM, members, axis) / cast(sizes, x.dtype)
    return x


def _adaptive_avg_pool(count: int, call: Call, x: Node, *_: object) -> Node:
    return _averaged(widen(x), count, call.shape)


def _adaptive_avg_pool_backward(count: int, call: Call, grad: Node, x: Node) -> Node:
    return gradient_of(lambda y: _averaged(y, count, grad.shape), x, grad)


def _adaptive_max_pool(count: int, call: Call, x: Node, *_: object) -> list[Node]:
    refuse(0 in x.shape or 0 in call.shape, "it is empty")
    refuse(not x.dtype.is_floating_point, "its input is integral")
    return greatest(x, count, lambda y, axis, fill: _bins(y, axis, call.shape[axis], fill)[0])


for _count in (2, 3):
    lowering(f"_adaptive_avg_pool{_count}d")(partial(_adaptive_avg_pool, _count))
    lowering(f"_adaptive_avg_pool{_count}d_backward")(partial(_adaptive_avg_pool_backward, _count))
    lowering(f"adaptive_max_pool{_count}d")(partial(_adaptive_max_pool, _count))
