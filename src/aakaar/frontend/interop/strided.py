"""Make tensors again from their values and from where they lay in one storage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from aakaar.engine.pending import CPU
from aakaar.frontend.core import handle, layout, views
from aakaar.frontend.core.handle import Step, View, alias
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.interop import transfers
from aakaar.ir import ops
from aakaar.ir.arrays import Array, storage_type
from aakaar.ir.dtypes import DType
from aakaar.runtime.borrowed import Borrowed

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

WIDE_GAPS = 1 << 18  # bytes of a storage that no part covers, past which filling them costs more


def bounds(shape: Dims, strides: Dims, offset: int) -> tuple[int, int]:
    """The first location that a tensor covers, and one past the last."""
    if 0 in shape:
        return 0, 0
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    back, on = sum(min(x, 0) for x in reaches), sum(max(x, 0) for x in reaches)
    return offset + back, offset + on + 1


class Part(NamedTuple):
    """One tensor of a storage. Its values are in storage form, and the rest is in elements."""

    values: Array
    shape: Dims  # that of `values`, which along an axis of stride 0 may have just one
    strides: Dims
    offset: int

    @property
    def bounds(self) -> tuple[int, int]:
        return bounds(self.shape, self.strides, self.offset)

    def is_all_of(self, shape: Dims) -> bool:
        is_in_order = self.strides == layout.dense_strides(shape) and not self.offset
        return is_in_order and self.shape == shape


def rebuilt(parts: Sequence[Part], dtype: DType, device: int) -> list[Tensor]:
    """A tensor for each part, over one new storage. Where no part lies, that holds zeros."""
    size = max(part.bounds[1] for part in parts)
    wholes = (x for x in parts if x.values.size == size and x.is_all_of(x.values.shape))
    if whole := next(wholes, None):
        owner = transfers.from_host(whole.values, dtype, device)
    elif device == CPU and (size - sum(x.values.size for x in parts)) * dtype.itemsize > WIDE_GAPS:
        owner = _paged(parts, size, dtype)
    else:
        memory = np.zeros(size, storage_type(dtype))
        for part in parts:
            _put(part, memory)
        owner = transfers.from_host(memory, dtype, device)
    return [owner if part is whole else part_of(owner, part) for part in parts]


def part_of(owner: Tensor, part: Part) -> Tensor:
    """A detached alias of the elements of `owner` that lie where `part` does."""
    return alias(_detached_view(handle.view_of(owner), part))


def _paged(parts: Sequence[Part], size: int, dtype: DType) -> Tensor:
    """A storage that takes memory only where a part lies, so that a dataset's row costs a row."""
    import mmap

    try:
        pages = mmap.mmap(-1, nbytes := size * dtype.itemsize, access=mmap.ACCESS_COPY)
    except OSError:
        raise MemoryError(f"cannot allocate {nbytes:,} bytes for a tensor") from None
    memory = np.frombuffer(pages, storage_type(dtype))
    for part in parts:
        _put(part, memory)
    return transfers.adopted(Borrowed(memory, nbytes), dtype, (size,), CPU)


def _put(part: Part, memory: Array) -> None:
    if part.values.size:
        shape, width = part.values.shape, memory.itemsize
        steps = [width * stride * (n > 1) for n, stride in zip(shape, part.strides, strict=True)]
        np.ndarray(shape, memory.dtype, memory, part.offset * width, steps)[...] = part.values


def _detached_view(whole: View, part: Part) -> View:
    view = whole
    if not part.is_all_of(whole.shape):
        view = views.reshaped(whole, (math.prod(whole.shape),), (1,))
        if (length := part.bounds[1] - part.bounds[0]) < view.shape[0]:
            view = views.sliced(view, 0, part.bounds[0], length)
        view = _spread(view, part) if length else views.reshaped(view, part.shape, part.strides)
    return View(view.link, view.steps, part.shape, part.strides, part.offset, is_detached=True)


def _spread(view: View, part: Part) -> View:
    """From the run of memory that a part spans, cut one axis at a time, widest stride first.

    Only the steps of the result mean anything. They are a reshape wherever the part is dense.
    """
    shape, strides = part.shape, part.strides
    moving = [axis for axis, extent in enumerate(shape) if extent > 1 and strides[axis]]
    order = sorted(moving, key=lambda axis: -abs(strides[axis]))
    for place, axis in enumerate(order):
        extent, stride = shape[axis], abs(strides[axis])
        inner = view.shape[place] - (extent - 1) * stride  # the span of the axes that remain
        cut = (*view.shape[:place], extent, inner)
        if inner == stride:
            view = views.reshaped(view, cut, layout.dense_strides(cut))
        else:
            view = views.windowed(view, place, inner, stride)
    view = views.reshaped(view, view.shape[:-1], view.strides[:-1])
    if order != moving:
        view = views.permuted(view, tuple(map(order.index, moving)))
    for place, axis in enumerate(moving):
        if strides[axis] < 0:
            view = views.sliced(view, place, shape[axis] - 1, shape[axis], -1)
    distinct = tuple(extent if axis in moving else 1 for axis, extent in enumerate(shape))
    view = views.reshaped(view, distinct, strides)
    return (
        view if distinct == shape else view._replace(steps=(*view.steps, Step(ops.EXPAND, shape)))
    )
