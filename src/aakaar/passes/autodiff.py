"""Replace each backward request by the ops that compute its gradients.

    %2 = tanh %0                             %2 = tanh %0
    %3 = backward %1 %2 %0 ; tape     ->     %4 = %1 * (1 - %2 * %2)
    %4 = result %3 ; 0

The gradients are ordinary nodes, so they fuse with the forward pass and with the update.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from aakaar.ir import build, ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, Origin, TapeEntry, ancestors, hand_on
from aakaar.ir.ops import Kind
from aakaar.rules.attention import ATTENTION, untiled
from aakaar.rules.reductions import sum_to
from aakaar.rules.registry import Gradients, derivative, expand

Key = TypeVar("Key", bound=Hashable)


def differentiate(function: Function) -> Function:
    results: dict[Node, list[Node]] = {}

    def rule(node: Node) -> Node:
        if node.op is ops.BACKWARD:
            results[node] = _play_tape(node)
        elif node.op is ops.RESULT:
            gradient: Node = results[node.operands[0]][node.attribute]
            return gradient
        return node

    return (
        function.rewrite(rule)
        if any(node.op is ops.BACKWARD for node in function.nodes)
        else function
    )


def _play_tape(request: Node) -> list[Node]:
    """The gradient of each leaf on the tape, in the tape's order."""
    values = request.operands
    totals = {0: values[0]}
    leaves = []
    for number, entry in enumerate(map(TapeEntry._make, request.attribute)):
        grad = totals.pop(number) if number in totals else values[entry.values[0]]
        if entry.op is ops.INPUT:
            leaves.append(grad)
            continue
        out, *operands = (values[position] for position in entry.values)
        forward = Node(entry.op, out.dtype, out.shape, tuple(operands), entry.attribute)
        _accumulate(totals, entry.parents, forward, _pull_back(forward, out, grad))
        if out.origin is not None:
            made = (totals[parent] for parent in entry.parents if parent is not None)
            hand_on(Origin(entry.op, out.origin.lines, is_gradient=True), made)
    return leaves


def _accumulate(
    totals: dict[Key, Node], parents: Sequence[Key | None], forward: Node, gradients: Gradients
) -> None:
    for number, (parent, operand) in enumerate(zip(parents, forward.operands, strict=True)):
        if parent is None:
            continue
        grad = gradients[number] if number < len(gradients) else None
        if grad is None:
            grad = build.zeros_like(operand)
        grad = build.cast(sum_to(grad, operand.shape), operand.dtype)
        totals[parent] = totals[parent] + grad if parent in totals else grad


def _pull_back(forward: Node, out: Node, grad: Node) -> Gradients:
    """The operands' gradients, given that of `forward`, whose value is at hand as `out`."""
    rule = derivative.get(forward.op)
    if rule is None:
        return _pull_back_through(expand, forward, grad)
    arguments = [grad, out, *forward.operands]
    if forward.op.kind is not Kind.VIEW and forward.op is not ops.UPDATE:
        arguments = [build.widen(x) for x in arguments]
    return rule(*arguments) if forward.attribute is None else rule(*arguments, forward.attribute)


def _pull_back_through(meaning: Callable[[Node], Node], forward: Node, grad: Node) -> Gradients:
    # Copies keep the operands apart, should one node be passed twice.
    operands = [build.like(ops.COPY, x) for x in forward.operands]
    return gradients_of(operands, {meaning(forward.with_operands(operands)): grad})


def gradients_of(sources: Sequence[Node], totals: dict[Node, Node]) -> Gradients:
    """The gradients of `sources`, from the `totals` of some nodes that are made from them."""
    inside = ancestors(totals, stop=sources)
    active = {x for x in sources if x.dtype.is_floating_point}
    for node in inside:
        if node.dtype.is_floating_point and not active.isdisjoint(node.operands):
            active.add(node)
    for node in reversed(inside):
        if node in totals and node in active:
            parents = [x if x in active else None for x in node.operands]
            _accumulate(totals, parents, node, _pull_back(node, node, totals[node]))
    return [totals.get(x) for x in sources]


def pull_back(forward: Node, out: Node, grad: Node, wanted: Sequence[bool]) -> Gradients:
    """The gradients of the wanted operands of one op, in ops that can be transformed again."""
    if forward.op is ATTENTION:
        gradients = _pull_back_through(untiled, forward, grad)
    else:
        gradients = _pull_back(forward, out, grad)
    totals: dict[int, Node] = {}
    _accumulate(totals, [n if x else None for n, x in enumerate(wanted)], forward, gradients)
    return [totals.get(n) for n in range(len(wanted))]
