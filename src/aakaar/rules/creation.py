"""Tensors that are made from numbers alone: fills, ranges and random draws."""

from __future__ import annotations

import math

from aakaar.ir import build, dtypes, ops
from aakaar.ir.build import cast, like, log, reshape, sqrt, where
from aakaar.ir.dtypes import float64, int32
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import FLOATS, Kind, Op
from aakaar.ir.primitives import shape_rule
from aakaar.ir.requirements import require_broadcast, require_type
from aakaar.ir.sizes import Shape
from aakaar.rules.registry import expansion

FULL = Op("full", Kind.POINTWISE_COMPOSITE, creates=True)  # value
ARANGE = Op("arange", Kind.POINTWISE_COMPOSITE, creates=True)  # start, step
LINSPACE = Op("linspace", Kind.POINTWISE_COMPOSITE, creates=True)  # start, end
# counter, key. A uniform draw's attribute is how many random bits it has
UNIFORM = Op("uniform", Kind.COMPOSITE, int, domain=FLOATS, creates=True)
NORMAL = Op("normal", Kind.COMPOSITE, domain=FLOATS, creates=True)

_DROPOUT_BITS = 24


@shape_rule(LINSPACE, UNIFORM, NORMAL)
def _created_shape(node: Node, a: Node, b: Node) -> Shape:
    for x in (a, b):
        require_type("an operand", x.dtype, float64 if node.op is LINSPACE else dtypes.int64)
    return require_broadcast(build.given(node), a.shape, b.shape)


@expansion(FULL)
def _full(node: Node, value: Node) -> Node:
    return build.expand(value, node.shape)


@expansion(ARANGE)
def _arange(node: Node, start: Node, step: Node) -> Node:
    return start + step * cast(build.iota(node.shape), start.dtype)


@expansion(LINSPACE)
def _linspace(node: Node, start: Node, end: Node) -> Node:
    if node.shape == (1,):
        return reshape(start, node.shape)
    at, last = cast(build.iota(node.shape), float64), build.extent(node.size - 1, float64)
    step = (end - start) / last
    return where(at + at < last, start + step * at, end - step * (last - at))  # both ends exact


def _random_bits(node: Node, counter: Node, key: Node) -> Node:
    return elementwise(ops.PHILOX, counter + build.iota(node.shape), key)


def _fraction(node: Node, bits: Node, count: int) -> Node:
    """The top `count` bits, as a number in [0, 1)."""
    top = elementwise(ops.SHIFT_RIGHT, bits, 64 - count)
    whole = cast(cast(top, int32) if count < 32 else top, dtypes.computed_as(node.dtype))
    return whole * 2.0**-count


@expansion(UNIFORM)
def _uniform(node: Node, counter: Node, key: Node) -> Node:
    return _fraction(node, _random_bits(node, counter, key), node.attribute)


def kept(shape: Shape, p: Node, counter: Node, key: Node) -> Node:
    """Dropout's mask, which is false with the probability `p`."""
    return Node(UNIFORM, p.dtype, shape, (counter, key), _DROPOUT_BITS) >= p


@expansion(NORMAL)
def _normal(node: Node, counter: Node, key: Node) -> Node:
    """Box and Muller's transform, on the two halves of one draw."""
    bits = _random_bits(node, counter, key)
    radius = sqrt(-2 * log(_fraction(node, bits, 31) + 2.0**-32))
    turn = _fraction(node, elementwise(ops.SHIFT_LEFT, bits, 32), 31)
    return radius * like(ops.COS, turn * math.tau)
