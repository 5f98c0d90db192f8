"""PyTorch's older ways to make a tensor: `Tensor(2, 3)`, `LongTensor(data)` and `x.new(...)`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.frontend.core import handle
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.sizes import Size
from aakaar.frontend.ops import conversion, creation
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "BoolTensor", "ByteTensor", "DoubleTensor", "FloatTensor", "HalfTensor", "IntTensor",
    "LongTensor",
]  # fmt: skip

_OLD_NAMES = {
    dtypes.bool_: "Bool",
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
}


def construct(name: str, given: tuple[Any, ...], dtype: DType, device: Device) -> Tensor:
    """Integers, or a shape, are the sizes of a tensor to be filled. A sequence is data.

    `Tensor(x)` is an alias of `x`, whatever its type.
    """
    first = given[0] if given else 0
    if len(given) > 1 or isinstance(first, int | np.integer | Size):
        return creation.empty(*(given or (0,)), dtype=dtype, device=device)
    if isinstance(first, float | np.floating):
        raise TypeError(f"{name}: expected sizes or a sequence; for a number, use aakaar.tensor")
    if isinstance(first, handle.Tensor):
        return first if name == "Tensor" else first.to(device, dtype)
    return creation.as_tensor(first, dtype, device)


def new(input: Tensor, *given: Any, device: Device = None) -> Tensor:
    """A tensor of this one's type and device: zeros of the sizes given, or the data given."""
    return construct("new", given, input.dtype, input.device if device is None else device)


class TensorType(type):
    """A class that stands for the CPU tensors of one type, and makes them."""

    dtype: DType

    def __call__(cls, *given: Any) -> Tensor:
        return construct(cls.__name__, given, cls.dtype, "cpu")

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, handle.Tensor) and x.dtype is cls.dtype and not x.is_cuda


def to_type(
    input: Tensor, dtype: DType | TensorType | str | None = None, non_blocking: bool = False
) -> Any:
    """Convert to a type, or to one of PyTorch's names for one. With no type, give that name."""
    if dtype is None:
        return f"torch.{'cuda.' * input.is_cuda}{_OLD_NAMES[input.dtype]}Tensor"
    if isinstance(dtype, TensorType):
        return conversion.to(input, "cpu", dtype.dtype)
    if isinstance(dtype, str):
        for kind, name in _OLD_NAMES.items():
            if dtype == f"torch.{name}Tensor":
                return conversion.to(input, "cpu", kind)
            if dtype == f"torch.cuda.{name}Tensor":
                return input.cuda().to(kind)
        raise ValueError(f"type: expected a name such as 'torch.FloatTensor', not {dtype!r}")
    return conversion.to(input, dtype=dtype)


def _tensor_type(dtype: DType) -> TensorType:
    doc = f"A CPU tensor of {dtype.name}: zeros of the sizes given, or the data given."
    return TensorType(f"{_OLD_NAMES[dtype]}Tensor", (), {"dtype": dtype, "__doc__": doc})


BoolTensor = _tensor_type(dtypes.bool_)
ByteTensor = _tensor_type(dtypes.uint8)
IntTensor = _tensor_type(dtypes.int32)
LongTensor = _tensor_type(dtypes.int64)
HalfTensor = _tensor_type(dtypes.float16)
FloatTensor = _tensor_type(dtypes.float32)
DoubleTensor = _tensor_type(dtypes.float64)


class Methods:
    new = new
