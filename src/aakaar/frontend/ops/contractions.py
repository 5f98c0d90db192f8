"""Products that are rearrangements of a matrix product."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments
from aakaar.frontend.core.traced_scalar import derive
from aakaar.frontend.ops import products
from aakaar.frontend.ops.inplace import in_place
from aakaar.frontend.ops.promotion import widened
from aakaar.ir import dtypes
from aakaar.ir.dtypes import Number

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["addmm", "addmv", "baddbmm", "dot", "inner", "mv", "outer", "tensordot"]


def _ranks(name: str, a: Tensor, b: Tensor, *ranks: int) -> None:
    if tuple(arguments.tensor_argument(name, x).ndim for x in (a, b)) != ranks:
        raise RuntimeError(
            f"{name}: expected {ranks[0]} and {ranks[1]} dimensions, not {a.shape} and {b.shape}"
        )


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """`(input * tensor).sum()`, for two vectors of one length and type."""
    _ranks("dot", input, tensor, 1, 1)
    return input @ tensor


def mv(input: Tensor, vec: Tensor) -> Tensor:
    """`input @ vec`, for a matrix and a vector."""
    _ranks("mv", input, vec, 2, 1)
    return input @ vec


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of `input[i] * vec2[j]`, for two vectors."""
    _ranks("outer", input, vec2, 1, 1)
    return input.unsqueeze(1) * vec2


def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products along the last dimension of each, and keep all their other dimensions."""
    return tensordot(input, other, ([-1], [-1])) if input.shape and other.shape else input * other


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or two lists."""
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(
                f"tensordot: cannot sum {dims} dimensions of {a.shape} and {b.shape}"
            )
        dims = (range(-dims, 0), range(dims))
    left, right = map(tuple, dims)
    x, y = a.movedim(left, tuple(range(-len(left), 0))), b.movedim(right, tuple(range(len(right))))
    kept = x.ndim - len(left)
    rows, columns = x.shape[:kept], y.shape[len(right) :]
    pairs = list(zip(x.shape[kept:], y.shape, strict=False))
    if len(left) != len(right) or any(p != q and 1 not in (p, q) for p, q in pairs):
        raise RuntimeError(f"tensordot: {a.shape} and {b.shape} differ along {left} and {right}")
    summed = [q if p == 1 else p for p, q in pairs]
    x, y = x.expand((*rows, *summed)), y.expand((*summed, *columns))
    m, k, n = map(math.prod, (rows, summed, columns))
    return products.contracted(x.reshape(m, k), y.reshape(k, n)).reshape((*rows, *columns))


def _added(
    name: str,
    multiply: Callable[[Tensor, Tensor], Tensor],
    tensors: tuple[Tensor, Tensor, Tensor],
    beta: Number,
    alpha: Number,
) -> Tensor:
    products.check_types(name, *tensors)
    dtype, (base, a, b) = widened(name, *tensors)
    product = multiply(a, b)
    if arguments.broadcast(name, product.shape, base.shape) != product.shape:
        raise RuntimeError(f"{name}: cannot add {base.shape} to a product of {product.shape}")
    beta, alpha = (derive(dtypes.coerce, arguments.number(name, n), dtype) for n in (beta, alpha))
    if beta == 0:  # the input is then ignored, NaN and all
        base = base.masked_fill(base.new_ones((), dtype=dtypes.bool_), 0)
    return (product * alpha + base * beta).to(dtype)


def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`. If `beta` is 0, NaNs in `input` are ignored."""
    return _added("addmm", products.mm, (input, mat1, mat2), beta, alpha)


def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`. If `beta` is 0, NaNs in `input` are ignored."""
    return _added("addmv", mv, (input, mat, vec), beta, alpha)


def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`. If `beta` is 0, NaNs in `input` are ignored."""
    return _added("baddbmm", products.bmm, (input, batch1, batch2), beta, alpha)


class Methods:
    dot = dot
    mv = mv
    outer = outer
    inner = inner
    addmm, addmm_ = addmm, in_place(addmm)
    addmv = addmv
    baddbmm = baddbmm
