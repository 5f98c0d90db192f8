"""Bound the work, and the memory, that may wait on a result that nobody reads."""

from __future__ import annotations

from aakaar.engine.execution import compute, lock
from aakaar.engine.pending import Pending, user_line
from aakaar.engine.trace import Trace
from aakaar.ir.ops import Op
from aakaar.runtime.buffers import pool

AUDIT_MASK = 7  # capture calls `audit` at every eighth depth, and at every depth from LONG
LONG, TOO_LONG = 512, 1024
RETAINED_BYTES = 32 << 20
REMEMBERED_PLACES = 256


class _Budget:
    def __init__(self) -> None:
        self.places: set[object] = set()
        self.baseline = 0  # bytes in use at the last count, or the least since

    def audit(self, node: Pending) -> None:
        """Compute `node` now if too much is waiting on it."""
        if (node.depth >= LONG and self._is_place_to_cut(node)) or self._retains_too_much(node):
            compute([node], keep_all=True)

    def _is_place_to_cut(self, node: Pending) -> bool:
        """A loop is cut where it was cut before, so that each piece is the same graph."""
        place = (user_line(), node.op)
        if node.depth >= TOO_LONG:
            if len(self.places) >= REMEMBERED_PLACES:
                self.places.clear()
            self.places.add(place)
        return place in self.places

    def _retains_too_much(self, node: Pending) -> bool:
        """Counting takes a walk, so it waits until the memory in use has grown."""
        self.baseline = min(self.baseline, pool.bytes_in_use)
        if pool.bytes_in_use < self.baseline + 2 * RETAINED_BYTES:
            return False
        self.baseline = pool.bytes_in_use
        with lock:
            trace = Trace([node])
            outside = trace.outside_references()
            alone = (trace.nodes[n] for n in trace.numbers(Op.INPUT) if outside[n] == 0)
            return bool(sum(held.data.capacity for held in alone) > RETAINED_BYTES)


audit = _Budget().audit
