"""The gradients that a call drops unread, as `zero_grad()` does.

A replay puts the new ones in their memory, so that it too needs room for only one set.
"""

from __future__ import annotations

import sys
from typing import Any

from aakaar.engine.pending import Pending
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.history import Leaf
from aakaar.ir import ops
from aakaar.ir.dtypes import float32
from aakaar.runtime.borrowed import Borrowed

_INPUT = ops.INPUT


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
    if _holders(leaf) != _LEAF_AND_REPLAY:
        return None
    node: Pending = leaf.grad._node
    is_ours = not node.depth and type(node.data) is not Borrowed  # and not exposed
    return node if node.op is _INPUT and is_ours else None
