"""The type of new floating-point tensors, and of Python's floats among integers."""

from __future__ import annotations

from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType, Number

_default = dtypes.float32


def get_default_dtype() -> DType:
    """The type of new floating-point tensors: float32, until `set_default_dtype` changes it."""
    return _default


def set_default_dtype(d: DType) -> None:
    """Set the type of new floating-point tensors, for every thread.

    Tensors that exist, computed or not, keep their types.
    """
    global _default
    if not isinstance(d, DType) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: expected a floating-point type, not {d!r}")
    _default = d


def number_type(value: Number) -> DType:
    if isinstance(value, float):
        return get_default_dtype()
    return dtypes.bool_ if isinstance(value, bool) else dtypes.int64
