"""Dropout. Its masks come from Philox, seeded in each call from PyTorch's generator."""

from __future__ import annotations

from aakaar.importers.aten.registry import RANDOM, Call, Operand, as_node, lowering
from aakaar.ir.build import cast, where
from aakaar.ir.dtypes import bool_, float32
from aakaar.ir.graph import Node, constant
from aakaar.rules.creation import UNIFORM

_BITS = 24


@lowering("native_dropout")
def _dropout(call: Call, x: Node, p: Operand, is_training: bool | None) -> list[Node]:
    if is_training is False:
        return [x, constant(True, bool_)]
    keep = Node(UNIFORM, float32, x.shape, call.random_stream(), _BITS) >= as_node(p, float32)
    x, dropped = call.operand(x), call.operand(p)
    return [x * cast(keep, x.dtype) * where(dropped.equals(1), 0, 1 / (1 - dropped)), keep]


RANDOM.add(_dropout)
