"""The gradients that a call drops unread, as `zero_grad()` does.

A replay puts the new ones in their memory, so that it too needs room for only one set.
"""

from __future__ import annotations

from typing import Any

from aakaar.engine.pending import Pending
from aakaar.ir import ops
from aakaar.runtime.borrowed import Borrowed
from aakaar.runtime.references import other_references


def lone_gradient(leaf: Any) -> Pending | None:
    """The node of the leaf's gradient, if only the leaf and the replay can reach its memory."""
    if other_references(leaf, "grad") != 1 or other_references(leaf.grad, "_node"):
        return None
    node: Pending = leaf.grad._node
    is_ours = node.op is ops.INPUT and node.exposure is None and type(node.buffer) is not Borrowed
    return node if is_ours else None
