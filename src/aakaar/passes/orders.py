"""Find the order of its axes in which each output takes no transposition to store.

%1 = matmul %0 ...               (0, 1, 2)
%2 = permute %1 ; (0, 2, 1)      (0, 2, 1)
%3 = relu %2                     (0, 2, 1)
%4 = relu %0                     none, as an input may lie in any order
"""

from __future__ import annotations

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.ops import Kind
from aakaar.ir.target import Target
from aakaar.passes.channels import keep_channels_last
from aakaar.rules.convolution import CONVOLVE, CONVOLVE_TRANSPOSED

Order = tuple[int, ...] | None  # from the outermost in memory


def natural_orders(function: Function, target: Target) -> list[Order]:
    function, orders = keep_channels_last(function, target), dict[Node, Order]()
    for node in function.nodes:
        orders[node] = _order(node, orders)
    return [orders[output] for output in function.outputs]


def _order(node: Node, orders: dict[Node, Order]) -> Order:
    if node.op in (CONVOLVE, CONVOLVE_TRANSPOSED):
        return (0, *range(2, node.rank), 1)
    if node.op is ops.PERMUTE:
        beneath = orders[node.operands[0]]
        return beneath and tuple(map(node.attribute.index, beneath))
    if node.op.is_pointwise:
        return next(filter(None, (orders[x] for x in node.operands if x.shape == node.shape)), None)
    if node.op.kind is Kind.SOURCE or not (node.op.is_product or orders[node.operands[0]]):
        return None
    keeps_axes = node.op.names_axes and node.operands[0].rank == node.rank
    return orders[node.operands[0]] if keeps_axes else tuple(range(node.rank))
