"""Give a result the strides that PyTorch's has on the CPU: its memory format.

They decide whether a later `reshape` aliases and a `view` is refused. Every buffer is row-major, so
a result in another order is a permuted view of one, and the compiler fuses the copy that makes it.
These functions take a result that nobody else holds, and return it if it is laid out as asked.
Throughout, None stands for row-major strides.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aakaar.frontend.core import handle, layout, views
from aakaar.frontend.core.capture import through
from aakaar.frontend.core.handle import View
from aakaar.frontend.core.layout import Dims
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


def in_order(tensor: Tensor, order: Dims) -> Tensor:
    """A view with these axes, which are counted as if the tensor were broadcast to as many."""
    if not (rank := len(tensor._shape)):
        return tensor
    aligned = tensor if rank == len(order) else tensor[(None,) * (len(order) - rank)]
    return views.finished(aligned, views.permuted(handle.view_of(aligned), order))


def with_strides(dense: Tensor, strides: Dims) -> Tensor:
    """The view with `strides` of a tensor whose axes are in their order in memory."""
    view = views.permuted(handle.view_of(dense), layout.inverse(layout.order_of(strides)))
    view = View(view.link, view.steps, view.shape, strides, view.offset, view.path)
    return views.finished(dense, view)


def laid_out(result: Tensor, strides: Dims | None) -> Tensor:
    if strides is None:
        return row_major(result)
    if views.stride(result) == strides:
        return result
    return with_strides(through(in_order(result, layout.order_of(strides)), ()), strides)


def row_major(result: Tensor) -> Tensor:
    """Unlike `contiguous`, it leaves no sign of channels last in the strides of axes of 1."""
    return through(result, ()) if views.is_permuted(result) else result


def kept_strides(model: Tensor) -> Dims | None:
    """Those of a clone."""
    view = model._view
    return None if view is None else layout.kept_strides(view.shape, view.strides)


def like(result: Tensor, model: Tensor) -> Tensor:
    """Laid out as a clone of `model`, which has its shape."""
    return laid_out(result, kept_strides(model))


def elementwise_strides(
    shape: Dims, operands: Sequence[object], common: DType | None = None
) -> Dims | None:
    """Those of an elementwise op's result. An operand that is not a tensor is a number.

    One that is not of the `common` type is copied first, which fills it out if it is expanded.
    """
    layouts: list[tuple[Dims, Dims]] = []
    for x in operands:
        if not isinstance(x, handle.Tensor):
            layouts.append(((), ()))
        elif common is None or x.dtype is common:
            layouts.append((x._shape, views.stride(x)))
        else:
            layouts.append((x._shape, kept_strides(x) or layout.dense_strides(x._shape)))
    return layout.elementwise_strides(shape, tuple(layouts))


def as_one_op(result: Tensor, *operands: object) -> Tensor:
    """For a formula of several ops: laid out as by one elementwise op on `operands`."""
    tensors = [x for x in operands if isinstance(x, handle.Tensor)]
    if not any(map(views.is_permuted, tensors)):
        return row_major(result)
    common = functools.reduce(dtypes.promote, [x.dtype for x in tensors if x._shape], result.dtype)
    return laid_out(result, elementwise_strides(result._shape, operands, common))


def is_channels_last(tensor: Tensor) -> bool:
    view = tensor._view
    return view is not None and layout.is_channels_last(view.shape, view.strides)


def channels_last_if(condition: bool, result: Tensor) -> Tensor:
    return laid_out(result, layout.channels_last_strides(result._shape) if condition else None)


def like_image(result: Tensor, image: Tensor) -> Tensor:
    """With the channels last if those of `image` are, and otherwise row-major."""
    return channels_last_if(is_channels_last(image), result)


def is_channels_last_line(tensor: Tensor) -> bool:
    """PyTorch convolves and pools a batch of lines as images that are one pixel high."""
    if (view := tensor._view) is None:
        return False
    (*outer, length), (*strides, step) = view.shape, view.strides
    return layout.is_channels_last((*outer, 1, length), (*strides, length * step, step))


def channels_last_line_if(condition: bool, result: Tensor) -> Tensor:
    if condition:
        return channels_last_if(True, result.unsqueeze(2)).squeeze(2)
    return row_major(result)
