"""Comparisons, bitwise and logical ops, and selection by a mask."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, overload

from aakaar.frontend.core import arguments, formats, handle
from aakaar.frontend.ops import promotion
from aakaar.frontend.ops.inplace import in_place
from aakaar.frontend.ops.promotion import alike, pointwise, unified
from aakaar.ir import ops
from aakaar.ir.dtypes import bool_
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.ops.promotion import Operand
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "eq", "equal", "ge",
    "greater", "greater_equal", "gt", "isclose", "isfinite", "isinf", "isnan", "le", "less",
    "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor", "lt", "masked_fill",
    "ne", "not_equal", "where",
]  # fmt: skip


def _compare(name: str, op: Op, a: Operand, b: Operand) -> Tensor:
    if isinstance(a, handle.Tensor) and (result := alike(name, op, a, b)) is not None:
        return result
    return pointwise(name, op, bool_, unified(name, a, b)[1])


def _compare_reversed(name: str, op: Op, a: Operand, b: Operand) -> Tensor:
    if isinstance(a, handle.Tensor) and (result := alike(name, op, a, b, True)) is not None:
        return result
    _, operands = unified(name, a, b)
    return formats.as_one_op(pointwise(name, op, bool_, operands[::-1]), *operands)


def eq(input: Tensor, other: Operand) -> Tensor:
    """`input == other`, for each element."""
    return _compare("eq", ops.EQ, input, other)


def ne(input: Tensor, other: Operand) -> Tensor:
    """`input != other`, for each element."""
    return _compare("ne", ops.NE, input, other)


def lt(input: Tensor, other: Operand) -> Tensor:
    """`input < other`, for each element."""
    return _compare("lt", ops.LT, input, other)


def le(input: Tensor, other: Operand) -> Tensor:
    """`input <= other`, for each element."""
    return _compare("le", ops.LE, input, other)


def gt(input: Tensor, other: Operand) -> Tensor:
    """`input > other`, for each element."""
    return _compare_reversed("gt", ops.LT, input, other)


def ge(input: Tensor, other: Operand) -> Tensor:
    """`input >= other`, for each element."""
    return _compare_reversed("ge", ops.LE, input, other)


def _bitwise(name: str, op: Op, *values: Operand) -> Tensor:
    dtype, operands = unified(name, *values)
    if dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected integers or bools, not {dtype.name}")
    return pointwise(name, op, dtype, operands)


def bitwise_and(input: Tensor, other: Operand) -> Tensor:
    """`input & other`, for integers or bools."""
    return _bitwise("bitwise_and", ops.AND, input, other)


def bitwise_or(input: Tensor, other: Operand) -> Tensor:
    """`input | other`, for integers or bools."""
    return _bitwise("bitwise_or", ops.OR, input, other)


def bitwise_xor(input: Tensor, other: Operand) -> Tensor:
    """`input ^ other`, for integers or bools."""
    return _bitwise("bitwise_xor", ops.XOR, input, other)


def bitwise_not(input: Tensor) -> Tensor:
    """`~input`, for integers or bools."""
    return _bitwise("bitwise_not", ops.NOT, input)


def _logical(name: str, op: Op, *tensors: Tensor) -> Tensor:
    flags = [arguments.tensor_argument(name, x).to(bool_) for x in tensors]
    return formats.as_one_op(_bitwise(name, op, *flags), *tensors)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """True where neither element is zero."""
    return _logical("logical_and", ops.AND, input, other)


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """True where at least one of the two elements is not zero."""
    return _logical("logical_or", ops.OR, input, other)


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """True where exactly one of the two elements is zero."""
    return _logical("logical_xor", ops.XOR, input, other)


def logical_not(input: Tensor) -> Tensor:
    """True where an element is zero."""
    return _logical("logical_not", ops.NOT, input)


def isnan(input: Tensor) -> Tensor:
    """True where an element is NaN."""
    return ne(input, input)


def isinf(input: Tensor) -> Tensor:
    """True where an element is `inf` or `-inf`."""
    return eq(input.abs(), math.inf) if input.dtype.is_floating_point else isnan(input)


def isfinite(input: Tensor) -> Tensor:
    """True where an element is neither NaN nor infinite."""
    return lt(input.abs(), math.inf) if input.dtype.is_floating_point else eq(input, input)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
def where(
    condition: Tensor, input: Operand | None = None, other: Operand | None = None
) -> Tensor | tuple[Tensor, ...]:
    """`input` where `condition` is true and `other` elsewhere.

    With a condition alone it is `nonzero(condition, as_tuple=True)`.
    """
    if input is None and other is None:
        return arguments.tensor_argument("where", condition).nonzero(as_tuple=True)
    values = [promotion.operand("where", value) for value in (input, other)]
    dtype = promotion.result_type(*values)
    branches = [promotion.stored("where", value, dtype) for value in values]
    return pointwise("where", ops.WHERE, dtype, (arguments.mask("where", condition), *branches))


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value`, a number or a tensor with no dimensions, where `mask` is true."""
    if getattr(value, "shape", ()):
        raise RuntimeError("masked_fill: the value must be a number or have no dimensions")
    filling = promotion.stored("masked_fill", value, input.dtype)
    operands = (arguments.mask("masked_fill", mask), filling, input)
    return formats.row_major(pointwise("masked_fill", ops.WHERE, input.dtype, operands))


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """True where the two are equal, or `abs(input - other) <= atol + rtol * abs(other)`."""
    if input.dtype is not arguments.tensor_argument("isclose", other).dtype:
        raise RuntimeError(f"isclose: the types {input.dtype.name} and {other.dtype.name} differ")
    a, b = (x.detach().to(promotion.as_floating(x.dtype)) for x in (input, other))
    error = (a - b).abs()
    close = eq(input, other) | (isfinite(error) & le(error, atol + rtol * b.abs()))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere, as a Python bool. It is computed now."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all the elements are the same, as a Python bool, computed now."""
    return input.shape == arguments.tensor_argument("equal", other).shape and bool(
        eq(input, other).all()
    )


greater = gt
greater_equal = ge
less = lt
less_equal = le
not_equal = ne


class Methods:
    eq = eq
    ne = ne
    lt = lt
    le = le
    gt = gt
    ge = ge
    bitwise_and, bitwise_and_ = bitwise_and, in_place(bitwise_and)
    bitwise_or, bitwise_or_ = bitwise_or, in_place(bitwise_or)
    bitwise_xor, bitwise_xor_ = bitwise_xor, in_place(bitwise_xor)
    bitwise_not, bitwise_not_ = bitwise_not, in_place(bitwise_not)
    logical_and, logical_and_ = logical_and, in_place(logical_and)
    logical_or, logical_or_ = logical_or, in_place(logical_or)
    logical_xor, logical_xor_ = logical_xor, in_place(logical_xor)
    logical_not, logical_not_ = logical_not, in_place(logical_not)
    isnan = isnan
    isinf = isinf
    isfinite = isfinite
    masked_fill = masked_fill
    isclose = isclose
    allclose = allclose
    equal = equal
    greater = gt
    greater_equal = ge
    less = lt
    less_equal = le
    not_equal = ne
