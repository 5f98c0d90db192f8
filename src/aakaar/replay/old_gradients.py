"""The gradients that a call drops unread, as `zero_grad()` does.

A replay takes their memory before it runs, so that it too needs room for only one set.
"""

from __future__ import annotations

import sys
from typing import Any

from aakaar.engine.pending import Pending
from aakaar.frontend.capture import wrap
from aakaar.frontend.history import Leaf
from aakaar.ir.dtypes import float32
from aakaar.ir.ops import Op

_INPUT = Op.INPUT


def _holders(leaf: Any) -> tuple[int, int]:
    return sys.getrefcount(leaf.grad), sys.getrefcount(leaf.grad._node)


def _holders_of_a_lone_gradient() -> tuple[int, int]:
    register = wrap(Pending(_INPUT, float32, ()))
    leaf = Leaf(register)
    leaf.grad = register
    return _holders(leaf)


_LEAF_AND_REPLAY = _holders_of_a_lone_gradient()


def lone_gradient(leaf: Any) -> Pending | None:
    """The node of the leaf's gradient, if it has memory that nothing else can reach."""
    is_lone = _holders(leaf) == _LEAF_AND_REPLAY and leaf.grad._node.op is _INPUT
    return leaf.grad._node if is_lone else None


def zero_gradient(leaf: Any) -> None:
    """Let go of its memory. It stays a tensor, as after a failed check the function itself runs."""
    old = leaf.grad._node
    leaf.grad._node = Pending(Op.CONSTANT, old.dtype, old.shape, (), 0.0, device=old.device)


def free_gradients(leaves: list[Leaf]) -> None:
    for leaf in filter(lone_gradient, leaves):
        zero_gradient(leaf)
