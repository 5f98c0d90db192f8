"""The norms of `aakaar.linalg`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments
from aakaar.frontend.core.arguments import Dim
from aakaar.frontend.ops import reductions
from aakaar.frontend.ops.promotion import widened
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `dim`. Order 0 counts, and `inf` takes the greatest.

    Where an element or the whole norm is zero, so is the gradient.
    """
    dtype, (x,) = widened("norm", arguments.floating("norm", x).to(dtype=dtype))
    ord, axes = arguments.number("norm", ord), arguments.axes("norm", dim, x.ndim)
    if ord < 0 and any(x.shape[axis] == 0 for axis in axes):
        raise RuntimeError(f"norm: an empty dimension of {x.shape} has no norm of order {ord}")
    if ord in (0, 1):
        return (x.abs() if ord else x.sign().abs() + x.isnan()).sum(axes, keepdim).to(dtype)
    if math.isinf(ord):
        return (x.abs().amax if ord > 0 else x.abs().amin)(axes, keepdim).to(dtype)
    if ord == 2:
        return reductions.euclidean_norm(x, axes, keepdim).to(dtype)
    powers = x.abs().masked_fill(x == 0, 1) ** ord
    powers = powers.masked_fill(x == 0, 0 if ord > 0 else math.inf)
    total = powers.sum(axes, keepdim)
    is_zero = total == (0 if ord > 0 else math.inf)
    return (total.masked_fill(is_zero, 1) ** (1 / ord)).masked_fill(is_zero, 0).to(dtype)


def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A vector norm along one dimension, or the Frobenius norm over two."""
    count = len(arguments.axes("linalg.norm", dim, A.ndim))
    if (ord is None and (dim is None or count <= 2)) or (ord == "fro" and count == 2):
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    if count != 1 or ord is None or isinstance(ord, str):
        raise NotImplementedError(
            f"linalg.norm: ord={ord!r} over {count} dimensions is not supported; see vector_norm"
        )
    return vector_norm(A, ord, dim, keepdim, dtype=dtype)
