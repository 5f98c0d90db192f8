"""The places that hold a current value, and weak lists of those that may still be pending."""

from __future__ import annotations

from threading import get_ident
from weakref import ref

from aakaar.engine.pending import FAILED, Pending
from aakaar.ir import ops

_INPUT = ops.INPUT


class Cell:
    """A write replaces the node here, and whatever was built before keeps the old one."""

    __slots__ = ("__weakref__", "_node")
    _node: Pending


class WeakList:
    """Appending a weak reference is much quicker than adding to a weak set; pruning bounds it."""

    def __init__(self) -> None:
        self._references: list[ref[Cell]] = []
        self._prune_at = 1024

    def add(self, cell: Cell) -> None:
        self._references.append(ref(cell))
        if len(self._references) > self._prune_at:
            self.pending()

    def keep_only(self, device: int) -> None:
        self._references[:] = [
            r for r in self._references if (cell := r()) is not None and cell._node.device == device
        ]

    def pending(self) -> list[Pending]:
        """The nodes of the live cells that have neither been computed nor failed, oldest first."""
        taken = self._references[:]
        del self._references[: len(taken)]  # another thread may be appending
        cells = {
            id(cell): cell
            for reference in taken
            if (cell := reference()) is not None
            and cell._node.op is not _INPUT
            and not cell._node.state & FAILED
            and not cell._node.level
        }
        self._references[:0] = map(ref, cells.values())
        self._prune_at = 1024 + 2 * len(cells)
        return [cell._node for cell in cells.values()]


created = WeakList()
written = WeakList()
# For each thread that is recording a call: the ids of the cells that the others have written to.
written_by_others: dict[int, set[int]] = {}


def write(cell: Cell, node: Pending) -> None:
    """Give the cell a pending value."""
    if written_by_others:
        for thread, ids in [*written_by_others.items()]:
            if thread != get_ident():
                ids.add(id(cell))
    cell._node = node
    written.add(cell)


def all_pending() -> list[Pending]:
    """The value of every live tensor that is still to be computed."""
    return [*created.pending(), *written.pending()]
