"""Apply a rule of the compiler to one captured op, and capture what it gives.

The rules work on graph nodes. Each is run once for each kind of op, on blank inputs,
and its result is kept as a function, to instantiate on the real values. That gives ordinary pending
work with ordinary history, which is why transforms compose in any order.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from aakaar.engine import pending
from aakaar.engine.functions import instantiate
from aakaar.engine.pending import Pending
from aakaar.frontend.core.history import History
from aakaar.frontend.core.layout import Dims
from aakaar.ir import build, ops
from aakaar.ir.dtypes import DType
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, TensorType
from aakaar.ir.ops import Op
from aakaar.ir.primitives import is_tuple, types_of
from aakaar.ir.requirements import hints
from aakaar.passes import autodiff, tangents
from aakaar.rules.batch import Batch
from aakaar.rules.loops import has_gradient

Value = tuple[Pending, History | None]
Flags = tuple[bool, ...]

_REMEMBERED = 4096  # rules of each transform


class Call(NamedTuple):
    """A captured op without its values: the key of its rules."""

    op: Op
    attribute: Any
    out: tuple[DType, Dims]
    inputs: tuple[tuple[DType, Dims], ...]
    place: tuple[tuple[Op, Dims, Any, int], ...]  # an update's views, and their count of arguments

    def on(self, inputs: Sequence[Node]) -> Node:
        """The op as a graph node, on nodes that stand for its inputs."""
        operands = list(inputs)
        if self.op is ops.UPDATE:
            operands, arguments = [inputs[0], build.place(inputs[0]), inputs[2]], iter(inputs[3:])
            for op, shape, attribute, count in self.place:
                own = (operands[1], *itertools.islice(arguments, count))
                operands[1] = Node(op, own[0].dtype, shape, own, attribute)
        return Node(self.op, *self.out, tuple(operands), self.attribute)


def call_of(
    op: Op, attribute: Any, out: Pending, operands: Sequence[Pending]
) -> tuple[Call, list[Pending]]:
    """The call and its inputs. A place has no value, so its starts and positions stand for it."""
    inputs, steps = list(operands), list[Pending]()
    if op is ops.UPDATE:
        while inputs[1].operands:  # the PLACE that is left keeps the others' numbers, and is unused
            steps.insert(0, inputs[1])
            inputs[1] = inputs[1].operands[0]
        inputs += [argument for step in steps for argument in step.operands[1:]]
    types = tuple([(x.dtype, x.shape) for x in inputs])
    place = tuple([(x.op, x.shape, x.attribute, len(x.operands) - 1) for x in steps])
    return Call(op, attribute, (out.dtype, out.shape), types, place), inputs


class TracedRule:
    def __init__(
        self, rule: Callable[..., Iterable[Node]], inputs: Iterable[tuple[DType, Dims]]
    ) -> None:
        numbers: list[Node] = []

        def as_argument(node: Node) -> Node:
            """A rule's numbers may be sizes. As arguments, they let one plan serve any size."""
            is_number = node.op is ops.CONSTANT and not node.shape
            if not is_number or node.attribute_key in ("0", "0.0", "1.0"):
                return node
            numbers.append(node)
            return Node(ops.SCALAR, node.dtype, (), (), len(numbers) - 1)

        traced = Function.trace(rule, [TensorType(*x) for x in inputs]).rewrite(as_argument)
        self._function = Function(traced.inputs, [x.dtype for x in numbers], traced.outputs)
        self._numbers = [(x.attribute, x.dtype) for x in numbers]
        self.results = self._function.output_positions

    def follow(self, inputs: Sequence[Pending], device: int) -> list[Pending]:
        """A pending node for each of the function's."""
        scalars = [pending.scalar(number, dtype, device) for number, dtype in self._numbers]
        return instantiate(self._function, inputs, scalars, itertools.repeat(device))

    def track(
        self, nodes: Sequence[Pending], inputs: Sequence[History | None]
    ) -> list[History | None]:
        """The history of each node that `follow` gave, from those of the inputs."""
        histories: list[History | None] = []
        for (model, numbers), node in zip(self._function.equations, nodes, strict=True):
            op, parents = model.op, tuple([histories[n] for n in numbers])
            if any(parents) and has_gradient(model):
                histories.append(History(node, parents))
            else:
                histories.append(inputs[model.attribute] if op is ops.INPUT else None)
        return histories

    def capture(self, inputs: Sequence[Value], device: int, is_tracked: bool) -> list[Value]:
        nodes = self.follow([node for node, _ in inputs], device)
        histories = self.track(nodes, [x for _, x in inputs]) if is_tracked else [None] * len(nodes)
        return [(nodes[n], histories[n]) for n in self.results]


def _result_types(call: Call) -> list[tuple[DType, Dims]]:
    node = call.on([Node(ops.INPUT, *type) for type in call.inputs])
    return [(dtype, hints(shape)) for dtype, shape in types_of(node)]


def _with_result(call: Call, inputs: Sequence[Node], out: Node) -> tuple[Node, Node]:
    """The op and its value. A tuple has none at hand, and so is computed where it is needed."""
    forward = call.on(inputs)
    return forward, forward if is_tuple(forward) else out


@functools.lru_cache(maxsize=_REMEMBERED)
def for_gradients(call: Call, wanted: Flags, seeded: tuple[int, ...]) -> TracedRule:
    """From the inputs, the result and the gradients of the `seeded` results, to the gradients of
    the wanted operands."""
    count, types = len(call.inputs), _result_types(call)

    def vjp(*given: Node) -> Iterable[Node]:
        grads = [*map(dict(zip(seeded, given[count + 1 :], strict=True)).get, range(len(types)))]
        forward, out = _with_result(call, given[:count], given[count])
        return filter(None, autodiff.pull_back(forward, out, grads, wanted))

    return TracedRule(vjp, [*call.inputs, call.out, *(types[n] for n in seeded)])


@functools.lru_cache(maxsize=_REMEMBERED)
def for_tangent(call: Call, has_tangent: Flags) -> TracedRule:
    """From the inputs, the result and the tangents that the operands have, to each result's."""
    count = len(call.inputs)

    def jvp(*given: Node) -> Iterable[Node]:
        rest = iter(given[count + 1 :])
        own = [next(rest) if has else None for has in has_tangent]
        forward, out = _with_result(call, given[:count], given[count])
        return build.results(tangents.push_forward(forward, out, own))

    return TracedRule(jvp, [*call.inputs, call.out, *itertools.compress(call.inputs, has_tangent)])


@functools.lru_cache(maxsize=_REMEMBERED)
def for_batch(call: Call, differing: Flags, size: int) -> TracedRule:
    """From the inputs, of which those that differ have a batch, to each result for a batch."""

    def batched(*given: Node) -> Iterable[Node]:
        pairs = zip(given, differing, strict=True)
        examples = {
            Node(ops.EXAMPLE, x.dtype, x.shape[1:]) if differs else x: x for x, differs in pairs
        }
        forms = {example: x for example, x in examples.items() if example is not x}
        return build.results(Batch(size, forms).of(call.on(list(examples))))

    pairs = zip(call.inputs, differing, strict=True)
    return TracedRule(
        batched, [(dtype, (size,) * differs + shape) for (dtype, shape), differs in pairs]
    )
