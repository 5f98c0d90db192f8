"""A pending graph and its gradient history as plain data, from which copies are made.

Nothing here depends on which ops the graph holds. Making a copy checks no argument, promotes no
type and makes no tensor, so it is several times quicker than capturing the ops again.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aakaar.engine.pending import Pending
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.history import History, TransferBackward
from aakaar.frontend.core.traced_scalar import TracedScalar, bare
from aakaar.ir import ops
from aakaar.ir.ops import Op


class _Entry(NamedTuple):
    kind: type[Pending]
    op: Op
    dtype: Any
    shape: tuple[int, ...]
    operands: list[int]
    attribute: Any
    data: Any
    depth: int
    device: int
    state: int


def _in_order(roots: Sequence[Pending], is_input: Callable[[Pending], bool]) -> list[Pending]:
    """All that the roots need, operands first, and the inputs before the rest."""
    inputs, made, seen = [], [], set()
    waiting = [(root, False) for root in reversed(roots)]
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready:
            made.append(node)
        elif node not in seen:
            seen.add(node)
            if is_input(node):
                inputs.append(node)
            else:
                waiting.append((node, True))
                waiting += [(operand, False) for operand in reversed(node.operands)]
    return inputs + made


class Stencil:
    """Nodes go by number. A copy is given its own `inputs`, and a value for each traced scalar."""

    def __init__(self, nodes: list[Pending], input_count: int) -> None:
        numbers = {node: number for number, node in enumerate(nodes)}
        self.input_types = [(x.dtype, x.shape, x.device) for x in nodes[:input_count]]
        self.entries: list[_Entry] = []
        self.traced = [n for n, node in enumerate(nodes) if type(node.data) is TracedScalar]
        self._results: dict[int, list[int]] = {}  # of each node that has several
        depths = [0] * input_count
        for node in nodes[input_count:]:
            operands = [numbers[operand] for operand in node.operands]
            depths.append(max([depths[n] + 1 for n in operands], default=0))
            data = bare(node.data)
            if isinstance(data, tuple | list) and data and isinstance(data[0], weakref.ref):
                self._results[numbers[node]] = [numbers[x] for r in data if (x := r()) in numbers]
                data = None
            hash(node.attribute)  # which pins any traced scalar that is part of the op
            fields = node.dtype, node.shape, operands, node.attribute, data, depths[-1]
            self.entries.append(_Entry(type(node), node.op, *fields, node.device, node.state))

    @classmethod
    def of(
        cls, roots: Sequence[Pending], is_input: Callable[[Pending], bool]
    ) -> tuple[Stencil, list[Pending]]:
        """The stencil, and the nodes that its numbers stand for."""
        nodes = _in_order(roots, is_input)
        return cls(nodes, sum(map(is_input, nodes))), nodes

    def entry(self, number: int) -> _Entry:
        """Of a node that is not an input."""
        return self.entries[number - len(self.input_types)]

    def copy(
        self, inputs: list[Pending], numbers: Sequence[Any] = (), will_run: bool = True
    ) -> list[Pending]:
        nodes, start = list(inputs), max([node.depth for node in inputs], default=0)
        for kind, op, dtype, shape, operands, attribute, data, depth, device, state in self.entries:
            node = (kind if will_run else Pending)(
                op,
                dtype,
                shape,
                tuple([nodes[n] for n in operands]),
                attribute,
                data,
                depth and start + depth,
                device,
            )
            node.state = state
            nodes.append(node)
        for n, number in zip(self.traced, numbers, strict=False):
            nodes[n].data = number
        for n, results in self._results.items():
            nodes[n].data = tuple([weakref.ref(nodes[result]) for result in results])
        return nodes


class Lineage:
    """Gradient history. Its entries go by number too, after those that a copy is given."""

    def __init__(
        self, given: list[History | None], made: list[History], numbers: dict[Pending, int]
    ) -> None:
        order = {history: n for n, history in enumerate([*given, *made])}
        self._entries: list[tuple[Any, list[int]]] = []
        for history in made:
            if isinstance(history, TransferBackward):
                like = wrap(Pending(ops.INPUT, history.dtype, history.shape, device=history.device))
                self._entries.append(((like, history.source_device), [order[history.source]]))
            else:
                parents = [order[parent] for parent in history.parents]
                self._entries.append((numbers[history.values[0]], parents))

    def copy(self, given: list[Any], nodes: list[Pending]) -> list[History]:
        for what, parents in self._entries:
            if type(what) is int:
                given.append(History(nodes[what], tuple([given[n] for n in parents])))
            else:
                given.append(TransferBackward(what[0], given[parents[0]], what[1]))
        return given
