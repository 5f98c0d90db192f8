"""Ops that rearrange elements into a new tensor."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aakaar.engine import budget, pending
from aakaar.engine.pending import Pending
from aakaar.frontend.core import arguments, eager, formats, gathering, handle, layout, views
from aakaar.frontend.core.capture import build, publish, record, scalar
from aakaar.frontend.core.history import History, mode
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.spelling import numpy_names
from aakaar.frontend.ops import creation, logic
from aakaar.frontend.ops.promotion import pointwise
from aakaar.ir import dtypes, ops
from aakaar.rules.writes import CAT

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["cat", "clone", "concat", "concatenate", "flip", "stack"]


def clone(input: Tensor) -> Tensor:
    """A copy that shares no memory with `input`, and through which gradients flow."""
    return pointwise("clone", ops.COPY, arguments.tensor_argument("clone", input).dtype, (input,))


def flip(input: Tensor, *axes: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """A copy with these dimensions reversed. `x[::-1]` is a view that does the same to one."""
    asked = arguments.integers("flip", axes if dims is None else (dims,))
    chosen = arguments.axes("flip", asked, input.ndim) if asked else ()
    return clone(
        input[tuple(slice(None, None, -1 if n in chosen else 1) for n in range(input.ndim))]
    )


def _pieces(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(
            f"{name}: expected a list or tuple of tensors, not {type(tensors).__name__}"
        )
    if not tensors:
        raise ValueError(f"{name}: expected at least one tensor")
    types = [arguments.tensor_argument(name, x).dtype for x in tensors]
    if len(distinct := set(types)) == 1:
        return list(tensors)
    dtype = functools.reduce(dtypes.promote, sorted(distinct, key=types.index))
    return [x if own is dtype else x.to(dtype) for x, own in zip(tensors, types, strict=True)]


@numpy_names
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension that they have, in their common type."""
    pieces = _pieces("cat", tensors)
    model = next((x._shape for x in pieces if x._shape != (0,)), (0,))
    if not model:
        raise RuntimeError("cat: cannot join tensors with no dimensions; use stack")
    axis, length = arguments.axis("cat", dim, len(model)), 0
    before, after = model[:axis], model[axis + 1 :]
    for number, piece in enumerate(pieces):
        if (shape := piece._shape) == (0,):  # this joins anything
            pieces[number] = piece.reshape(shape := (*before, 0, *after))
        if len(shape) != len(model) or shape[:axis] != before or shape[axis + 1 :] != after:
            raise RuntimeError(f"cat: cannot join {model} and {shape} along dim {dim}")
        length += shape[axis]
    result = _joined(pieces, (*before, length, *after), axis)
    return formats.channels_last_if(all(map(formats.is_channels_last, tensors)), result)


@numpy_names
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension, in their common type."""
    is_first = type(dim) is int and dim == 0 and isinstance(tensors, list | tuple) and tensors
    if is_first and (result := eager.stacked(tensors)) is not None:
        return result
    pieces = _pieces("stack", tensors)
    shape = pieces[0]._shape
    for piece in pieces:
        if piece._shape != shape:
            raise RuntimeError(f"stack: the shapes {pieces[0].shape} and {piece.shape} differ")
    axis = arguments.axis("stack", dim, len(shape) + 1)
    if axis == len(shape) >= 3:  # with one more axis, they may have their channels last
        return cat([piece.unsqueeze(axis) for piece in pieces], axis)
    if all(map(formats.is_channels_last, pieces)):
        return cat(pieces, axis).unflatten(axis, (len(pieces), shape[axis]))
    return _joined(pieces, (*shape[:axis], len(pieces), *shape[axis:]), axis)


def _joined(pieces: list[Tensor], shape: Dims, axis: int) -> Tensor:
    """The pieces of a stack lack the axis."""
    buffer, first = gathering.joined(pieces, shape, axis), pieces[0]
    if buffer is None:
        return publish(*_node_for(pieces, shape, axis))
    if mode.enabled and any(map(handle.requires_grad, pieces)):
        node, history = _node_for(pieces, shape, axis)
        node.settle(buffer)
    else:
        node, history = pending.computed(buffer, first.dtype, shape, first._device), None
    budget.watch_memory()
    return handle.wrap(node, history)


def _node_for(pieces: list[Tensor], shape: Dims, axis: int) -> tuple[Pending, History | None]:
    if len(pieces[0]._shape) < len(shape):
        pieces = [piece.unsqueeze(axis) for piece in pieces]
    starts = itertools.accumulate([piece._shape[axis] for piece in pieces[:-1]], initial=0)
    return build(CAT, pieces[0].dtype, shape, (*pieces, *map(scalar, starts)), axis)


def pad(input: Tensor, pad: Sequence[int], *, value: float | None = None) -> Tensor:
    """Add a constant before and after dimensions, the last first. A negative amount removes."""
    amounts = arguments.integers("pad", (pad,))
    result = padded(input, amounts, value)
    if not views.is_permuted(input):
        return result
    if any(amount > 0 for amount in amounts):
        return formats.like_image(result, input)
    return formats.laid_out(result, layout.kept_strides(result._shape, input.stride()))


def padded(input: Tensor, amounts: Sequence[int], value: float | None = None) -> Tensor:
    """As `pad`, and always row-major."""
    if len(amounts) % 2 or len(amounts) > 2 * arguments.tensor_argument("pad", input).ndim:
        raise RuntimeError(
            f"pad: {amounts} is not a pair for each of the last dimensions of {input.shape}"
        )
    starts = [scalar(max(before, 0)) for before in amounts[::2]]
    result = _among_zeros(input, amounts, starts)
    if value is None or (value == 0 and str(value) != "-0.0"):
        return result
    ones = creation.ones(input.shape, dtype=dtypes.bool_, device=input.device)
    return logic.masked_fill(result, ~_among_zeros(ones, amounts, starts), value)


def _among_zeros(input: Tensor, amounts: Sequence[int], starts: Sequence[Pending]) -> Tensor:
    """Two pads with the same `starts` share their guards."""
    result = input
    for axis, before, after, start in zip(
        reversed(range(input.ndim)), amounts[::2], amounts[1::2], starts, strict=False
    ):
        kept = input.shape[axis] + min(before, 0) + min(after, 0)
        if kept < 0:
            raise RuntimeError(f"pad: {amounts} removes more than all of {input.shape}")
        shape = (
            *result.shape[:axis],
            input.shape[axis] + before + after,
            *result.shape[axis + 1 :],
        )
        part = result if min(before, after) >= 0 else result.narrow(axis, max(-before, 0), kept)
        result = record(ops.PAD, input.dtype, shape, (part, start), axis)
    return record(ops.COPY, input.dtype, result.shape, (result,))


concat = concatenate = cat


class Methods:
    clone = clone
    flip = flip
