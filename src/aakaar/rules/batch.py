"""Turn an op on one example into ops on a whole batch of them.

    %2: [3] = sum %0 ; (1,)       ->      %2: [8, 3] = sum %0 ; (2,)
    %3: [3] = add %2 %1                   %3: [8, 3] = add %2 %1

The batch is always the first axis. An operand that is the same for every example stays as it is,
so a shared weight is never copied. An op needs no rule if it is pointwise, or if its attribute
names the axes that it works on. Any other composite with none is batched through its expansion.
"""

from __future__ import annotations

from aakaar.ir import build, ops
from aakaar.ir.build import permute, reshape
from aakaar.ir.graph import Node, ancestors
from aakaar.ir.ops import Table
from aakaar.ir.primitives import is_tuple
from aakaar.ir.sizes import Shape
from aakaar.rules.registry import expand


class Batch:
    """The batched form of each node that differs between examples."""

    def __init__(self, size: int, forms: dict[Node, Node]) -> None:
        self.size, self.forms = size, forms

    def of(self, node: Node) -> Node:
        """Batch an op, given the forms of its operands. A place differs if its positions do."""
        if node.op is ops.UPDATE:
            return batching[node.op](self, node, *node.operands)
        self.add(node)
        return self.whole(node)

    def add(self, node: Node) -> None:
        if not self.are_shared(*node.operands):
            rule = batching.get(node.op, _by_declaration)
            self.forms[node] = rule(self, node, *node.operands)

    def through(self, meaning: Node, node: Node) -> Node:
        """Batch another way to write `node`."""
        for inner in ancestors([meaning], stop=node.operands):
            self.add(inner)
        return self.whole(meaning)

    def whole(self, x: Node) -> Node:
        """`x` for every example, whether or not they differ."""
        if x not in self.forms and is_tuple(x):
            return build.tuple_of(map(self.whole, build.results(x)))
        return self.forms.get(x) or build.expand(x, (self.size, *x.shape))

    def aligned(self, x: Node, rank: int) -> Node:
        """`x`, to be broadcast in an op whose examples have `rank`."""
        if x not in self.forms:
            return x
        return reshape(self.forms[x], (self.size, *[1] * (rank - x.rank), *x.shape))

    def same_op(self, node: Node, *operands: Node) -> Node:
        shape = () if is_tuple(node) else (self.size, *node.shape)
        attribute = build.moved_attribute(node, lambda axis: axis + 1)
        return Node(node.op, node.dtype, shape, operands, attribute)

    def are_shared(self, *nodes: Node) -> bool:
        return self.forms.keys().isdisjoint(nodes)


batching: Table[Node] = Table()


def pointwise(batch: Batch, node: Node, *operands: Node) -> Node:
    return batch.same_op(node, *(batch.aligned(x, node.rank) for x in operands))


def _by_declaration(batch: Batch, node: Node, x: Node, *rest: Node) -> Node:
    """The rule of an op that has none of its own."""
    if node.op.is_pointwise:
        return pointwise(batch, node, x, *rest)
    broadcast = [y for y in rest if node.op.attribute is ops.Axes or not y.rank]
    if not (node.op.names_axes and batch.are_shared(*broadcast)):
        return batch.through(expand(node), node)
    others = (y if y in broadcast else batch.whole(y) for y in rest)
    return batch.same_op(node, batch.whole(x), *others)


@batching(ops.TUPLE, ops.RESULT)
def on_whole_operands(batch: Batch, node: Node, *operands: Node) -> Node:
    return build.untupled(batch.same_op(node, *map(batch.whole, operands)))


def on_trailing_axes(batch: Batch, node: Node, x: Node, *rest: Node) -> Node:
    """For an op that counts its axes from the last, and whose other operands are parameters."""
    if not batch.are_shared(*rest):
        return batch.through(expand(node), node)
    return batch.same_op(node, batch.forms[x], *rest)


def folded(x: Node, axis: int) -> Node:
    """The examples end to end along one of their axes."""
    size, *shape = x.shape
    moved = permute(x, (*range(1, axis + 1), 0, *range(axis + 1, x.rank)))
    return reshape(moved, build.replace_axis(tuple(shape), axis, size * shape[axis]))


def unfolded(x: Node, axis: int, batch: Batch, shape: Shape) -> Node:
    apart = reshape(x, (*shape[:axis], batch.size, *shape[axis:]))
    return permute(apart, (axis, *range(axis), *range(axis + 1, apart.rank)))
