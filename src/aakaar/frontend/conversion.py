"""Change a tensor's type or device, or take its values out to NumPy and Python."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine.execution import compute
from aakaar.frontend import arguments, devices, handle, views
from aakaar.frontend.devices import Device
from aakaar.frontend.promotion import pointwise
from aakaar.ir.arrays import Array, from_storage, storage_type
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor


def to(
    input: Tensor,
    device: Device | DType | Tensor = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """Take `to(dtype)`, `to(device)`, `to(device, dtype)` or `to(other_tensor)`.

    Returns the tensor itself if nothing has to change, unless `copy` is set.
    """
    if isinstance(device, DType):
        dtype = device
    elif isinstance(device, handle.Tensor):
        dtype = device.dtype
    else:
        devices.require("to", device)
        dtype = arguments.dtype_argument("to", dtype, input.dtype)
    if dtype is not input.dtype:
        return pointwise("to", Op.CAST, dtype, (input,))
    return input.clone() if copy else input


def numpy(input: Tensor) -> Array:
    """A copy of the values. NumPy has no bfloat16, so that type gives float32."""
    view = views.rooted(input)
    node = view.source._node  # this reference keeps other threads from overwriting the buffer
    if 0 in view.shape:
        stored = np.empty(view.shape, storage_type(node.dtype))
    else:
        compute([node])
        stored = node.data.array(storage_type(node.dtype), view.shape, view.strides, view.offset)
    return from_storage(stored.copy(), node.dtype)


def tolist(input: Tensor) -> Any:
    return numpy(input).tolist()


def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    if math.prod(input.shape) != 1:
        raise RuntimeError(f"item: a tensor of {input.shape} is not a single number")
    return numpy(input).item()


def describe(input: Tensor) -> str:
    values = np.array2string(numpy(input), prefix="Tensor(")
    return f"Tensor({values}, device={input.device})"
