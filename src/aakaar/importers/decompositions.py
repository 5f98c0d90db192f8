"""The ops that AOTAutograd rewrites for us, in ops that have lowerings: the long tail."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from aakaar.importers.aten import lowering

aten = torch.ops.aten

# Core ATen keeps these, and PyTorch has a decomposition for each.
_BEYOND_CORE = [
    aten._adaptive_avg_pool2d,
    aten._native_batch_norm_legit,
    aten._to_copy,
    aten.elu,
    aten.full_like,
    aten.grid_sampler_2d,
    aten.linalg_vector_norm,
    aten.repeat,
    aten.upsample_bilinear2d,
    aten.upsample_nearest2d,
]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """An op that has a lowering stays whole, and so does a view, which must alias as in eager."""
    table = {**core_aten_decompositions(), **get_decompositions(_BEYOND_CORE)}
    return {op: rule for op, rule in table.items() if op.name() not in lowering and not op.is_view}
