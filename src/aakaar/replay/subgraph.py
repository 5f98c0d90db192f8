"""Make copies of a recorded call's pending nodes, and of their gradient history."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from aakaar.engine import pending
from aakaar.engine.functions import Abstraction, instantiate
from aakaar.engine.pending import Pending
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.history import History, TransferBackward
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.traced_scalar import TracedScalar, all_bare, all_pinned, bare


def _sizes_in(found: Abstraction) -> list[Any]:
    extents: Iterable[Any] = (extent for shape in found.function.shapes for extent in shape)
    return list({id(x): x for x in extents if type(x) is TracedScalar}.values())


def traced_in(found: Abstraction) -> list[Any]:
    numbers = [node.number for node in found.scalars if type(node.number) is TracedScalar]
    return numbers + _sizes_in(found)


class _Shapes:
    """Those of a graph, of which few are different, as positions among its sizes."""

    def __init__(self, shapes: Sequence[Sequence[Any]], traced: list[Any]) -> None:
        fixed = (x for shape in shapes for x in shape if type(x) is not TracedScalar)
        self._fixed = list(dict.fromkeys(fixed))
        by_value = {extent: n for n, extent in enumerate(self._fixed)}
        by_id = {id(extent): n for n, extent in enumerate(traced, len(self._fixed))}

        def position(extent: Any) -> int:
            return by_id[id(extent)] if id(extent) in by_id else by_value[extent]

        kinds: dict[Dims, int] = {}
        self._kinds = [kinds.setdefault((*map(position, x),), len(kinds)) for x in shapes]
        self._distinct = list(kinds)

    def at(self, sizes: Sequence[int]) -> tuple[Dims, ...]:
        extent = [*self._fixed, *sizes].__getitem__
        distinct = [(*map(extent, positions),) for positions in self._distinct]
        return (*map(distinct.__getitem__, self._kinds),)


class Subgraph:
    """A function, with what its pending nodes knew beyond it. It holds none of them.

    A replay gives it the numbers that `traced_in` lists: those of its scalars, and then its sizes.
    """

    def __init__(self, found: Abstraction) -> None:
        self.function, self._shapes = found.function, None
        if sizes := _sizes_in(found):
            self._shapes = _Shapes(found.function.shapes, sizes)
            self.function = found.function.reshaped(self._shapes.at([*map(bare, sizes)]))
        self.numbers = [bare(node.number) for node in found.scalars]
        self.traced = [n for n, x in enumerate(found.scalars) if type(x.number) is TracedScalar]
        self.devices = [node.device for node in found.nodes]
        self._scalars = [(node.dtype, node.device) for node in found.scalars]
        inputs = set(found.inputs)
        made = {node: n for n, node in enumerate(found.nodes) if node not in inputs}
        hash(tuple(x.attribute for x in made))  # which pins any traced scalar in them
        self._states = [(n, node.state) for node, n in made.items() if node.state]
        self._errors = [(made[node], all_bare(node.error)) for node in found.checks]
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

    def shapes_with(self, traced: Sequence[Any]) -> Any:
        """The function's `shapes`, given the traced numbers."""
        if self._shapes is None or not traced:
            return self.function.shapes
        return self._shapes.at(traced[len(self.traced) :])

    def copy(self, inputs: Sequence[Pending], traced: Sequence[Any] = ()) -> list[Pending]:
        """A node for each of the function's."""
        pairs = zip(self.numbers_with(traced), self._scalars, strict=True)
        scalars = [pending.scalar(number, dtype, device) for number, (dtype, device) in pairs]
        nodes = instantiate(self.function, inputs, scalars, self.devices, self.shapes_with(traced))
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
                shape = all_pinned(history.shape)
                like = wrap(pending.computed(None, history.dtype, shape, history.device))
                self._entries.append(((like, history.source_device), [order[history.source]]))
            else:
                parents = [order[parent] for parent in history.parents]
                values = [numbers[x] for x in (history.values[0], *history.kept_results)]
                self._entries.append((values, parents))

    def copy(self, given: list[Any], nodes: list[Pending]) -> list[History]:
        for what, parents in self._entries:
            if type(what) is list:
                given.append(History(nodes[what[0]], tuple([given[n] for n in parents])))
                for n in what[1:]:
                    given[-1].values += (nodes[n],)
            else:
                given.append(TransferBackward(what[0], given[parents[0]], what[1]))
        return given
