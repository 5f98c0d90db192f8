"""Give each custom call its one stage, which has an output for each result.

%4 = launch %0 %1 %2 %3 ; scale        custom for row < 1000:
%5 = result %4 ; 0              ->       t0 = %0[0]      an array, by its first element
                                         t1 = %5[0]      starts as a copy of %1, or in its place
                                         t2 = %2         a scalar
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aakaar.ir import ops
from aakaar.ir.graph import Node
from aakaar.ir.kernel import Action, Call, Literal, Load, Scalar, Stage, Term
from aakaar.ir.primitives import convention_of
from aakaar.ir.sizes import hint
from aakaar.passes.copies import storage
from aakaar.rules.writes import PIECE


def call_stage(node: Node, results: Sequence[Node], stand_in: Callable[[Node], Node]) -> Stage:
    """`stand_in` gives a buffer for an empty operand, so that a schedule needs no special case."""
    how = convention_of(node)

    def term(number: int, x: Node) -> Term:
        if number in how.aliases:
            return Load(x.dtype, results[how.aliases[number]].serial, 0, None)
        if number in how.scalars:
            return Scalar(x.dtype, x.serial)
        if number in how.unread:
            return Literal(x.dtype, 0)
        return Load(x.dtype, (stand_in(x) if 0 in x.shape else storage(x)).serial, 0, None)

    terms = tuple(term(number, x) for number, x in enumerate(node.operands))
    points = how.points or max((x.size for x in (*node.operands, *results)), key=hint)
    shapes = (tuple(x.shape for x in nodes) for nodes in (node.operands, results))
    call = Call(node.op, node.attribute, next(shapes), next(shapes), how)
    return Stage(Action.CUSTOM, points, (), terms, (), results[0].dtype, 0, 0, call=call)


def maker_of(result: Node) -> Node:
    """The node whose op computes `result`."""
    return result.operands[0] if result.op is ops.RESULT else result


def bases_of(results: Sequence[Node]) -> dict[Node, Node]:
    """For one node's results, what must be in the memory of each before its kernel runs."""
    maker = maker_of(results[0])
    if maker.op is ops.UPDATE:
        return {maker: storage(maker.operands[0])}
    if maker.op is PIECE:
        return {maker: storage(maker.operands[2])} if maker.operands[2:] else {}
    if not maker.op.is_custom_call:
        return {}
    how = convention_of(maker)
    return {
        results[number]: storage(maker.operands[operand])
        for operand, number in how.aliases.items()
        if operand not in how.unread and 0 not in results[number].shape
    }


def sources_of(node: Node) -> tuple[Node, ...]:
    """The operands whose values it uses."""
    unread = convention_of(node).unread if node.op.is_custom_call else ()
    return tuple(x for n, x in enumerate(node.operands) if n not in unread)
