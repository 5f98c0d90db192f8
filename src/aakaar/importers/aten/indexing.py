"""Reads and writes at positions that come from data. Each position is checked first."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.importers.aten.pointwise import scaled
from aakaar.importers.aten.registry import (
    Call,
    Operand,
    are_equal,
    as_node,
    axis_of,
    broadcasts,
    checked,
    lowering,
    refuse,
)
from aakaar.ir import build, ops
from aakaar.ir.build import cast, extent, reshape, where, widen
from aakaar.ir.dtypes import bool_, int64, uint8
from aakaar.ir.graph import Node, broadcast_shape, constant, elementwise
from aakaar.ir.index import Index, product
from aakaar.rules.arithmetic import FLOOR_DIVIDE
from aakaar.rules.scans import CUMSUM


def in_range(index: Node, length: Index, wraps: bool = False) -> Node:
    """Positions in `0..length`. With `wraps`, negative ones count from the end."""
    refuse(length == 0 or index.dtype in (bool_, uint8), "it indexes by a mask, or into nothing")
    at = cast(index, int64)
    at = where(at < 0, at + extent(length), at) if wraps else at
    return checked(at, (at >= 0) & (at < extent(length)))


def taken(x: Node, axis: int, at: Node) -> Node:
    """The slices of `x` that `at` names, with its axes in place of `axis`."""
    count = product(at.shape)
    line = reshape(at, build.replace_axis((1,) * x.rank, axis, count))
    found = build.gather(x, axis, build.expand(line, build.replace_axis(x.shape, axis, count)))
    return reshape(found, (*x.shape[:axis], *at.shape, *x.shape[axis + 1 :]))


def _indexed(x: Node, indices: Sequence[Node | None]) -> Node:
    """NumPy's advanced indexing, as views that also suit a place."""
    used = {axis: index for axis, index in enumerate(indices) if index is not None}
    axes, first = list(used), min(used)
    if axes != list(range(first, first + len(axes))):
        x, first = build.permute(x, [*axes, *(n for n in range(x.rank) if n not in used)]), 0
    joint = broadcast_shape(*(index.shape for index in used.values()))
    refuse(not all(broadcasts(at.shape, joint) for at in used.values()), "its indices do not fit")
    lengths, offset = x.shape[first : first + len(axes)], None
    for index, length in zip(used.values(), lengths, strict=True):
        at = in_range(index, length, wraps=True)
        offset = at if offset is None else offset * extent(length) + at
    assert offset is not None
    merged = reshape(x, (*x.shape[:first], product(lengths), *x.shape[first + len(axes) :]))
    return taken(merged, first, offset)


def _written(base: Node, target: Node, values: Operand, adds: bool) -> Node:
    """`target` is a view of a place like `base`. Halves are added up in float32."""
    wide = widen(base) if adds else base
    target = build.viewed(build.place(wide), build.place_steps(target))
    values = cast(as_node(values, base.dtype), wide.dtype)
    refuse(not broadcasts(values.shape, (1,) * values.rank + target.shape), "its values do not fit")
    values = reshape(values, values.shape[max(values.rank - target.rank, 0) :])
    return build.update(wide, target, values, adds)


def _with_an_axis(x: Node) -> Node:
    return reshape(x, x.shape or (1,))


@lowering("embedding")
def _embedding(call: Call, table: Node, index: Node, *_: object) -> Node:
    return taken(table, 0, in_range(index, table.shape[0]))


@lowering("embedding_dense_backward")
def _embedding_backward(
    call: Call, grad: Node, index: Node, rows: Index, padding: Index, is_scaled: bool
) -> Node:
    refuse(is_scaled, "it scales by frequency")
    at, zeros = in_range(index, rows), constant(0, grad.dtype, call.shape)
    if padding != -1:
        grad = where(reshape(at, (*at.shape, 1)).equals(extent(padding)), 0, grad)
    return _written(zeros, taken(build.place(zeros), 0, at), grad, adds=True)


def _gathered(x: Node, dim: int, index: Node) -> Node:
    x, axis = _with_an_axis(x), axis_of(x, dim)
    refuse(0 in index.shape, "its index is empty")
    return build.gather(x, axis, in_range(_with_an_axis(index), x.shape[axis]))


@lowering("gather")
def _gather(call: Call, x: Node, dim: int, index: Node, *_: object) -> Node:
    return reshape(_gathered(x, dim, index), call.shape)


@lowering("scatter.src", "scatter.value")
def _scatter(call: Call, x: Node, dim: int, index: Node, new: Operand, adds: bool = False) -> Node:
    target = _gathered(build.place(x), dim, index)
    values = as_node(new, x.dtype)
    for axis in range(values.rank):
        values = build.narrow(values, axis, extent(0), target.shape[axis])
    return _written(x, target, values, adds)


@lowering("scatter_add", "scatter.reduce", "scatter.value_reduce")
def _scatter_add(
    call: Call, x: Node, dim: int, index: Node, new: Operand, how: str = "add"
) -> Node:
    refuse(how != "add", f"it reduces by {how}")
    return _scatter(call, x, dim, index, new, adds=True)


@lowering("scatter_reduce.two")
def _scatter_reduce(
    call: Call, x: Node, dim: int, index: Node, new: Node, how: str, includes_self: bool
) -> Node:
    refuse(how not in ("sum", "mean"), f"it reduces by {how}")
    counts = _scatter_add(call, constant(includes_self, int64, x.shape), dim, index, 1)
    total = _scatter_add(call, x if includes_self else where(counts > 0, 0, x), dim, index, new)
    if how == "sum":
        return total
    divide = ops.DIV if x.dtype.is_floating_point else FLOOR_DIVIDE
    return elementwise(divide, total, cast(where(counts > 0, counts, 1), total.dtype))


def _slices(x: Node, dim: int, index: Node, wraps: bool = False) -> Node:
    x, axis = _with_an_axis(x), axis_of(x, dim)
    return taken(x, axis, in_range(_with_an_axis(index), x.shape[axis], wraps))


@lowering("index_select")
def _index_select(call: Call, x: Node, dim: int, index: Node) -> Node:
    return reshape(_slices(x, dim, index), call.shape)


@lowering("take")
def _take(call: Call, x: Node, index: Node) -> Node:
    return reshape(_slices(reshape(x, (x.size,)), 0, index, wraps=True), index.shape)


@lowering("put")
def _put(call: Call, x: Node, index: Node, new: Node, adds: bool) -> Node:
    refuse(not are_equal((new.size,), (index.size,)), "its source does not fit")
    target = _take(call, build.place(x), index)
    return _written(x, target, reshape(new, target.shape), adds)


@lowering("index_copy")
def _index_copy(call: Call, x: Node, dim: int, index: Node, new: Node, adds: bool = False) -> Node:
    target = _slices(build.place(x), dim, index)
    refuse(not are_equal(new.shape or (1,), target.shape), "its source does not fit")
    return _written(x, target, new, adds)


@lowering("index_add")
def _index_add(call: Call, x: Node, dim: int, index: Node, new: Node, alpha: Operand) -> Node:
    return _index_copy(call, x, dim, index, scaled(new, alpha), adds=True)


@lowering("index_fill.int_Scalar", "index_fill.int_Tensor")
def _index_fill(call: Call, x: Node, dim: int, index: Node, value: Operand) -> Node:
    return _written(x, _slices(build.place(x), dim, index, wraps=True), value, adds=False)


@lowering("index.Tensor", "_unsafe_index.Tensor")
def _index(call: Call, x: Node, indices: Sequence[Node | None]) -> Node:
    return _indexed(x, indices)


@lowering("index_put", "_unsafe_index_put")
def _index_put(call: Call, x: Node, indices: Sequence[Node | None], new: Node, adds: bool) -> Node:
    """One value under one mask is a choice, which needs no count of what the mask picks."""
    [(first, mask), *others] = [(axis, index) for axis, index in enumerate(indices) if index]
    if mask.dtype is not bool_ or others or new.size != 1:
        return _written(x, _indexed(build.place(x), indices), new, adds)
    covered, rest = x.shape[first : first + mask.rank], x.shape[first + mask.rank :]
    refuse(not are_equal(mask.shape, covered), "its mask does not fit")
    mask, new = reshape(mask, covered + (1,) * len(rest)), cast(reshape(new, ()), x.dtype)
    return where(mask, x + new if adds else new, x)


@lowering("masked_scatter")
def _masked_scatter(call: Call, x: Node, mask: Node, source: Node) -> Node:
    """The count of the mask so far says which element of the source comes next."""
    mask = reshape(build.expand(mask, call.shape), (product(call.shape),))
    at = where(mask, build.like(CUMSUM, cast(mask, int64), attribute=0) - 1, 0)
    new = taken(reshape(source, (source.size,)), 0, in_range(at, source.size))
    return where(reshape(mask, call.shape), reshape(new, call.shape), x)
