"""Bound the work, and the memory, that may wait on results that nobody reads."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from aakaar.engine import cells
from aakaar.engine.execution import compute, postponed
from aakaar.engine.pending import Pending, user_line
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.ops import Kind
from aakaar.runtime.counters import bytes_in_use
from aakaar.runtime.turns import lock

LONG, TOO_LONG = 512, 1024  # depths of pending work
RUN_OF_WRITES = 8
GROWTH_BYTES = 64 << 20
REMEMBERED_PLACES = 256

_depth = operator.attrgetter("depth")
_places: set[object] = set()
_baseline = 0  # bytes in use at the last count, or the least since


def cut_long_chain(node: Pending) -> None:
    """Capture calls this from depth LONG. A loop is cut where it was cut before, so that each
    piece is the same graph."""
    if (node.depth < TOO_LONG and not _places) or node.level:
        return
    if postponed.defer is not None:  # `jit` keeps the graph whole, so it stays as deep as it is
        if node.depth >= TOO_LONG:
            compute([node])
        return
    place = (user_line(), node.op)
    if node.depth >= TOO_LONG or place in _places:
        _refresh_depths(node)
    if node.depth >= TOO_LONG:
        if len(_places) >= REMEMBERED_PLACES:
            _places.clear()
        _places.add(place)
    if node.depth >= LONG and place in _places:
        compute([node], keep_all=True)


def _refresh_depths(root: Pending) -> None:
    """A node's depth goes on counting work that has been computed since the node was built."""
    node, below = root, root.depth
    while node.operands and node.depth >= below:
        node, below = max(node.operands, key=_depth), node.depth - 1
    if node.depth >= below:
        return  # the deepest chain is all still pending
    trace = Trace([root])
    for node in map(trace.nodes.__getitem__, trace.order):
        if node.operands:
            node.depth = max(map(_depth, node.operands)) + (node.op.kind is not Kind.VIEW)


def cut_run_of_writes(root: Pending) -> None:
    """Compute a tensor that a loop is filling in, so that the rest of the loop can write in place.

    A model that writes to its cache in each layer is left whole.
    """
    node, count = root, 0
    while count <= RUN_OF_WRITES and node.op is ops.UPDATE and (operands := node.operands):
        node, count = operands[0], count + 1
    del node  # or its memory could not be donated
    if count == RUN_OF_WRITES and not root.level and not _follows_product(root):
        compute([root])


def cut_feedback(tokens: Pending) -> None:
    """Compute tokens that a model has chosen, before they go into a model again.

    A loop that generates text without reading it then runs one step at a time, and not as long
    graphs with other sizes in every step. Nothing fuses across a lookup's check anyway.
    """
    if _follows_product(tokens):
        compute([tokens])


def _follows_product(root: Pending) -> bool:
    found, seen = [root], {root}
    for node in found:
        if node.op.is_product:
            return True
        found += [x for x in node.operands if x not in seen]
        seen.update(node.operands)
    return False


def watch_memory() -> None:
    """Compute the tensors that keep much more memory alive than their results would take.

    Finding them takes a walk over all that is pending, so it waits until memory has grown.
    """
    global _baseline
    in_use = bytes_in_use()
    _baseline = min(_baseline, in_use)
    if in_use >= _baseline + GROWTH_BYTES:
        with lock:
            _baseline = in_use
            hoarders = _hoarders()
        for _ in range(len(hoarders)):  # one at a time, so that each graph has been seen before
            compute([hoarders.pop()], keep_all=True)


def _hoarders() -> list[Pending]:
    trace = Trace(cells.all_pending())
    nodes, outside = trace.nodes, trace.outside_references
    orphans = {n: nodes[n].nbytes for n in trace.numbers(ops.INPUT) if outside[n] == 0}
    if sum(orphans.values()) < GROWTH_BYTES // 2:
        return []
    pairs = zip(nodes[: trace.root_count], trace.totals(orphans), strict=False)
    return [node for node, retained in pairs if retained > 2 * node.nbytes][::-1]


def realize(roots: Sequence[Pending], holds_lock: bool = False) -> None:
    for root in roots:
        if root.op is not ops.INPUT or root.device:  # a GPU may still have a failure to report
            compute(roots, holds_lock=holds_lock)
            watch_memory()
            return
