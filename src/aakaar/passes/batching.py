"""Turn an op on one example into ops on a whole batch of them.

    %2: [3] = sum %0 ; (1,)       ->      %2: [8, 3] = sum %0 ; (2,)
    %3: [3] = add %2 %1                   %3: [8, 3] = add %2 %1

The batch is always the first axis. An operand that is the same for every example stays as it is,
so a shared weight is never copied. A composite with no rule here is batched through its expansion.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aakaar.ir import build
from aakaar.ir.build import permute, reshape, transpose
from aakaar.ir.graph import Node, ancestors
from aakaar.ir.ops import Kind, Op
from aakaar.ir.sizes import Shape
from aakaar.passes.attention import untiled
from aakaar.passes.composites import expand


class Batch:
    """The batched form of each node that differs between examples."""

    def __init__(self, size: int, forms: dict[Node, Node]) -> None:
        self.size, self.forms = size, forms

    def of(self, node: Node) -> Node:
        """Batch an op, given the forms of its operands. A place differs if its positions do."""
        if node.op is Op.UPDATE:
            return _update(self, node, *node.operands)
        self.add(node)
        return self.whole(node)

    def add(self, node: Node) -> None:
        if not self.are_shared(*node.operands):
            is_pointwise = node.op.kind in (Kind.ELEMENTWISE, Kind.POINTWISE_COMPOSITE)
            rule = RULES.get(node.op, _pointwise if is_pointwise else _through_expansion)
            self.forms[node] = rule(self, node, *node.operands)

    def through(self, meaning: Node, node: Node) -> Node:
        """Batch another way to write `node`."""
        for inner in ancestors([meaning], stop=node.operands):
            self.add(inner)
        return self.whole(meaning)

    def whole(self, x: Node) -> Node:
        """`x` for every example, whether or not they differ."""
        return self.forms.get(x) or build.expand(x, (self.size, *x.shape))

    def aligned(self, x: Node, rank: int) -> Node:
        """`x`, to be broadcast in an op whose examples have `rank`."""
        if x not in self.forms:
            return x
        return reshape(self.forms[x], (self.size, *[1] * (rank - x.rank), *x.shape))

    def same_op(self, node: Node, attribute: Any, *operands: Node) -> Node:
        return Node(node.op, node.dtype, (self.size, *node.shape), operands, attribute)

    def are_shared(self, *nodes: Node) -> bool:
        return self.forms.keys().isdisjoint(nodes)


Rule = Callable[..., Node]
RULES: dict[Op, Rule] = {}


def batching(*ops: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _through_expansion(batch: Batch, node: Node, *operands: Node) -> Node:
    return batch.through(expand(node), node)


def _pointwise(batch: Batch, node: Node, *operands: Node) -> Node:
    return batch.same_op(node, node.attribute, *(batch.aligned(x, node.rank) for x in operands))


@batching(Op.CHECK)
def _check(batch: Batch, node: Node, value: Node, ok: Node) -> Node:
    return batch.same_op(node, node.attribute, batch.whole(value), batch.whole(ok))


# Views and writes


@batching(Op.RESHAPE)
def _reshape(batch: Batch, node: Node, x: Node) -> Node:
    return batch.same_op(node, None, batch.forms[x])


@batching(Op.EXPAND)
def _expand(batch: Batch, node: Node, x: Node) -> Node:
    return batch.same_op(node, None, batch.aligned(x, node.rank))


@batching(Op.PERMUTE)
def _permute(batch: Batch, node: Node, x: Node) -> Node:
    return permute(batch.forms[x], (0, *(axis + 1 for axis in node.attribute)))


@batching(Op.SLICE, Op.WINDOW)
def _stepping(batch: Batch, node: Node, x: Node, *start: Node) -> Node:
    axis, *steps = node.attribute
    return batch.same_op(node, (axis + 1, *steps), batch.forms[x], *start)


@batching(Op.PICK)
def _pick(batch: Batch, node: Node, x: Node, at: Node) -> Node:
    return batch.same_op(node, node.attribute + 1, batch.whole(x), batch.whole(at))


@batching(Op.GATHER)
def _gather(batch: Batch, node: Node, x: Node, at: Node) -> Node:
    """A shared table is read by one longer gather, so that its gradient has no batch either."""
    if x in batch.forms:
        return _pick(batch, node, x, at)
    axis: int = node.attribute
    return _unfolded(build.gather(x, axis, _folded(batch.forms[at], axis)), axis, batch, at.shape)


def _folded(x: Node, axis: int) -> Node:
    """The examples end to end along one of their axes."""
    size, *shape = x.shape
    moved = permute(x, (*range(1, axis + 1), 0, *range(axis + 1, x.rank)))
    return reshape(moved, build.replace_axis(tuple(shape), axis, size * shape[axis]))


def _unfolded(x: Node, axis: int, batch: Batch, shape: Shape) -> Node:
    apart = reshape(x, (*shape[:axis], batch.size, *shape[axis:]))
    return permute(apart, (axis, *range(axis), *range(axis + 1, apart.rank)))


@batching(Op.UPDATE)
def _update(batch: Batch, node: Node, base: Node, target: Node, value: Node) -> Node:
    steps, whole = build.place_steps(target), batch.whole(base)
    batch.forms[steps[0].operands[0] if steps else target] = build.place(whole)
    for step in steps:
        batch.add(step)
    form = batch.forms[target]
    return build.update(whole, form, batch.aligned(value, target.rank), node.attribute)


@batching(Op.ASSIGN)
def _assign(batch: Batch, node: Node, old: Node, new: Node) -> Node:
    """The old value is not read, but it stays an operand: to an outer `vmap` it may differ."""
    return batch.same_op(node, None, batch.whole(old), batch.aligned(new, node.rank))


@batching(Op.CAT)
def _cat(batch: Batch, node: Node, *operands: Node) -> Node:
    count = len(operands) // 2
    return batch.same_op(
        node, node.attribute + 1, *map(batch.whole, operands[:count]), *operands[count:]
    )


# Ops along axes


@batching(Op.PAD, Op.CUMSUM, Op.SOFTMAX, Op.LOG_SOFTMAX)
def _along_an_axis(batch: Batch, node: Node, x: Node, *rest: Node) -> Node:
    return batch.same_op(node, node.attribute + 1, batch.forms[x], *rest)


@batching(Op.SUM, Op.MEAN, Op.VAR, Op.AMAX, Op.AMIN, Op.MAX, Op.MIN, Op.ARGMAX, Op.ARGMIN)
@batching(Op.NORMALIZE, Op.LAYER_NORM, Op.RMS_NORM)
def _over_axes(batch: Batch, node: Node, x: Node, *rest: Node) -> Node:
    if not batch.are_shared(*rest):
        return _through_expansion(batch, node)
    return batch.same_op(node, tuple(axis + 1 for axis in node.attribute), batch.forms[x], *rest)


@batching(Op.ARGSORT)
def _on_trailing_axes(batch: Batch, node: Node, x: Node, *rest: Node) -> Node:
    return batch.same_op(node, node.attribute, batch.forms[x], *rest)


# Products


@batching(Op.LINEAR)
def _linear(batch: Batch, node: Node, x: Node, *parameters: Node) -> Node:
    rule = _on_trailing_axes if batch.are_shared(*parameters) else _through_expansion
    return rule(batch, node, x, *parameters)


@batching(Op.MATMUL)
def _matmul(batch: Batch, node: Node, a: Node, b: Node) -> Node:
    """A shared matrix times a vector for each example is one product, with the vectors as rows."""
    if batch.are_shared(a) and a.rank == 2 and b.shape[-1] == 1:
        return transpose(build.matmul(transpose(batch.forms[b]), transpose(a), node.attribute))
    return _pointwise(batch, node, a, b)


@batching(Op.CONVOLVE, Op.CONVOLVE_TRANSPOSED)
def _convolve(batch: Batch, node: Node, x: Node, weight: Node, *bias: Node) -> Node:
    """Examples that share their filters are more images, and those that do not are more groups."""
    how, axis = node.attribute, 0
    if not batch.are_shared(*bias):
        plain = node.with_operands((x, weight))
        spread = reshape(bias[0], (*bias[0].shape, *[1] * (node.rank - 2)))
        return batch.through(plain + spread, node)
    if weight in batch.forms:
        how, axis = how._replace(groups=how.groups * batch.size), 1
        weight, *offsets = (_folded(batch.whole(y), 0) for y in (weight, *bias))
        bias = tuple(offsets)
    shape = build.replace_axis(node.shape, axis, batch.size * node.shape[axis])
    result = Node(node.op, node.dtype, shape, (_folded(batch.whole(x), axis), weight, *bias), how)
    return _unfolded(result, axis, batch, node.shape)


@batching(Op.CONVOLUTION_WEIGHT)
def _convolution_weight(batch: Batch, node: Node, *images: Node) -> Node:
    how = node.attribute._replace(groups=node.attribute.groups * batch.size)
    shape = (batch.size * node.shape[0], *node.shape[1:])
    operands = tuple(_folded(batch.whole(x), 1) for x in images)
    return _unfolded(Node(node.op, node.dtype, shape, operands, how), 0, batch, node.shape)


@batching(Op.ATTENTION, Op.ATTENTION_STATISTICS)
def _attention(batch: Batch, node: Node, *operands: Node) -> Node:
    """The batch is one more leading axis. Dropout's draws have an order, so it gets the formula."""
    how, is_result = node.attribute, node.op is Op.ATTENTION
    if how.drops:
        return batch.through(untiled(node) if is_result else build.zeros_like(node), node)
    query, *others = operands[: 4 + how.masked]
    rank = max(x.rank for x in operands[:3])
    query = reshape(batch.whole(query), (batch.size, *[1] * (rank - query.rank), *query.shape))
    inputs = (query, *(batch.aligned(x, rank) for x in others))
    plain, wide = how._replace(interleaved=False), inputs[3].dtype
    if not is_result:
        shape = (2, batch.size, *node.shape[1:])
        statistics = Node(node.op, wide, shape, inputs, plain)
        return permute(statistics, (1, 0, *range(2, len(shape))))
    swap = (0, 1, 3, 2, 4) if how.interleaved else range(rank + 1)
    shape = tuple((batch.size, *node.shape)[axis] for axis in swap)
    if len(operands) > len(inputs):  # `simplify` merges the kernel that makes them with this one
        inputs += (Node(Op.ATTENTION_STATISTICS, wide, (2, *shape[:-1]), inputs, plain),)
    return permute(Node(node.op, node.dtype, shape, inputs, plain), swap)
