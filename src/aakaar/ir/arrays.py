"""How each element type is held in a NumPy array. NumPy has no bfloat16, so its bits are kept."""

from __future__ import annotations

import contextvars
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Array = np.ndarray[Any, np.dtype[Any]]

_STORAGE_TYPES = {
    dtype: np.dtype("uint16" if dtype is dtypes.bfloat16 else dtype.name) for dtype in dtypes.ALL
}
STORED_AS = {kind: dtype for dtype, kind in _STORAGE_TYPES.items() if dtype is not dtypes.bfloat16}

# `quiet.copy().run(f)` keeps NumPy from warning, in a tenth of the time that `errstate` takes.
quiet = contextvars.Context()
quiet.run(np.seterr, all="ignore")


def storage_type(dtype: DType) -> np.dtype[Any]:
    return _STORAGE_TYPES[dtype]


def to_storage(array: ArrayLike, dtype: DType) -> Array:
    """Convert numbers to `dtype`. The result is `array` itself if that needs no change.

    Floats round to the nearest even, and reach a half type through float32, as in PyTorch.
    Floats become integers by truncation to int64, and integers wrap.
    """
    values = np.asarray(array)
    if dtype is not dtypes.bfloat16 and values.dtype == storage_type(dtype):
        return values
    return quiet.copy().run(_converted, values, dtype)


def _converted(values: Array, dtype: DType) -> Array:
    if dtype.is_half:
        values = values.astype(np.float32, copy=False)
    elif not dtype.is_floating_point and dtype is not dtypes.bool_ and values.dtype.kind == "f":
        values = values.astype(np.int64)
    if dtype is dtypes.bfloat16:
        return _round_to_bfloat16(values)
    return values.astype(storage_type(dtype))


def from_storage(array: Array, dtype: DType) -> Array:
    """The numbers that a stored array stands for: bfloat16 widens to float32."""
    if dtype is not dtypes.bfloat16:
        return array
    return np.asarray(array.astype(np.uint32) << 16).view(np.float32)


def _round_to_bfloat16(values: Array) -> Array:
    bits = values.view(np.uint32)
    upper = bits >> 16
    rounded = (bits + 0x7FFF + (upper & 1)) >> 16
    # Rounding would turn a NaN into infinity or zero if its payload is all low bits or all ones.
    return np.where(np.isnan(values), upper | 0x40, rounded).astype(np.uint16)
