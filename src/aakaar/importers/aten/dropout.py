"""Dropout. Its masks come from Philox, with the seeds that `draws.py` gives it."""

from __future__ import annotations

from aakaar.importers.aten.registry import Call, Operand, as_node, lowering
from aakaar.ir.build import cast, extent, narrow, reshape, where
from aakaar.ir.dtypes import float32
from aakaar.ir.graph import Node
from aakaar.rules.creation import kept


def stream_of(seed: Node) -> list[Node]:
    """The counter and the key that a tensor holds."""
    return [reshape(narrow(seed, 0, extent(n), 1), ()) for n in range(2)]


@lowering("aakaar::dropout")
def _dropout(call: Call, x: Node, p: Operand, seed: Node) -> list[Node]:
    keep = kept(x.shape, as_node(p, float32), *stream_of(seed))
    x, dropped = call.operand(x), call.operand(p)
    return [x * cast(keep, x.dtype) * where(dropped.equals(1), 0, 1 / (1 - dropped)), keep]


@lowering("aakaar::bernoulli")
def _bernoulli(call: Call, x: Node, p: Operand, seed: Node) -> Node:
    """The mask of whole channels or whole examples, as in stochastic depth."""
    return ~kept(x.shape, as_node(p, float32), *stream_of(seed))
