"""Ops of our own, whose dropout is decided by a seed that they are given.

So a backward graph can make a mask again, where it would otherwise have to be saved. Each op has a
lowering, and here the same function in PyTorch, for a segment that PyTorch has to run.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, fx

from aakaar.importers.descriptions import OUR_TYPES
from aakaar.ir.dtypes import DType, float32, int64
from aakaar.ir.function import Function
from aakaar.ir.graph import constant
from aakaar.ir.interpreter import interpret
from aakaar.passes.decompose import decompose
from aakaar.rules.creation import kept

SEED_LIMIT, SEED_SHAPE = 1 << 62, (2,)  # a counter and a key, for Philox

_ATTENDED = (
    "Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor? seed, "
    "float p, bool is_causal, float? scale"
)
_library = torch.library.Library("aakaar", "DEF")
_library.define("dropout(Tensor x, float p, Tensor seed) -> (Tensor, Tensor)")
_library.define("bernoulli(Tensor x, float p, Tensor seed) -> Tensor")
_library.define(f"attention({_ATTENDED}) -> (Tensor, Tensor)")
_library.define(
    f"attention_backward(Tensor grad, Tensor result, Tensor statistics, {_ATTENDED})"
    " -> (Tensor, Tensor, Tensor)"
)


def _kept(shape: Sequence[int], p: float, seed: Tensor, dtype: DType = float32) -> Tensor:
    counter, key = (constant(word, int64) for word in seed.tolist())
    function = Function([], [], [kept(tuple(shape), constant(p, dtype), counter, key)])
    return torch.from_numpy(interpret(decompose(function), [], [])[0]).to(seed.device)


def _dropout(x: Tensor, p: float, seed: Tensor) -> tuple[Tensor, Tensor]:
    keep = torch.empty_like(x, dtype=torch.bool).copy_(_kept(x.shape, p, seed))
    return x * keep * (0 if p == 1 else 1 / (1 - p)), keep


def _bernoulli(x: Tensor, p: float, seed: Tensor) -> Tensor:
    return torch.empty_like(x).copy_(~_kept(x.shape, p, seed))


def _wide(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


class _Formula:
    """Attention with its scores stored."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        seed: Tensor | None,
        p: float,
        is_causal: bool,
        scale: float | None,
    ) -> None:
        self.scale = query.shape[-1] ** -0.5 if scale is None else scale
        self.query, self.key, self.value = (
            x.to(_wide(x)).repeat_interleave(query.shape[1] // x.shape[1], 1)
            for x in (query, key, value)
        )
        scores = self.query @ self.key.mT * self.scale
        if mask is not None:
            scores = scores.where(mask, -math.inf) if mask.dtype is torch.bool else scores + mask
        if is_causal:
            scores = scores.where(torch.ones_like(scores, dtype=torch.bool).tril(), -math.inf)
        peak = scores.amax(-1, keepdim=True).nan_to_num(math.nan, math.inf, 0)
        total = (scores - peak).exp().sum(-1, keepdim=True)
        share = (1 / total).where(total != 0, 0)
        self.weights, self.statistics = (scores - peak).exp() * share, torch.stack([peak, share])
        self.keep: Tensor | int = 1
        if seed is not None:
            keep = _kept(scores.shape, p, seed, OUR_TYPES[scores.dtype])
            self.keep = keep.to(scores.dtype) / (1 - p)


def _attention_types(query: Tensor, key: Tensor, value: Tensor, *_: object) -> tuple[Tensor, ...]:
    """The result's heads lie side by side, as our kernels write them."""
    batch, heads, length = rows = query.shape[:-1]
    result = query.new_empty((batch, length, heads, value.shape[-1])).transpose(1, 2)
    return result, query.new_empty((2, *rows), dtype=_wide(query))


def _attention(*operands: Tensor) -> tuple[Tensor, ...]:
    a, (result, statistics) = _Formula(*operands), _attention_types(*operands)
    return result.copy_(a.weights * a.keep @ a.value), statistics.copy_(a.statistics[..., 0])


def _gradient_types(*operands: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(torch.empty_like, operands[3:6]))


def _attention_backward(*operands: Tensor) -> tuple[Tensor, ...]:
    a, grad = _Formula(*operands[3:]), operands[0].to(_wide(operands[0]))
    of_weights = grad @ a.value.mT * a.keep
    slopes = a.weights * (of_weights - (of_weights * a.weights).sum(-1, keepdim=True)) * a.scale
    by_head = slopes @ a.key, slopes.mT @ a.query, (a.weights * a.keep).mT @ grad
    pairs = zip(_gradient_types(*operands), by_head, strict=True)
    return tuple(x.copy_(y.unflatten(1, (x.shape[1], -1)).sum(2)) for x, y in pairs)


for _name, _run, _types in (
    (
        "dropout",
        _dropout,
        lambda x, *_: (torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)),
    ),
    ("bernoulli", _bernoulli, lambda x, *_: torch.empty_like(x)),
    ("attention", _attention, _attention_types),
    ("attention_backward", _attention_backward, _gradient_types),
):
    _library.impl(_name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"aakaar::{_name}", _types, lib=_library)

DROPOUT = torch.ops.aakaar.dropout.default
BERNOULLI = torch.ops.aakaar.bernoulli.default
ATTENTION = torch.ops.aakaar.attention.default
ATTENTION_BACKWARD = torch.ops.aakaar.attention_backward.default


def is_seed(node: fx.Node) -> bool:
    is_draw = node.target is torch.ops.aten.randint.default
    return is_draw and any(user.target in (DROPOUT, BERNOULLI, ATTENTION) for user in node.users)
