"""Ops that alias their input. They copy nothing, and a write through one reaches all the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, overload

from aakaar.frontend import arguments, layout
from aakaar.frontend.capture import Dims, Step, View, alias, scalar, through
from aakaar.frontend.history import mode
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor


def view_of(tensor: Tensor) -> View:
    """What a further view of `tensor` starts from."""
    view = tensor._view
    if view is None:
        shape = tensor._node.shape
        return View(tensor, (), shape, layout.dense_strides(shape), 0)
    return View(tensor, (), view.shape, view.strides, view.offset) if view.is_detached else view


def rooted(tensor: Tensor) -> View:
    """`tensor` as a view of the tensor that owns the memory."""
    view = view_of(tensor)
    if (outer := view.source._view) is None:
        return view
    return view._replace(source=outer.source, steps=outer.steps + view.steps)


def detach(input: Tensor) -> Tensor:
    """An alias that has no gradient history."""
    return alias(rooted(input)._replace(is_detached=True))


def finished(view: View) -> Tensor:
    tensor = alias(view)
    return detach(tensor) if not mode.enabled and view.source._history is not None else tensor


def _extended(view: View, step: Step, strides: Dims, offset: int) -> View:
    """Add a step, merged with the last if it is of the same sort, so that chains stay short."""
    steps = view.steps
    if steps and steps[-1].op is step.op:
        last = steps[-1]
        if step.op is Op.PERMUTE:
            order = tuple(last.attribute[axis] for axis in step.attribute)
            steps, step = steps[:-1], step._replace(attribute=order)
        elif step.op is not Op.SLICE:
            steps = steps[:-1]
        elif last.argument and step.argument and last.attribute[0] == step.attribute[0]:
            (axis, outer), inner = last.attribute, step.attribute[1]
            start = scalar(last.argument.data + outer * step.argument.data)
            steps, step = steps[:-1], Step(Op.SLICE, step.shape, (axis, outer * inner), start)
    return View(view.source, (*steps, step), step.shape, strides, offset)


def sliced(view: View, axis: int, start: int, length: int, step: int = 1) -> View:
    shape, strides = list(view.shape), list(view.strides)
    if length == shape[axis] and step == 1:
        return view
    start = start if length else 0
    offset = view.offset + start * strides[axis]
    shape[axis] = length
    strides[axis] *= step
    along = (axis, step if length > 1 else 1)
    return _extended(
        view, Step(Op.SLICE, tuple(shape), along, scalar(start)), tuple(strides), offset
    )


def reshaped(view: View, shape: Dims, strides: Dims) -> View:
    return (
        view
        if shape == view.shape
        else _extended(view, Step(Op.RESHAPE, shape), strides, view.offset)
    )


def permuted(view: View, order: Dims) -> View:
    shape, strides = (tuple([dims[axis] for axis in order]) for dims in (view.shape, view.strides))
    return _extended(view, Step(Op.PERMUTE, shape, order), strides, view.offset)


def _resolved_shape(name: str, input: Tensor, sizes: Sequence[int | Sequence[int]]) -> Dims:
    asked, count = arguments.integers(name, sizes), math.prod(input.shape)
    shape, known = asked, math.prod(extent for extent in asked if extent != -1)
    if asked.count(-1) == 1 and known:
        shape = tuple(count // known if extent == -1 else extent for extent in asked)
    if math.prod(shape) != count or any(extent < 0 for extent in shape):
        raise RuntimeError(f"{name}: cannot make {input.shape}, of {count} elements, into {asked}")
    return shape


def reshape(input: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """An alias where the strides allow one, and otherwise a copy."""
    new, old = _resolved_shape("reshape", input, shape), view_of(input)
    strides = layout.reshaped_strides(old.shape, old.strides, new)
    if strides is None:
        return through(input, [Step(Op.RESHAPE, new)])
    return finished(reshaped(old, new, strides))


def view(input: Tensor, *shape: int | Sequence[int]) -> Tensor:
    new, old = _resolved_shape("view", input, shape), view_of(input)
    strides = layout.reshaped_strides(old.shape, old.strides, new)
    if strides is None:
        raise RuntimeError(
            f"view: {old.shape} with strides {old.strides} cannot be seen as {new}; use reshape"
        )
    return finished(reshaped(old, new, strides))


def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other.shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = input.shape
    first, last = (arguments.axis("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def squeeze(input: Tensor, dim: arguments.Dim = None) -> Tensor:
    old = view_of(input)
    axes = arguments.axes("squeeze", dim, len(old.shape)) if dim not in ((), []) else ()
    kept = [axis for axis, extent in enumerate(old.shape) if extent != 1 or axis not in axes]
    shape, strides = (tuple(dims[axis] for axis in kept) for dims in (old.shape, old.strides))
    return finished(reshaped(old, shape, strides))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    old = view_of(input)
    shape, strides = list(old.shape), list(old.strides)
    axis = arguments.axis("unsqueeze", dim, len(shape) + 1)
    strides.insert(axis, shape[axis] * strides[axis] if axis < len(shape) else 1)
    shape.insert(axis, 1)
    return finished(reshaped(old, tuple(shape), tuple(strides)))


def permute(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    asked, rank = arguments.integers("permute", dims), input.ndim
    order = tuple(arguments.axis("permute", dim, rank) for dim in asked)
    if sorted(order) != list(range(rank)):
        raise RuntimeError(f"permute: {asked} is not an order of the dimensions of {input.shape}")
    return finished(permuted(view_of(input), order))


def transpose(input: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    """Swap two dimensions: by default, the last two."""
    order = list(range(input.ndim))
    a, b = (arguments.axis("transpose", dim, len(order)) for dim in (dim0, dim1))
    if order:
        order[a], order[b] = b, a
    return finished(permuted(view_of(input), tuple(order)))


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, not {input.shape}; use transpose")
    return transpose(input, 0, -1)


def expand(input: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    old, asked = view_of(input), arguments.integers("expand", sizes)
    had = (None,) * (len(asked) - len(old.shape)) + old.shape
    shape = tuple(n if m == -1 and n is not None else m for n, m in zip(had, asked, strict=False))
    if len(had) != len(asked) or any(
        m < 0 or n not in (None, 1, m) for n, m in zip(had, shape, strict=True)
    ):
        raise RuntimeError(f"expand: cannot expand {old.shape} to {asked}")
    if shape == old.shape:
        return finished(old)
    strides = layout.broadcast_strides(old.shape, old.strides, shape)
    return finished(_extended(old, Step(Op.EXPAND, shape), strides, old.offset))


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, other.shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return expand(input, size)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    axis = arguments.axis("narrow", dim, input.ndim)
    start, length = arguments.integers("narrow", (start, length))
    extent = input.shape[axis] if input.shape else -1
    first = start + extent if start < 0 else start
    if not 0 <= first <= extent:
        raise IndexError(f"narrow: start {start} is out of range for dim {dim} of {input.shape}")
    if not 0 <= length <= extent - first:
        raise RuntimeError(f"narrow: {length} from {start} overruns dim {dim} of {input.shape}")
    return finished(sliced(view_of(input), axis, first, length))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    axis = arguments.axis("select", dim, input.ndim)
    return input[(slice(None),) * axis + (arguments.integer("select", index),)]


def is_contiguous(input: Tensor) -> bool:
    return input._view is None or layout.is_dense(input._view.shape, input._view.strides)


def contiguous(input: Tensor) -> Tensor:
    return input if is_contiguous(input) else through(input, ())


@overload
def stride(input: Tensor) -> Dims: ...
@overload
def stride(input: Tensor, dim: int) -> int: ...
def stride(input: Tensor, dim: int | None = None) -> Dims | int:
    strides = view_of(input).strides
    return strides if dim is None else strides[arguments.axis("stride", dim, len(strides))]


def storage_offset(input: Tensor) -> int:
    return view_of(input).offset
