"""Between pending nodes and `ir.Function`, in both directions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from aakaar.engine import origins, pending
from aakaar.engine.pending import Pending
from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.rules.launches import GRID

LABELLED = (ops.CHECK, GRID)


class Abstraction(NamedTuple):
    """A function, and the pending nodes that its parts stand for."""

    function: Function
    nodes: list[Pending]  # one for each of the function's
    inputs: list[Pending]
    scalars: list[Pending]
    checks: list[Pending]  # by the label that a failure reports


def _is_computed(node: Pending) -> bool:
    return node.op is ops.INPUT


def abstract(
    outputs: Sequence[Pending],
    is_input: Callable[[Pending], bool] = _is_computed,
    with_origins: bool = False,
) -> Abstraction:
    """The function that computes these nodes. Going depth first keeps related work together."""
    made: dict[Pending, Node] = {}
    inputs, scalars, checks = list[Pending](), list[Pending](), list[Pending]()
    numbered = {ops.INPUT: inputs, ops.SCALAR: scalars, **dict.fromkeys(LABELLED, checks)}
    waiting = [(output, False) for output in reversed(outputs)]
    while waiting:
        node, is_ready = waiting.pop()
        if node in made:
            continue
        op, operands = (ops.INPUT, ()) if is_input(node) else (node.op, node.operands)
        if operands and not is_ready:
            waiting += [(node, True), *((operand, False) for operand in reversed(operands))]
            continue
        attribute = node.attribute
        if op in numbered:
            attribute = len(numbered[op])
            numbered[op].append(node)
        made[node] = Node(op, node.dtype, node.shape, tuple([made[x] for x in operands]), attribute)
        if with_origins:
            made[node].origin = origins.origin_of(node)
    types = [made[node].type for node in inputs]
    function = Function(types, [node.dtype for node in scalars], [made[x] for x in outputs])
    return Abstraction(function, list(made), inputs, scalars, checks)


def instantiate(
    function: Function,
    inputs: Sequence[Pending],
    scalars: Sequence[Pending],
    devices: Iterable[int],
    shapes: Iterable[Any] = (),
) -> list[Pending]:
    """A pending node for each of the function's, on each of `devices` in turn.

    They have `shapes` in place of the function's, if those are given.
    This checks no argument and makes no tensor, so it is several times quicker than capture.
    """
    nodes: list[Pending] = []
    sizes: Iterable[Any] = shapes or function.shapes
    for (node, numbers), device, shape in zip(function.equations, devices, sizes, strict=False):
        op = node.op
        if op is ops.INPUT or op is ops.SCALAR:
            nodes.append((inputs if op is ops.INPUT else scalars)[node.attribute])
        elif op is ops.RESULT:
            nodes.append(pending.result(nodes[numbers[0]], node.attribute, node.dtype, shape))
        else:
            operands = tuple([nodes[n] for n in numbers])
            nodes.append(pending.apply(op, node.dtype, shape, operands, node.attribute, device))
    return nodes
