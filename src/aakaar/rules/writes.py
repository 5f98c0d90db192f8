"""Ops that put values into a tensor, and the check that can stop them."""

from __future__ import annotations

from aakaar.ir import build, dtypes, ops
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import Index
from aakaar.ir.ops import Axis, Kind, Op
from aakaar.ir.primitives import shape_rule
from aakaar.ir.requirements import (
    known_start,
    require,
    require_alike,
    require_broadcast,
    require_shape,
)
from aakaar.ir.sizes import Shape, hint
from aakaar.rules.batch import Batch, batching, on_whole_operands
from aakaar.rules.registry import Gradients, derivative, expansion

ASSIGN = Op("assign", Kind.COMPOSITE, is_linear=True)  # old, new
CAT = Op("cat", Kind.COMPOSITE, Axis, is_linear=True)  # *pieces, *their starts


@shape_rule(ops.UPDATE)
def _update_shape(node: Node, base: Node, target: Node, value: Node) -> Shape:
    require_alike(base, value)
    require_broadcast(target.shape, value.shape)
    return base.shape


@derivative(ops.UPDATE)
def _update_vjp(
    grad: Node, out: Node, add: bool, base: Node, target: Node, value: Node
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


@shape_rule(ASSIGN)
def _assign_shape(node: Node, old: Node, new: Node) -> Shape:
    return require_broadcast(old.shape, new.shape)


@expansion(ASSIGN)
def _assign(node: Node, old: Node, new: Node) -> Node:
    return build.expand(new, node.shape)


@derivative(ASSIGN)
def _assign_vjp(grad: Node, out: Node, old: Node, new: Node) -> Gradients:
    return build.zeros_like(old), grad


@batching(ASSIGN)
def _assign_batched(batch: Batch, node: Node, old: Node, new: Node) -> Node:
    """The old value is not read, but it stays an operand: to an outer `vmap` it may differ."""
    return batch.same_op(node, batch.whole(old), batch.aligned(new, node.rank))


def _pieces(operands: tuple[Node, ...]) -> list[tuple[Node, Node]]:
    """Each piece of a cat, and its start."""
    return list(zip(operands, operands[len(operands) // 2 :], strict=False))


@shape_rule(CAT)
def _cat_shape(node: Node, first: Node, *_: Node) -> Shape:
    axis = node.attribute
    end: Index = 0
    for piece, start in _pieces(node.operands):
        at, own = known_start(start), piece.shape[axis] if piece.rank > axis else 0
        require_shape("a piece", piece, build.replace_axis(first.shape, axis, own), node.dtype)
        require(at in (None, hint(end)), f"a piece starts at {at}, not {hint(end)}")
        end += own
    return build.replace_axis(first.shape, axis, end)


@expansion(CAT)
def _cat(node: Node, *_: Node) -> Node:
    axis, [(first, _start), *pieces] = node.attribute, _pieces(node.operands)
    whole = build.pad(first, axis, build.extent(0), node.shape[axis])
    for piece, start in pieces:
        target = build.narrow(build.place(whole), axis, start, piece.shape[axis])
        whole = build.update(whole, target, piece)
    return whole


@derivative(CAT)
def _cat_vjp(grad: Node, out: Node, axis: Axis, *operands: Node) -> Gradients:
    return [build.narrow(grad, axis, start, x.shape[axis]) for x, start in _pieces(operands)]


@shape_rule(ops.CHECK)
def _check_shape(node: Node, value: Node, ok: Node) -> Shape:
    require_shape("the condition", ok, value.shape, dtypes.bool_)
    return value.shape


batching(ops.CHECK)(on_whole_operands)
