"""Products, and the running results other than `cumsum`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments
from aakaar.frontend.core.capture import record
from aakaar.frontend.core.spelling import numpy_names
from aakaar.frontend.ops import indexing
from aakaar.frontend.ops.sorting import Selection, only_element
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op
from aakaar.rules.reductions import PROD
from aakaar.rules.scans import ARGCUMMAX, ARGCUMMIN, CUMPROD, LOGCUMSUMEXP

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["cummax", "cummin", "cumprod", "logcumsumexp", "prod"]


def _factors(name: str, input: Tensor, dtype: DType | None) -> tuple[DType, Tensor]:
    """The result's type, and the input in that type, or in int64 if it is no float."""
    own = arguments.tensor_argument(name, input).dtype
    dtype = arguments.dtype_argument(name, dtype, own if own.is_floating_point else dtypes.int64)
    return dtype, input.to(dtype).to(dtype if dtype.is_floating_point else dtypes.int64)


@numpy_names
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product along `dim`, or of all elements. Floats are multiplied in float64."""
    dtype, x = _factors("prod", input, dtype)
    axis = arguments.axis("prod", 0 if dim is None else dim, x.ndim)
    if not x.shape:
        return x.to(dtype, copy=True)
    x = x.double() if dtype.is_floating_point else x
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


def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`, with no overflow."""
    axis = arguments.axis("logcumsumexp", dim, arguments.floating("logcumsumexp", input).ndim)
    if not input.shape:
        return input.clone()
    return record(LOGCUMSUMEXP, input.dtype, tuple(input.shape), (input,), axis)


def _running(op: Op, input: Tensor, dim: int) -> Selection:
    axis = arguments.axis(op.shown_as, dim, arguments.tensor_argument(op.shown_as, input).ndim)
    if not input.shape:
        return only_element(input)
    indices = record(op, dtypes.int64, tuple(input.shape), (input,), axis)
    return Selection(indexing.picked(input, axis, indices), indices)


def cummax(input: Tensor, dim: int) -> Selection:
    """The greatest so far along `dim`, and the last position that has it."""
    return _running(ARGCUMMAX, input, dim)


def cummin(input: Tensor, dim: int) -> Selection:
    """The least so far along `dim`, and the last position that has it."""
    return _running(ARGCUMMIN, input, dim)


class Methods:
    prod = prod
    cumprod = cumprod
    logcumsumexp = logcumsumexp
    cummax = cummax
    cummin = cummin
