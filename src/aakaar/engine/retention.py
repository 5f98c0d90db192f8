"""Decide which results a plan keeps beyond those asked for, and which inputs it may overwrite.

A node that something outside still refers to must stay computable. Keeping its result costs a
write to memory. Leaving it pending costs computing it again, and keeps its inputs alive. So:

- a matrix product that is still needed is always kept;
- a result that the user holds is kept if it was costly, but not if broadcasting has made it larger
  than any real tensor of the graph;
- a cheap one is left pending, once: a graph that repeats work, trains or writes keeps them all;
- what only gradient history holds is recomputed, from the products, in the backward pass. It is
  kept the second time, as history that has been dropped can hide that the user holds it too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from aakaar.engine.pending import SAVED, SEEN, Pending
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.ops import Kind

COSTLY_COPY = 1 << 20  # bytes
HUGE_BROADCAST = 1 << 25  # elements
_COSTLY = (Kind.ANCHOR, Kind.COMPOSITE, Kind.OPTIMIZER)
_FREE = (Kind.SOURCE, Kind.VIEW)
_KEEPING_ALL = (ops.BACKWARD, ops.UPDATE)


class Retention(NamedTuple):
    outputs: tuple[int, ...]
    donated: frozenset[int]  # inputs that nothing else reaches
    passed: tuple[int, ...]  # computed and not kept, and so to be marked SEEN
    pinned: tuple[int, ...]  # large inputs that a write must copy, as something else reaches them


class Bulky(NamedTuple):
    """All that a trace's sizes have to say about what is kept."""

    oversized: tuple[int, ...]  # results that are larger than any real tensor of the graph
    large_bases: tuple[int, ...]  # inputs that are written to, and would be costly to copy


class Sizer:
    """Finds the bulky nodes of any trace that has this one's structure, without another walk."""

    def __init__(self, trace: Trace) -> None:
        nodes, operands, outside = trace.nodes, trace.operands, trace.outside_references
        self._real, self._held = [], []  # the size of a real tensor is not a broadcast's doing
        for number, node in enumerate(nodes):
            if number < trace.root_count or node.op.creates or node.op.kind in _COSTLY:
                self._real.append(number)
            elif (outside[number] > 0 or node.state & SEEN) and node.op.kind not in _FREE:
                self._held.append(number)
        bases = (operands[number][0] for number in trace.numbers(ops.UPDATE))
        self._bases = [number for number in bases if nodes[number].op is ops.INPUT]

    def _largest_real(self, nodes: Sequence[Pending]) -> int:
        """In elements."""
        return max(map(math.prod, {nodes[number].shape for number in self._real}))

    def has_huge_broadcast(self, nodes: Sequence[Pending]) -> bool:
        """Whether storing every result would take far more memory than fusing them does."""
        largest = max(map(math.prod, {x.shape for x in nodes if x.op.kind not in _FREE}), default=0)
        return largest > HUGE_BROADCAST and largest > self._largest_real(nodes)

    def find_bulky(self, nodes: Sequence[Pending]) -> Bulky:
        largest = self._largest_real(nodes)
        return Bulky(
            tuple([n for n in self._held if math.prod(nodes[n].shape) > largest]),
            tuple([n for n in self._bases if nodes[n].nbytes >= COSTLY_COPY]),
        )


def _user_references(
    trace: Trace, outside: list[int], operands: Sequence[Sequence[int]]
) -> list[int]:
    counts = list(outside)
    for number, node in enumerate(trace.nodes):
        if node.state & SAVED:
            for saved in (number, *operands[number]):
                counts[saved] -= 1
    return counts


def _cheap(trace: Trace) -> set[int]:
    """The nodes that are made from some input, with no costly op on the way."""
    costly, has_data = set[int](), set(trace.numbers(ops.INPUT))
    operands_of, order = trace.wiring
    for number in order:
        operands = operands_of[number]
        if trace.ops[number].kind in _COSTLY or not costly.isdisjoint(operands):
            costly.add(number)
        if not has_data.isdisjoint(operands):
            has_data.add(number)
    return has_data - costly


def retain(trace: Trace, keep_all: bool = False, bulky: Bulky | None = None) -> Retention:
    nodes, operands, order = trace.nodes, trace.operands, trace.order
    outside = trace.outside_references
    by_user = _user_references(trace, outside, operands)
    keep_all = keep_all or any(map(trace.numbers, _KEEPING_ALL))
    keep_all = keep_all or any(node.state & SEEN for node in nodes)
    oversized, large_bases = bulky or Sizer(trace).find_bulky(nodes)

    cheap = set() if keep_all else _cheap(trace)

    def is_worth_keeping(number: int) -> bool:
        node = nodes[number]
        if node.op.kind in _FREE or hasattr(node, "results"):  # a tuple has no value
            return False
        if by_user[number] > 0:
            return number not in cheap and number not in oversized
        if node.state & SAVED and node.state & SEEN:
            return number not in oversized
        return node.op.is_product or (node.op.kind in _COSTLY and not node.state & SAVED)

    outputs = list(range(trace.root_count))
    passed = [number for number, node in enumerate(nodes) if node.op.is_product]
    reachable = [count > 0 for count in outside]
    for number in reversed(order):
        if not reachable[number] or number < trace.root_count or not operands[number]:
            continue
        if is_worth_keeping(number):
            outputs.append(number)
            continue
        if nodes[number].op.kind not in _FREE:
            passed.append(number)
        for operand in operands[number]:
            reachable[operand] = True
    donated = (number for number in trace.numbers(ops.INPUT) if not reachable[number])
    pinned = (number for number in large_bases if reachable[number])
    return Retention(tuple(sorted(outputs)), frozenset(donated), tuple(passed), tuple(pinned))
