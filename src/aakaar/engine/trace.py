"""Walk pending nodes once, giving a key that says everything a plan depends on."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from aakaar.engine.pending import Pending
from aakaar.ir.ops import Op
from aakaar.ir.primitives import result_types
from aakaar.runtime.references import LISTED_ONLY, raw_counts

_END = -1  # closes a node's operands in the list of edges


def _walk(roots: Iterable[Pending]) -> tuple[list[Pending], int, tuple[int, ...]]:
    nodes = list(dict.fromkeys(roots))
    root_count = len(nodes)
    numbers = dict(zip(nodes, range(root_count), strict=True))
    edges, count = [], root_count
    for node in nodes:
        if not (operands := node.operands):  # as most have none
            edges.append(_END)
            continue
        for operand in operands:
            number = numbers.setdefault(operand, count)
            if number == count:
                nodes.append(operand)
                count += 1
            edges.append(number)
        edges.append(_END)
        if node.op in result_types:  # its results, if it has several, share their work
            for reference in getattr(node, "results", ()):
                result = reference()
                if result is not None and result not in numbers and result.buffer is None:
                    numbers[result] = count
                    nodes.append(result)
                    count += 1
    return nodes, root_count, tuple(edges)


class Wiring(NamedTuple):
    operands: list[tuple[int, ...]]  # of each node
    order: list[int]  # each node after its operands, depth first, to keep related work together

    @classmethod
    def of(cls, edges: tuple[int, ...], count: int) -> Wiring:
        operands, start = [], 0
        for _ in range(count):
            end = edges.index(_END, start)
            operands.append(edges[start:end])
            start = end + 1
        is_entered, order, waiting = [False] * count, [], list(reversed(range(count)))
        while waiting:
            number = waiting.pop()
            if number < 0:
                order.append(~number)
            elif not is_entered[number]:
                is_entered[number] = True
                waiting.append(~number)
                waiting += operands[number][::-1]
        return cls(operands, order)


class Trace:
    """The roots, and after them all that they need. A node goes by its position in `nodes`.

    Reference counts are part of the key, because they tell what is reachable from outside: which
    results are worth keeping, and which inputs may be overwritten.
    """

    def __init__(self, roots: Iterable[Pending]) -> None:
        self.nodes, self.root_count, self.edges = _walk(roots)
        self.references = raw_counts(self.nodes)
        self.shapes = tuple([node.shape for node in self.nodes])
        self.ops = tuple([node.op for node in self.nodes])
        # By columns: a tuple for each node would set off the garbage collector.
        self.structure: Hashable = (
            self.root_count,
            self.edges,
            self.references,
            self.ops,
            tuple([node.dtype for node in self.nodes]),
            tuple([node.attribute for node in self.nodes]),
            tuple([node.state for node in self.nodes]),
        )

    def numbers(self, op: Op) -> list[int]:
        if op not in self._kinds:
            return []
        return [number for number, own in enumerate(self.ops) if own is op]

    @cached_property
    def _kinds(self) -> set[Op]:
        return set(self.ops)

    @cached_property
    def wiring(self) -> Wiring:
        """Traces of one structure may be given the same."""
        return Wiring.of(self.edges, len(self.nodes))

    @property
    def operands(self) -> list[tuple[int, ...]]:
        return self.wiring.operands

    @property
    def order(self) -> list[int]:
        return self.wiring.order

    @cached_property
    def outside_references(self) -> list[int]:
        """How many references each node has from anything but the nodes of this trace."""
        counts = [count - LISTED_ONLY for count in self.references] + [0]
        for edge in self.edges:
            counts[edge] -= 1  # each _END goes to the spare count
        return counts[:-1]

    def totals(self, weights: Mapping[int, int]) -> list[int]:
        """For each node, the weights of the nodes that it needs, counted once a path but capped."""
        totals, operands, cap = [0] * len(self.nodes), self.operands, sum(weights.values())
        for n in self.order:
            totals[n] = min(cap, weights.get(n, 0) + sum(totals[x] for x in set(operands[n])))
        return totals
