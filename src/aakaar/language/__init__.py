"""The names that a custom kernel is written with. See docs/kernels.md.

A kernel's source is parsed and never run, so these functions serve editors and type checkers.
"""

from __future__ import annotations

from math import e, inf, nan, pi
from typing import Any, NoReturn

from aakaar.ir import dtypes
from aakaar.ir.dtypes import bfloat16, float16, float32, float64, int8, int16, int32, int64, uint8

__all__ = ["atomic_add", "barrier", "cast", "get_global_id", "load", "ptr", "shared", "store"]
__all__ += ["get_bid_x", "get_bid_y", "get_bid_z", "get_tid_x", "get_tid_y", "get_tid_z"]
__all__ += ["get_bdim_x", "get_bdim_y", "get_bdim_z", "get_gdim_x", "get_gdim_y", "get_gdim_z"]
__all__ += ["bfloat16", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"]
__all__ += ["e", "inf", "nan", "pi"]
__all__ += ["abs", "ceil", "floor", "isinf", "isnan", "maximum", "minimum", "trunc"]
__all__ += ["cos", "erf", "exp", "exp2", "log", "log2", "sigmoid", "sin", "tan", "tanh"]
__all__ += ["pow", "rsqrt", "sqrt"]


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


def shared(size: int, dtype: dtypes.DType = float32) -> ptr:
    """An array of zeros that the threads of a block share."""
    _refuse()


def barrier() -> None:
    """Wait for the block's other threads, after which their stores can be read."""
    _refuse()


def cast(value: float, dtype: dtypes.DType) -> Any:
    """`value`, rounded or wrapped as a tensor of `dtype` would hold it."""
    _refuse()


def _position() -> int:
    _refuse()


def _unary(x: float, /) -> Any:
    _refuse()


def _binary(x: float, y: float, /) -> Any:
    _refuse()


def _named(name: str, model: Any, doc: str) -> Any:
    """A function of its own for each name, so that it can be recognized however it is imported."""
    function = type(model)(model.__code__, globals(), name)
    function.__qualname__, function.__annotations__ = name, model.__annotations__
    function.__doc__ = doc
    return function


def _per_axis(name: str, doc: str) -> list[Any]:
    return [_named(f"{name}_{axis}", _position, f"{doc}, along {axis}.") for axis in "xyz"]


get_global_id = _named("get_global_id", _position, "`get_bid_x() * get_bdim_x() + get_tid_x()`.")
get_tid_x, get_tid_y, get_tid_z = _per_axis("get_tid", "This thread's number in its block")
get_bid_x, get_bid_y, get_bid_z = _per_axis("get_bid", "This block's number in the grid")
get_bdim_x, get_bdim_y, get_bdim_z = _per_axis("get_bdim", "The threads in a block")
get_gdim_x, get_gdim_y, get_gdim_z = _per_axis("get_gdim", "The blocks in the grid")
exp = _named("exp", _unary, "`e ** x`.")
exp2 = _named("exp2", _unary, "`2 ** x`.")
log = _named("log", _unary, "The logarithm to base e.")
log2 = _named("log2", _unary, "The logarithm to base 2.")
sin = _named("sin", _unary, "The sine of an angle in radians.")
cos = _named("cos", _unary, "The cosine of an angle in radians.")
tan = _named("tan", _unary, "The tangent of an angle in radians.")
tanh = _named("tanh", _unary, "The hyperbolic tangent.")
sqrt = _named("sqrt", _unary, "The square root.")
rsqrt = _named("rsqrt", _unary, "`1 / sqrt(x)`.")
erf = _named("erf", _unary, "The error function.")
sigmoid = _named("sigmoid", _unary, "`1 / (1 + exp(-x))`.")
floor = _named("floor", _unary, "`x` rounded down.")
ceil = _named("ceil", _unary, "`x` rounded up.")
trunc = _named("trunc", _unary, "`x` rounded toward zero.")
abs = _named("abs", _unary, "The magnitude of `x`.")
isnan = _named("isnan", _unary, "Whether `x` is NaN.")
isinf = _named("isinf", _unary, "Whether `x` is `inf` or `-inf`.")
pow = _named("pow", _binary, "`x ** y`.")
minimum = _named("minimum", _binary, "The lesser of the two, or NaN if either is.")
maximum = _named("maximum", _binary, "The greater of the two, or NaN if either is.")


def __dir__() -> list[str]:
    return __all__
