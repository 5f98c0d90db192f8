"""Ops that combine the elements along some dimensions."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from aakaar.engine.pending import Pending
from aakaar.frontend.core import arguments, eager, handle, layout
from aakaar.frontend.core.arguments import Dim
from aakaar.frontend.core.capture import record, scalar, through
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.pieces import is_piece
from aakaar.frontend.core.spelling import numpy_names
from aakaar.frontend.ops import arithmetic
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op
from aakaar.rules.normalization import LOG_SOFTMAX, SOFTMAX
from aakaar.rules.reductions import AMAX, AMIN, ARGMAX, ARGMIN, MAX, MEAN, MIN, NORM, SUM, VAR
from aakaar.rules.scans import CUMSUM

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Extremes, Tensor

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cumsum", "log_softmax", "max", "mean", "min",
    "softmax", "std", "sum", "var", "var_mean",
]  # fmt: skip


@layout.remembered
def _reduced(shape: Dims, axes: Dims, keepdim: bool) -> Dims:
    if keepdim:
        return tuple([1 if axis in axes else extent for axis, extent in enumerate(shape)])
    return tuple([extent for axis, extent in enumerate(shape) if axis not in axes])


def _reduce(name: str, op: Op, input: Tensor, dim: Dim, keepdim: bool, *more: Pending) -> Tensor:
    shape: Dims = arguments.tensor_argument(name, input)._shape
    axes = arguments.axes(name, dim, len(shape))
    if op not in (SUM, MEAN, VAR, NORM) and 0 in shape and 0 in (shape[axis] for axis in axes):
        error = RuntimeError if dim is None and op in (AMAX, AMIN) else IndexError
        raise error(f"{name}: cannot reduce an empty dimension of {shape}")
    shape = _reduced(shape, axes, bool(keepdim))
    dtype = op.gives or input.dtype
    is_eager = not shape and is_piece(input)
    if is_eager and (result := eager.reduction(op, dtype, input, more, axes)) is not None:
        return result
    return record(op, dtype, shape, (input, *more), axes)


def euclidean_norm(input: Tensor, dim: Dim, keepdim: bool) -> Tensor:
    return _reduce("norm", NORM, input, dim, keepdim)


def _floating_as(name: str, input: Tensor, dtype: DType | None) -> Tensor:
    if dtype is not None:
        own = arguments.tensor_argument(name, input).dtype
        input = input.to(arguments.dtype_argument(name, dtype, own))
    return arguments.floating(name, input)


def _summable(name: str, input: Tensor, dtype: DType | None) -> Tensor:
    own = arguments.tensor_argument(name, input).dtype
    return input.to(
        arguments.dtype_argument(name, dtype, own if own.is_floating_point else dtypes.int64)
    )


@numpy_names
def sum(
    input: Tensor, dim: Dim = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The total over `dim`, or of all elements. Integers and bools give int64."""
    return _reduce("sum", SUM, _summable("sum", input, dtype), dim, keepdim)


@numpy_names
def mean(
    input: Tensor, dim: Dim = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The average over `dim`, or of all elements. Integers need a floating-point `dtype`."""
    input = _floating_as("mean", input, dtype)
    return _reduce("mean", MEAN, input, dim, keepdim)


@numpy_names
def var(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """`sum((input - mean) ** 2) / (n - correction)` over `dim`. The correction is 1 by default."""
    if isinstance(dim, bool):  # var(x, False)
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else unbiased
    elif unbiased is not None:
        raise TypeError("var: give correction or unbiased, not both")
    lost = scalar(
        arguments.number("var", correction),
        dtypes.computed_as(arguments.floating("var", input).dtype),
    )
    return _reduce("var", VAR, input, dim, keepdim, lost)


@numpy_names
def std(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Where it is zero, so is its gradient."""
    wide = input.to(dtypes.computed_as(arguments.floating("std", input).dtype))
    variance = var(wide, dim, unbiased, keepdim, correction=correction)
    is_flat = variance == 0  # where the root's slope is infinite, PyTorch's gradient is zero
    return variance.masked_fill(is_flat, 1).sqrt().masked_fill(is_flat, 0).to(input.dtype)


@numpy_names
def var_mean(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The pair of `var` and `mean`."""
    variance = var(input, dim, unbiased, keepdim, correction=correction)
    return variance, mean(input, None if isinstance(dim, bool) else dim, keepdim)


@numpy_names
def amax(input: Tensor, dim: Dim = None, keepdim: bool = False) -> Tensor:
    """The greatest value over `dim`, or of all. Elements that tie share the gradient."""
    return _reduce("amax", AMAX, input, dim, keepdim)


@numpy_names
def amin(input: Tensor, dim: Dim = None, keepdim: bool = False) -> Tensor:
    """The least value over `dim`, or of all. Elements that tie share the gradient."""
    return _reduce("amin", AMIN, input, dim, keepdim)


def _along_one(name: str, op: Op, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    shape = arguments.tensor_argument(name, input)._shape
    if dim is not None:
        dim = arguments.axis(name, dim, len(shape))
    if dim is not None and shape:
        return _reduce(name, op, input, dim, keepdim)
    flat = _reduce(name, op, input if len(shape) == 1 else input.reshape(-1), 0, False)
    return flat.reshape((1,) * len(shape)) if keepdim else flat


@numpy_names
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first maximum, or of the first NaN: along `dim`, or as if flat."""
    return _along_one("argmax", ARGMAX, input, dim, keepdim)


@numpy_names
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first minimum, or of the first NaN: along `dim`, or as if flat."""
    return _along_one("argmin", ARGMIN, input, dim, keepdim)


def _of_all(name: str, op: Op, input: Tensor, keepdim: bool) -> Tensor:
    """Unlike `amax`, it gives the other elements zeros even for a gradient that is not finite."""
    extreme = _reduce(name, op, input, None, keepdim)
    if not extreme.requires_grad:
        return extreme
    loses = (input != extreme) & ~input.isnan()
    return _reduce(name, op, input.detach().where(loses, input), None, keepdim)


def _extremes(op: Op, position: Op, input: Tensor, dim: int, keepdim: bool) -> Extremes:
    values, indices = (_along_one(op.label, o, input, dim, keepdim) for o in (op, position))
    return values._paired_with(indices)


@overload
def max(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Extremes: ...
@numpy_names
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor:
    """The greatest element; along `dim`, the values and their indices; or of two tensors."""
    if isinstance(dim, handle.Tensor):
        return arithmetic.maximum(input, dim)
    if dim is None:
        return _of_all("max", AMAX, input, keepdim)
    return _extremes(MAX, ARGMAX, input, dim, keepdim)


@overload
def min(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Extremes: ...
@numpy_names
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor:
    """The least element; along `dim`, the values and their indices; or of two tensors."""
    if isinstance(dim, handle.Tensor):
        return arithmetic.minimum(input, dim)
    if dim is None:
        return _of_all("min", AMIN, input, keepdim)
    return _extremes(MIN, ARGMIN, input, dim, keepdim)


def _truth(name: str, flags: Tensor, dim: Dim, keepdim: bool) -> Tensor:
    return through(flags, ()) if dim in ((), []) else _reduce(name, SUM, flags, dim, keepdim)


@numpy_names
def any(input: Tensor, dim: Dim = None, keepdim: bool = False) -> Tensor:
    """Whether some element over `dim`, or of all, is not zero."""
    found = _truth("any", input.to(dtypes.bool_), dim, keepdim)
    return found.to(dtypes.uint8) if input.dtype is dtypes.uint8 else found


@numpy_names
def all(input: Tensor, dim: Dim = None, keepdim: bool = False) -> Tensor:
    """Whether no element over `dim`, or of all, is zero."""
    found = ~_truth("all", input.logical_not(), dim, keepdim)
    return found.to(dtypes.uint8) if input.dtype is dtypes.uint8 else found


def _along(op: Op, input: Tensor, dim: int) -> Tensor:
    """An op that keeps its operand's shape and works along one dimension."""
    axis = arguments.axis(op.label, dim, input.ndim)
    if not input.shape:
        return _along(op, input.reshape(1), 0).reshape(())
    return record(op, input.dtype, input.shape, (input,), axis)


@numpy_names
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running total along `dim`. Integers and bools give int64."""
    return _along(CUMSUM, _summable("cumsum", input, dtype), dim)


@numpy_names
def softmax(input: Tensor, dim: int = -1, dtype: DType | None = None) -> Tensor:
    """`exp(input) / sum(exp(input))` along `dim`, by default the last, with no overflow."""
    return _along(SOFTMAX, _floating_as("softmax", input, dtype), dim)


@numpy_names
def log_softmax(input: Tensor, dim: int = -1, dtype: DType | None = None) -> Tensor:
    """`input - log(sum(exp(input)))` along `dim`, by default the last, with no overflow."""
    return _along(LOG_SOFTMAX, _floating_as("log_softmax", input, dtype), dim)


class Methods:
    sum = sum
    mean = mean
    var = var
    std = std
    amax = amax
    amin = amin
    max = max
    min = min
    argmax = argmax
    argmin = argmin
    any = any
    all = all
    cumsum = cumsum
    softmax = softmax
    log_softmax = log_softmax
