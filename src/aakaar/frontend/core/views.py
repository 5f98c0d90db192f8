"""Take a view a step further, and make it a tensor. The view ops are written in these terms."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, overload

from aakaar.engine import cells, pending
from aakaar.frontend.core import arguments, handle, layout
from aakaar.frontend.core.capture import scalar
from aakaar.frontend.core.handle import Step, View, ViewPath, alias, link_to, rooted, view_of
from aakaar.frontend.core.history import mode
from aakaar.frontend.core.layout import Dims
from aakaar.ir import ops
from aakaar.ir.dtypes import int64
from aakaar.ir.ops import slicing, window
from aakaar.rules.creation import ARANGE

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


LARGEST_FIXED_STEP = 8  # a slice's step beyond this is a kernel's argument, and not a constant
LONGEST_PATH = 256  # of a view that needs no gradient, so that `x = x[1:]` holds flat memory
_step = functools.partial(tuple.__new__, Step)  # twice as quick as the class
_NOTHING = pending.computed(None, int64, (0,))
# An Enum's attributes are slow.
_SLICE, _PERMUTE, _GATHER, _WINDOW = ops.SLICE, ops.PERMUTE, ops.GATHER, ops.WINDOW
_RESHAPE = ops.RESHAPE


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
    view = rooted(tensor)
    return View(view.link, view.steps, view.shape, view.strides, view.offset, None, True)


def rebind(tensor: Tensor, data: Tensor) -> None:
    """Make `tensor` a detached alias of `data`. What aliased it before keeps its old memory."""
    stand_in = object.__new__(handle.Tensor)
    stand_in._view, stand_in._history, stand_in._successor = tensor._view, tensor._history, None
    if tensor._view is None:
        stand_in._node, tensor._node = tensor._node, _NOTHING
        cells.written.add(stand_in)
    link_to(tensor)[1].append(stand_in)
    tensor._successor = []
    tensor._view = relinked(_detached(stand_in if data is tensor else data))


def relinked(view: View) -> View:
    """Without the tensor that a stand-in has replaced, which by holding it would hold itself."""
    return view._replace(link=link_to(view.source))


def finished(input: Tensor, view: View) -> Tensor:
    """A tensor for a view that was taken from `input`, and is a new one even if it took no step."""
    if view is input._view or (type(view) is View and view.path is None):
        path = _view_path(view, Step(ops.RESHAPE, view.shape))
        view = View(view.link, view.steps, view.shape, view.strides, view.offset, path)
    tensor = alias(view)
    return tensor if mode.enabled or view.source._history is None else detach(tensor)


def _view_path(view: View, step: Step) -> ViewPath:
    before = view.path
    if before is None or (before[2] >= LONGEST_PATH and view.source._history is None):
        return [None, step, 1]
    return [before, step, before[2] + 1]


def steps_between(ancestor: ViewPath, path: ViewPath | None) -> list[Step] | None:
    """How one view was taken from another, or None if it was not."""
    steps = []
    while path is not None and path[2] > ancestor[2]:
        path, step, _ = path
        steps.append(step)
    return steps[::-1] if path is ancestor else None


def extended(view: View, step: Step, strides: Dims, offset: int) -> View:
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
    return View(view.link, steps, step.shape, strides, offset, _view_path(view, step))


def _with_slice(steps: tuple[Step, ...], new: Step) -> tuple[Step, ...]:
    """Slices of different axes commute, so look back past them for one of the same axis."""
    axis, inner = new.attribute
    for number in reversed(range(len(steps))):
        if (old := steps[number]).op is not _SLICE:
            break
        if old.attribute.axis == axis:
            assert old.argument and new.argument
            outer = old.attribute.step
            start = scalar(old.argument.number + outer * new.argument.number)
            merged = Step(ops.SLICE, old.shape, slicing(axis, outer * inner), start)
            shortened = [
                step._replace(shape=(*step.shape[:axis], new.shape[axis], *step.shape[axis + 1 :]))
                for step in (merged, *steps[number + 1 :])
            ]
            return (*steps[:number], *shortened)
    return (*steps, new)


@layout.remembered
def _slice_layout(
    shape: Dims, strides: Dims, axis: int, length: int, step: int
) -> tuple[Dims, Dims]:
    if step != 1:
        strides = (*strides[:axis], strides[axis] * step, *strides[axis + 1 :])
    return (*shape[:axis], length, *shape[axis + 1 :]), strides


def sliced(view: View, axis: int, start: int, length: int, step: int = 1) -> View:
    """A slice of the whole axis is a step too, so that one that grows to fill it keeps its plan."""
    if length == view.shape[axis] <= 1 and step == 1:
        return view
    start = start if length else 0
    shape, strides = _slice_layout(view.shape, view.strides, axis, length, step)
    step = step if length > 1 else 1
    if -LARGEST_FIXED_STEP <= step <= LARGEST_FIXED_STEP:
        how = slicing(axis, int(step))  # whose cache must keep no traced size
        picking = _step((_SLICE, shape, how, scalar(start)))
    else:
        device = view.source._device
        line = (length, *[1] * (len(shape) - axis - 1))
        operands = (scalar(start), scalar(step))
        positions = pending.apply(ARANGE, int64, line, operands, device=device)
        spread = pending.apply(ops.EXPAND, int64, shape, (positions,))
        picking = Step(ops.GATHER, shape, axis, spread)
    return extended(view, picking, strides, view.offset + start * view.strides[axis])


def windowed(view: View, axis: int, size: int, step: int) -> View:
    """`axis` made into two: which window, and which of its `size` elements."""
    places, stride = (view.shape[axis] - size) // step + 1, view.strides[axis]
    shape = (*view.shape[:axis], places, size, *view.shape[axis + 1 :])
    strides = (*view.strides[:axis], step * stride, *view.strides[axis:])
    if not size:
        return reshaped(sliced(view, axis, 0, 0), shape, strides)
    cutting = Step(_WINDOW, shape, window(axis, int(step) if places > 1 else 1, 1))
    return extended(view, cutting, strides, view.offset)


def reshaped(view: View, shape: Dims, strides: Dims) -> View:
    return (
        view
        if shape == view.shape
        else extended(view, _step((_RESHAPE, shape, None, None)), strides, view.offset)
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
    return extended(view, *_permutation(view.shape, view.strides, order, not merges), view.offset)


@overload
def stride(input: Tensor) -> Dims: ...
@overload
def stride(input: Tensor, dim: int) -> int: ...
def stride(input: Tensor, dim: int | None = None) -> Dims | int:
    """The distance in elements between neighbours along each dimension, or along `dim`."""
    strides = (input._view or view_of(input)).strides
    return strides if dim is None else strides[arguments.axis("stride", dim, len(strides))]


def storage_offset(input: Tensor) -> int:
    """How far the first element is from the start of the memory that it views, in elements."""
    return view_of(input).offset
