"""The numbers that a floating-point type holds, next to a given one. Draws stay within these."""

from __future__ import annotations

import math

from aakaar.frontend.core.limits import finfo
from aakaar.ir.dtypes import DType


def _spacing(value: float, dtype: DType) -> float:
    """The gap between the type's numbers here. A whole one is an int, so that ints stay exact."""
    limits = finfo(dtype)
    exponent = math.frexp(max(abs(value), limits.tiny))[1] + math.frexp(limits.eps)[1] - 2
    return 1 << exponent if exponent >= 0 else math.ldexp(1, exponent)


def down(value: float, dtype: DType) -> float:
    """The greatest that is not above `value`."""
    if abs(value) > (largest := finfo(dtype).max):
        return largest if value > 0 else -math.inf
    spacing = _spacing(value, dtype)
    return float(value // spacing * spacing)


def up(value: float, dtype: DType) -> float:
    """The least that is not below `value`."""
    return 0.0 - down(-value, dtype)


def nearest(value: float, dtype: DType) -> float:
    spacing = _spacing(value, dtype)
    return float(round(value / spacing) * spacing)


def below(value: float, dtype: DType) -> float:
    """The greatest that is less than `value`, whether or not that is rounded to the type first."""
    return down(math.nextafter(min(value, nearest(value, dtype)), -math.inf), dtype)
