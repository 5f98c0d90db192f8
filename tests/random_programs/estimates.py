"""What is known of a tensor's values without running anything.

Inputs are small multiples of a power of two, so sums and products of them stay exact in any order
until they outgrow the significand. Exact values must match exactly, and only they may reach a
discontinuous op. Other values carry a first-order bound on their distance from the true result:
the operands' errors times the op's slopes, plus the op's own rounding.
"""

import math
from typing import NamedTuple

from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType

PRECISION = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}
LARGEST = 2**20


class Unsuitable(Exception):
    """The statement would be invalid, or its result too uncertain to test anything."""


def need(condition: object) -> None:
    if not condition:
        raise Unsuitable


class Estimate(NamedTuple):
    bound: float  # on every element's magnitude
    step: float = 0.0  # if not zero, every element is exact and is a multiple of it
    error: float = 0.0

    def join(self, other: "Estimate") -> "Estimate":
        return Estimate(
            max(self.bound, other.bound), min(self.step, other.step), max(self.error, other.error)
        )


def epsilon(dtype: DType) -> float:
    return 2.0 ** (1 - PRECISION[dtype]) if dtype.is_floating_point else 0.0


def summing(count: float) -> float:
    """The roundings allowed to a sum of `count` terms, whose errors mostly cancel."""
    return 2 + math.sqrt(count)


def stored(ideal: Estimate, dtype: DType, roundings: float, scale: float = 0) -> Estimate:
    """`ideal` after `roundings` roundings to `dtype`, of numbers as large as it or `scale`."""
    bound, step, error = ideal
    if not dtype.is_floating_point:
        need(step)
        low, high = dtypes.limits(dtype)
        bound = min(bound, max(-low, high)) if dtype.is_signed else high
        need(bound <= LARGEST)
        return Estimate(bound, 1)
    need(bound <= (2**15 if dtype is dtypes.float16 else LARGEST))
    if step and bound <= step * 2 ** PRECISION[dtype]:
        return ideal
    if step and dtype.is_half and roundings <= 1 and bound <= step * 2**24:
        return Estimate(bound * (1 + epsilon(dtype)), step)  # all round an exact float32 alike
    error += roundings * epsilon(dtype) * max(bound, scale)
    need(error <= (0.05 if dtype.is_half else 0.002) * min(bound, 10))
    return Estimate(bound + error, 0, error)
