"""Store a bias of attention with its keys last, if it lies with its heads last.

    %2 = permute (gather %0 %1) ; (2, 0, 1)      ->      %2 = copy (permute (gather %0 %1)) ; dense
    %6 = attend %3 %4 %5 %2                              %6 = attend %3 %4 %5 %2

A table of relative positions gives (query, key, head), from which each head of each layer would
read every cache line, an element at a time.
"""

from __future__ import annotations

from aakaar.ir import build, ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, ancestors
from aakaar.ir.ops import Kind
from aakaar.passes.copies import storage
from aakaar.rules.attention import ATTENDS


def store_biases_by_head(function: Function) -> Function:
    biases = [node.operands[3] for node in function.nodes if node.op in ATTENDS]
    chosen = set(filter(_has_heads_last, ancestors(biases, operands_of=_read_at_each_pair)))
    if not chosen:
        return function
    made: dict[Node, Node] = {}
    for node in function.nodes:
        new = node.with_operands(made[x] for x in node.operands)
        made[node] = build.dense(new) if node in chosen else new
        made[node].origin = node.origin
    return function.returning(made[output] for output in function.outputs)


def _read_at_each_pair(node: Node) -> list[Node]:
    is_inline = node.op.kind is Kind.ELEMENTWISE or node.op in (ops.EXPAND, ops.RESHAPE, ops.SLICE)
    if not is_inline or node.op is ops.COPY:
        return []
    return [x for x in node.operands if x.shape[-2:] == node.shape[-2:]]


def _has_heads_last(node: Node) -> bool:
    if node.op is not ops.PERMUTE or node.rank - 1 in node.attribute[-2:]:
        return False
    source = node.operands[0]
    return source.shape[-1] != 1 and storage(source).op in (ops.GATHER, ops.INPUT)
