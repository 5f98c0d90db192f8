"""Ops that pick or rearrange elements, and compute nothing.

The gradient of a view is the opposite view, or a write through the same one.
"""

from __future__ import annotations

import math

from aakaar.ir import build, ops
from aakaar.ir.build import extent, given, permute, reshape, where
from aakaar.ir.dtypes import int64
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.ops import Axis, Kind, Op
from aakaar.ir.primitives import shape_rule
from aakaar.ir.requirements import (
    hints,
    known_start,
    require,
    require_broadcast,
    require_shape,
    sizes_of,
)
from aakaar.ir.sizes import Shape, at_most, fixed, hint
from aakaar.rules.batch import Batch, batching, folded, on_whole_operands, pointwise, unfolded
from aakaar.rules.reductions import SUM, reduce
from aakaar.rules.registry import Gradients, derivative, expansion

PICK = Op("pick", Kind.COMPOSITE, Axis, is_linear=True)  # x, positions. Gathers one element a row
# x. Hides the views that made x from the rules that look at how an operand lies in memory
STORED = Op("stored", Kind.COMPOSITE, str, is_linear=True)
AS_INPUT, AS_RESULT, CHANNELS_LAST = "input", "result", "channels last"  # how x is stored

MOST_LAYERS = 32  # of overlapping windows, that are added up with nodes of their own


@shape_rule(ops.RESHAPE)
def _reshape_shape(node: Node, x: Node) -> Shape:
    before, after = sizes_of(x), hints(given(node))
    require(math.prod(before) == math.prod(after), f"reshapes {before} to {after}")
    return node.shape


@derivative(ops.RESHAPE)
def _reshape_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (reshape(grad, x.shape),)


batching(ops.RESHAPE)(on_whole_operands)


@shape_rule(ops.PERMUTE)
def _permute_shape(node: Node, x: Node) -> Shape:
    order = node.attribute
    require(sorted(order) == list(range(x.rank)), f"{order} does not order {x.rank} axes")
    return permute(x, order).shape


@derivative(ops.PERMUTE)
def _permute_vjp(grad: Node, out: Node, order: ops.Order, x: Node) -> Gradients:
    return (build.permute(grad, [order.index(axis) for axis in range(x.rank)]),)


@batching(ops.PERMUTE)
def _permute_batched(batch: Batch, node: Node, x: Node) -> Node:
    return permute(batch.forms[x], (0, *(axis + 1 for axis in node.attribute)))


@shape_rule(ops.EXPAND)
def _expand_shape(node: Node, x: Node) -> Shape:
    return require_broadcast(given(node), x.shape)


batching(ops.EXPAND)(pointwise)


def resized(node: Node, axis: int, count: int = 1) -> Shape:
    """The first operand's shape, but with `count` of the node's own extents in place of `axis`."""
    shape = node.operands[0].shape
    require(len(given(node)) == len(shape) + count - 1, f"the result has the rank {node.rank}")
    return (*shape[:axis], *node.shape[axis : axis + count], *shape[axis + 1 :])


@shape_rule(ops.SLICE)
def _slice_shape(node: Node, x: Node, start: Node) -> Shape:
    (axis, step), shape = node.attribute, resized(node, node.attribute.axis)
    at, length, whole = known_start(start), hint(shape[axis]), hint(x.shape[axis])
    fits = step and (not length or abs(step) * (length - 1) < whole)
    require(fits, f"{length} steps of {step} do not fit in {whole}")
    if length and at is not None:
        ends = at, at + step * (length - 1)
        require(min(ends) >= 0 and max(ends) < whole, f"reaches {ends} along an axis of {whole}")
    return shape


@derivative(ops.SLICE)
def _slice_vjp(grad: Node, out: Node, along: ops.Slicing, x: Node, start: Node) -> Gradients:
    axis, step = along
    if step == 1:
        return (build.pad(grad, axis, start, x.shape[axis]),)
    target = build.narrow(build.place(x), axis, start, out.shape[axis], step)
    return (build.update(build.zeros_like(x), target, grad),)


@shape_rule(ops.PAD)
def _pad_shape(node: Node, x: Node, start: Node) -> Shape:
    require_shape("the start", start, (), int64)
    return resized(node, node.attribute)


@derivative(ops.PAD)
def _pad_vjp(grad: Node, out: Node, axis: Axis, x: Node, start: Node) -> Gradients:
    return (build.narrow(grad, axis, start, x.shape[axis]),)


@shape_rule(ops.WINDOW)
def _window_shape(node: Node, x: Node) -> Shape:
    (axis, stride, dilation), shape = node.attribute, resized(node, node.attribute.axis, 2)
    require(min(stride, dilation) > 0, f"{node.attribute} has a step that is not positive")
    reach = hint((shape[axis] - 1) * stride + (shape[axis + 1] - 1) * dilation)
    require(reach < hint(x.shape[axis]), f"reaches {reach} along an axis of {x.shape[axis]}")
    return shape


def overlaid(windows: Node, axis: int, stride: int, dilation: int, length: Index) -> Node:
    """The opposite of a window view: the sum of the windows, each in its place along `axis`.

    Stretches of one stride, one from each window, do not overlap, so each such layer is a view.
    """
    head, (places, taps), tail = (
        windows.shape[part] for part in (slice(axis), slice(axis, axis + 2), slice(axis + 2, None))
    )
    has_few = at_most((taps - 1) * dilation, MOST_LAYERS * stride - 1)
    reach = (fixed(taps) if has_few else taps) * dilation
    apart = build.shifted(reshape(windows, (*head, places, taps, 1, *tail)), axis + 2, 0, dilation)
    layers = ceil_divide(reach - dilation + 1, stride)
    whole = build.shifted(
        reshape(apart, (*head, places, reach, *tail)), axis + 1, 0, layers * stride
    )
    if not has_few:
        return _sum_of_layers(reshape(whole, (*head, places, layers, stride, *tail)), axis, length)
    total = None
    for start in range(0, hint(layers) * stride, stride):
        layer = build.narrow(whole, axis + 1, extent(start), stride)
        layer = build.shifted(reshape(layer, (*head, places * stride, *tail)), axis, start, length)
        total = layer if total is None else total + layer
    assert total is not None
    return total


def _sum_of_layers(x: Node, axis: int, length: Index) -> Node:
    """Of (places, layers, stride) from `axis` on, in a number of nodes that they do not change."""
    head, (places, layers, stride), tail = x.shape[:axis], x.shape[axis:][:3], x.shape[axis + 3 :]
    count = ceil_divide(length, stride)
    shape = (*head, layers, count, stride, *tail)
    by_layer = permute(x, (*range(axis), axis + 1, axis, *range(axis + 2, x.rank)))
    padded = build.pad(by_layer, axis + 1, extent(layers - 1), layers - 1 + places + count)
    last = constant(0, int64, shape) + extent(layers - 1)
    place = last + build.positions(shape, axis + 1) - build.positions(shape, axis)
    terms = build.gather(padded, axis + 1, place)
    total = reshape(reduce(SUM, terms, [axis]), (*head, count * stride, *tail))
    return build.narrow(total, axis, extent(0), length)


@derivative(ops.WINDOW)
def _window_vjp(grad: Node, out: Node, window: ops.Window, x: Node) -> Gradients:
    return (overlaid(build.widen(grad), *window, x.shape[window.axis]),)


@shape_rule(ops.GATHER, PICK)
def _gather_shape(node: Node, x: Node, at: Node) -> Shape:
    require_shape("the index", at, at.shape, int64)
    before, after = sizes_of(x), sizes_of(at)
    others = (axis for axis in range(x.rank) if axis != node.attribute)
    fits = at.rank == x.rank and all(after[axis] <= before[axis] for axis in others)
    require(fits, f"positions of shape {after} do not fit in {before}")
    return at.shape


@derivative(ops.GATHER)
def _gather_vjp(grad: Node, out: Node, axis: Axis, x: Node, at: Node) -> Gradients:
    zeros = build.zeros_like(build.widen(x))
    target = build.gather(build.place(zeros), axis, at)
    return (build.update(zeros, target, build.widen(grad), add=True),)


@batching(ops.GATHER)
def _gather_batched(batch: Batch, node: Node, x: Node, at: Node) -> Node:
    """A shared table is read by one longer gather, so that its gradient has no batch either."""
    if x in batch.forms:
        return batch.same_op(node, batch.forms[x], batch.whole(at))
    axis: int = node.attribute
    return unfolded(build.gather(x, axis, folded(batch.forms[at], axis)), axis, batch, at.shape)


@expansion(STORED)
def _stored(node: Node, x: Node) -> Node:
    return x


@expansion(PICK)
def _pick(node: Node, x: Node, at: Node) -> Node:
    return build.gather(x, node.attribute, at)


@derivative(PICK)
def _pick_vjp(grad: Node, out: Node, axis: Axis, x: Node, at: Node) -> Gradients:
    return (where(build.positions(x.shape, axis).equals(at), grad, 0),)
