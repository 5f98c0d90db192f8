"""Replace every composite by primitives, and a loop of one turn by that turn.

%1 = softmax %0 ; 1    ->    %1 = reduce %0 ; maximum from -inf axis=1
                             %2 = exp (%0 - %1)
                             %3 = reduce %2 ; add from 0.0 axis=1
                             %4 = %2 * (1 / %3)

An expansion sees its operands as they were before this pass. So how an op adds, and with that the
bits of its result, does not depend on how its neighbours expand.
"""

from __future__ import annotations

from collections.abc import Iterable

from aakaar.ir.build import untupled
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, ancestors, hand_on
from aakaar.ir.ops import COMPOSITES, TUPLE
from aakaar.ir.target import ReductionOrder, Target
from aakaar.rules.loops import only_turn, runs_once
from aakaar.rules.reduction_order import reducing_in
from aakaar.rules.registry import expand


def decompose(function: Function, order: ReductionOrder = Target.reduction_order) -> Function:
    lowered: dict[Node, Node] = {}

    def still_to_lower(node: Node) -> list[Node]:
        return [x for x in node.operands if x not in lowered]

    def lower(nodes: Iterable[Node]) -> None:
        for node in nodes:
            is_composite = node.op.kind in COMPOSITES and node.op is not TUPLE
            if not (is_composite or runs_once(node)):
                lowered[node] = untupled(node.with_operands([lowered[x] for x in node.operands]))
                continue
            meaning = expand(node) if is_composite else only_turn(node)
            if node.origin is not None:
                hand_on(node.origin, (meaning, *meaning.operands))
            if meaning not in lowered:
                lower(ancestors([meaning], operands_of=still_to_lower))
            lowered[node] = lowered[meaning]

    with reducing_in(order):
        lower(function.nodes)
    return function.returning(lowered[output] for output in function.outputs)
