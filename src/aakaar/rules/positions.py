"""Positions that may lie beyond an axis: whether they do, and the ways to bring them back.

[a b c d]  by 2:   reflect  c b [a b c d] c b
                 replicate  a a [a b c d] d d
                  circular  c d [a b c d] a b         roll  [c d a b]
"""

from __future__ import annotations

from typing import NamedTuple

from aakaar.ir import build, ops
from aakaar.ir.build import extent, like, where
from aakaar.ir.dtypes import bool_, int64
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import INTEGERS, Axis, Kind, Op
from aakaar.ir.primitives import shape_rule
from aakaar.ir.requirements import require, require_shape
from aakaar.ir.sizes import Shape
from aakaar.rules.registry import Gradients, derivative, expansion
from aakaar.rules.views import resized

BORDER_MODES = ("reflect", "replicate", "circular")


class Border(NamedTuple):
    axis: int
    mode: str


# index, size. The attribute says whether a negative index counts from the end
IS_WITHIN = Op("is_within", Kind.POINTWISE_COMPOSITE, bool, gives=bool_)
FROM_START = Op("from_start", Kind.POINTWISE_COMPOSITE, domain=INTEGERS)  # such an index, size
ROLL = Op("roll", Kind.COMPOSITE, Axis, is_linear=True)  # x, a shift in 0..length
# x, start. As a pad, but among its own elements. No border is longer than x, unless it replicates
EXTEND = Op("extend", Kind.COMPOSITE, Border, is_linear=True, shown_as="pad")


@expansion(IS_WITHIN)
def _is_within(node: Node, index: Node, size: Node) -> Node:
    return (index >= (-size if node.attribute else 0)) & (index < size)


@expansion(FROM_START)
def _from_start(node: Node, index: Node, size: Node) -> Node:
    return where(index < 0, index + size, index)


@shape_rule(ROLL)
def _roll_shape(node: Node, x: Node, shift: Node) -> Shape:
    require_shape("the shift", shift, (), int64)
    return x.shape


@expansion(ROLL)
def _roll(node: Node, x: Node, shift: Node) -> Node:
    axis = node.attribute
    at = like(FROM_START, build.positions(x.shape, axis) - shift, extent(x.shape[axis]))
    return build.gather(x, axis, build.expand(at, x.shape))


@derivative(ROLL)
def _roll_vjp(grad: Node, out: Node, axis: Axis, x: Node, shift: Node) -> Gradients:
    return (like(ROLL, grad, extent(x.shape[axis]) - shift, attribute=axis),)


@shape_rule(EXTEND)
def _extend_shape(node: Node, x: Node, start: Node) -> Shape:
    require_shape("the start", start, (), int64)
    require(node.attribute.mode in BORDER_MODES, f"{node.attribute} has no such mode")
    return resized(node, node.attribute.axis)


@expansion(EXTEND)
def _extend(node: Node, x: Node, start: Node) -> Node:
    axis, mode = node.attribute
    at, last = build.positions(node.shape, axis) - start, extent(x.shape[axis] - 1)
    if mode == "reflect":
        at = last - like(ops.ABS, last - like(ops.ABS, at))
    elif mode == "replicate":
        at = elementwise(ops.MINIMUM, elementwise(ops.MAXIMUM, at, 0), last)
    else:
        at = where(at < 0, at + last + 1, where(at > last, at - last - 1, at))
    return build.gather(x, axis, build.expand(build.dense(at), node.shape))
