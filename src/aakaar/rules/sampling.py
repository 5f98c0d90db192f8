"""Choosing positions in proportion to their weights, by inverse transform sampling."""

from __future__ import annotations

import math

from aakaar.ir import build
from aakaar.ir.build import cast, like, where
from aakaar.ir.dtypes import float64, int64
from aakaar.ir.graph import Node
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import shape_rule
from aakaar.ir.requirements import require, require_shape
from aakaar.ir.sizes import Shape
from aakaar.rules.reductions import AMIN, reduce
from aakaar.rules.registry import expansion
from aakaar.rules.scans import CUMSUM
from aakaar.rules.searching import SEARCHSORTED

# lines of weights, and lines of uniform draws. A position for each draw, or -1 for bad weights
CHOOSE = Op("choose", Kind.COMPOSITE, gives=int64, shown_as="multinomial")


@shape_rule(CHOOSE)
def _chosen_shape(node: Node, weights: Node, draws: Node) -> Shape:
    require(weights.rank and weights.dtype.is_floating_point, f"cannot weigh by {weights.type}")
    require_shape("the draws", draws, (*weights.shape[:-1], *draws.shape[-1:]), float64)
    return draws.shape


@expansion(CHOOSE)
def _choose(node: Node, weights: Node, draws: Node) -> Node:
    weights, axis = cast(weights, float64), weights.rank - 1
    totals = like(CUMSUM, weights, attribute=axis)
    total = build.narrow(totals, axis, build.extent(weights.shape[axis] - 1), 1)
    points = draws * total
    points = where(points < total, points, 0)  # a subnormal product may round up to the total
    found = Node(SEARCHSORTED, int64, node.shape, (totals, points), True)
    is_valid = (reduce(AMIN, weights, [axis]) >= 0) & (total > 0) & (total < math.inf)
    return where(is_valid, found, -1)
