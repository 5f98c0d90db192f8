"""Comparisons, bits, and the ops that choose between values."""

from __future__ import annotations

import math
from functools import partial

from aakaar.importers.aten.pointwise import apply_pointwise
from aakaar.importers.aten.registry import Call, Operand, as_node, lowering
from aakaar.ir import build, ops
from aakaar.ir.build import cast, extent, like, where
from aakaar.ir.dtypes import bool_
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.index import Index
from aakaar.ir.ops import Op


def _compare(op: Op, is_swapped: bool, call: Call, a: Operand, b: Operand) -> Node:
    pair = [as_node(x, call.promoted()) for x in (a, b)]
    return elementwise(op, *(pair[::-1] if is_swapped else pair))


for _name, _op in {"eq": ops.EQ, "ne": ops.NE, "lt": ops.LT, "le": ops.LE}.items():
    lowering(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compare, _op, False))
for _name, _op in {"gt": ops.LT, "ge": ops.LE}.items():
    lowering(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compare, _op, True))


@lowering("isnan")
def _isnan(call: Call, x: Node) -> Node:
    return x.differs(x)


@lowering("isinf")
def _isinf(call: Call, x: Node) -> Node:
    is_float = x.dtype.is_floating_point
    return like(ops.ABS, x).equals(math.inf) if is_float else constant(False, bool_)


@lowering("signbit")
def _signbit(call: Call, x: Node) -> Node:
    return elementwise(ops.SIGNBIT, x) if x.dtype.is_floating_point else x < 0


def _logical(op: Op, call: Call, *operands: Node) -> Node:
    return elementwise(op, *(cast(x, bool_) for x in operands))


lowering("logical_not")(partial(_logical, ops.NOT))
lowering("bitwise_not")(partial(apply_pointwise, ops.NOT))
for _name, _op in {"and": ops.AND, "or": ops.OR, "xor": ops.XOR}.items():
    lowering(f"logical_{_name}")(partial(_logical, _op))
    for _overload in ("Tensor", "Scalar", "Scalar_Tensor"):
        lowering(f"bitwise_{_name}.{_overload}")(partial(apply_pointwise, _op))


def _shifted(op: Op, x: Node, count: Node) -> Node:
    """A count that is negative, or not below the width, shifts every bit out."""
    width = 8 * x.dtype.itemsize
    return where((count >= 0) & (count < width), elementwise(op, x, count & (width - 1)), 0)


@lowering("bitwise_left_shift.Tensor", "__lshift__.Tensor", "__lshift__.Scalar")
@lowering("bitwise_left_shift.Tensor_Scalar", "bitwise_left_shift.Scalar_Tensor")
def _shift_left(call: Call, x: Operand, count: Operand) -> Node:
    return _shifted(ops.SHIFT_LEFT, call.operand(x), call.operand(count))


@lowering("bitwise_right_shift.Tensor", "__rshift__.Tensor", "__rshift__.Scalar")
@lowering("bitwise_right_shift.Tensor_Scalar", "bitwise_right_shift.Scalar_Tensor")
def _shift_right(call: Call, x: Operand, count: Operand) -> Node:
    """Ours fills with zeros, so a negative number is inverted before and after."""
    x, count = call.operand(x), call.operand(count)
    moved = _shifted(ops.SHIFT_RIGHT, where(x < 0, ~x, x), count)
    return where(x < 0, ~moved, moved)


@lowering("where.self")
def _where(call: Call, condition: Node, a: Operand, b: Operand) -> Node:
    return where(cast(condition, bool_), as_node(a, call.dtype), as_node(b, call.dtype))


@lowering("masked_fill.Scalar", "masked_fill.Tensor")
def _masked_fill(call: Call, x: Node, mask: Node, value: Operand) -> Node:
    return _where(call, mask, value, x)


def _diagonals(x: Node) -> Node:
    """How far each element is above the main diagonal."""
    return build.positions(x.shape[-2:], 1) - build.positions(x.shape[-2:], 0)


@lowering("tril")
def _tril(call: Call, x: Node, diagonal: Index) -> Node:
    return where(_diagonals(x) <= extent(diagonal), x, 0)


@lowering("triu")
def _triu(call: Call, x: Node, diagonal: Index) -> Node:
    return where(_diagonals(x) >= extent(diagonal), x, 0)


lowering("maximum")(partial(apply_pointwise, ops.MAXIMUM))
lowering("minimum")(partial(apply_pointwise, ops.MINIMUM))


def _ignoring_nan(op: Op, call: Call, a: Node, b: Node) -> Node:
    a, b = call.operand(a), call.operand(b)
    return elementwise(op, where(a.differs(a), b, a), where(b.differs(b), a, b))


lowering("fmax")(partial(_ignoring_nan, ops.MAXIMUM))
lowering("fmin")(partial(_ignoring_nan, ops.MINIMUM))


@lowering("clamp", "clamp.Tensor", "clamp_min", "clamp_min.Tensor", "hardtanh")
def _clamp(call: Call, x: Node, low: Operand | None, high: Operand | None = None) -> Node:
    x = call.operand(x)
    x = x if low is None else elementwise(ops.MAXIMUM, call.operand(low), x)
    return x if high is None else elementwise(ops.MINIMUM, call.operand(high), x)


@lowering("clamp_max", "clamp_max.Tensor")
def _clamp_max(call: Call, x: Node, high: Operand) -> Node:
    return _clamp(call, x, None, high)
