"""Make tensors: from outside data, which is copied or shared, and from nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine.pending import CPU, placeholder
from aakaar.frontend.core import arguments, default_type, devices, formats, handle, layout, limits
from aakaar.frontend.core.capture import record, scalar
from aakaar.frontend.core.default_type import get_default_dtype
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.spelling import size_by_name
from aakaar.frontend.core.traced_scalar import TracedScalar, as_index
from aakaar.frontend.interop import exchange, intake, sharing, transfers
from aakaar.ir import dtypes, ops
from aakaar.ir.arrays import Array, storage_type, to_storage
from aakaar.ir.dtypes import DType, Number
from aakaar.rules.creation import ARANGE, FULL, LINSPACE

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "arange", "as_tensor", "empty", "empty_like", "eye", "from_numpy", "full", "full_like",
    "linspace", "ones", "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip

Extents = int | Sequence[int]  # one size, or a whole shape


def as_leaf(tensor: Tensor, requires_grad: bool) -> Tensor:
    return tensor.requires_grad_() if requires_grad else tensor


def _copied(name: str, data: object, dtype: DType | None, device: Device) -> Tensor:
    array, dtype = intake.read(name, data, dtype)
    return transfers.from_host_in_order(to_storage(array, dtype), dtype, devices.resolve(device))


def _traced_number(data: Any) -> tuple[Dims, Number] | None:
    """The shape and the number of data such as `[[position]]`, if `jit` is tracing that."""
    rank = 0
    while type(data) is list and len(data) == 1 and rank < limits.MOST_DIMENSIONS:
        data, rank = data[0], rank + 1
    is_traced = type(data) is TracedScalar and data.__class__ in (int, float)
    return ((1,) * rank, data) if is_traced else None


def tensor(
    data: Any, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A copy of `data`. Floats take the default type and ints int64; an array keeps its type."""
    dtype = (
        None if dtype is None else arguments.dtype_argument("tensor", dtype, get_default_dtype())
    )
    if (plain := intake.read_plain(data, dtype)) is not None:
        result = transfers.from_host(*plain, devices.resolve(device))
    elif isinstance(data, handle.Tensor):
        result = data.detach().to(device, dtype, copy=True)
    elif traced := _traced_number(data):
        result = _filled("tensor", *traced, dtype, device)
    elif exchange.is_foreign(data):
        result = exchange.take("tensor", data, device, copy=True).to(device, dtype)
    else:
        result = _copied("tensor", data, dtype, device)
    return as_leaf(result, requires_grad)


def _shared(name: str, array: Array, dtype: DType | None, device: Device) -> Tensor:
    """A tensor over the array's memory, if that holds what is wanted where it is wanted."""
    dtype = None if dtype is None else arguments.dtype_argument(name, dtype, get_default_dtype())
    is_wanted = devices.resolve(device) == CPU and (not dtype or array.dtype == storage_type(dtype))
    if is_wanted and (result := sharing.from_array(name, array)) is not None:
        return result
    return _copied(name, array, dtype, device)


def as_tensor(data: Any, dtype: DType | None = None, device: Device = None) -> Tensor:
    """`data` itself, or a tensor that shares its memory, unless it has to be converted or moved."""
    if isinstance(data, handle.Tensor):
        return data.to(device=device, dtype=dtype)
    if isinstance(data, np.ndarray):
        return _shared("as_tensor", data, dtype, device)
    if exchange.is_foreign(data):
        return exchange.take("as_tensor", data, device).to(device, dtype)
    return tensor(data, dtype=dtype, device=device)


def from_numpy(array: Array, requires_grad: bool = False, *, device: Device = None) -> Tensor:
    """A tensor that shares the array's memory. An array that PyTorch would refuse is copied."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(array).__name__}")
    if device is not None or (result := sharing.from_array("from_numpy", array)) is None:
        result = _shared("from_numpy", array, None, device)
    return result.requires_grad_() if requires_grad else result


def _filled(
    name: str, size: Sequence[Extents], value: Number, dtype: DType | None, device: Device
) -> Tensor:
    value = arguments.number(name, value)
    dtype = arguments.dtype_argument(name, dtype, default_type.number_type(value))
    limits.check_fits(name, value, dtype)
    filling = scalar(value, dtype, devices.resolve(device))
    return record(FULL, dtype, arguments.shape_argument(name, size), (filling,))


def full(
    size: Extents,
    fill_value: Number,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of `fill_value`, whose kind decides the type: bool, int64 or the default float."""
    return as_leaf(_filled("full", (size,), fill_value, dtype, device), requires_grad)


@size_by_name
def zeros(
    *size: Extents, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of 0s. The shape is given as `zeros(2, 3)` or `zeros((2, 3))`."""
    return as_leaf(_filled("zeros", size, 0.0, dtype, device), requires_grad)


@size_by_name
def ones(
    *size: Extents, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of 1s. The shape is given as `ones(2, 3)` or `ones((2, 3))`."""
    return as_leaf(_filled("ones", size, 1.0, dtype, device), requires_grad)


@size_by_name
def empty(
    *size: Extents, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A tensor to be overwritten. It holds zeros, which cost nothing unless they are read."""
    return as_leaf(_filled("empty", size, 0.0, dtype, device), requires_grad)


def _in_layout_of(model: Tensor, made: Tensor) -> Tensor:
    """A tensor of equal elements, laid out like `model`."""
    if (strides := formats.kept_strides(model)) is None:
        return made
    order = layout.order_of(strides)
    return formats.with_strides(made.reshape([model.shape[axis] for axis in order]), strides)


def _filled_as(
    name: str,
    model: Tensor,
    size: Sequence[Extents],
    value: Number,
    dtype: DType | None,
    device: Device,
) -> Tensor:
    """With the type and the device of `model`, unless others are given."""
    return _filled(name, size, value, dtype or model.dtype, device_or_that_of(model, device))


def device_or_that_of(model: Tensor, device: Device) -> Device:
    return model.device if device is None else device  # 0 names a GPU, so `or` will not do


def full_like(
    input: Tensor,
    fill_value: Number,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of `fill_value` with the shape, layout, type and device of `input`."""
    shape = arguments.tensor_argument("full_like", input).shape
    made = _filled_as("full_like", input, (shape,), fill_value, dtype, device)
    return as_leaf(_in_layout_of(input, made), requires_grad)


def zeros_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of 0s with the shape, layout, type and device of `input`."""
    return full_like(input, 0, dtype=dtype, device=device, requires_grad=requires_grad)


def ones_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of 1s with the shape, layout, type and device of `input`."""
    return full_like(input, 1, dtype=dtype, device=device, requires_grad=requires_grad)


empty_like = zeros_like


def arange(
    start: Number = 0,
    end: Number | None = None,
    step: Number = 1,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`start`, `start + step` and so on, short of `end`. A single number is the end."""
    counts_up = end is None and step == 1
    given = (0, start, step) if end is None else (start, end, step)
    start, end, step = numbers = [arguments.number("arange", value) for value in given]
    is_whole = not any(isinstance(value, float) for value in numbers)
    if step == 0 or not (is_whole or all(map(math.isfinite, numbers))) or (end - start) * step < 0:
        raise RuntimeError(f"arange: cannot go from {start} to {end} in steps of {step}")
    dtype = arguments.dtype_argument(
        "arange", dtype, dtypes.int64 if is_whole else get_default_dtype()
    )
    if dtype is dtypes.int64 and not is_whole:  # PyTorch drops the fractions before it counts
        return arange(int(start), int(end), int(step), device=device, requires_grad=requires_grad)
    count = -as_index((start - end) // step) if is_whole else math.ceil((end - start) / step)
    exact = dtypes.float64 if dtype.is_floating_point and not is_whole else dtypes.int64
    shape, where = limits.check_shape("arange", (count,)), devices.resolve(device)
    if counts_up and dtype is dtypes.int64:  # so a kernel knows that these are positions
        result = record(ops.COPY, dtype, shape, (placeholder(ops.IOTA, dtype, shape, where),))
    else:
        result = record(ARANGE, dtype, shape, (scalar(start, exact, where), scalar(step, exact)))
    return as_leaf(result, requires_grad)


def linspace(
    start: Number,
    end: Number,
    steps: int,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced values, with both ends."""
    shape: Dims = arguments.shape_argument("linspace", (steps,))
    dtype = arguments.dtype_argument("linspace", dtype, get_default_dtype())
    ends = [
        scalar(arguments.number("linspace", value), dtypes.float64, devices.resolve(device))
        for value in (start, end)
    ]
    return as_leaf(record(LINSPACE, dtype, shape, ends), requires_grad)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix of `n` rows and `m` columns, by default square, with 1s on its diagonal."""
    rows, columns = arguments.shape_argument("eye", (n, n if m is None else m))
    diagonal = arange(rows, device=device)[:, None] == arange(columns, device=device)
    dtype = arguments.dtype_argument("eye", dtype, get_default_dtype())
    return as_leaf(diagonal.to(dtype), requires_grad)


@size_by_name
def new_zeros(
    input: Tensor,
    *size: Extents,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of 0s, with this one's type and device."""
    made = _filled_as("new_zeros", input, size, 0, dtype, device)
    return as_leaf(made, requires_grad)


@size_by_name
def new_ones(
    input: Tensor,
    *size: Extents,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of 1s, with this one's type and device."""
    made = _filled_as("new_ones", input, size, 1, dtype, device)
    return as_leaf(made, requires_grad)


new_empty = new_zeros


def new_full(
    input: Tensor,
    size: Extents,
    fill_value: Number,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of `fill_value`, with this one's type and device."""
    made = _filled_as("new_full", input, (size,), fill_value, dtype, device)
    return as_leaf(made, requires_grad)


def new_tensor(
    input: Tensor,
    data: Any,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """A copy of `data`, with this tensor's type and device."""
    device = device_or_that_of(input, device)
    return tensor(data, dtype=dtype or input.dtype, device=device, requires_grad=requires_grad)


class Methods:
    new_zeros = new_zeros
    new_ones = new_ones
    new_empty = new_empty
    new_full = new_full
    new_tensor = new_tensor
