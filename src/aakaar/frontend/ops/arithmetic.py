"""Elementwise arithmetic."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments, checks, formats, handle
from aakaar.frontend.core.capture import scalar
from aakaar.frontend.ops import promotion
from aakaar.frontend.ops.inplace import in_place
from aakaar.frontend.ops.promotion import binary, converted, pointwise, unary, unified
from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import Number
from aakaar.ir.ops import Op
from aakaar.rules.arithmetic import CEIL, CLAMP, FLOOR_DIVIDE, REMAINDER, SIGN, TRUNC, WHOLE_POWER
from aakaar.rules.elementary import RSQRT

if TYPE_CHECKING:
    from aakaar.frontend.ops.promotion import Operand
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "abs", "absolute", "add", "ceil", "clamp", "clamp_max", "clamp_min", "clip", "div", "divide",
    "floor", "floor_divide", "fmod", "maximum", "minimum", "mul", "multiply", "neg", "negative",
    "pow", "reciprocal", "remainder", "round", "sign", "square", "sub", "subtract", "true_divide",
    "trunc",
]  # fmt: skip


def _not_bool(name: str, *values: object) -> None:
    for value in values:
        if isinstance(value, bool) or getattr(value, "dtype", None) is dtypes.bool_:
            raise RuntimeError(f"{name}: not defined for bool; use ^, ~ or a cast")


def _scaled(name: str, input: Operand, other: Operand, alpha: Number) -> Operand:
    if type(alpha) is int and alpha == 1:
        return other
    alpha, term = arguments.number(name, alpha), promotion.operand(name, other)
    dtype = promotion.result_type(promotion.operand(name, input), term)
    if isinstance(alpha, float) and not dtype.is_floating_point:
        raise RuntimeError(f"{name}: alpha must be an integer for {dtype.name} tensors")
    if dtype is dtypes.bool_:  # or scaling would make it an integer
        return term and bool(alpha) if isinstance(term, bool) else mul(term, bool(alpha))
    return term * alpha if isinstance(term, int | float) else mul(term.to(dtype), alpha)


def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input + alpha * other`."""
    term = _scaled("add", input, other, alpha)
    result = binary("add", ops.ADD, input, term)
    return result if term is other else formats.as_one_op(result, input, other)


def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`input - alpha * other`. Bools are refused."""
    _not_bool("sub", input, other)
    term = _scaled("sub", input, other, alpha)
    result = binary("sub", ops.SUB, input, term)
    return result if term is other else formats.as_one_op(result, input, other)


def mul(input: Operand, other: Operand) -> Tensor:
    """`input * other`."""
    if isinstance(input, int | float):
        input, other = other, input
    return binary("mul", ops.MUL, input, other)


def _dividing(name: str, op: Op, input: Operand, other: Operand) -> Tensor:
    """A division that keeps integers as integers, and so can meet a zero."""
    is_long = isinstance(input, handle.Tensor) and input.dtype is dtypes.int64
    if is_long and type(other) is int and 0 < other < 1 << 63:  # which needs no check
        return binary(name, op, input, other)
    dtype = promotion.result_type(promotion.operand(name, input), promotion.operand(name, other))
    if dtype.is_floating_point:
        return binary(name, op, input, other)
    if dtype is dtypes.bool_:
        raise RuntimeError(f"{name}: not defined for bool")
    _, (dividend, divisor) = unified(name, input, other)
    result = pointwise(name, op, dtype, (dividend, checks.nonzero_divisor(name, divisor)))
    return formats.as_one_op(result, dividend, divisor)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`. A `rounding_mode`, "floor" or "trunc", rounds it and keeps ints as ints."""
    if rounding_mode is None:
        if (
            isinstance(input, int | float)
            and isinstance(other, handle.Tensor)
            and other.dtype.is_half
        ):
            return mul(reciprocal(other), input)  # as in PyTorch: the number may not fit a half
        return binary("div", ops.DIV, input, other, floating=True)
    if rounding_mode == "floor":
        return _dividing("div", FLOOR_DIVIDE, input, other)
    if rounding_mode == "trunc":
        return formats.as_one_op(trunc(_dividing("div", ops.DIV, input, other)), input, other)
    raise RuntimeError(
        f"div: rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}"
    )


def true_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other`, in floating point even for integers."""
    return div(input, other)


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input / other` rounded down, like Python's `//`. An integer zero divisor is an error."""
    return _dividing("floor_divide", FLOOR_DIVIDE, input, other)


def remainder(input: Operand, other: Operand) -> Tensor:
    """What `floor_divide` leaves over. It has the sign of the divisor, like Python's `%`."""
    return _dividing("remainder", REMAINDER, input, other)


def fmod(input: Operand, other: Operand) -> Tensor:
    """What division toward zero leaves over. It has the sign of the dividend, like C's `fmod`."""
    return _dividing("fmod", ops.FMOD, input, other)


def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input ** exponent`. An integer tensor cannot be raised to a negative Python int."""
    is_square = type(exponent) is int and exponent == 2  # the commonest
    if is_square and isinstance(input, handle.Tensor) and input.dtype.is_floating_point:
        return unary("pow", WHOLE_POWER, input, attribute=2)
    power = promotion.operand("pow", exponent)
    dtype, operands = unified("pow", input, power)
    if dtype is dtypes.bool_:
        raise RuntimeError("pow: not defined for bool")
    if isinstance(power, int | float):
        if power < 0 and not dtype.is_floating_point:
            raise RuntimeError("pow: an integer cannot be raised to a negative power")
        if power in (1, 2, 3, -1, -2):
            return pointwise("pow", WHOLE_POWER, dtype, operands[:1], int(power))
        if power in (0.5, -0.5):
            return pointwise("pow", ops.SQRT if power > 0 else RSQRT, dtype, operands[:1])
    result = pointwise("pow", ops.POW, dtype, operands)
    return formats.row_major(result) if isinstance(input, int | float) else result


def square(input: Tensor) -> Tensor:
    """`input ** 2`."""
    return pow(input, 2)


def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`, in floating point."""
    return unary("reciprocal", WHOLE_POWER, input, attribute=-1)


def _same_type(name: str, op: Op, input: Tensor) -> Tensor:
    _not_bool(name, input)
    return pointwise(name, op, arguments.tensor_argument(name, input).dtype, (input,))


def neg(input: Tensor) -> Tensor:
    """`-input`. Bools are refused."""
    return _same_type("neg", ops.NEG, input)


def abs(input: Tensor) -> Tensor:
    """The magnitude of each element. Bools are refused."""
    return _same_type("abs", ops.ABS, input)


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1, as each element is negative, zero or positive."""
    return input.clone() if input.dtype is dtypes.bool_ else _same_type("sign", SIGN, input)


def _rounding(op: Op, input: Tensor) -> Tensor:
    is_float = arguments.tensor_argument(op.label, input).dtype.is_floating_point
    if is_float:
        return _same_type(op.label, op, input)
    return formats.as_one_op(_same_type(op.label, ops.COPY, input), input)


def floor(input: Tensor) -> Tensor:
    """Round down to a whole number, in the same type."""
    return _rounding(ops.FLOOR, input)


def ceil(input: Tensor) -> Tensor:
    """Round up to a whole number, in the same type."""
    return _rounding(CEIL, input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to `decimals` places: to the nearest, and from halfway to the even one."""
    if not decimals:
        return _rounding(ops.ROUND, input)
    dtype, (x,) = promotion.widened("round", arguments.floating("round", input))
    if decimals < 0:
        result = round(x / 10.0**-decimals) * 10.0**-decimals
    else:
        result = round(x * 10.0**decimals) / 10.0**decimals
    return formats.as_one_op(result.to(dtype), input)


def trunc(input: Tensor) -> Tensor:
    """Round toward zero to a whole number, in the same type."""
    return _rounding(TRUNC, input)


def maximum(input: Operand, other: Operand) -> Tensor:
    """The greater of each pair of elements, or NaN if either is."""
    return binary("maximum", ops.MAXIMUM, input, other)


def minimum(input: Operand, other: Operand) -> Tensor:
    """The lesser of each pair of elements, or NaN if either is."""
    return binary("minimum", ops.MINIMUM, input, other)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`minimum(maximum(input, min), max)`. One of the bounds may be left out."""
    own = arguments.tensor_argument("clamp", input).dtype
    if type(min) is float and type(max) is float and own.is_floating_point:  # the commonest case
        return pointwise("clamp", CLAMP, own, (input, scalar(min, own), scalar(max, own)))
    given = [promotion.operand("clamp", bound) for bound in (min, max) if bound is not None]
    if not given:
        raise RuntimeError("clamp: give min, max or both")
    dtype = promotion.result_type(input, *given)
    bounds = [
        scalar(limit, dtype) if bound is None else promotion.stored("clamp", bound, dtype)
        for bound, limit in zip((min, max), dtypes.limits(dtype), strict=True)
    ]
    return pointwise("clamp", CLAMP, dtype, (converted(input, dtype), *bounds))


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raise the elements that are below `min` to it."""
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lower the elements that are above `max` to it."""
    return clamp(input, max=max)


clip = clamp
absolute = abs
negative = neg
subtract = sub
multiply = mul
divide = div


class Methods:
    add, add_ = add, in_place(add, ops.ADD)
    sub, sub_ = sub, in_place(sub, ops.SUB)
    mul, mul_ = mul, in_place(mul, ops.MUL)
    div, div_ = div, in_place(div, ops.DIV)
    true_divide, true_divide_ = true_divide, in_place(true_divide)
    floor_divide, floor_divide_ = floor_divide, in_place(floor_divide)
    remainder, remainder_ = remainder, in_place(remainder)
    fmod, fmod_ = fmod, in_place(fmod)
    pow, pow_ = pow, in_place(pow)
    square, square_ = square, in_place(square)
    reciprocal, reciprocal_ = reciprocal, in_place(reciprocal)
    neg, neg_ = neg, in_place(neg)
    abs, abs_ = abs, in_place(abs)
    sign, sign_ = sign, in_place(sign)
    floor, floor_ = floor, in_place(floor)
    ceil, ceil_ = ceil, in_place(ceil)
    round, round_ = round, in_place(round)
    trunc, trunc_ = trunc, in_place(trunc)
    maximum = maximum
    minimum = minimum
    clamp, clamp_ = clamp, in_place(clamp)
    clamp_min, clamp_min_ = clamp_min, in_place(clamp_min)
    clamp_max, clamp_max_ = clamp_max, in_place(clamp_max)
    clip = clamp
    absolute = abs
    negative = neg
    subtract = sub
    multiply = mul
    divide = div
    clip_ = clamp_
