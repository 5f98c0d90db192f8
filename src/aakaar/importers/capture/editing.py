"""Add nodes to an ATen graph, each with the fake value that the partition will ask for."""

from __future__ import annotations

from typing import Any

from torch import fx
from torch._guards import detect_fake_mode

_SHARED = ("stack_trace", "custom")  # the user's lines and annotations, in a node's `meta`


def fake_result(near: fx.Node, op: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """What `op` makes of some nodes' fake values. If there are none, `near` must have one."""
    values, named = fx.node.map_arg((arguments, keywords), lambda x: x.meta["val"])
    with detect_fake_mode([values, near.meta.get("val")]):
        return op(*values, **named)


def inserted(before: fx.Node, op: Any, *arguments: Any, **keywords: Any) -> fx.Node:
    """A new node, with its fake value."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(op, arguments, keywords)
    node.meta.update((key, before.meta[key]) for key in _SHARED if key in before.meta)
    node.meta["val"] = fake_result(before, op, *arguments, **keywords)
    return node
