"""Matrix products. Operands may have any strides."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments, layout
from aakaar.frontend.core.capture import record_product
from aakaar.frontend.core.layout import Dims
from aakaar.ir import dtypes
from aakaar.rules.products import LINEAR, MATMUL

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["bmm", "matmul", "mm", "set_float32_matmul_precision", "set_tf32"]


_tf32 = False
convolutions_allow_tf32 = True  # `backends.cudnn.allow_tf32`


def set_tf32(enabled: bool) -> None:
    """Let float32 matrix products built from now on round their factors to 10 bits of mantissa.

    They then run on tensor cores, on GPUs from sm_80. Memory stays float32. Off by default.
    """
    global _tf32
    if not isinstance(enabled, bool):
        raise TypeError(f"set_tf32: expected True or False, not {enabled!r}")
    _tf32 = enabled


def set_float32_matmul_precision(precision: str) -> None:
    """PyTorch's switch for `set_tf32`: anything below "highest" turns it on."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(
            "set_float32_matmul_precision: expected 'highest', 'high' or 'medium', "
            f"not {precision!r}"
        )
    set_tf32(precision != "highest")


def allows_tf32(dtype: dtypes.DType) -> bool:
    return dtype.is_half or (_tf32 and dtype is dtypes.float32)  # TF32 holds every half exactly


def convolves_in_tf32(dtype: dtypes.DType) -> bool:
    return dtype.is_half or (convolutions_allow_tf32 and dtype is dtypes.float32)


def check_types(name: str, first: Tensor, *others: Tensor) -> dtypes.DType:
    """The operands' type, which must be one and the same."""
    dtype = arguments.tensor_argument(name, first).dtype
    for other in others:
        if arguments.tensor_argument(name, other).dtype is not dtype:
            raise RuntimeError(
                f"{name}: the types {dtype.name} and {other.dtype.name} differ; use to()"
            )
    if dtype is dtypes.bool_:
        raise RuntimeError(f"{name}: not defined for bool")
    return dtype


@layout.remembered
def _product_shape(name: str, a: Dims, b: Dims) -> Dims:
    """The result's shape, with a vector on the left taken as a row and on the right as a column."""
    problem = functools.partial("{}: cannot multiply {} by {}".format, name, a, b)
    if not a or not b:
        raise RuntimeError(f"{problem()}: both need at least one dimension")
    (rows, depth), (inner, columns) = (1, *a)[-2:], b[-2:] if len(b) > 1 else (*b, 1)
    if depth != inner:
        raise RuntimeError(f"{problem()}: inner sizes {depth} and {inner} differ")
    try:
        return (*arguments.broadcast("", a[:-2], b[:-2]), rows, columns)
    except RuntimeError as error:
        raise RuntimeError(f"{problem()}{error}") from None


def _product(name: str, a: Tensor, b: Tensor) -> Tensor:
    dtype, shape = check_types(name, a, b), _product_shape(name, a._shape, b._shape)
    left = a.unsqueeze(0) if a.ndim == 1 else a
    right = b.unsqueeze(1) if b.ndim == 1 else b
    result = record_product(MATMUL, dtype, shape, (left, right), allows_tf32(dtype))
    if left is a and right is b:
        return result
    *batch, rows, columns = shape
    return result.reshape(*batch, *[rows][: left is a], *[columns][: right is b])


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Matrix product. Leading dimensions are a batch and broadcast; a vector is a row or column."""
    return _product("matmul", input, other)


def contracted(a: Tensor, b: Tensor) -> Tensor:
    """`matmul`, which for two bool operands tells if any pair of factors is true."""
    if a.dtype is b.dtype is dtypes.bool_:
        return matmul(a.float(), b.float()) != 0  # rounding never brings a count back to zero
    return matmul(a, b)


def _of_rank(name: str, rank: int, a: Tensor, b: Tensor) -> Tensor:
    check_types(name, a, b)
    if a.ndim != rank or b.ndim != rank or a.shape[:-2] != b.shape[:-2]:
        raise RuntimeError(
            f"{name}: cannot multiply {a.shape} by {b.shape}: expected {rank} dimensions, "
            "without broadcasting; matmul is more general"
        )
    return _product(name, a, b)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """`input @ mat2`, for two matrices."""
    return _of_rank("mm", 2, input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """`input @ mat2`, for two batches of matrices of one length. It does not broadcast."""
    return _of_rank("bmm", 3, input, mat2)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    operands = (input, weight) if bias is None else (input, weight, bias)
    dtype = check_types("linear", *operands)
    shape, weights = input._shape, weight._shape
    if len(weights) == 1:
        product = _product("linear", input, weight)
        return product if bias is None else product + bias
    if len(weights) != 2 or shape[-1:] != weights[1:]:
        raise RuntimeError(
            f"linear: cannot apply an (out, in) weight of {weights} to an input of {shape}"
        )
    shape = (*shape[:-1], weights[0])
    if (
        bias is not None
        and bias._shape != weights[:1]
        and arguments.broadcast("linear", shape, bias.shape) != shape
    ):
        raise RuntimeError(f"linear: cannot add a bias of {bias.shape} to a result of {shape}")
    return record_product(LINEAR, dtype, shape, operands, allows_tf32(dtype))


class Methods:
    matmul = matmul
    mm = mm
    bmm = bmm
