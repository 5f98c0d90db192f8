"""The primitives that combine the elements along an axis."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from aakaar.ir import ops
from aakaar.ir.arrays import Array
from aakaar.ir.graph import Node
from aakaar.ir.ops import Kind, Op, identity
from aakaar.ir.primitives import reference, type_check
from aakaar.ir.requirements import (
    require,
    require_axis,
    require_computed_alike,
    require_resized,
    require_shape,
    sizes_of,
)

REDUCE = Op("reduce", Kind.ANCHOR)  # ; Reduction
SCAN = Op("scan", Kind.ANCHOR)  # ; axis. A running sum

_UFUNCS = {ops.ADD: np.add, ops.MAXIMUM: np.maximum, ops.MINIMUM: np.minimum}


class Reduction(NamedTuple):
    """A reduction along one axis, which is kept. With `block`, each block gives one result."""

    combine: Op
    axis: int
    block: int | None = None

    def __repr__(self) -> str:
        block = f" block={self.block}" if self.block else ""
        return f"{self.combine.label} axis={self.axis}{block}"


@type_check(REDUCE)
def _check_reduce(node: Node, x: Node) -> None:
    combine, axis, block = node.attribute
    require_computed_alike("the result", node.dtype, x.dtype)
    require(combine in _UFUNCS, f"cannot reduce by {combine.label}")
    require_axis(x, axis)
    require_resized(node, axis, -(-sizes_of(x)[axis] // block) if block else 1)


@reference(REDUCE)
def _reduce_in_numpy(node: Node, x: Array) -> list[Array]:
    combine, axis, block = node.attribute
    if x.size == 0:
        return [np.full(sizes_of(node), identity(combine, node.dtype))]
    return [_UFUNCS[combine].reduceat(x, np.arange(0, x.shape[axis], block or x.shape[axis]), axis)]


@type_check(SCAN)
def _check_scan(node: Node, x: Node) -> None:
    require_computed_alike("the result", node.dtype, x.dtype)
    require_axis(x, node.attribute)
    require_shape("the result", node, sizes_of(x))


@reference(SCAN)
def _scan_in_numpy(node: Node, x: Array) -> list[Array]:
    return [np.cumsum(x, node.attribute)]
