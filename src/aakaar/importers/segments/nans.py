"""`check_nan` for a segment: refuse an output that holds a NaN, and say where that began.

The plan's own intermediate values are gone, so PyTorch runs the segment's ops again, one by one.
"""

from __future__ import annotations

import linecache
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import fx

from aakaar.importers import origins
from aakaar.ir.sizes import format_shape


def has_nan(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(has_nan, value))
    return isinstance(value, torch.Tensor) and bool(value.isnan().any())


def account(output: fx.Node, nodes: Collection[fx.Node], values: Mapping[fx.Node, Any]) -> str:
    """Follow a NaN back from an output, by the values that PyTorch found for a segment's nodes."""
    if not has_nan(values[output]):
        return _located(output, "gave a NaN when compiled, but none when PyTorch ran it again")
    path = [output]
    while spoiled := [x for x in path[-1].all_input_nodes if has_nan(values.get(x))]:
        if spoiled[0] not in nodes:
            user = next((x for x in path[::-1] if not getattr(x.target, "is_view", True)), output)
            shape = format_shape(tuple(values[spoiled[0]].shape))
            return _located(user, f"was given a NaN in a tensor of shape {shape}")
        path.append(spoiled[0])
    return _located(path[-1], "made a NaN")


def _located(node: fx.Node, event: str) -> str:
    name = "the gradient of " * origins.is_gradient(node) + origins.call_name(node)
    line, *callers = origins.lines_of(node)
    text = linecache.getline(line.file, line.number).strip()
    quoted = [f"    {text}"] if text else []
    called = (f"  called from {caller}" for caller in callers)
    return "\n".join([f"{name} {event} (built at {line})", *quoted, *called])
