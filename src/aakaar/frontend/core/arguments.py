"""Check and normalize the arguments that many ops share. Each error starts with the op's name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.frontend.core import handle, limits
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.traced_scalar import as_index, pinned
from aakaar.ir.dtypes import DType, Number, bool_, float64, int64

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

Dim = int | Sequence[int] | None
_PYTHON_TYPES: dict[type, DType] = {bool: bool_, int: int64, float: float64}


def type_name(value: object) -> str:
    """For an error. Another library's Tensor is told from ours."""
    kind = type(value)
    is_namesake = kind.__name__ in ("Tensor", "Parameter") and not isinstance(value, handle.Tensor)
    return f"{kind.__module__}.{kind.__name__}" if is_namesake else kind.__name__


def tensor_argument(name: str, value: object) -> Tensor:
    if not isinstance(value, handle.Tensor):
        raise TypeError(f"{name}: expected a Tensor, not {type_name(value)}")
    return value


def floating(name: str, value: object) -> Tensor:
    tensor = tensor_argument(name, value)
    if not tensor.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point tensor, not {tensor.dtype.name}")
    return tensor


def mask(name: str, value: object) -> Tensor:
    tensor = tensor_argument(name, value)
    if tensor.dtype is not bool_:
        raise RuntimeError(f"{name}: the condition or mask must be bool, not {tensor.dtype.name}")
    return tensor


def dtype_argument(name: str, dtype: object, default: DType) -> DType:
    if dtype is None:
        return default
    if not isinstance(dtype, DType):
        if isinstance(dtype, type) and dtype in _PYTHON_TYPES:
            return _PYTHON_TYPES[dtype]
        raise TypeError(f"{name}: dtype must be one such as aakaar.float32, not {dtype!r}")
    return dtype


def number(name: str, value: object) -> Number:
    """A Python number, from one of Python's or NumPy's, or from a tensor with no dimensions."""
    if type(value) is float:
        return value
    if isinstance(value, np.generic) or (isinstance(value, handle.Tensor) and not value.shape):
        value = float(value) if isinstance(value, np.longdouble) else value.item()
    if not isinstance(value, int | float):
        raise TypeError(f"{name}: expected a number, not {type_name(value)}")
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
        raise OverflowError(f"{name}: {value} does not fit in 64 bits")
    return value


def integer(name: str, value: Any) -> int:
    try:
        return as_index(value)
    except TypeError:
        raise TypeError(f"{name}: expected an integer, not {type(value).__name__}") from None


def integers(name: str, values: Sequence[Any], by_keyword: Sequence[Any] | None = None) -> Dims:
    """Accept `f(2, 3)`, `f((2, 3))` and `f(shape=(2, 3))`."""
    if by_keyword is not None:
        if values:
            raise TypeError(f"{name}: got {values} by position, and {by_keyword} by keyword too")
        values = (by_keyword,)
    if len(values) == 1 and isinstance(values[0], tuple | list):
        values = values[0]
    return tuple([value if type(value) is int else integer(name, value) for value in values])


def shape_argument(name: str, values: Sequence[Any]) -> Dims:
    shape = integers(name, values)
    if shape and min(shape) < 0:
        raise RuntimeError(f"{name}: the shape {shape} has a negative size")
    return limits.check_shape(name, shape)


def axis(name: str, dim: int, rank: int) -> int:
    """A tensor with no dimensions accepts 0 and -1, as in PyTorch."""
    dim, count = dim if type(dim) is int else pinned(integer(name, dim)), rank or 1
    if not -count <= dim < count:
        raise IndexError(f"{name}: dim {dim} is out of range: expected {-count} to {count - 1}")
    return dim % count


def axes(name: str, dim: Dim, rank: int) -> Dims:
    """Sorted axes. None, or an empty list, means all."""
    if dim is None:
        return tuple(range(rank))
    if type(dim) is int and rank:
        return (axis(name, dim, rank),)
    dims = dim if isinstance(dim, tuple | list) else (dim,)
    found = sorted([axis(name, d, rank) for d in dims])
    if len(set(found)) != len(found):
        raise RuntimeError(f"{name}: dim {dim} names a dimension more than once")
    return tuple(found if found and rank else range(rank))


def broadcast(name: str, a: Dims, b: Dims) -> Dims:
    if a == b or not b:
        return a
    longer, shorter = (a, b) if len(a) >= len(b) else (b, a)
    shape = list(longer)
    for position, extent in enumerate(shorter, len(longer) - len(shorter)):
        if shape[position] == 1:
            shape[position] = extent
            limits.check_shape(name, tuple(shape))
        elif extent != 1 and extent != shape[position]:
            raise RuntimeError(
                f"{name}: cannot broadcast {a} with {b}: "
                f"sizes {shape[position]} and {extent} differ"
            )
    return tuple(shape)


def refuse(name: str, **arguments: object) -> None:
    """Refuse, by name, any of these PyTorch arguments that is set."""
    for argument, value in arguments.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"{name}: the argument {argument} is not supported")
