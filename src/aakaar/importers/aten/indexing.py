"""Reads and writes at positions that come from data. Each position is checked first."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.importers.aten.registry import (
    Call,
    Operand,
    as_node,
    axis_of,
    checked,
    lowering,
    refuse,
)
from aakaar.ir import build
from aakaar.ir.build import cast, extent, reshape, where, widen
from aakaar.ir.dtypes import bool_, int64, uint8
from aakaar.ir.graph import Node, broadcast_shape, constant
from aakaar.ir.index import Index, product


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


@lowering("index_select")
def _index_select(call: Call, x: Node, dim: int, index: Node) -> Node:
    x, axis = _with_an_axis(x), axis_of(x, dim)
    return reshape(taken(x, axis, in_range(index, x.shape[axis])), call.shape)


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
    for axis, length in enumerate(target.shape if isinstance(new, Node) and new.rank else ()):
        new = build.narrow(new, axis, extent(0), length)  # type: ignore[arg-type]
    return _written(x, target, new, adds)


@lowering("scatter_add")
def _scatter_add(call: Call, x: Node, dim: int, index: Node, new: Node) -> Node:
    return _scatter(call, x, dim, index, new, adds=True)


@lowering("index.Tensor", "_unsafe_index.Tensor")
def _index(call: Call, x: Node, indices: Sequence[Node | None]) -> Node:
    return _indexed(x, indices)


@lowering("index_put", "_unsafe_index_put")
def _index_put(call: Call, x: Node, indices: Sequence[Node | None], new: Node, adds: bool) -> Node:
    [mask, *others] = indices
    if mask and mask.dtype is bool_ and not others and product(new.shape) == 1:
        mask, new = reshape(mask, mask.shape + (1,) * (x.rank - mask.rank)), reshape(new, ())
        refuse(broadcast_shape(mask.shape, x.shape) != x.shape, "its mask does not fit")
        return where(mask, x + cast(new, x.dtype) if adds else cast(new, x.dtype), x)
    return _written(x, _indexed(build.place(x), indices), new, adds)
