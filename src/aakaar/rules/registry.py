"""The tables of expansions and derivatives, which each family of ops adds to.

An expansion says what a composite means, in simpler ops. It takes the node and its operands. Half
types reach it widened to float32, and its result is cast to the node's type, so it rounds once.

A derivative is a vector-Jacobian product (VJP). It takes the result's gradient, the result, the
attribute if the op has one, and the operands. It returns gradients for the leading operands, which
may still have the result's broadcast shape and type: `autodiff` sums and casts them. A composite
with no derivative is differentiated through its expansion.

If an op has several results, its expansion returns their `build.tuple_of`, and its derivative takes
a list of gradients, with None for each result that has none, and a list of the results.

`batch.py` has the table for `vmap`, and `ir/primitives.py` that of shape rules.
"""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.ir import build
from aakaar.ir.graph import Node
from aakaar.ir.ops import Table
from aakaar.ir.primitives import expansion as expansion
from aakaar.ir.primitives import is_tuple, types_of

Gradients = Sequence[Node | None]

derivative: Table[Gradients] = Table()
# For an op whose derivative cannot be differentiated again: a form of the node for which it can.
formula: Table[Node] = Table()


def expand(node: Node) -> Node:
    """One level of `node`'s meaning. The result may hold other composites."""
    meaning = expansion[node.op](node, *map(build.widen, node.operands))
    if not is_tuple(node):
        return build.cast(meaning, node.dtype)
    pairs = zip(build.results(meaning), types_of(node), strict=True)
    return build.tuple_of(build.cast(x, dtype) for x, (dtype, _) in pairs)
