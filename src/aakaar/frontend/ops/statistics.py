"""Reductions that are formulas in the basic ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from aakaar.frontend.core import arguments
from aakaar.frontend.core.arguments import Dim
from aakaar.frontend.core.spelling import numpy_names
from aakaar.frontend.ops import joining, norms, reductions
from aakaar.frontend.ops.promotion import widened
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "aminmax", "cdist", "count_nonzero", "diff", "dist", "logsumexp", "nanmean", "nansum", "norm",
    "std_mean",
]  # fmt: skip

_FEW = 25  # rows, or elements in each, whose distances are as quickly found one by one


class Range(NamedTuple):
    min: Tensor
    max: Tensor


@numpy_names
def logsumexp(input: Tensor, dim: Dim, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, with no overflow."""
    dtype, (x,) = widened("logsumexp", input, floating=True)
    axes = arguments.axes("logsumexp", dim, x.ndim)
    if not x.numel():
        return x.sum(axes, keepdim).log().to(dtype)
    shift = x.detach().amax(axes, True)
    shift = shift.masked_fill(shift.isinf(), 0)
    total = (x - shift).exp().sum(axes, keepdim)
    return (total.log() + shift.reshape(total.shape)).to(dtype)


@numpy_names
def count_nonzero(input: Tensor, dim: Dim = None) -> Tensor:
    """How many elements over `dim`, or of all, are not zero."""
    return (arguments.tensor_argument("count_nonzero", input) != 0).sum(dim)


@numpy_names
def nansum(
    input: Tensor, dim: Dim = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """`sum`, with NaNs taken as zeros."""
    missing = arguments.tensor_argument("nansum", input).isnan()
    return input.masked_fill(missing, 0).sum(dim, keepdim, dtype=dtype)


@numpy_names
def nanmean(
    input: Tensor, dim: Dim = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The `mean` of the elements that are not NaN."""
    dtype, (x,) = widened("nanmean", arguments.floating("nanmean", input).to(dtype=dtype))
    return (nansum(x, dim, keepdim) / (x == x).sum(dim, keepdim)).to(dtype)


def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Range:
    """The pair of `amin` and `amax`, as `.min` and `.max`."""
    return Range(reductions.amin(input, dim, keepdim), reductions.amax(input, dim, keepdim))


@numpy_names
def std_mean(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The pair of `std` and `mean`."""
    deviation = reductions.std(input, dim, unbiased, keepdim, correction=correction)
    return deviation, input.mean(None if isinstance(dim, bool) else dim, keepdim)


def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each slice along `dim` minus the one before, `n` times. `prepend` and `append` join first."""
    if not arguments.tensor_argument("diff", input).shape or n < 0:
        raise RuntimeError(f"diff: cannot take {n} differences of a tensor of {input.shape}")
    if n == 0:
        return input.clone()
    pieces = [x for x in (prepend, input, append) if x is not None]
    x = joining.cat(pieces, dim) if len(pieces) > 1 else input
    for _ in range(n):
        length = max(x.size(dim) - 1, 0)
        later, earlier = x.narrow(dim, x.size(dim) - length, length), x.narrow(dim, 0, length)
        x = later ^ earlier if x.dtype is dtypes.bool_ else later - earlier
    return x


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dim = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`linalg.vector_norm` of order `p`, over all of `dim` at once. "nuc" is refused."""
    if isinstance(p, str) and p != "fro":
        raise NotImplementedError(f"norm: p={p!r} is not supported")
    order = 2 if p is None or isinstance(p, str) else p
    return norms.vector_norm(input, order, dim, keepdim, dtype=dtype)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """`norm(input - other, p)`."""
    return norm(input - other, p)


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`.

    As in PyTorch, Euclidean distances between many long rows come from a matrix product, in which
    small ones lose digits, unless `compute_mode` is "donot_use_mm_for_euclid_dist".
    """
    left, right = (arguments.floating("cdist", x).shape for x in (x1, x2))
    if len(left) < 2 or len(right) < 2 or left[-1] != right[-1] or p < 0:
        raise RuntimeError(f"cdist: no {p}-distance between the rows of {left} and {right}")
    multiplies = {
        "use_mm_for_euclid_dist_if_necessary": min(left[-1], max(left[-2], right[-2])) > _FEW,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in multiplies:
        raise ValueError(f"cdist: compute_mode must be in {[*multiplies]}, not {compute_mode!r}")
    if p != 2 or not multiplies[compute_mode]:
        return norms.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    dtype, (a, b) = widened("cdist", x1, x2)
    squares = a.square().sum(-1, True) + b.square().sum(-1, True).mT - 2 * (a @ b.mT)
    is_zero = squares <= 0  # where the gradient is zero too
    return squares.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0).to(dtype)


class Methods:
    logsumexp = logsumexp
    count_nonzero = count_nonzero
    nansum = nansum
    nanmean = nanmean
    aminmax = aminmax
    diff = diff
    norm = norm
    dist = dist
