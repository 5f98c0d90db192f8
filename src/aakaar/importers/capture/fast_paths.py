"""Decompositions of the fused ops that `nn.MultiheadAttention` and its encoder use in inference."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_KEY_PADDING = 1  # the kind of mask that has a row for each batch


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_kind: int | None = None,
) -> Any:
    """Any element of the mask that is not zero hides a key. A query that sees none gives NaN."""
    if query.is_nested or query.numel() == 0 or not query.shape == key.shape == value.shape:
        return NotImplemented
    if query is key is value:
        parts = functional.linear(query, in_weight, in_bias).chunk(3, -1)
    else:
        parts = map(functional.linear, (query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    query, key, value = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in parts)
    hidden = bias = None
    if mask is not None:
        hidden = (
            mask[:, None, None] if mask_kind == _KEY_PADDING and mask.ndim == 2 else mask
        ) != 0
        bias = query.new_zeros(hidden.shape).masked_fill(hidden, -math.inf)
    if needs_weights:
        scores = query * (width // heads) ** -0.5 @ key.mT
        weights = (scores if bias is None else scores + bias).softmax(-1)
        mixed, weights = weights @ value, weights.mean(1) if averages_weights else weights
    else:
        mixed = functional.scaled_dot_product_attention(query, key, value, bias)
        mixed = mixed if hidden is None else mixed.masked_fill(hidden.all(-1, True), math.nan)
        weights = query.new_empty(0)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    is_norm_first: bool,
    epsilon: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_kind: int | None = None,
) -> Any:
    if x.is_nested or x.numel() == 0:
        return NotImplemented

    def attend(y: Tensor) -> Tensor:
        layers = in_weight, in_bias, out_weight, out_bias
        return multi_head_attention(y, y, y, width, heads, *layers, mask, False, False, mask_kind)[
            0
        ]

    def feed_forward(y: Tensor) -> Tensor:
        activation = functional.gelu if uses_gelu else torch.relu
        inner = activation(functional.linear(y, up_weight, up_bias))
        return functional.linear(inner, down_weight, down_bias)

    for block, *affine in (
        (attend, first_scale, first_shift),
        (feed_forward, second_scale, second_shift),
    ):
        if is_norm_first:
            x = block(functional.layer_norm(x, (width,), *affine, epsilon)) + x
        else:
            x = functional.layer_norm(block(x) + x, (width,), *affine, epsilon)
    return x
