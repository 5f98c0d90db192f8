"""Ops that put values into a tensor, and the check that can stop them."""

from __future__ import annotations

from aakaar.ir import build, dtypes, ops
from aakaar.ir.graph import Node, constant
from aakaar.ir.ops import Kind, Op
from aakaar.rules.batch import Batch, batching
from aakaar.rules.registry import Gradients, derivative, expansion

ASSIGN = Op("assign", Kind.COMPOSITE, is_linear=True)  # old, new
CAT = Op("cat", Kind.COMPOSITE, is_linear=True)  # *pieces, *their starts ; axis


@derivative(ops.UPDATE)
def _update_vjp(
    grad: Node, out: Node, base: Node, target: Node, value: Node, add: bool
) -> Gradients:
    rest = grad if add else build.update(grad, target, constant(0, grad.dtype))
    return rest, None, build.read_place(grad, target)


@batching(ops.UPDATE)
def _update_batched(batch: Batch, node: Node, base: Node, target: Node, value: Node) -> Node:
    steps, whole = build.place_steps(target), batch.whole(base)
    batch.forms[steps[0].operands[0] if steps else target] = build.place(whole)
    for step in steps:
        batch.add(step)
    form = batch.forms[target]
    return build.update(whole, form, batch.aligned(value, target.rank), node.attribute)


@expansion(ASSIGN)
def _assign(node: Node, old: Node, new: Node) -> Node:
    return build.expand(new, node.shape)


@derivative(ASSIGN)
def _assign_vjp(grad: Node, out: Node, old: Node, new: Node) -> Gradients:
    return build.zeros_like(old), grad


@batching(ASSIGN)
def _assign_batched(batch: Batch, node: Node, old: Node, new: Node) -> Node:
    """The old value is not read, but it stays an operand: to an outer `vmap` it may differ."""
    return batch.same_op(node, None, batch.whole(old), batch.aligned(new, node.rank))


@expansion(CAT)
def _cat(node: Node, *_: Node) -> Node:
    axis, count = node.attribute, len(node.operands) // 2
    first, *pieces = node.operands[:count]
    whole = build.pad(first, axis, constant(0, dtypes.int64), node.shape[axis])
    for piece, start in zip(pieces, node.operands[count + 1 :], strict=True):
        target = build.narrow(build.place(whole), axis, start, piece.shape[axis])
        whole = build.update(whole, target, piece)
    return whole


@derivative(CAT)
def _cat_vjp(grad: Node, out: Node, *rest: Node | int) -> Gradients:
    operands = [x for x in rest if isinstance(x, Node)]
    [axis] = [x for x in rest if isinstance(x, int)]
    count = len(operands) // 2
    pieces = zip(operands[:count], operands[count:], strict=True)
    return [build.narrow(grad, axis, start, piece.shape[axis]) for piece, start in pieces]


@batching(CAT)
def _cat_batched(batch: Batch, node: Node, *operands: Node) -> Node:
    count = len(operands) // 2
    return batch.same_op(
        node, node.attribute + 1, *map(batch.whole, operands[:count]), *operands[count:]
    )


@batching(ops.CHECK)
def _check_batched(batch: Batch, node: Node, value: Node, ok: Node) -> Node:
    return batch.same_op(node, node.attribute, batch.whole(value), batch.whole(ok))
