"""Adaptive pooling, one axis after another."""

from __future__ import annotations

from functools import partial

from aakaar.importers.aten.indexing import taken
from aakaar.importers.aten.pooling import greatest, over_members
from aakaar.importers.aten.registry import Call, gradient_of, lowering, refuse
from aakaar.ir import build, ops
from aakaar.ir.build import cast, extent, reshape, where, widen
from aakaar.ir.dtypes import Number
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.index import Index
from aakaar.ir.sizes import Shape, fixed
from aakaar.rules.reductions import SUM


def _bins(x: Node, axis: int, count: Index, fill: Number) -> tuple[Node, Node]:
    """`axis` as `count` bins and their members, among `fill`; and how many members each has."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if count == 1 or fixed(length) % fixed(count) == 0:
        width = length if count == 1 else fixed(length) // fixed(count)
        return reshape(x, (*before, count, width, *after)), extent(width)
    total, parts = fixed(length), fixed(count)
    widest = max(-(-(n + 1) * total // parts) - n * total // parts for n in range(parts))
    bin, member = (build.positions((count, widest), n) for n in range(2))
    start, end = bin * total / parts, ((bin + 1) * total + (parts - 1)) / parts
    members = taken(x, axis, elementwise(ops.MINIMUM, start + member, total - 1))
    ones = (1,) * len(after)
    is_member = reshape(start + member < end, (count, widest, *ones))
    return where(is_member, members, fill), reshape(end - start, (count, *ones))


def _averaged(x: Node, count: int, result: Shape) -> Node:
    refuse(0 in x.shape or 0 in result, "it is empty")
    refuse(not x.dtype.is_floating_point, "its input is integral")
    for axis in range(x.rank - count, x.rank):
        bins, sizes = _bins(x, axis, result[axis], 0)
        x = over_members(SUM, bins, axis) / cast(sizes, x.dtype)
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
