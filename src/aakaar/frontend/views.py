"""Ops that alias their input. They copy nothing, and a write through one reaches all the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, overload

from aakaar.engine import cells
from aakaar.engine.pending import Pending
from aakaar.frontend import arguments, handle, layout, limits
from aakaar.frontend.capture import Descent, Dims, Step, View, alias, link_to, scalar, through
from aakaar.frontend.history import mode
from aakaar.ir import ops
from aakaar.ir.dtypes import int64
from aakaar.rules.creation import ARANGE

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor

Listed = Sequence[int] | None

LARGEST_FIXED_STEP = 8  # a slice's step beyond this is a kernel's argument, and not a constant
LONGEST_DESCENT = 256  # of a view that needs no gradient, so that `x = x[1:]` holds flat memory
_NOTHING = Pending(ops.INPUT, int64, (0,))
# An Enum's attributes are slow.
_SLICE, _PERMUTE, _GATHER, _WINDOW = ops.SLICE, ops.PERMUTE, ops.GATHER, ops.WINDOW


def view_of(tensor: Tensor) -> View:
    """What a further view of `tensor` starts from."""
    view = tensor._view
    if view is None:
        shape = tensor._node.shape
        return View(link_to(tensor), (), shape, layout.dense_strides(shape), 0)
    return (
        View(link_to(tensor), (), view.shape, view.strides, view.offset)
        if view.is_detached
        else view
    )


def rooted(tensor: Tensor) -> View:
    """`tensor` as a view of the tensor that owns the memory."""
    view = view_of(tensor)
    if (outer := view.source._view) is None:
        return view
    return View(outer.link, outer.steps + view.steps, *view[2:])


def is_permuted(tensor: Tensor) -> bool:
    view = tensor._view
    return view is not None and layout.is_permuted(view.shape, view.strides)


def detach(input: Tensor) -> Tensor:
    """An alias that has no gradient history."""
    return alias(_detached(input))


def unexpanded(tensor: Tensor) -> Tensor:
    """A detached alias that has each element of an expansion once."""
    return detach(tensor)[tuple(slice(None if step else 1) for step in stride(tensor))]


def _detached(tensor: Tensor) -> View:
    link, steps, shape, strides, offset, _, _ = rooted(tensor)
    return View(link, steps, shape, strides, offset, None, True)


def rebind(tensor: Tensor, data: Tensor) -> None:
    """Make `tensor` a detached alias of `data`. What aliased it before keeps its old memory."""
    stand_in = object.__new__(handle.Tensor)
    stand_in._view, stand_in._history = tensor._view, tensor._history
    if tensor._view is None:
        stand_in._node, tensor._node = tensor._node, _NOTHING
        cells.written.add(stand_in)
    link_to(tensor)[1].append(stand_in)
    tensor._successor = []
    tensor._view = relinked(_detached(stand_in if data is tensor else data))


def relinked(view: View) -> View:
    """Without the tensor that a stand-in has replaced, which by holding it would hold itself."""
    return View(link_to(view.source), *view[1:])


def finished(input: Tensor, view: View) -> Tensor:
    """A tensor for a view that was taken from `input`, and is a new one even if it took no step."""
    if view.descent is None or view is input._view:
        view = View(*view[:5], _descent(view, Step(ops.RESHAPE, view.shape)))
    tensor = alias(view)
    return detach(tensor) if not mode.enabled and view.source._history is not None else tensor


def _descent(view: View, step: Step) -> Descent:
    before = view.descent
    if before is None or (before[2] >= LONGEST_DESCENT and view.source._history is None):
        return None, step, 1
    return before, step, before[2] + 1


def steps_between(ancestor: Descent, descent: Descent | None) -> list[Step] | None:
    """How one view was taken from another, or None if it was not."""
    steps = []
    while descent is not None and descent[2] > ancestor[2]:
        descent, step, _ = descent
        steps.append(step)
    return steps[::-1] if descent is ancestor else None


def _extended(view: View, step: Step, strides: Dims, offset: int) -> View:
    """Add a step, merged if possible with an earlier one of its sort, to keep chains short."""
    steps = view.steps
    if not steps or steps[-1].op is not step.op or step.op is _GATHER or step.op is _WINDOW:
        steps = (*steps, step)
    elif step.op is _SLICE:
        steps = _with_slice(steps, step)
    elif step.op is _PERMUTE:
        order = tuple([steps[-1].attribute[axis] for axis in step.attribute])
        steps = (*steps[:-1], Step(_PERMUTE, step.shape, order))
    else:
        steps = (*steps[:-1], step)
    return View(view.link, steps, step.shape, strides, offset, _descent(view, step))


def _with_slice(steps: tuple[Step, ...], new: Step) -> tuple[Step, ...]:
    """Slices of different axes commute, so look back past them for one of the same axis."""
    axis, inner = new.attribute
    for number, old in reversed(list(enumerate(steps))):
        if old.op is not _SLICE:
            break
        if old.attribute[0] == axis:
            assert old.argument and new.argument
            outer = old.attribute[1]
            start = scalar(old.argument.data + outer * new.argument.data)
            merged = Step(ops.SLICE, old.shape, (axis, outer * inner), start)
            shortened = [
                step._replace(shape=(*step.shape[:axis], new.shape[axis], *step.shape[axis + 1 :]))
                for step in (merged, *steps[number + 1 :])
            ]
            return (*steps[:number], *shortened)
    return (*steps, new)


def sliced(view: View, axis: int, start: int, length: int, step: int = 1) -> View:
    """A slice of the whole axis is a step too, so that one that grows to fill it keeps its plan."""
    if length == view.shape[axis] <= 1 and step == 1:
        return view
    start = start if length else 0
    shape, strides = (*view.shape[:axis], length, *view.shape[axis + 1 :]), view.strides
    if step != 1:
        strides = (*strides[:axis], strides[axis] * step, *strides[axis + 1 :])
    step = step if length > 1 else 1
    if abs(step) <= LARGEST_FIXED_STEP:
        picking = Step(_SLICE, shape, (axis, step), scalar(start))
    else:
        device = view.source._device
        line = (length, *[1] * (len(shape) - axis - 1))
        operands = (scalar(start), scalar(step))
        positions = Pending(ARANGE, int64, line, operands, device=device)
        spread = Pending(ops.EXPAND, int64, shape, (positions,), device=device)
        picking = Step(ops.GATHER, shape, axis, spread)
    return _extended(view, picking, strides, view.offset + start * view.strides[axis])


def windowed(view: View, axis: int, size: int, step: int) -> View:
    """`axis` made into two: which window, and which of its `size` elements."""
    places, stride = (view.shape[axis] - size) // step + 1, view.strides[axis]
    shape = (*view.shape[:axis], places, size, *view.shape[axis + 1 :])
    strides = (*view.strides[:axis], step * stride, *view.strides[axis:])
    if not size:
        return reshaped(sliced(view, axis, 0, 0), shape, strides)
    cutting = Step(_WINDOW, shape, (axis, step if places > 1 else 1, 1))
    return _extended(view, cutting, strides, view.offset)


def reshaped(view: View, shape: Dims, strides: Dims) -> View:
    return (
        view
        if shape == view.shape
        else _extended(view, Step(ops.RESHAPE, shape), strides, view.offset)
    )


@layout.remembered
def _permutation(old: Dims, strides: Dims, order: Dims, may_reshape: bool) -> tuple[Step, Dims]:
    """One that moves only axes of 1 is a reshape, which costs the ops that read it less."""
    shape, strides = (tuple([dims[axis] for axis in order]) for dims in (old, strides))
    moved = [axis for axis in order if old[axis] != 1]
    if may_reshape and moved == sorted(moved):
        return Step(ops.RESHAPE, shape), strides
    return Step(ops.PERMUTE, shape, order), strides


def permuted(view: View, order: Dims) -> View:
    merges = bool(view.steps) and view.steps[-1].op is _PERMUTE
    return _extended(view, *_permutation(view.shape, view.strides, order, not merges), view.offset)


@layout.remembered
def _reshaping(name: str, old: Dims, strides: Dims, asked: Dims) -> tuple[Step, Dims | None]:
    """The step to the shape that is asked for, and its strides if it can be an alias."""
    shape, count, known = asked, math.prod(old), math.prod(n for n in asked if n != -1)
    if asked.count(-1) == 1 and known:
        shape = tuple(count // known if extent == -1 else extent for extent in asked)
    if math.prod(shape) != count or any(extent < 0 for extent in shape):
        raise RuntimeError(f"{name}: cannot make {old}, of {count} elements, into {asked}")
    limits.check_shape(name, shape)
    return Step(ops.RESHAPE, shape), layout.reshaped_strides(old, strides, shape)


def _alias_by(input: Tensor, old: View, step: Step, strides: Dims) -> Tensor:
    if step.shape != old.shape:
        return finished(input, _extended(old, step, strides, old.offset))
    is_same = strides == old.strides or 0 in old.shape  # those of axes of 1 are made afresh
    return finished(input, old if is_same else _extended(old, step, strides, old.offset))


def reshape(input: Tensor, *extents: int | Sequence[int], shape: Listed = None) -> Tensor:
    """An alias where the strides allow one, and otherwise a copy."""
    old, asked = view_of(input), arguments.integers("reshape", extents, shape)
    step, strides = _reshaping("reshape", old.shape, old.strides, asked)
    return through(input, [step]) if strides is None else _alias_by(input, old, step, strides)


def view(input: Tensor, *extents: int | Sequence[int], size: Listed = None) -> Tensor:
    old, asked = view_of(input), arguments.integers("view", extents, size)
    step, strides = _reshaping("view", old.shape, old.strides, asked)
    if strides is None:
        raise RuntimeError(
            f"view: {old.shape} with strides {old.strides} cannot be seen as {step.shape}; "
            "use reshape"
        )
    return _alias_by(input, old, step, strides)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other.shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = input._shape
    first, last = (arguments.axis("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if first == last and shape:
        return input
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def squeeze(input: Tensor, dim: arguments.Dim = None) -> Tensor:
    old = view_of(input)
    axes = arguments.axes("squeeze", dim, len(old.shape)) if dim not in ((), []) else ()
    kept = [axis for axis, extent in enumerate(old.shape) if extent != 1 or axis not in axes]
    shape, strides = (tuple(dims[axis] for axis in kept) for dims in (old.shape, old.strides))
    return finished(input, reshaped(old, shape, strides))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    old = view_of(input)
    shape, strides = list(old.shape), list(old.strides)
    axis = arguments.axis("unsqueeze", dim, len(shape) + 1)
    strides.insert(axis, shape[axis] * strides[axis] if axis < len(shape) else 1)
    shape.insert(axis, 1)
    limits.check_shape("unsqueeze", tuple(shape))
    return finished(input, reshaped(old, tuple(shape), tuple(strides)))


def permute(input: Tensor, *axes: int | Sequence[int], dims: Listed = None) -> Tensor:
    old, asked = view_of(input), arguments.integers("permute", axes, dims)
    rank = len(old.shape)
    order = tuple([arguments.axis("permute", dim, rank) for dim in asked])
    if sorted(order) != list(range(rank)):
        raise RuntimeError(f"permute: {asked} is not an order of the dimensions of {old.shape}")
    return finished(input, permuted(old, order))


def transpose(input: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    """Swap two dimensions: by default, the last two."""
    old = view_of(input)
    order = list(range(rank := len(old.shape)))
    a, b = arguments.axis("transpose", dim0, rank), arguments.axis("transpose", dim1, rank)
    if order:
        order[a], order[b] = b, a
    return finished(input, permuted(old, tuple(order)))


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, not {input.shape}; use transpose")
    return transpose(input, 0, -1)


@layout.remembered
def _expansion(old: Dims, strides: Dims, asked: Dims) -> tuple[Step, Dims]:
    had = (None,) * (len(asked) - len(old)) + old
    shape = tuple(n if m == -1 and n is not None else m for n, m in zip(had, asked, strict=False))
    if len(had) != len(asked) or any(
        m < 0 or n not in (None, 1, m) for n, m in zip(had, shape, strict=True)
    ):
        raise RuntimeError(f"expand: cannot expand {old} to {asked}")
    limits.check_shape("expand", shape)
    spread = list(layout.broadcast_strides(old, strides, shape))
    for axis in reversed(range(len(shape) - len(old)) if old else ()):
        if shape[axis] == 1:  # it is not expanded, and so is as `unsqueeze` would make it
            spread[axis] = shape[axis + 1] * spread[axis + 1]
    return Step(ops.EXPAND, shape), tuple(spread)


def expand(input: Tensor, *extents: int | Sequence[int], size: Listed = None) -> Tensor:
    old, asked = view_of(input), arguments.integers("expand", extents, size)
    return _alias_by(input, old, *_expansion(old.shape, old.strides, asked))


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, other.shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return expand(input, size)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    axis = arguments.axis("narrow", dim, input.ndim)
    start, length = arguments.integers("narrow", (start, length))
    extent = input._shape[axis] if input.ndim else -1
    first = start + extent if start < 0 else start
    if not 0 <= first <= extent:
        raise IndexError(f"narrow: start {start} is out of range for dim {dim} of {input.shape}")
    if not 0 <= length <= extent - first:
        raise RuntimeError(f"narrow: {length} from {start} overruns dim {dim} of {input.shape}")
    return finished(input, sliced(view_of(input), axis, first, length))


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
    strides = (input._view or view_of(input)).strides
    return strides if dim is None else strides[arguments.axis("stride", dim, len(strides))]


def storage_offset(input: Tensor) -> int:
    return view_of(input).offset
