"""Apply a rule of the compiler to one captured op, and capture what it gives.

The rules in `rules` work on graph nodes. Each is run once for each kind of op, on blank inputs,
and its result is kept as a `TracedRule`: a list of ops to capture on the real values. They are then
ordinary pending work with ordinary history, which is why transforms compose in any order.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from aakaar.engine.pending import Pending
from aakaar.frontend.core.history import History
from aakaar.frontend.core.layout import Dims
from aakaar.ir import ops
from aakaar.ir.dtypes import DType
from aakaar.ir.graph import Node, ancestors
from aakaar.ir.ops import Kind, Op
from aakaar.passes import autodiff, tangents
from aakaar.rules.attention import ATTENTION_STATISTICS
from aakaar.rules.batch import Batch

Value = tuple[Pending, History | None]
Flags = tuple[bool, ...]

_REMEMBERED = 4096  # rules of each transform


class Instruction(NamedTuple):
    """An op, whose operands are numbered among the inputs and then the ops before it."""

    op: Op
    dtype: DType
    shape: Dims
    attribute: Any
    operands: tuple[int, ...]


class Call(NamedTuple):
    """A captured op without its values: the key of its rules."""

    inputs: tuple[tuple[DType, Dims], ...]
    ops: tuple[Instruction, ...]  # the place that it writes through, if any, and then the op

    def blank(self) -> tuple[list[Node], Node]:
        """The inputs and the op, as graph nodes."""
        nodes = [Node(ops.INPUT, dtype, shape) for dtype, shape in self.inputs]
        for op, dtype, shape, attribute, operands in self.ops:
            nodes.append(Node(op, dtype, shape, tuple(nodes[n] for n in operands), attribute))
        return nodes[: len(self.inputs)], nodes[-1]


def call_of(
    op: Op, attribute: Any, out: Pending, operands: Sequence[Pending]
) -> tuple[Call, list[Pending]]:
    """The call and its inputs. A place has no value, so its starts and positions stand for it."""
    inputs, numbers, steps = list(operands), list(range(len(operands))), []
    if op is ops.UPDATE:
        steps = [inputs[1]]
        while steps[0].operands:
            steps.insert(0, steps[0].operands[0])
        inputs[1] = Pending(ops.CONSTANT, out.dtype, ())  # keeps the others' numbers, and is unused
        inputs += [step.operands[1] for step in steps if len(step.operands) > 1]
    made, arguments = [], iter(range(len(operands), len(inputs)))
    for n, step in enumerate(steps, len(inputs)):
        own = (n - 1, *(next(arguments) for _ in step.operands[1:])) if step.operands else ()
        made.append(Instruction(step.op, step.dtype, step.shape, step.attribute, own))
        numbers[1] = n
    made.append(Instruction(op, out.dtype, out.shape, attribute, tuple(numbers)))
    return Call(tuple([(x.dtype, x.shape) for x in inputs]), tuple(made)), inputs


class TracedRule:
    def __init__(self, inputs: Sequence[Node], results: Iterable[Node | None]) -> None:
        wanted = list(results)
        nodes = ancestors(filter(None, wanted), stop=inputs)
        numbers = {node: n for n, node in enumerate([*inputs, *nodes])}
        self.results = [None if node is None else numbers[node] for node in wanted]
        self._ops = [_instruction(node, numbers) for node in nodes]

    @property
    def result(self) -> int:
        """The number of the only result."""
        [number] = self.results
        assert number is not None
        return number

    def follow(self, inputs: Iterable[Pending], device: int) -> list[Pending]:
        """The inputs, and then a new node for each op."""
        nodes = list(inputs)
        for op, dtype, shape, attribute, numbers in self._ops:
            if op is ops.SCALAR:
                nodes.append(Pending(op, dtype, (), data=attribute, device=device))
                continue
            operands = tuple([nodes[n] for n in numbers])
            depth = max([x.depth for x in operands], default=0) + (op.kind is not Kind.VIEW)
            nodes.append(Pending(op, dtype, shape, operands, attribute, None, depth, device))
        return nodes

    def track(
        self, nodes: Sequence[Pending], inputs: Iterable[History | None]
    ) -> list[History | None]:
        """The history of each node that `follow` gave, from those of the inputs."""
        histories = list(inputs)
        for (op, dtype, _, _, numbers), node in zip(
            self._ops, nodes[len(histories) :], strict=True
        ):
            parents = tuple([histories[n] for n in numbers])
            has_one = any(parents) and dtype.is_floating_point and op is not ATTENTION_STATISTICS
            histories.append(History(node, parents) if has_one else None)
        return histories

    def capture(self, inputs: Sequence[Value], device: int, is_tracked: bool) -> list[Value | None]:
        nodes = self.follow([node for node, _ in inputs], device)
        histories = self.track(nodes, [x for _, x in inputs]) if is_tracked else [None] * len(nodes)
        return [None if n is None else (nodes[n], histories[n]) for n in self.results]


def _instruction(node: Node, numbers: dict[Node, int]) -> Instruction:
    """A rule's numbers may be sizes. As arguments, they let one plan serve sizes that vary."""
    is_number = node.op is ops.CONSTANT and not node.shape
    op = ops.SCALAR if is_number and repr(node.attribute) not in ("0", "0.0", "1.0") else node.op
    shape: Any = node.shape
    operands = tuple(numbers[x] for x in node.operands)
    return Instruction(op, node.dtype, shape, node.attribute, operands)


def _blank_like(node: Node) -> Node:
    return Node(ops.INPUT, node.dtype, node.shape)


@functools.lru_cache(maxsize=_REMEMBERED)
def for_gradients(call: Call, wanted: Flags) -> TracedRule:
    """From the inputs, the result and its gradient, to the gradient of each operand."""
    inputs, forward = call.blank()
    out, grad = _blank_like(forward), _blank_like(forward)
    return TracedRule([*inputs, out, grad], autodiff.pull_back(forward, out, grad, wanted))


@functools.lru_cache(maxsize=_REMEMBERED)
def for_tangent(call: Call, given: Flags) -> TracedRule:
    """From the inputs, the result and the operands' tangents that are given, to its tangent."""
    inputs, forward = call.blank()
    out = _blank_like(forward)
    own = [_blank_like(x) if has else None for x, has in zip(forward.operands, given, strict=True)]
    return TracedRule(
        [*inputs, out, *filter(None, own)], [tangents.push_forward(forward, out, own)]
    )


@functools.lru_cache(maxsize=_REMEMBERED)
def for_batch(call: Call, differing: Flags, size: int) -> TracedRule:
    """From the inputs, of which those that differ have a batch, to the result for a batch."""
    inputs, node = call.blank()
    forms = {
        x: Node(ops.INPUT, x.dtype, (size, *x.shape))
        for x, differs in zip(inputs, differing, strict=True)
        if differs
    }
    batch = Batch(size, dict(forms))
    return TracedRule([forms.get(x, x) for x in inputs], [batch.of(node)])
