"""Read and write elements by position: `x[...]`, gather and scatter."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine.pending import CPU, Pending
from aakaar.frontend.core import (
    arguments,
    capture,
    checks,
    devices,
    eager,
    eager_writes,
    formats,
    handle,
    layout,
    limits,
    views,
    writes,
)
from aakaar.frontend.core.capture import current, publish, through
from aakaar.frontend.core.handle import Step, View, alias, owner_of, replay
from aakaar.frontend.core.history import mode
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.picking import pick
from aakaar.frontend.core.traced_scalar import as_index
from aakaar.frontend.ops import creation, dynamic_shape, inplace
from aakaar.ir import dtypes, ops

if TYPE_CHECKING:
    from aakaar.frontend.ops.promotion import Operand
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["gather", "index_select", "scatter", "scatter_add"]


_NOT_POSITIONS = (list, tuple, range, np.ndarray, slice, NoneType, EllipsisType)
_DATA = (bool, np.bool_, list, tuple, range, np.ndarray)
_INTEGER = dtypes.Category.INTEGER
_BASIC = frozenset({int, slice, NoneType, EllipsisType})


def _item(item: Any) -> Any:
    if type(item) in _BASIC:
        return item
    if not isinstance(item, handle.Tensor) and isinstance(item, _DATA):
        item = creation.tensor(item)
        item = item if item.numel() else item.long()
    if isinstance(item, handle.Tensor):
        node = owner_of(item)._node
        is_number = node.dtype.category is _INTEGER and not item._shape and not node.level
        return item.item() if is_number else item
    if not hasattr(item, "__index__"):
        raise IndexError(f"index: expected integers, slices, None, ... or tensors, not {item!r}")
    return as_index(item)


def _items(key: Any) -> Sequence[Any]:
    """An item for each dimension. PyTorch takes some short lists as tuples."""
    if isinstance(key, list) and len(key) < 32:
        return key if any(isinstance(i, (handle.Tensor, *_NOT_POSITIONS)) for i in key) else (key,)
    return key if isinstance(key, tuple) else (key,)


def _clamped(given: Any, size: int, low: int, high: int) -> int:
    position = given if type(given) is int else as_index(given)
    return max(position + size, low) if position < 0 else high if position > high else position


def _span(item: slice, size: int) -> tuple[int, int, int]:
    """Its start, length and step. `slice.indices` would tie a recording of `jit` to these sizes."""
    if not (step := 1 if item.step is None else operator.index(item.step)):
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, stop = (low, high) if step > 0 else (high, low)
    start = start if item.start is None else _clamped(item.start, size, low, high)
    stop = stop if item.stop is None else _clamped(item.stop, size, low, high)
    length = stop - start if step == 1 else -((start - stop) // step)
    return start, length if length > 0 else 0, step


def _sliced(view: View, axis: int, item: slice) -> View:
    if item.start is item.stop is None and item.step in (None, 1):
        return view
    return views.sliced(view, axis, *_span(item, view.shape[axis]))


def _parse(input: Tensor, key: Any) -> tuple[View, dict[int, Tensor]]:
    """What the numbers, slices and Nones select, and the index tensors by its axes."""
    if type(key) is slice and input._shape:  # these two are the commonest
        return _sliced(handle.view_of(input), 0, key), {}
    is_positions = isinstance(key, handle.Tensor) and key._shape and key.dtype is dtypes.int64
    if is_positions and input._shape and key._device == input._device:
        return handle.view_of(input), {0: key}
    items, extra = key if type(key) is tuple else _items(key), 0
    if not _BASIC.issuperset(map(type, items)):
        items = list(map(_item, items))
        flags = [i for i in items if isinstance(i, handle.Tensor) and i.dtype is dtypes.bool_]
        extra = sum(mask.ndim - 1 for mask in flags)
    kinds = list(map(type, items))
    view, ellipses = handle.view_of(input), kinds.count(EllipsisType)
    rank = len(view.shape)
    skipped = rank - (len(items) + extra - kinds.count(NoneType) - ellipses)
    if skipped < 0:
        raise IndexError(f"index: too many indices for a tensor of {view.shape}")
    if ellipses > 1:
        raise IndexError("index: only one ... is allowed")
    axis, tensors = 0, {}
    kept: list[int | None] = []
    for item in items:
        if type(item) is slice:
            view = _sliced(view, axis, item)
            kept.append(axis)
            axis += 1
        elif isinstance(item, int):
            size = view.shape[axis]
            if not -size <= item < size:
                raise IndexError(f"index: {item} is out of range for dim {axis} of {input.shape}")
            view, axis = views.sliced(view, axis, item % size, 1), axis + 1
        elif item is None:
            kept.append(None)
        else:
            count = skipped
            if item is not Ellipsis:
                is_behind = item._device == CPU != input._device
                tensors[len(kept)] = item.to(input.device) if is_behind else item
                count = item.ndim if item.dtype is dtypes.bool_ else 1
                if count == 0:  # True or False picks from a new dimension of 1
                    tensors[len(kept)] = tensors[len(kept)].reshape(1)
                    kept.append(None)
            kept += range(axis, axis + count)
            axis += count
    if len(kept) != axis or None in kept:
        view = views.reshaped(
            view, *_keeping(view.shape, view.strides, (*kept, *range(axis, rank)))
        )
    return view, tensors


@layout.remembered
def _keeping(shape: Dims, strides: Dims, axes: tuple[int | None, ...]) -> tuple[Dims, Dims]:
    """The shape and strides of these axes, of which None is a new one."""
    extents, steps, after = tuple(1 if n is None else shape[n] for n in axes), [], 1
    for extent, axis in zip(reversed(extents), reversed(axes), strict=True):
        steps.append(after if axis is None else strides[axis])
        after = extent * steps[-1]
    return limits.check_shape("index", extents), tuple(reversed(steps))


def _gathering(name: str, input: Tensor, axis: int, positions: Tensor) -> Step:
    if positions._device != input._device:
        raise devices.mismatch(name, input._device, positions._device)
    return Step(ops.GATHER, positions._shape, axis, current(positions)[0])


def coordinates(input: Tensor, axis: int) -> Tensor:
    """Each element's position along `axis`, in a shape that broadcasts to the input's."""
    line = creation.arange(input.shape[axis], device=input.device)
    return line.view(input.shape[axis], *[1] * (input.ndim - axis - 1))


def picked(input: Tensor, axis: int, positions: Tensor) -> Tensor:
    """A gather with no check, for int64 positions that are in range whatever the values."""
    return through(input, [_gathering("gather", input, axis, positions)])


def _without_masks(name: str, shape: Dims, tensors: dict[int, Tensor]) -> dict[int, Tensor]:
    """Replace each mask by the coordinates where it is true."""
    found = {}
    for axis, index in tensors.items():
        if index.dtype is not dtypes.bool_:
            found[axis] = index
        elif index.shape != shape[axis : axis + index.ndim]:
            raise IndexError(f"{name}: a mask of {index.shape} does not match {shape}")
        else:
            found.update(enumerate(dynamic_shape.nonzero(index, as_tuple=True), axis))
    return found


def tensor_steps(
    name: str, input: Tensor, tensors: dict[int, Tensor], wraps: bool = True
) -> list[Step]:
    """Index with tensors as NumPy does, by one gather along the indexed axes, merged."""
    tensors = _without_masks(name, shape := input._shape, tensors)
    steps, axes = [], list(tensors)
    picked = tensors[axes[0]]._shape
    for axis in axes[1:]:
        try:
            picked = arguments.broadcast(name, picked, tensors[axis]._shape)
        except RuntimeError as error:
            raise IndexError(str(error)) from None
    flat, *rest = [checks.in_range(name, tensors[axis], shape[axis], wraps) for axis in axes]
    for axis, positions in zip(axes[1:], rest, strict=True):
        flat = flat * shape[axis] + positions
    before: Dims = shape[: axes[0]]
    after: Dims = shape[axes[-1] + 1 :]
    if axes[-1] - axes[0] >= len(axes):  # axes that are apart go to the front
        order = (*axes, *(axis for axis in range(len(shape)) if axis not in tensors))
        steps.append(Step(ops.PERMUTE, tuple(shape[axis] for axis in order), order))
        before, after = (), steps[0].shape[len(axes) :]
    count = math.prod(picked)
    positions = flat
    if before or after or len(picked) != 1:
        line = Step(ops.RESHAPE, (count, *[1] * len(after)))
        spread = Step(ops.EXPAND, (*before, count, *after))
        positions = handle.wrap(replay([line, spread], current(flat)[0], None)[0])
    if len(axes) > 1:
        steps.append(Step(ops.RESHAPE, (*before, math.prod(shape[axis] for axis in axes), *after)))
    steps.append(_gathering(name, input, len(before), positions))
    return steps if len(picked) == 1 else [*steps, Step(ops.RESHAPE, (*before, *picked, *after))]


def getitem(input: Tensor, key: Any) -> Tensor:
    if (element := pick(input, key)) is not None:
        return alias(element) if mode.enabled else views.finished(input, element)
    if type(key) is list and (rows := eager.gathered(input, key)) is not None:
        return rows
    view, tensors = _parse(input, key)
    if not tensors:
        return views.finished(input, view)
    is_whole = input._view is None and not view.steps
    part = input if is_whole else views.finished(input, view)
    tensors = _without_masks("index", part._shape, tensors)
    result = through(part, tensor_steps("index", part, tensors))
    if views.is_permuted(part) or any(map(views.is_permuted, tensors.values())):
        return formats.laid_out(result, _indexed_strides(part, tensors, result._shape))
    return result


def _indexed_strides(input: Tensor, tensors: dict[int, Tensor], shape: Dims) -> Dims | None:
    """The result follows the input along the axes that it keeps, and the indices along theirs."""
    first, *_ = axes = list(tensors)
    kept = [stride for axis, stride in enumerate(input.stride()) if axis not in tensors]
    start = first if axes[-1] - first < len(axes) else 0
    end = start + len(shape) - len(kept)
    operands = [(*kept[:start], *[0] * (end - start), *kept[start:])]
    for index in tensors.values():
        spread = index.expand(shape[start:end])
        aligned = spread.view(*[1] * start, *spread._shape, *[1] * (len(shape) - end))
        operands.append(layout.broadcast_strides(aligned._shape, aligned.stride(), shape))
    return layout.following(shape, tuple(operands))


def _is_same_place(view: View, tensor: Tensor) -> bool:
    """Whether the two alias element for element and, if it matters, share their history."""
    other = tensor._view
    if view.offset != (0 if other is None else other.offset) or view.shape != tensor._shape:
        return False
    other = handle.view_of(tensor)
    if view.source is other.source:
        return view.strides == other.strides
    is_shared = not mode.enabled and owner_of(view.source) is owner_of(tensor)
    return is_shared and view.strides == other.strides


def setitem(input: Tensor, key: Any, value: Operand) -> None:
    element = pick(input, key)
    if element is not None and eager_writes.assign(element, value):
        return
    if type(key) is list and eager_writes.scatter(input, key, value):
        return
    view, tensors = (element, {}) if element else _parse(input, key)
    if not tensors and isinstance(value, handle.Tensor) and _is_same_place(view, value):
        return  # `x[i] += 1` ends by assigning x[i] to itself
    part = views.finished(input, view)
    if isinstance(value, list | tuple):
        value = creation.tensor(value, dtype=input.dtype)
    if not tensors:
        if part._shape and not getattr(value, "shape", ()):
            part.fill_(value)
        else:
            writes.write("index", part, inplace.fitted("index", value, part, part._shape))
        return
    [(axis, mask), *others] = tensors.items()
    if mask.dtype is dtypes.bool_ and not others and math.prod(getattr(value, "shape", ())) == 1:
        if mask.shape != part.shape[axis : axis + mask.ndim]:
            raise IndexError(f"index: a mask of {mask.shape} does not match {input.shape}")
        spread = mask[(..., *[None] * (part.ndim - axis - mask.ndim))]
        part.masked_fill_(spread, value.reshape(()) if hasattr(value, "reshape") else value)
        return
    steps = tensor_steps("index", part, tensors)
    writes.write("index", part, inplace.fitted("index", value, part, steps[-1].shape), steps)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """A copy of the slices along `dim` that the vector `index` names, none of them negative."""
    axis = arguments.axis("index_select", dim, input.ndim)
    if arguments.tensor_argument("index_select", index).ndim > 1:
        raise IndexError(f"index_select: the index must be a vector, not {index.shape}")
    if index.dtype is dtypes.bool_:
        raise IndexError("index_select: the index must be int64 or int32, not bool")
    if not input.shape:
        return index_select(input.reshape(1), 0, index).reshape(())
    return through(input, tensor_steps("index_select", input, {axis: index.reshape(-1)}, False))


def _along_steps(name: str, input: Tensor, dim: int, index: Tensor) -> list[Step]:
    """The steps to the elements that gather reads and scatter writes."""
    shape = arguments.tensor_argument(name, input).shape or (1,)
    asked = arguments.tensor_argument(name, index).shape or (1,)
    axis = arguments.axis(name, dim, len(shape))
    if len(asked) != len(shape) or any(asked[n] > shape[n] for n in range(len(shape)) if n != axis):
        raise RuntimeError(
            f"{name}: an index of {index.shape} does not fit {input.shape}: it needs as many "
            f"dimensions, and may be larger only along dim {dim}"
        )
    positions = checks.in_range(name, index, shape[axis], error=RuntimeError)
    if input._shape and index._shape:
        return [_gathering(name, input, axis, positions)]
    return [
        Step(ops.RESHAPE, shape),
        _gathering(name, input, axis, positions.reshape(asked)),
        Step(ops.RESHAPE, index.shape),
    ]


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The elements that `index` names along `dim`: for dim 0, `input[index[i, j], j]` at `i, j`."""
    return through(input, _along_steps("gather", input, dim, index))


def _source(name: str, input: Tensor, index: Tensor, src: object) -> Tensor | Pending:
    if not isinstance(src, handle.Tensor):
        return inplace.fitted(name, src, input, ())
    if src.dtype is not input.dtype:
        raise RuntimeError(f"{name}: the types {input.dtype.name} and {src.dtype.name} differ")
    if src.ndim != index.ndim or any(n > m for n, m in zip(index.shape, src.shape, strict=True)):
        raise RuntimeError(
            f"{name}: an index of {index.shape} does not fit a source of {src.shape}"
        )
    return src[tuple(slice(extent) for extent in index.shape)]


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
) -> Tensor:
    """A copy with `src` or `value` put where `gather` would read: for dim 0, `[index[i, j], j]`."""
    steps, given = _along_steps("scatter", input, dim, index), value if src is None else src
    return publish(*capture.updated(input, steps, _source("scatter", input, index, given)))


def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
) -> Tensor:
    """As `scatter`, stored in this tensor."""
    steps, given = _along_steps("scatter_", input, dim, index), value if src is None else src
    return writes.write("scatter_", input, _source("scatter_", input, index, given), steps)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy with `src` added where `scatter` would put it. Repeated indices accumulate."""
    steps = _along_steps("scatter_add", input, dim, index)
    addends = _source("scatter_add", input, index, arguments.tensor_argument("scatter_add", src))
    assert isinstance(addends, handle.Tensor)
    wide = dtypes.computed_as(input.dtype)  # a half would stop growing after a few hundred addends
    return publish(*capture.updated(input.to(wide), steps, addends.to(wide), True)).to(input.dtype)


def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """As `scatter_add`, stored in this tensor."""
    if input.dtype.is_half:
        return writes.write("scatter_add_", input, scatter_add(input, dim, index, src))
    steps = _along_steps("scatter_add_", input, dim, index)
    addends = _source("scatter_add_", input, index, src)
    return writes.write("scatter_add_", input, addends, steps, add=True)


class Methods:
    gather = gather
    scatter, scatter_ = scatter, scatter_
    scatter_add, scatter_add_ = scatter_add, scatter_add_
    index_select = index_select
