"""Replace each backward request by the ops that compute its gradients.

    %2 = tanh %0                             %2 = tanh %0
    %3 = backward %1 %2 %0 ; tape     ->     %4 = %1 * (1 - %2 * %2)
    %4 = result %3 ; 0

The gradients are ordinary nodes, so they fuse with the forward pass and with the update.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from aakaar.ir import build, ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, Origin, ancestors, hand_on
from aakaar.ir.ops import Kind
from aakaar.ir.primitives import is_tuple, types_of
from aakaar.passes.loop_gradients import loop_vjp
from aakaar.rules.loops import LOOP, has_gradient
from aakaar.rules.reductions import sum_to
from aakaar.rules.registry import Gradients, derivative, expand, formula
from aakaar.rules.tape import TapeEntry, much_sliced

# The gradients so far, each by what stands for its value: a node, or a position on a tape. A result
# of a tuple goes by the pair of that and its number.
Totals = dict[Any, Node]


def differentiate(function: Function) -> Function:
    def rule(node: Node) -> Node:
        return _play_tape(node) if node.op is ops.BACKWARD else build.untupled(node)

    is_needed = any(node.op is ops.BACKWARD for node in function.nodes)
    return function.rewrite(rule) if is_needed else function


def _play_tape(request: Node) -> Node:
    """The gradient of each leaf on the tape, in the tape's order."""
    values = request.operands
    totals: Totals = {0: values[0]}
    leaves, sliced = [], much_sliced(request.attribute)
    for number, entry in enumerate(map(TapeEntry._make, request.attribute)):
        if entry.op is ops.INPUT:
            leaves.append(totals.get(number) or values[entry.values[0]])
            continue
        out, *others = (values[position] for position in entry.values)
        operands, saved = others[: len(entry.parents)], others[len(entry.parents) :]
        forward = Node(entry.op, out.dtype, out.shape, tuple(operands), entry.attribute)
        totals.setdefault(number, out)  # for a further root
        if entry.op is ops.SLICE and (parent := entry.parents[0]) in sliced:
            total = totals.get(parent) or build.zeros_like(operands[0])
            target = build.viewed(build.place(total), [forward])
            totals[parent] = build.update(total, target, totals[number], add=True)
        else:
            grads, held = _of(totals, number, forward), build.tuple_of(saved) if saved else out
            _accumulate(totals, entry.parents, forward, _pull_back(forward, held, grads))
        if out.origin is not None:
            made = (totals[parent] for parent in entry.parents if parent in totals)
            hand_on(Origin(entry.op, out.origin.lines, is_gradient=True), made)
    return build.tuple_of(leaves)


def _of(totals: Totals, key: Hashable, node: Node) -> Gradients:
    """The gradient of each of a node's results."""
    if is_tuple(node):
        return [totals.get((key, number)) for number in range(len(types_of(node)))]
    return [totals.get(key)]


def _accumulate(
    totals: Totals, parents: Sequence[Hashable], forward: Node, gradients: Gradients
) -> None:
    for number, (parent, operand) in enumerate(zip(parents, forward.operands, strict=True)):
        if parent is None:
            continue
        if forward.op is ops.RESULT:
            parent, operand = (parent, forward.attribute), forward
        grad = gradients[number] if number < len(gradients) else None
        if grad is None:
            grad = build.zeros_like(operand)
        grad = build.cast(sum_to(grad, operand.shape), operand.dtype)
        totals[parent] = totals[parent] + grad if parent in totals else grad


def _pull_back(forward: Node, out: Node, grads: Gradients) -> Gradients:
    """The VJP: the operands' gradients, given those of `forward`, whose value is `out`."""
    if forward.op in (ops.RESULT, ops.TUPLE):
        return grads
    rule = derivative.get(forward.op)
    if rule is None:
        return _pull_back_through(expand, forward, grads)
    moves = forward.op.kind is Kind.VIEW or forward.op is ops.UPDATE  # and so rounds nothing
    given, outs, operands = (
        [x if moves or x is None else build.widen(x) for x in nodes]
        for nodes in (grads, build.results(out), forward.operands)
    )
    results = (given, outs) if is_tuple(forward) else (*given, *outs)
    attributes = () if forward.attribute is None else (forward.attribute,)
    return rule(*results, *attributes, *operands)


def _pull_back_through(
    meaning: Callable[[Node], Node], forward: Node, grads: Gradients
) -> Gradients:
    # Copies keep the operands apart, should one node be passed twice, and likewise the results.
    operands = [build.like(ops.COPY, x) for x in forward.operands]
    outs = build.results(meaning(forward.with_operands(operands)))
    if len(outs) > 1:
        outs = tuple(build.like(ops.COPY, x) for x in outs)
    return gradients_of(operands, {x: grad for x, grad in zip(outs, grads, strict=True) if grad})


def gradients_of(sources: Sequence[Node], seeds: Mapping[Node, Node]) -> Gradients:
    """The gradients of `sources`, given the `seeds` of some nodes that are made from them."""
    totals: Totals = dict(seeds)
    inside = ancestors(seeds, stop=sources)
    active = {x for x in sources if x.dtype.is_floating_point}
    for node in inside:
        if has_gradient(node) and not active.isdisjoint(node.operands):
            active.add(node)
    for node in reversed(inside):
        if node in active and any(grads := _of(totals, node, node)):
            parents = [x if x in active else None for x in node.operands]
            _accumulate(totals, parents, node, _pull_back(node, node, grads))
    return [totals.get(x) for x in sources]


derivative[LOOP] = partial(loop_vjp, gradients_of)


def pull_back(forward: Node, out: Node, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    """The gradients of the wanted operands of one op, in ops that can be transformed again.

    `grads` has the gradient of each of its results, or None.
    """
    if forward.op in formula:
        gradients = _pull_back_through(formula[forward.op], forward, grads)
    else:
        gradients = _pull_back(forward, out, grads)
    totals: Totals = {}
    _accumulate(totals, [n if x else None for n, x in enumerate(wanted)], forward, gradients)
    return [totals.get(n) for n in range(len(wanted))]
