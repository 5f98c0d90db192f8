"""The names that a custom kernel is written with. See docs/kernels.md.

A kernel's source is parsed and never run, so these functions serve editors and type checkers.
"""

from __future__ import annotations

from math import e, inf, nan, pi
from typing import Any, NoReturn

from aakaar.ir.dtypes import (
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
)

__all__ = [
    "abs",
    "atomic_add",
    "barrier",
    "bfloat16",
    "cast",
    "ceil",
    "cos",
    "e",
    "erf",
    "exp",
    "exp2",
    "float16",
    "float32",
    "float64",
    "floor",
    "get_bdim_x",
    "get_bdim_y",
    "get_bdim_z",
    "get_bid_x",
    "get_bid_y",
    "get_bid_z",
    "get_gdim_x",
    "get_gdim_y",
    "get_gdim_z",
    "get_global_id",
    "get_tid_x",
    "get_tid_y",
    "get_tid_z",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isinf",
    "isnan",
    "load",
    "log",
    "log2",
    "maximum",
    "minimum",
    "nan",
    "pi",
    "pow",
    "ptr",
    "rsqrt",
    "shared",
    "sigmoid",
    "sin",
    "sqrt",
    "store",
    "tan",
    "tanh",
    "trunc",
    "uint8",
]


def _refuse() -> NoReturn:
    raise RuntimeError(
        "aakaar.language: this has a meaning only inside a kernel; "
        "decorate the function with @aakaar.kernel"
    )


class ptr:
    """A tensor's elements in row-major order. `p[i]` is `load(p, i)`, and `len(p)` counts them."""

    def __getitem__(self, index: int) -> Any:
        _refuse()

    def __setitem__(self, index: int, value: float) -> None:
        _refuse()

    def __len__(self) -> int:
        _refuse()


def load(pointer: ptr, index: int) -> Any:
    """The element at `index`."""
    _refuse()


def store(value: float, pointer: ptr, index: int) -> None:
    """Cast `value` to the tensor's type, and put it at `index`."""
    _refuse()


def atomic_add(value: float, pointer: ptr, index: int) -> Any:
    """Add `value` to the element at `index` in one step, and return what was there."""
    _refuse()


def shared(size: int, dtype: DType = float32) -> ptr:
    """An array of zeros that the threads of a block share."""
    _refuse()


def barrier() -> None:
    """Wait for the block's other threads, after which their stores can be read."""
    _refuse()


def cast(value: float, dtype: DType) -> Any:
    """`value`, rounded or wrapped as a tensor of `dtype` would hold it."""
    _refuse()


def _position() -> int:
    """A thread's number, its block's, or how many there are of either, along one axis."""
    _refuse()


def _unary(x: float, /) -> Any:
    """The mathematical function of this name."""
    _refuse()


def _binary(x: float, y: float, /) -> Any:
    """The mathematical function of this name."""
    _refuse()


def _named(name: str, model: Any) -> Any:
    """A function of its own for each name, so that it can be recognized however it is imported."""
    function = type(model)(model.__code__, globals(), name)
    function.__qualname__, function.__annotations__ = name, model.__annotations__
    return function


get_global_id = _named("get_global_id", _position)
get_tid_x, get_tid_y, get_tid_z = (_named(f"get_tid_{axis}", _position) for axis in "xyz")
get_bid_x, get_bid_y, get_bid_z = (_named(f"get_bid_{axis}", _position) for axis in "xyz")
get_bdim_x, get_bdim_y, get_bdim_z = (_named(f"get_bdim_{axis}", _position) for axis in "xyz")
get_gdim_x, get_gdim_y, get_gdim_z = (_named(f"get_gdim_{axis}", _position) for axis in "xyz")
exp, exp2, log, log2 = (_named(name, _unary) for name in ("exp", "exp2", "log", "log2"))
sin, cos, tan, tanh = (_named(name, _unary) for name in ("sin", "cos", "tan", "tanh"))
sqrt, rsqrt, erf, sigmoid = (_named(name, _unary) for name in ("sqrt", "rsqrt", "erf", "sigmoid"))
floor, ceil, trunc, abs = (_named(name, _unary) for name in ("floor", "ceil", "trunc", "abs"))
isnan, isinf = (_named(name, _unary) for name in ("isnan", "isinf"))
pow, minimum, maximum = (_named(name, _binary) for name in ("pow", "minimum", "maximum"))


def __dir__() -> list[str]:
    return __all__
