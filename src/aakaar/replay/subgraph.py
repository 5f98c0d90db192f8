"""Make copies of a recorded call's pending nodes, and of their gradient history."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from aakaar.engine import pending
from aakaar.engine.functions import Abstraction, instantiate
from aakaar.engine.pending import Pending
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.history import History, TransferBackward
from aakaar.frontend.core.traced_scalar import TracedScalar, bare


class Subgraph:
    """A function, with what its pending nodes knew beyond it. It holds none of them."""

    def __init__(self, found: Abstraction) -> None:
        self.function = found.function
        self.numbers = [bare(node.number) for node in found.scalars]
        self.traced = [n for n, x in enumerate(found.scalars) if type(x.number) is TracedScalar]
        self.devices = [node.device for node in found.nodes]
        self._scalars = [(node.dtype, node.device) for node in found.scalars]
        inputs = set(found.inputs)
        made = {node: n for n, node in enumerate(found.nodes) if node not in inputs}
        hash(tuple(x.attribute for x in made))  # which pins any traced scalar that is part of an op
        self._states = [(n, node.state) for node, n in made.items() if node.state]
        self._errors = [(made[node], node.error) for node in found.checks]
        self._products = [n for node, n in made.items() if getattr(node, "unrun", None)]
        self._companions = [  # what is computed with a node, besides its own results
            (n, made[other])
            for node, n in made.items()
            for reference in getattr(node, "results", ())
            if (other := reference()) in made and other.operands[0] is not node
        ]

    def numbers_with(self, traced: Sequence[Any]) -> list[Any]:
        """The scalars' values, given those that are traced."""
        if not traced:
            return self.numbers
        numbers = self.numbers[:]
        for n, slot in enumerate(self.traced):
            numbers[slot] = traced[n]
        return numbers

    def copy(self, inputs: Sequence[Pending], traced: Sequence[Any] = ()) -> list[Pending]:
        """A node for each of the function's."""
        pairs = zip(self.numbers_with(traced), self._scalars, strict=True)
        scalars = [pending.scalar(number, dtype, device) for number, (dtype, device) in pairs]
        nodes = instantiate(self.function, inputs, scalars, self.devices)
        for n, state in self._states:
            nodes[n].state = state
        for n, error in self._errors:
            nodes[n].error = error
        for n in self._products:
            pending.count_if_dropped(nodes[n])
        for n, other in self._companions:
            nodes[n].results.append(weakref.ref(nodes[other]))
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
                like = wrap(pending.computed(None, history.dtype, history.shape, history.device))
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
