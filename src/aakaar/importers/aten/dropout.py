"""Dropout. Its masks come from Philox, seeded in each call from PyTorch's generator."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.importers.aten.registry import RANDOM, Call, Operand, as_node, lowering, refuse
from aakaar.ir.build import cast, extent, narrow, reshape, where
from aakaar.ir.dtypes import bool_, float32
from aakaar.ir.graph import Node, constant
from aakaar.rules.creation import kept


def stream_of(seed: Node) -> list[Node]:
    """The counter and the key that a tensor holds."""
    return [reshape(narrow(seed, 0, extent(n), 1), ()) for n in range(2)]


def _dropped(call: Call, x: Node, p: Operand, stream: Sequence[Node]) -> list[Node]:
    keep = kept(x.shape, as_node(p, float32), *stream)
    x, dropped = call.operand(x), call.operand(p)
    return [x * cast(keep, x.dtype) * where(dropped.equals(1), 0, 1 / (1 - dropped)), keep]


@lowering("native_dropout")
def _dropout(call: Call, x: Node, p: Operand, is_training: bool | None) -> list[Node]:
    if is_training is False:
        return [x, constant(True, bool_)]
    return _dropped(call, x, p, call.random_stream())


@lowering("aakaar::dropout")
def _seeded_dropout(call: Call, x: Node, p: Operand, seed: Node) -> list[Node]:
    return _dropped(call, x, p, stream_of(seed))


@lowering("bernoulli.p")
def _bernoulli(call: Call, x: Node, p: Operand, generator: object) -> Node:
    """The mask of whole channels or whole examples, as in stochastic depth."""
    refuse(generator is not None, "it has a generator of its own")
    refuse(isinstance(p, Node) or not 0 <= p <= 1, "its probability may be out of range")
    return ~kept(x.shape, as_node(p, float32), *call.random_stream())


RANDOM.update((_dropout, _bernoulli))
