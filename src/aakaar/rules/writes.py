"""Ops that put values into a tensor, and the check that can stop them."""

from __future__ import annotations

import numpy as np

from aakaar.ir import build, dtypes, ops
from aakaar.ir.arrays import Array
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import Index
from aakaar.ir.ops import Axis, Kind, Op
from aakaar.ir.primitives import reference, shape_rule
from aakaar.ir.requirements import (
    known_start,
    require,
    require_alike,
    require_broadcast,
    require_shape,
    sizes_of,
)
from aakaar.ir.sizes import Shape, hint
from aakaar.rules.batch import Batch, batching, on_whole_operands
from aakaar.rules.registry import Gradients, derivative, expansion

ASSIGN = Op("assign", Kind.COMPOSITE, is_linear=True)  # old, new
CAT = Op("cat", Kind.COMPOSITE, Axis, is_linear=True)  # *pieces, *their starts
# value, start, [the whole so far]. One write of a concatenation. What none has written is undefined
PIECE = Op("piece", Kind.ANCHOR, Axis, shown_as="cat")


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


def pieces_of(operands: tuple[Node, ...]) -> list[tuple[Node, Node]]:
    """Each piece of a cat, and its start."""
    return list(zip(operands, operands[len(operands) // 2 :], strict=False))


@shape_rule(CAT)
def _cat_shape(node: Node, first: Node, *_: Node) -> Shape:
    axis = node.attribute
    end: Index = 0
    for piece, start in pieces_of(node.operands):
        at, own = known_start(start), piece.shape[axis] if piece.rank > axis else 0
        require_shape("a piece", piece, build.replace_axis(first.shape, axis, own), node.dtype)
        require(at in (None, hint(end)), f"a piece starts at {at}, not {hint(end)}")
        end += own
    return build.replace_axis(first.shape, axis, end)


@expansion(CAT)
def _cat(node: Node, *_: Node) -> Node:
    axis, [(first, _start), *pieces] = node.attribute, pieces_of(node.operands)
    whole = build.pad(first, axis, build.extent(0), node.shape[axis])
    for piece, start in pieces:
        target = build.narrow(build.place(whole), axis, start, piece.shape[axis])
        whole = build.update(whole, target, piece)
    return whole


@derivative(CAT)
def _cat_vjp(grad: Node, out: Node, axis: Axis, *operands: Node) -> Gradients:
    return [build.narrow(grad, axis, start, x.shape[axis]) for x, start in pieces_of(operands)]


@shape_rule(PIECE)
def _piece_shape(node: Node, value: Node, start: Node, *whole: Node) -> Shape:
    axis, shape = node.attribute, build.given(node)
    require_shape(
        "the piece", value, build.replace_axis(shape, axis, value.shape[axis]), node.dtype
    )
    require_shape("the start", start, (), dtypes.int64)
    end = (known_start(start) or 0) + hint(value.shape[axis])
    require(end <= hint(shape[axis]), f"reaches {end} along an axis of {shape[axis]}")
    for before in whole:
        require_shape("the whole", before, shape, node.dtype)
    return shape


@reference(PIECE)
def _piece_in_numpy(node: Node, value: Array, start: Array, *before: Array) -> list[Array]:
    whole = before[0].copy() if before else np.zeros(sizes_of(node), value.dtype)
    part = slice(int(start), int(start) + value.shape[node.attribute])
    whole[(*[slice(None)] * node.attribute, part)] = value
    return [whole]


@shape_rule(ops.CHECK)
def _check_shape(node: Node, value: Node, ok: Node) -> Shape:
    require_shape("the condition", ok, value.shape, dtypes.bool_)
    return value.shape


batching(ops.CHECK)(on_whole_operands)
