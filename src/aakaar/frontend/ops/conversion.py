"""Change a tensor's type or device, or take its values out to NumPy and Python."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.frontend.core import arguments, devices, elements, handle
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.history import mode
from aakaar.frontend.interop import sharing, transfers
from aakaar.frontend.ops.promotion import pointwise
from aakaar.ir import ops
from aakaar.ir.arrays import Array, from_storage, storage_type
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

_TYPED = (DType, type)  # such as float32, or Python's float
# For each of NumPy's scalars, Python's type, which is ten times as quick as its own `item`.
_NUMBERS = {kind.type: type(kind.type().item()) for kind in elements.TYPES.values()}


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
    """Convert or move: `to(dtype)`, `to(device)`, `to(device, dtype)` or `to(other_tensor)`.

    Returns the tensor itself if nothing has to change, unless `copy` is set. A move to another
    device computes the tensor now.
    """
    if type(device) is DType and dtype is None and not copy:  # the commonest
        return input if device is input.dtype else pointwise("to", ops.CAST, device, (input,))
    if isinstance(dtype, bool):  # `to(dtype, non_blocking, copy)`, which has no device
        copy = non_blocking or copy
    device, dtype = destination(device, dtype)
    dtype, result = arguments.dtype_argument("to", dtype, input.dtype), input
    if device is not None and (number := devices.resolve(device)) != input._device:
        result = transfers.moved(input, number)
    if dtype is not input.dtype:
        result = pointwise("to", ops.CAST, dtype, (result,))
    return input.clone() if copy and result is input else result


def cuda(input: Tensor, device: Device = None, non_blocking: bool = False) -> Tensor:
    """The tensor on a GPU: by default the one that it is on, or else the first."""
    if device is None and input.is_cuda:
        return input
    return to(input, devices.gpu(device))


def to_numpy(input: Tensor) -> Array:
    """A copy of the values, from any device. NumPy has no bfloat16, so that type gives float32."""
    return from_storage(transfers.to_host(input), input.dtype)


def _is_shared(input: Tensor, force: bool = False) -> bool:
    is_free = force or not (mode.enabled and input.requires_grad)
    return is_free and sharing.is_like_numpy(input) and sharing.can_be_lent(input)


def numpy(input: Tensor, *, force: bool = False) -> Array:
    """An array that shares the tensor's memory wherever PyTorch's would, and otherwise a copy.

    With `force`, a tensor that requires grad is shared too.
    """
    return sharing.lend(input) if _is_shared(input, force) else to_numpy(input)


def as_array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    """What `np.asarray` and `np.array` call."""
    is_alike = dtype is None or np.dtype(dtype) == storage_type(input.dtype)
    if not copy and is_alike and _is_shared(input):
        return sharing.lend(input)
    if copy is False:
        raise ValueError(
            "__array__: this needs a copy. NumPy can share a CPU tensor of the same type that does "
            "not require grad, is not bfloat16 and has no negative stride"
        )
    return np.asarray(to_numpy(input), dtype)


def tolist(input: Tensor) -> Any:
    """Compute the values now, and give them as nested lists, or with no dimensions as a number."""
    values = elements.read(input)
    return (to_numpy(input) if values is None else values).tolist()


def item(input: Tensor) -> Any:
    """Compute the only element now, and give it as a Python number."""
    values = elements.read(input)
    if as_number := _NUMBERS.get(type(values)):
        return as_number(values)
    if math.prod(input._shape) != 1:
        raise RuntimeError(f"item: a tensor of {input.shape} is not a single number")
    values = elements.read_pending(input) if values is None else values
    return (to_numpy(input) if values is None else values).item()


def describe(input: Tensor) -> str:
    values = np.array2string(to_numpy(input), prefix="Tensor(")
    return f"Tensor({values}, device={input.device})"
