"""Bound the work, and the memory, that may wait on results that nobody reads."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.engine import cells
from aakaar.engine.counters import bytes_in_use
from aakaar.engine.execution import compute, lock
from aakaar.engine.pending import Pending, user_line
from aakaar.engine.trace import Trace
from aakaar.ir.ops import Op

LONG, TOO_LONG = 512, 1024  # depths of pending work
GROWTH_BYTES = 64 << 20
REMEMBERED_PLACES = 256

_places: set[object] = set()
_baseline = 0  # bytes in use at the last count, or the least since


def cut_long_chain(node: Pending) -> None:
    """Capture calls this from depth LONG. A loop is cut where it was cut before, so that each
    piece is the same graph."""
    if node.depth < TOO_LONG and not _places:
        return
    place = (user_line(), node.op)
    if node.depth >= TOO_LONG:
        if len(_places) >= REMEMBERED_PLACES:
            _places.clear()
        _places.add(place)
    if place in _places:
        compute([node], keep_all=True)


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
            while hoarders:  # one at a time, so that each is a graph that has been seen before
                compute([hoarders.pop()], keep_all=True)


def _hoarders() -> list[Pending]:
    trace = Trace(cells.all_pending())
    nodes, outside = trace.nodes, trace.outside_references()
    orphans = {n: nodes[n].nbytes for n in trace.numbers(Op.INPUT) if outside[n] == 0}
    if sum(orphans.values()) < GROWTH_BYTES // 2:
        return []
    pairs = zip(nodes[: trace.root_count], trace.totals(orphans), strict=False)
    return [node for node, retained in pairs if retained > 2 * node.nbytes][::-1]


def realize(roots: Sequence[Pending]) -> None:
    compute(roots)
    watch_memory()
