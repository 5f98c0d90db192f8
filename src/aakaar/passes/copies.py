"""Add the copies that memory needs, after `simplify` has removed all others.

%1 = slice %0                      %1 = copy (slice %0) ; snapshot
%2 = update %0 ...         ->      %2 = update %0 ...                   can now be in place
return (%2 + %1) (permute %2)      return (%2 + %1) (copy (permute %2))
"""

from __future__ import annotations

from aakaar.ir import build
from aakaar.ir.graph import Graph, Node
from aakaar.ir.ops import Kind, Op
from aakaar.ir.sizes import hint

SNAPSHOT = "snapshot"
WORTH_A_SNAPSHOT = 1 << 14  # elements; a smaller tensor is as quickly copied whole
_NARROWING = (Op.SLICE, Op.RESHAPE, Op.PERMUTE, Op.GATHER)


def storage(node: Node) -> Node:
    """The node whose memory holds `node`: a reshape of dense memory is the same memory."""
    while node.op is Op.RESHAPE:
        node = node.operands[0]
    return node


def is_computed(node: Node) -> bool:
    return node.op.kind in (Kind.ELEMENTWISE, Kind.ANCHOR)


def dense_operands(node: Node) -> list[int]:
    """The positions of the operands that must lie in memory of their own."""
    if node.op is Op.LAUNCH:
        return [n for n in range(len(node.attribute.passed)) if n not in node.attribute.filled]
    return [0] if node.op is Op.UPDATE else []


def is_snapshot(node: Node) -> bool:
    return node.op is Op.COPY and node.attribute == SNAPSHOT


def take_snapshots(graph: Graph) -> Graph:
    """Copy out each small view of a tensor that is then written, so the write need not wait for
    the view's users, nor copy the whole tensor for them."""
    bases = {storage(node.operands[0]) for node in graph.nodes if node.op is Op.UPDATE}
    if not bases:
        return graph
    replaced: dict[Node, Node] = {}
    snapshots: dict[Node, Node] = {}

    def is_small_view(node: Node) -> bool:
        beneath = node
        while beneath.op in _NARROWING:
            beneath = beneath.operands[0]
        is_small = 4 * hint(node.size) <= hint(beneath.size) >= WORTH_A_SNAPSHOT
        return beneath in bases and is_small

    def read(x: Node) -> Node:
        if x not in snapshots and is_small_view(x):
            snapshots[x] = build.like(Op.COPY, replaced[x], attribute=SNAPSHOT)
        return snapshots.get(x, replaced[x])

    for node in graph.nodes:
        viewed = node.operands[: node.op in _NARROWING]  # a view is copied out only at its end
        operands = [replaced[x] if x in viewed else read(x) for x in node.operands]
        replaced[node] = node.with_operands(operands)
    return Graph(map(read, graph.outputs))


def give_memory(graph: Graph) -> Graph:
    """Add copies, so that each output, base of an update and array of a launch is dense."""

    def rule(node: Node) -> Node:
        operands = list(node.operands)
        for number in dense_operands(node):
            held = storage(operands[number])
            if not is_computed(held) and held.op is not Op.INPUT:
                operands[number] = build.like(Op.COPY, operands[number])
        return node.with_operands(operands) if dense_operands(node) else node

    outputs: dict[Node, None] = {}
    for output in map(storage, graph.rewrite(rule).outputs):
        is_own = is_computed(output) and output not in outputs
        outputs[output if is_own else build.like(Op.COPY, output)] = None
    return Graph(outputs)
