"""Products, and running extremes, which take log2(n) passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments
from aakaar.frontend.core.capture import record
from aakaar.frontend.core.spelling import numpy_names
from aakaar.frontend.ops import indexing
from aakaar.frontend.ops.sorting import Selection
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.rules.reductions import CUMPROD, PROD

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["cummax", "cummin", "cumprod", "prod"]


def _factors(name: str, input: Tensor, dtype: DType | None) -> tuple[DType, Tensor]:
    """The result's type, and the input in the widest type of its kind."""
    own = arguments.tensor_argument(name, input).dtype
    dtype = arguments.dtype_argument(name, dtype, own if own.is_floating_point else dtypes.int64)
    return dtype, input.to(dtype).to(dtypes.float64 if dtype.is_floating_point else dtypes.int64)


@numpy_names
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product along `dim`, or of all elements. Floats are multiplied in float64."""
    dtype, x = _factors("prod", input, dtype)
    axis = arguments.axis("prod", 0 if dim is None else dim, x.ndim)
    if not x.shape:
        return x.to(dtype, copy=True)
    rows = x.reshape(-1) if dim is None else x
    shape = rows.shape[:axis] + rows.shape[axis + 1 :]
    product = record(PROD, x.dtype, tuple(shape), (rows,), (axis,)).to(dtype)
    if not keepdim:
        return product
    return product.reshape((1,) * x.ndim) if dim is None else product.unsqueeze(axis)


@numpy_names
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`. Floats are multiplied in float64."""
    dtype, x = _factors("cumprod", input, dtype)
    axis = arguments.axis("cumprod", dim, x.ndim)
    if not x.shape:
        return x.to(dtype, copy=True)
    return record(CUMPROD, x.dtype, tuple(x.shape), (x,), axis).to(dtype)


def _passes(x: Tensor, axis: int) -> list[tuple[Tensor, Tensor]]:
    """For each distance 1, 2, 4...: the position that far back or else 0, and if there is one."""
    here = indexing.coordinates(x, axis)
    distances = [1 << level for level in range(max(x.shape[axis] - 1, 0).bit_length())]
    return [((here - far).clamp_min(0).expand(x.shape), here >= far) for far in distances]


def _running(
    name: str, input: Tensor, dim: int, holds: Callable[[Tensor, Tensor], Tensor]
) -> Selection:
    axis = arguments.axis(name, dim, arguments.tensor_argument(name, input).ndim)
    if not input.shape:
        return Selection(input.clone(), input.new_zeros((), dtype=dtypes.int64))
    x, best = input.detach(), indexing.coordinates(input, axis).expand(input.shape)
    for back, _ in _passes(x, axis):
        rival = indexing.picked(best, axis, back)
        mine, theirs = indexing.picked(x, axis, best), indexing.picked(x, axis, rival)
        best = best.where(holds(mine, theirs) | mine.isnan(), rival)
    return Selection(indexing.picked(input, axis, best), best.contiguous())


def cummax(input: Tensor, dim: int) -> Selection:
    """The greatest so far along `dim`, and the last position that has it."""
    return _running("cummax", input, dim, lambda mine, theirs: mine >= theirs)


def cummin(input: Tensor, dim: int) -> Selection:
    """The least so far along `dim`, and the last position that has it."""
    return _running("cummin", input, dim, lambda mine, theirs: mine <= theirs)


class Methods:
    prod = prod
    cumprod = cumprod
    cummax = cummax
    cummin = cummin
