"""Change a tensor's type or device, or take its values out to NumPy and Python."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.frontend import arguments, devices, handle, transfers
from aakaar.frontend.devices import Device
from aakaar.frontend.promotion import pointwise
from aakaar.ir.arrays import Array, from_storage
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor

_TYPED = (DType, type)  # such as float32, or Python's float


def destination(first: Device | DType | Tensor, dtype: DType | None) -> tuple[Device, DType | None]:
    """The device and the type that the first two arguments of `to` name."""
    dtype = None if isinstance(dtype, bool) else dtype  # `non_blocking`, after a type
    if not isinstance(first, _TYPED) and not isinstance(first, handle.Tensor):
        return first, dtype
    device, kind = (
        (first.device, first.dtype) if isinstance(first, handle.Tensor) else (None, first)
    )
    if dtype not in (None, kind):
        raise TypeError(f"to: the first argument gives the type {kind}, but dtype is {dtype}")
    return device, kind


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
    if isinstance(dtype, bool):  # `to(dtype, non_blocking, copy)`, which has no device
        copy = non_blocking or copy
    device, dtype = destination(device, dtype)
    dtype, result = arguments.dtype_argument("to", dtype, input.dtype), input
    if device is not None and (number := devices.resolve(device)) != input._device:
        result = transfers.moved(input, number)
    if dtype is not input.dtype:
        result = pointwise("to", Op.CAST, dtype, (result,))
    return input.clone() if copy and result is input else result


def cuda(input: Tensor, device: Device = None, non_blocking: bool = False) -> Tensor:
    """The tensor on a GPU: by default the one that it is on, or else the first."""
    if device is None and input.is_cuda:
        return input
    return to(input, devices.gpu(device))


def numpy(input: Tensor, *, force: bool = True) -> Array:
    """A copy of the values. NumPy has no bfloat16, so that type gives float32.

    It works on any device and with any history, so `force` has nothing to turn on.
    """
    return from_storage(transfers.to_host(input), input.dtype)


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
