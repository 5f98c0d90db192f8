"""The gradients that a call drops unread, as `zero_grad()` does.

A replay puts the new ones in their memory, so that it too needs room for only one set.
"""

from __future__ import annotations

from typing import Any

from aakaar.engine.pending import Pending
from aakaar.ir import ops
from aakaar.runtime.borrowed import Borrowed
from aakaar.runtime.references import LISTED_ONLY, raw_counts

_LONE = (LISTED_ONLY + 2, LISTED_ONLY + 1)  # of a tensor with two holders, and of its node


def lone_gradient(leaf: Any) -> Pending | None:
    """The node of the leaf's gradient, if only the leaf and the replay can reach its memory."""
    if raw_counts((leaf.grad, leaf.grad._node)) != _LONE:
        return None
    node: Pending = leaf.grad._node
    is_ours = node.op is ops.INPUT and node.exposure is None and type(node.buffer) is not Borrowed
    return node if is_ours else None
