"""Sorting and searching."""

from __future__ import annotations

from aakaar.importers.aten.registry import Call, axis_of, lowering, refuse
from aakaar.ir import build
from aakaar.ir.dtypes import int64
from aakaar.ir.graph import Node
from aakaar.rules.sorting import ARGSORT, Sorting


@lowering("sort")
def _sort(call: Call, x: Node, dim: int, is_descending: bool) -> list[Node]:
    """Ties keep their order, as they always do on PyTorch's CPU."""
    refuse(not x.rank or 0 in x.shape, "its input has no axis, or is empty")
    axis = axis_of(x, dim)
    order = Node(ARGSORT, int64, x.shape, (x,), Sorting(axis, is_descending))
    return [build.gather(x, axis, order), order]


@lowering("sort.stable")
def _stable_sort(
    call: Call, x: Node, is_stable: object, dim: int, is_descending: bool
) -> list[Node]:
    return _sort(call, x, dim, is_descending)
