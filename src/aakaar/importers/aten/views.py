"""Views, and the ops that only copy, or write through one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from aakaar.importers.aten.registry import (
    Call,
    Operand,
    are_equal,
    as_node,
    axis_of,
    gradient_of,
    lowering,
    refuse,
)
from aakaar.ir import build, ops
from aakaar.ir.build import extent, reshape
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import Index, ceil_divide, product
from aakaar.ir.sizes import at_least, at_most, fixed

MOST_OVERLAPS = 16  # of windows, as each is a term of their gradient


@lowering("alias", "detach", "clone", "lift_fresh", "lift_fresh_copy", "_to_copy", "expand")
@lowering("contiguous", "prims::convert_element_type")
def _same(call: Call, x: Node, *_: object) -> Node:
    return x


@lowering("copy")
def _copy(call: Call, old: Node, new: Operand, *_: object) -> Node:
    return as_node(new, old.dtype)


@lowering("view", "_unsafe_view", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
def _reshape(call: Call, x: Node, *_: object) -> Node:
    return reshape(x, call.shape)


@lowering("prims::broadcast_in_dim")
def _broadcast(call: Call, x: Node, shape: object, axes: Sequence[int]) -> Node:
    own = dict(zip(axes, x.shape, strict=True))
    return reshape(x, tuple(own.get(axis, 1) for axis in range(len(call.shape))))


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


def _through(base: Node, target: Node, new: Node) -> Node:
    refuse(not are_equal(new.shape, target.shape), "its source does not fit")
    return build.update(base, target, build.cast(new, base.dtype))


@lowering("slice_scatter")
def _slice_scatter(
    call: Call, base: Node, new: Node, dim: int, start: Index | None, end: Index | None, step: Index
) -> Node:
    axis = axis_of(base, dim)
    length = base.shape[axis]
    reach = _clamped(end, length, length) - _clamped(start, length, 0)
    count = 0 if at_most(reach, 0) else ceil_divide(reach, fixed(step))
    refuse(new.rank != base.rank or not are_equal((new.shape[axis],), (count,)), "it does not fit")
    written = _through(base, _sliced(build.place(base), axis, start, new.shape[axis], step), new)
    if base.op is ops.CONSTANT and repr(base.attribute) == "0.0" and step == 1:
        return padded(new, axis, _clamped(start, length, 0), length, 0)  # a slice's gradient
    return written


@lowering("select_scatter")
def _select_scatter(call: Call, base: Node, new: Node, dim: int, at: Index) -> Node:
    target = _selected(build.place(base), axis_of(base, dim), at)
    return _through(base, target, new)


def _diagonal_of(x: Node, offset: int, first: int, second: int, length: Index) -> Node:
    """Every step along it passes one row and one column."""
    pair = axis_of(x, first), axis_of(x, second)
    x = build.permute(x, [*(axis for axis in range(x.rank) if axis not in pair), *pair])
    *batch, rows, columns = x.shape
    start = 0 if length == 0 else offset if offset >= 0 else -offset * columns
    flat = reshape(x, (*batch, rows * columns))
    return build.narrow(flat, len(batch), extent(start), length, fixed(columns) + 1)


@lowering("diagonal")
def _diagonal(call: Call, x: Node, offset: int, first: int, second: int) -> Node:
    return _diagonal_of(x, offset, first, second, call.shape[-1])


@lowering("diagonal_scatter")
def _diagonal_scatter(call: Call, base: Node, new: Node, offset: int, *dims: int) -> Node:
    target = _diagonal_of(build.place(base), offset, dims[0], dims[1], new.shape[-1])
    return _through(base, target, new)


@lowering("as_strided")
def _as_strided(
    call: Call, x: Node, shape: Sequence[Index], strides: Sequence[Index], offset: Index | None
) -> Node:
    """Only as a reshape, as when PyTorch restrides a global pool's result or its gradient."""
    moving = [axis for axis, length in enumerate(shape) if length != 1]
    found = (*(strides[axis] for axis in moving), product(shape), offset or 0)
    dense = (*(product(shape[axis + 1 :]) for axis in moving), x.size, 0)
    refuse(not (call.reads_plain_memory() and are_equal(found, dense)), "it is no mere reshape")
    return reshape(x, tuple(shape))


@lowering("as_strided_scatter")
def _as_strided_scatter(call: Call, base: Node, new: Node, *layout: Any) -> Node:
    refuse(not are_equal(new.shape, _as_strided(call, base, *layout).shape), "it does not fit")
    return reshape(new, base.shape)


@lowering("unfold")
def _unfold(call: Call, x: Node, dim: int, size: int, step: int) -> Node:
    refuse(not x.rank or 0 in x.shape or size == 0, "its input has no axis, or is empty")
    axis = axis_of(x, dim)
    windows = build.window(x, axis, (x.shape[axis] - size) // step + 1, size, step, 1)
    return build.permute(windows, [*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


@lowering("unfold_backward")
def _unfold_backward(call: Call, grad: Node, shape: object, dim: int, size: int, step: int) -> Node:
    refuse(size > MOST_OVERLAPS * step, "its windows overlap too much")
    x = constant(0, call.dtype, call.shape)
    return gradient_of(lambda y: _unfold(call, y, dim, size, step), x, grad)


@lowering("repeat")
def _repeat(call: Call, x: Node, counts: Sequence[Index]) -> Node:
    shape = (1,) * (len(counts) - x.rank) + x.shape
    apart = reshape(x, tuple(n for extent in shape for n in (1, extent)))
    copies = tuple(n for pair in zip(counts, shape, strict=True) for n in pair)
    return reshape(build.expand(apart, copies), call.shape)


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
