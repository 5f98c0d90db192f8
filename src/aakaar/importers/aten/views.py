"""Views, and the ops that only copy, join or pad."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from aakaar.importers.aten.registry import Call, Operand, as_node, axis_of, lowering, refuse
from aakaar.ir import build, ops
from aakaar.ir.build import extent, reshape
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import Index
from aakaar.ir.sizes import at_least, at_most, fixed
from aakaar.rules.writes import CAT


@lowering("alias", "detach", "clone", "lift_fresh_copy", "_to_copy", "expand")
@lowering("contiguous", "prims::convert_element_type")
def _same(call: Call, x: Node, *_: object) -> Node:
    return x


@lowering("copy")
def _copy(call: Call, old: Node, new: Operand, *_: object) -> Node:
    return as_node(new, old.dtype)


@lowering("view", "_unsafe_view", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
def _reshape(call: Call, x: Node, *_: object) -> Node:
    return reshape(x, call.shape)


@lowering("permute")
def _permute(call: Call, x: Node, dims: Sequence[int]) -> Node:
    return build.permute(x, [axis_of(x, dim) for dim in dims])


@lowering("transpose.int", "t")
def _transpose(call: Call, x: Node, first: int = 0, second: int = -1) -> Node:
    a, b = axis_of(x, first), axis_of(x, second)
    return build.permute(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.rank)])


def _clamped(at: Index | None, length: Index, default: Index) -> Index:
    """An end of a slice, by Python's rules."""
    if at is None or (isinstance(at, int) and at >= 1 << 62):
        return default if at is None else length
    at = at + length if at_most(at, -1) else at
    return 0 if at_most(at, -1) else at if at_most(at - length, 0) else length


def _sliced(x: Node, axis: int, start: Index | None, length: Index, step: Index) -> Node:
    first = _clamped(start, x.shape[axis], 0) if length != 0 else 0
    return build.narrow(x, axis, extent(first), length, fixed(step) if length != 1 else 1)


def _selected(x: Node, axis: int, at: Index) -> Node:
    at = at + x.shape[axis] if at_most(at, -1) else at
    refuse(at_most(at, -1) or at_least(at - x.shape[axis], 0), "its index is out of range")
    return reshape(build.narrow(x, axis, extent(at), 1), x.shape[:axis] + x.shape[axis + 1 :])


@lowering("slice.Tensor")
def _slice(call: Call, x: Node, dim: int, start: Index | None, end: object, step: Index) -> Node:
    axis = axis_of(x, dim)
    return _sliced(x, axis, start, call.shape[axis], step)


@lowering("select.int")
def _select(call: Call, x: Node, dim: int, at: Index) -> Node:
    return _selected(x, axis_of(x, dim), at)


@lowering("split.Tensor", "split_with_sizes")
def _split(call: Call, x: Node, sizes: object, dim: int) -> list[Node]:
    axis = axis_of(x, dim)
    lengths = [shape[axis] for _, shape in call.results]
    starts = itertools.accumulate(lengths, initial=0)
    return [build.narrow(x, axis, extent(at), n) for n, at in zip(lengths, starts, strict=False)]


@lowering("unbind.int")
def _unbind(call: Call, x: Node, dim: int) -> list[Node]:
    return [_selected(x, axis_of(x, dim), at) for at in range(len(call.results))]


@lowering("flip")
def _flip(call: Call, x: Node, dims: Sequence[int]) -> Node:
    for dim in dims if x.rank and 0 not in x.shape else ():
        x = build.flip(x, axis_of(x, dim))
    return x


@lowering("slice_scatter")
def _slice_scatter(
    call: Call, base: Node, new: Node, dim: int, start: Index | None, end: object, step: Index
) -> Node:
    axis = axis_of(base, dim)
    refuse(new.rank != base.rank, "its source is broadcast")
    if base.op is ops.CONSTANT and repr(base.attribute) == "0.0" and step == 1:
        length = base.shape[axis]  # as in the gradient of a slice
        return padded(new, axis, _clamped(start, length, 0), length, 0)
    target = _sliced(build.place(base), axis, start, new.shape[axis], step)
    return build.update(base, target, build.cast(new, base.dtype))


@lowering("select_scatter")
def _select_scatter(call: Call, base: Node, new: Node, dim: int, at: Index) -> Node:
    target = _selected(build.place(base), axis_of(base, dim), at)
    return build.update(base, target, build.cast(new, base.dtype))


@lowering("cat")
def _cat(call: Call, pieces: Sequence[Node], dim: int) -> Node:
    pieces = [build.cast(x, call.dtype) for x in pieces if 0 not in x.shape]
    if len(pieces) < 2:
        return pieces[0] if pieces else constant(0, call.dtype)
    axis = axis_of(pieces[0], dim)
    starts = itertools.accumulate((x.shape[axis] for x in pieces[:-1]), initial=0)
    return Node(CAT, call.dtype, call.shape, (*pieces, *map(extent, starts)), axis)


def padded(x: Node, axis: int, before: Index, length: Index, fill: Operand) -> Node:
    """`length` elements along `axis`: those of `x` from `before` on, among `fill`."""
    if at_most(before, -1):
        x, before = build.narrow(x, axis, extent(-before), x.shape[axis] + before), 0
    if at_least(before + x.shape[axis] - length, 1):
        x = build.narrow(x, axis, extent(0), length - before)
    if x.shape[axis] == length:
        return x
    result = build.pad(x, axis, extent(before), length)
    if not isinstance(fill, Node) and repr(float(fill)) == "0.0":
        return result
    at = build.positions(result.shape, axis)
    is_inside = (at >= extent(before)) & (at < extent(before + x.shape[axis]))
    return build.where(is_inside, result, as_node(fill, x.dtype))


@lowering("constant_pad_nd")
def _constant_pad(call: Call, x: Node, widths: Sequence[Index], fill: Operand) -> Node:
    for axis, before, after in zip(range(x.rank)[::-1], widths[::2], widths[1::2], strict=False):
        is_cut_away = at_most(before + x.shape[axis], 0) or at_most(after + x.shape[axis], 0)
        refuse(is_cut_away, "it keeps nothing of its input")
        x = padded(x, axis, before, call.shape[axis], fill)
    return x
