"""Ops that pick or rearrange elements, and compute nothing."""

from __future__ import annotations

from aakaar.ir import build, ops
from aakaar.ir.build import extent, permute, reshape, where
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.ops import Kind, Op
from aakaar.ir.sizes import fixed
from aakaar.rules.batch import Batch, along_an_axis, batching, folded, unfolded
from aakaar.rules.registry import Axes, Gradients, derivative, expansion

# x, positions ; axis. A gather of one element a row
PICK = Op("pick", Kind.COMPOSITE, is_linear=True)


@derivative(ops.RESHAPE)
def _reshape_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (reshape(grad, x.shape),)


@batching(ops.RESHAPE)
def _reshape_batched(batch: Batch, node: Node, x: Node) -> Node:
    return batch.same_op(node, None, batch.forms[x])


@derivative(ops.PERMUTE)
def _permute_vjp(grad: Node, out: Node, x: Node, order: Axes) -> Gradients:
    return (build.permute(grad, [order.index(axis) for axis in range(x.rank)]),)


@batching(ops.PERMUTE)
def _permute_batched(batch: Batch, node: Node, x: Node) -> Node:
    return permute(batch.forms[x], (0, *(axis + 1 for axis in node.attribute)))


@batching(ops.EXPAND)
def _expand_batched(batch: Batch, node: Node, x: Node) -> Node:
    return batch.same_op(node, None, batch.aligned(x, node.rank))


@derivative(ops.SLICE)
def _slice_vjp(grad: Node, out: Node, x: Node, start: Node, along: tuple[int, int]) -> Gradients:
    axis, step = along
    if step == 1:
        return (build.pad(grad, axis, start, x.shape[axis]),)
    target = build.narrow(build.place(x), axis, start, out.shape[axis], step)
    return (build.update(build.zeros_like(x), target, grad),)


@batching(ops.SLICE, ops.WINDOW)
def _stepping_batched(batch: Batch, node: Node, x: Node, *start: Node) -> Node:
    axis, *steps = node.attribute
    return batch.same_op(node, (axis + 1, *steps), batch.forms[x], *start)


@derivative(ops.PAD)
def _pad_vjp(grad: Node, out: Node, x: Node, start: Node, axis: int) -> Gradients:
    return (build.narrow(grad, axis, start, x.shape[axis]),)


batching(ops.PAD)(along_an_axis)


def overlaid(windows: Node, axis: int, stride: int, dilation: int, length: Index) -> Node:
    """The opposite of a window view: the sum of the windows, each in its place along `axis`.

    Stretches of one stride, one from each window, do not overlap, so each such layer is a view.
    """
    head, (places, taps), tail = (
        windows.shape[part] for part in (slice(axis), slice(axis, axis + 2), slice(axis + 2, None))
    )
    reach = fixed(taps) * dilation
    apart = build.shifted(reshape(windows, (*head, places, taps, 1, *tail)), axis + 2, 0, dilation)
    layers = -(-(reach - dilation + 1) // stride)
    whole = build.shifted(
        reshape(apart, (*head, places, reach, *tail)), axis + 1, 0, layers * stride
    )
    total = None
    for start in range(0, layers * stride, stride):
        layer = build.narrow(whole, axis + 1, extent(start), stride)
        layer = build.shifted(reshape(layer, (*head, places * stride, *tail)), axis, start, length)
        total = layer if total is None else total + layer
    assert total is not None
    return total


@derivative(ops.WINDOW)
def _window_vjp(grad: Node, out: Node, x: Node, along: tuple[int, int, int]) -> Gradients:
    axis, stride, dilation = along
    return (overlaid(build.widen(grad), axis, stride, dilation, x.shape[axis]),)


@expansion(PICK)
def _pick(node: Node, x: Node, at: Node) -> Node:
    return build.gather(x, node.attribute, at)


@derivative(PICK)
def _pick_vjp(grad: Node, out: Node, x: Node, at: Node, axis: int) -> Gradients:
    return (where(build.positions(x.shape, axis).equals(at), grad, 0),)


@batching(PICK)
def _pick_batched(batch: Batch, node: Node, x: Node, at: Node) -> Node:
    return batch.same_op(node, node.attribute + 1, batch.whole(x), batch.whole(at))


@derivative(ops.GATHER)
def _gather_vjp(grad: Node, out: Node, x: Node, at: Node, axis: int) -> Gradients:
    zeros = build.zeros_like(build.widen(x))
    target = build.gather(build.place(zeros), axis, at)
    return (build.update(zeros, target, build.widen(grad), add=True),)


@batching(ops.GATHER)
def _gather_batched(batch: Batch, node: Node, x: Node, at: Node) -> Node:
    """A shared table is read by one longer gather, so that its gradient has no batch either."""
    if x in batch.forms:
        return _pick_batched(batch, node, x, at)
    axis: int = node.attribute
    return unfolded(build.gather(x, axis, folded(batch.forms[at], axis)), axis, batch, at.shape)
