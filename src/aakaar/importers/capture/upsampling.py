"""Upsampling by whole factors, as views.

    interpolate(x, scale_factor=2)     ->     x[..., None].expand(..., 2).flatten(-2)

PyTorch turns `interpolate` into gathers before any back end's decompositions apply, and their
gradient is a scatter. So this rewrites Dynamo's graph, and the gradient is a sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

MOST_FACTOR = 16


def upsample_by_views(module: fx.GraphModule) -> None:
    """Dynamo has traced each call already, so its arguments are valid."""
    calls = module.graph.find_nodes(op="call_function", target=functional.interpolate)
    for node in calls:
        node.target = _interpolate
    if calls:
        module.recompile()


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    *more: Any,
    **keywords: Any,
) -> Tensor:
    factors = _whole_factors(input.shape[2:], size, scale_factor)
    is_plain = input.is_floating_point() and not torch.is_autocast_enabled("cuda")
    if factors is None or mode not in ("nearest", "nearest-exact") or not is_plain:
        return functional.interpolate(input, size, scale_factor, mode, *more, **keywords)
    pairs = [*zip(input.shape[2:], factors, strict=True)]
    apart = input[:, :, *(slice(None), None) * len(pairs)]
    copies = apart.expand(-1, -1, *(n for pair in pairs for n in pair))
    result = copies.reshape(*input.shape[:2], *(length * factor for length, factor in pairs))
    return result.clone(memory_format=suggest_memory_format(input))


def _whole_factors(lengths: Sequence[Any], size: Any, scale: Any) -> list[int] | None:
    given = scale if size is None else size
    given = given if isinstance(given, Sequence) else [given] * len(lengths)
    factors = []
    for length, wanted in zip(lengths, given, strict=True):
        if isinstance(wanted, Tensor):
            return None
        unit = 1 if size is None else length
        fitting = (
            n for n in range(1, MOST_FACTOR + 1) if statically_known_true(wanted == unit * n)
        )
        factors.append(next(fitting, 0))
    return factors if all(factors) else None
