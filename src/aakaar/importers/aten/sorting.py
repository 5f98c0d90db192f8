"""Short sorts, by comparing every pair. PyTorch's kernel is quicker on longer lines."""

from __future__ import annotations

from aakaar.importers.aten.registry import Call, axis_of, lowering, refuse
from aakaar.ir import build
from aakaar.ir.dtypes import int64
from aakaar.ir.graph import Node
from aakaar.ir.sizes import at_most
from aakaar.rules.sorting import ARGSORT

LONGEST_SORT = 64


@lowering("sort")
def _sort(call: Call, x: Node, dim: int, is_descending: bool) -> list[Node]:
    """Ties keep their order, as they always do on PyTorch's CPU."""
    refuse(not x.rank or 0 in x.shape, "its input has no axis, or is empty")
    axis, last = axis_of(x, dim), x.rank - 1
    refuse(not at_most(x.shape[axis], LONGEST_SORT), "PyTorch sorts long lines faster")
    swap = [{axis: last, last: axis}.get(n, n) for n in range(x.rank)]
    lines = build.permute(x, swap)
    order = build.permute(Node(ARGSORT, int64, lines.shape, (lines,), is_descending), swap)
    return [build.gather(x, axis, order), order]


@lowering("sort.stable")
def _stable_sort(
    call: Call, x: Node, is_stable: object, dim: int, is_descending: bool
) -> list[Node]:
    return _sort(call, x, dim, is_descending)
