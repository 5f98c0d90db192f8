"""The largest shape of a tensor, and the range and precision of each type."""

from __future__ import annotations

import math

from aakaar.frontend.core.default_type import get_default_dtype
from aakaar.ir import dtypes
from aakaar.ir.dtypes import Category, DType, Number

MOST_DIMENSIONS = 64  # as in NumPy, through which values come and go
MOST_ELEMENTS = (1 << 60) - 1  # so that an offset in bytes fits a signed 64-bit integer
_MANTISSA_BITS = {dtypes.bfloat16: 7, dtypes.float16: 10, dtypes.float32: 23, dtypes.float64: 52}


def check_shape(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return `shape` if a tensor can have it. An empty tensor's strides must fit too."""
    if len(shape) > MOST_DIMENSIONS:
        raise RuntimeError(
            f"{name}: a tensor has at most {MOST_DIMENSIONS} dimensions, not {len(shape)}"
        )
    if math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise RuntimeError(f"{name}: {shape} is too large: a tensor has fewer than 2**60 elements")
    return shape


class finfo:
    """The limits of a floating-point type: `bits`, `eps`, `min`, `max`, `tiny`, `resolution`."""

    def __init__(self, type: DType | None = None) -> None:
        type = get_default_dtype() if type is None else type
        if type not in _MANTISSA_BITS:
            raise TypeError(f"finfo: expected a floating-point type, not {type!r}; use iinfo")
        self.dtype, self.bits, mantissa = type.name, 8 * type.itemsize, _MANTISSA_BITS[type]
        bias = (1 << self.bits - mantissa - 2) - 1
        self.eps = math.ldexp(1, -mantissa)
        self.max = math.ldexp(2 - self.eps, bias)
        self.min = -self.max
        self.tiny = self.smallest_normal = math.ldexp(1, 1 - bias)
        self.resolution = 10.0 ** -int(mantissa * math.log10(2))

    def __repr__(self) -> str:
        return f"finfo(eps={self.eps:g}, max={self.max:g}, tiny={self.tiny:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer type: `bits`, `min` and `max`."""

    def __init__(self, type: DType) -> None:
        if not isinstance(type, DType) or type.category is not dtypes.Category.INTEGER:
            raise TypeError(f"iinfo: expected an integer type, not {type!r}; use finfo")
        self.dtype, self.bits = type.name, 8 * type.itemsize
        self.min, self.max = map(int, dtypes.limits(type))

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"


def check_fits(name: str, value: Number, dtype: DType) -> None:
    if dtype.category is Category.INTEGER:
        low, high = dtypes.limits(dtype)
        if not (low if dtype.is_signed else -high) <= value <= high:
            raise RuntimeError(f"{name}: {value} cannot be stored as {dtype.name} without overflow")
