"""Compare positions in 32 bits, as the guards of a pad and the masks of a triangle do.

    first + step * lane < bound    ->    step * lane < bound - first

The right side is one number for the whole vector. Beyond the reach of the left its size makes no
difference, so it can be clamped, and a register then holds twice as many lanes.
"""

from __future__ import annotations

from typing import NamedTuple

from aakaar.codegen.builder import Builder
from aakaar.codegen.frame import Points
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import int32, int64
from aakaar.ir.kernel import Apply, Position
from aakaar.ir.loops import Value

STEEPEST = 1 << 20
BEYOND_ANY_LANE = 1 << 30
BEYOND_ANY_POSITION = 1 << 62  # and yet no difference from one overflows


class _Ramp(NamedTuple):
    first: Value
    step: int


def compare_ramps(points: Points, comparison: Apply) -> Value | None:
    """Its value, if one side moves evenly along the lanes, and the other does too or stays."""
    b, terms = points.b, [points.stage.terms[number] for number in comparison.operands]
    if points.span.lanes == 1 or not any(isinstance(term, Position) for term in terms):
        return None
    left, right = (_as_ramp(points, number) for number in comparison.operands)
    if left is None or right is None or left.step == right.step:
        return None
    gap = _clamped(b, b.sub(right.first, left.first), BEYOND_ANY_LANE)
    rises = b.mul(b.lane_numbers(points.span.lanes, int32), left.step - right.step)
    return b.apply(comparison.op, rises, b.cast(gap, int32))


def _as_ramp(points: Points, number: int) -> _Ramp | None:
    term = points.stage.terms[number]
    if not isinstance(term, Position):
        value = points.value(number)
        is_level = value.lanes == 1 and value.dtype is int64
        return _Ramp(_clamped(points.b, value, BEYOND_ANY_POSITION), 0) if is_level else None
    offset, lane = points.located(term.offset), points.lane_name
    step = ix.stride(offset, lane) if points.vectors & ix.variables(offset) <= {lane} else None
    if not isinstance(step, int) or abs(step) > STEEPEST:
        return None
    return _Ramp(points.b.index(ix.substitute(offset, {lane: 0})), step)


def _clamped(b: Builder, x: Value, bound: int) -> Value:
    return b.apply(ops.MINIMUM, b.apply(ops.MAXIMUM, x, -bound), bound)
