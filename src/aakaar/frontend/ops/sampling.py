"""Random draws that are made from uniform and normal ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aakaar.frontend.core import (
    arguments,
    checks,
    devices,
    formats,
    handle,
    limits,
    rounding,
    writes,
)
from aakaar.frontend.core.capture import record
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.limits import finfo
from aakaar.frontend.ops import creation, randomness
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.rules.permutations import RANDPERM
from aakaar.rules.sampling import CHOOSE

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["bernoulli", "multinomial", "normal", "randint", "randint_like", "randperm"]


def _uniform(shape: Sequence[int], device: Device) -> Tensor:
    return randomness.rand(shape, dtype=dtypes.float64, device=device)


def _held(low: int, high: int, dtype: DType) -> tuple[int, int]:
    """The first and last of the range's integers that the type holds. If it cannot, they cross."""
    is_float = dtype.is_floating_point
    least, most = (finfo(dtype).min, finfo(dtype).max) if is_float else dtypes.limits(dtype)
    if low < least or high - 1 > most:
        return 1, 0
    if not is_float:
        return low, high - 1
    first, last = int(rounding.up(low, dtype)), int(rounding.down(high - 1, dtype))
    if first < last == rounding.nearest(high, dtype):  # in the type, it would equal `high`
        last = math.floor(rounding.below(last, dtype))
    return first, last


def _integers(
    name: str, low: int, high: int, shape: Sequence[int], dtype: DType, device: Device
) -> Tensor:
    low, high = arguments.integers(name, (low, high))
    if not 0 < high - low < 1 << 63:
        raise RuntimeError(f"{name}: cannot draw from {low} up to {high}")
    first, last = _held(low, high, dtype)
    if first > last:
        raise RuntimeError(f"{name}: {dtype.name} cannot hold the range from {low} up to {high}")
    bits = (_uniform(shape, device) * 2.0**53).long()
    if high - low > 1 << 24:  # or the remainder would visibly favour small numbers
        bits = bits * 1024 + (_uniform(shape, device) * 1024).long()
    drawn = bits % (high - low) + low
    return (drawn if (first, last) == (low, high - 1) else drawn.clamp(first, last)).to(dtype)


@randomness.takes_generator
def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform integers, short of `high`: `randint(high, size)` or `randint(low, high, size)`."""
    if size is None and isinstance(high, Sequence):
        high, size = None, high
    if size is None or isinstance(high, Sequence):
        raise TypeError("randint: expected (high, size) or (low, high, size)")
    low, high = (0, low) if high is None else (low, high)
    dtype = arguments.dtype_argument("randint", dtype, dtypes.int64)
    return creation.as_leaf(_integers("randint", low, high, size, dtype, device), requires_grad)


@randomness.takes_generator
def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    dtype: DType | None = None,
    device: Device = None,
) -> Tensor:
    """As `randint`, with the shape, layout, type and device of `input`."""
    shape = arguments.tensor_argument("randint_like", input).shape
    device = creation.device_or_that_of(input, device)
    return formats.like(randint(low, high, shape, dtype=dtype or input.dtype, device=device), input)


@randomness.takes_generator
def randperm(n: int, *, dtype: DType | None = None, device: Device = None) -> Tensor:
    """The integers from 0 to `n - 1` in a random order."""
    dtype = arguments.dtype_argument("randperm", dtype, dtypes.int64)
    shape = arguments.shape_argument("randperm", (n,))
    limits.check_fits("randperm", shape[0] - 1, dtype)
    if dtype.is_floating_point and shape[0] - 1 > 2 / finfo(dtype).eps:
        raise RuntimeError(f"randperm: {dtype.name} cannot hold every integer below {n}")
    words = randomness.reserve(shape[0], devices.resolve(device))
    return record(RANDPERM, dtypes.int64, shape, words).to(dtype)


def _coins(name: str, input: Tensor, p: Tensor | float) -> Tensor:
    message = f"{name}: a probability is not between 0 and 1"
    if not isinstance(p, handle.Tensor):
        if not 0 <= p <= 1:
            raise RuntimeError(message)
        return (_uniform(input.shape, input.device) < p).to(input.dtype)
    p = arguments.floating(name, p).detach().expand(input.shape)
    heads = (_uniform(input.shape, input.device) < p).int()
    return checks.required(heads, (p >= 0) & (p <= 1), message).to(input.dtype)


@randomness.takes_generator
def bernoulli(input: Tensor, p: float | None = None) -> Tensor:
    """1s and 0s, where the chance of a 1 is the element of `input`, or `p` if that is given."""
    return _coins("bernoulli", input, input if p is None else p)


@randomness.takes_generator
def bernoulli_(input: Tensor, p: Tensor | float = 0.5) -> Tensor:
    """Fill with 1s and 0s, where the chance of a 1 is `p`."""
    return writes.write("bernoulli_", input, _coins("bernoulli_", input, p))


@randomness.takes_generator
def exponential_(input: Tensor, lambd: float = 1.0) -> Tensor:
    """Fill with exponential draws, whose mean is `1 / lambd`."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_: lambd must be positive, but is {lambd}")
    limits = finfo(arguments.floating("exponential_", input).dtype)
    draw = -_uniform(input.shape, input.device).clamp(min=2.0**-54).log() / lambd
    if lambd < math.inf:  # programs divide by a draw, and take its logarithm
        draw = draw.clamp(min=limits.tiny * limits.eps)
    return writes.write("exponential_", input, draw.to(input.dtype))


@randomness.takes_generator
def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: Device = None,
) -> Tensor:
    """Normal draws, from two numbers and a size or at least one tensor. No gradient flows back."""
    mean, std = (x.detach() if isinstance(x, handle.Tensor) else x for x in (mean, std))
    model = mean + std
    if isinstance(model, handle.Tensor):
        arguments.refuse("normal", size=size, dtype=dtype, device=device)
        draw = randomness.randn_like(model)
    elif size is None:
        raise TypeError("normal: with two numbers, give a size")
    else:
        draw = randomness.randn(size, dtype=dtype, device=device)
    message = "normal: std must not be negative"
    if isinstance(std, handle.Tensor):
        std = std * checks.required(std.new_ones(std.shape, dtype=dtypes.int32), std >= 0, message)
    elif not std >= 0:
        raise RuntimeError(message)
    return formats.row_major(draw * std + mean)


_BAD_WEIGHTS = "multinomial: the weights must be finite, not negative and not all zero"


def chosen(weights: Tensor, count: int) -> Tensor:
    """`count` positions in each line of weights, drawn with replacement."""
    draws = _uniform((*weights._shape[:-1], count), weights.device)
    drawn = record(CHOOSE, dtypes.int64, draws._shape, (weights, draws))
    return checks.required(drawn, drawn >= 0, _BAD_WEIGHTS)


@randomness.takes_generator
def multinomial(input: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    """Positions in each row, drawn in proportion to its weights."""
    shape = arguments.floating("multinomial", input)._shape
    if len(shape) not in (1, 2) or not shape[-1]:
        raise RuntimeError(f"multinomial: expected a row of weights, or rows, not {input.shape}")
    if num_samples < 1 or (num_samples > shape[-1] and not replacement):
        raise RuntimeError(f"multinomial: cannot draw {num_samples} samples from {input.shape}")
    if replacement:
        return chosen(input, num_samples)
    # A race: each position waits an exponential time, at the rate of its weight.
    weights = input.detach().double()
    speeds = weights / -_uniform(shape, input.device).log()
    drawn = speeds.argmax(-1, True) if num_samples == 1 else speeds.topk(num_samples).indices
    total = weights.sum(-1, True)
    is_valid = (weights.amin(-1, True) >= 0) & (total > 0) & (total < math.inf)
    return checks.required(drawn, is_valid.expand(drawn.shape), _BAD_WEIGHTS)


class Methods:
    bernoulli, bernoulli_ = bernoulli, bernoulli_
    multinomial = multinomial
    exponential_ = exponential_
