"""Replace every composite by primitives, and a loop of one turn by that turn.

%1 = softmax %0 ; 1    ->    %1 = reduce %0 ; maximum from -inf axis=1
                             %2 = exp (%0 - %1)
                             %3 = reduce %2 ; add from 0.0 axis=1
                             %4 = %2 * (1 / %3)
"""

from __future__ import annotations

from aakaar.ir.build import untupled
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.ops import COMPOSITES, RESULT
from aakaar.ir.target import ReductionOrder, Target
from aakaar.rules.loops import only_turn, runs_once
from aakaar.rules.reduction_order import reducing_in
from aakaar.rules.registry import expand


def decompose(function: Function, order: ReductionOrder = Target.reduction_order) -> Function:
    with reducing_in(order):
        while any(node.op.kind in COMPOSITES or runs_once(node) for node in function.nodes):
            function = function.rewrite(_expand_once)
    return function


def _expand_once(node: Node) -> Node:
    if node.op is RESULT:
        return untupled(node)
    if runs_once(node):
        return only_turn(node)
    return expand(node) if node.op.kind in COMPOSITES else node
