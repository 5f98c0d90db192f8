"""Elementwise ops that are short formulas in the others."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments, formats, handle, limits
from aakaar.frontend.core.traced_scalar import derive
from aakaar.frontend.ops import creation, logic, promotion
from aakaar.frontend.ops.inplace import in_place
from aakaar.frontend.ops.promotion import pointwise, unified, widened
from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import Number
from aakaar.ir.ops import Op
from aakaar.rules.arithmetic import LERP, NAN_TO_NUM
from aakaar.rules.elementary import LOGIT

if TYPE_CHECKING:
    from aakaar.frontend.ops.promotion import Operand
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "addcdiv", "addcmul", "bitwise_left_shift", "bitwise_right_shift", "copysign", "fmax", "fmin",
    "frac", "heaviside", "isneginf", "isposinf", "lerp", "logit", "nan_to_num", "signbit",
]  # fmt: skip


def lerp(input: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    """`input + weight * (end - input)`. Weights of 0 and 1 give the ends exactly."""
    if arguments.floating("lerp", input).dtype is not arguments.floating("lerp", end).dtype:
        raise RuntimeError(f"lerp: the types {input.dtype.name} and {end.dtype.name} differ")
    dtype, (a, b) = widened("lerp", input, end)
    if isinstance(weight, handle.Tensor):
        share, operands = weight.to(a.dtype), [input, end, weight]
    else:
        share, operands = a.new_full((), arguments.number("lerp", weight)), [input, end]
    result = pointwise("lerp", LERP, a.dtype, (a, b, share))
    return formats.as_one_op(result.to(dtype), *operands)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    dtype, (base, a, b) = widened("addcmul", input, tensor1, tensor2)
    value = derive(dtypes.coerce, arguments.number("addcmul", value), dtype)
    return formats.as_one_op((base + a * value * b).to(dtype), input, tensor1, tensor2)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`. One of the last two must be floating-point."""
    dtype, (base, a, b) = widened("addcdiv", input, tensor1, tensor2)
    if not (tensor1.is_floating_point() or tensor2.is_floating_point()):
        raise RuntimeError("addcdiv: cannot divide two integer tensors; use div and add")
    result = base + a * arguments.number("addcdiv", value) / b
    return formats.as_one_op(result.to(dtype), input, tensor1, tensor2)


def frac(input: Tensor) -> Tensor:
    """`input - trunc(input)`, which has the sign of `input`."""
    return arguments.floating("frac", input) - input.detach().trunc()


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """`log(input / (1 - input))`. With `eps`, the input is first clamped to [eps, 1 - eps]."""
    dtype, (x,) = widened("logit", input, floating=True)
    if eps is not None and eps >= 0:
        x = x.masked_fill(x > 1 - eps, 1 - eps).masked_fill(x < eps, eps)
    return formats.as_one_op(promotion.unary("logit", LOGIT, x).to(dtype), input)


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaNs and infinities: by default with 0, and with the type's extreme finite values."""
    if not arguments.tensor_argument("nan_to_num", input).is_floating_point():
        return input.clone()
    largest = limits.finfo(input.dtype).max
    choices = (nan, 0.0), (posinf, largest), (neginf, -largest)
    fills = (usual if x is None else arguments.number("nan_to_num", x) for x, usual in choices)
    return pointwise("nan_to_num", NAN_TO_NUM, *unified("nan_to_num", input, *fills))


def isposinf(input: Tensor) -> Tensor:
    """True where an element is `inf`."""
    return arguments.tensor_argument("isposinf", input) == math.inf


def isneginf(input: Tensor) -> Tensor:
    """True where an element is `-inf`."""
    return arguments.tensor_argument("isneginf", input) == -math.inf


def signbit(input: Tensor) -> Tensor:
    """True of negative numbers, of -0.0, and of a NaN whose sign is set."""
    if not arguments.tensor_argument("signbit", input).is_floating_point():
        return formats.as_one_op(input < 0, input)
    signs = pointwise("signbit", ops.SIGNBIT, dtypes.bool_, (input,))
    # These lose a NaN's sign when they are stored, and the answer must not depend on fusion.
    is_lost = input.dtype is dtypes.bfloat16 or (input.dtype.is_half and input.is_cuda)
    return signs & (input == input) if is_lost else signs


def copysign(input: Tensor, other: Tensor | float) -> Tensor:
    """The magnitude of `input` with the sign of `other`, in floating point."""
    dtype = promotion.result_type(input, promotion.operand("copysign", other))
    size = input.to(promotion.as_floating(dtype)).abs()
    if isinstance(other, handle.Tensor):
        signed = logic.where(signbit(other), -size, size)
        if other.requires_grad:  # never chosen, so that its gradient is zeros rather than None
            signed = logic.where(other < -math.inf, other.to(signed.dtype), signed)
    else:
        signed = -size if math.copysign(1, other) < 0 else size
    return formats.as_one_op(signed, input, other)


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """1 where `input` is positive, `values` where it is zero, and 0 elsewhere."""
    if input.dtype is not arguments.tensor_argument("heaviside", values).dtype:
        raise RuntimeError(
            f"heaviside: the types {input.dtype.name} and {values.dtype.name} differ"
        )
    result = logic.where(input == 0, values, (input > 0).to(input.dtype))
    return formats.as_one_op(result, input, values)


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The greater of each pair of elements, or the one that is not NaN."""
    result = logic.where((input >= other) | logic.isnan(other), input, other)
    return formats.as_one_op(result, input, other)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The lesser of each pair of elements, or the one that is not NaN."""
    result = logic.where((input <= other) | logic.isnan(other), input, other)
    return formats.as_one_op(result, input, other)


def _shifted(name: str, op: Op, input: Operand, other: Operand) -> Tensor:
    """A processor's shift is undefined for a count that is negative or beyond the width."""
    dtype, operands = unified(name, input, other)
    if dtype.category is not dtypes.Category.INTEGER:
        raise RuntimeError(f"{name}: expected integers, not {dtype.name}")
    device = next((x.device for x in operands if isinstance(x, handle.Tensor)), None)
    x, count = (
        x
        if isinstance(x, handle.Tensor)
        else creation.full((), x.number, dtype=dtype, device=device)
        for x in operands
    )
    is_valid = (count >= 0) & (count < 8 * dtype.itemsize)
    count = count.where(is_valid, 0)
    if op is ops.SHIFT_LEFT:
        result = pointwise(name, op, dtype, (x, count)).where(is_valid, 0)
    else:
        sign = -(x < 0).to(dtype)  # the primitive fills with zeros, so a negative x is inverted
        result = pointwise(name, op, dtype, (x ^ sign, count)).where(is_valid, 0) ^ sign
    return formats.as_one_op(result, *operands)


def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """`input << other`. A count that is negative, or the type's width or more, gives 0."""
    return _shifted("bitwise_left_shift", ops.SHIFT_LEFT, input, other)


def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """`input >> other`, keeping the sign. A count that is out of range gives 0 or -1."""
    return _shifted("bitwise_right_shift", ops.SHIFT_RIGHT, input, other)


class Methods:
    lerp, lerp_ = lerp, in_place(lerp)
    addcmul, addcmul_ = addcmul, in_place(addcmul)
    addcdiv, addcdiv_ = addcdiv, in_place(addcdiv)
    frac, frac_ = frac, in_place(frac)
    logit = logit
    nan_to_num, nan_to_num_ = nan_to_num, in_place(nan_to_num)
    copysign, copysign_ = copysign, in_place(copysign)
    heaviside = heaviside
    fmax = fmax
    fmin = fmin
    signbit = signbit
    isposinf = isposinf
    isneginf = isneginf
    bitwise_left_shift, bitwise_left_shift_ = bitwise_left_shift, in_place(bitwise_left_shift)
    bitwise_right_shift, bitwise_right_shift_ = bitwise_right_shift, in_place(bitwise_right_shift)
