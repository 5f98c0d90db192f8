"""Attention with its projections, as one layer."""

from __future__ import annotations

import math

from aakaar.frontend.core import arguments
from aakaar.frontend.core.devices import Device
from aakaar.frontend.ops import creation, joining, products
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.nn import init
from aakaar.nn.attention import scaled_dot_product_attention
from aakaar.nn.dropout import dropout
from aakaar.nn.linear import Linear
from aakaar.nn.module import Module
from aakaar.nn.parameter import Parameter, blank

_NAME = "MultiheadAttention"


def _additive(name: str, mask: Tensor, shapes: list[tuple[int, ...]], dtype: DType) -> Tensor:
    """What the mask adds to the scores. Here, unlike in the function, True forbids."""
    if arguments.tensor_argument(_NAME, mask).shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise RuntimeError(f"{_NAME}: {name} must have the shape {expected}, not {mask.shape}")
    if mask.dtype is dtypes.bool_:
        return creation.zeros_like(mask, dtype=dtype).masked_fill(mask, -math.inf)
    if not mask.dtype.is_floating_point:
        raise TypeError(f"{_NAME}: {name} must be bool or floating-point, not {mask.dtype.name}")
    return mask.to(dtype)


class MultiheadAttention(Module):
    """Project queries, keys and values, attend in `num_heads` heads, and project the result.

    Inputs are (positions, batch, features), or batch first, or without a batch. In a bool mask,
    True forbids.
    """

    _shown = ("embed_dim", "num_heads")
    in_proj_weight: Parameter | None
    q_proj_weight: Parameter
    k_proj_weight: Parameter
    v_proj_weight: Parameter
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"{_NAME}: cannot split embed_dim {embed_dim} into {num_heads} heads")
        if not 0 <= dropout <= 1:
            raise ValueError(f"{_NAME}: dropout must be between 0 and 1, not {dropout}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        for name, shape, is_present in [
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_packed),
            ("q_proj_weight", (embed_dim, embed_dim), not is_packed),
            ("k_proj_weight", (embed_dim, self.kdim), not is_packed),
            ("v_proj_weight", (embed_dim, self.vdim), not is_packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ]:
            self.register_parameter(name, blank(shape, device, dtype) if is_present else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        for weight in separate if self.in_proj_weight is None else (self.in_proj_weight,):
            init.xavier_uniform_(weight)
        for bias in (self.in_proj_bias, self.out_proj.bias):
            if bias is not None:
                init.zeros_(bias)
        for bias in (self.bias_k, self.bias_v):
            if bias is not None:
                init.xavier_normal_(bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result and the weights. `is_causal` promises that `attn_mask` is the causal mask."""
        self._check_shapes(query, key, value)
        if is_causal and attn_mask is None:
            raise RuntimeError(f"{_NAME}: is_causal only describes attn_mask; give the mask too")
        is_batched = query.ndim == 3
        q, k, v = map(self._batch_first, self._projected(query, key, value))
        mask = self._merged_mask(q, k, attn_mask, key_padding_mask, is_batched)
        is_causal = is_causal and key_padding_mask is None and not need_weights
        k, v, mask = self._extended(k, v, None if is_causal else mask)
        heads = (self.num_heads, self.head_dim)
        q, k, v = (x.unflatten(2, heads).transpose(1, 2) for x in (q, k, v))

        chance, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.mT
            weights = dropout((scores if mask is None else scores + mask).softmax(-1), chance)
        # Weights that nothing reads are never computed, so the result avoids them where it can.
        # It must share their dropout, and their NaN for a query that may see no key.
        if weights is not None and (chance or mask is not None):
            mixed = weights @ v
        else:
            mixed = scaled_dot_product_attention(q, k, v, mask, chance, is_causal)

        # As in PyTorch, `out_proj` only holds tensors: neither it nor its hooks are called.
        merged = mixed.transpose(1, 2).flatten(2)
        result = products.linear(merged, self.out_proj.weight, self.out_proj.bias)
        if weights is not None and average_attn_weights:
            weights = weights.mean(1)
        if not is_batched:
            return result[0], None if weights is None else weights[0]
        # PyTorch lays the result out positions first, except in its shortcut for inference.
        is_inference = not (self.training or result.requires_grad)
        if self.batch_first and is_inference and query is key is value:
            return result, weights
        result = result.transpose(0, 1).contiguous()
        return result.transpose(0, 1) if self.batch_first else result, weights

    def _check_shapes(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        q, k, v = (arguments.floating(_NAME, x).shape for x in (query, key, value))
        widths, batch = (self.embed_dim, self.kdim, self.vdim), int(not self.batch_first)
        if not len(q) == len(k) == len(v) or len(q) not in (2, 3):
            problem = "must all have 3 dimensions, or all 2"
        elif (q[-1], k[-1], v[-1]) != widths:
            problem = f"must have {widths} features"
        elif k[:-1] != v[:-1] or (len(q) == 3 and q[batch] != k[batch]):
            problem = "must share a batch, and have a value for each key"
        else:
            return
        raise RuntimeError(f"{_NAME}: query {q}, key {k} and value {v} {problem}")

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return products.linear(query, packed, bias).chunk(3, -1)
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        weights = separate if packed is None else packed.chunk(3)
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        return tuple(map(products.linear, (query, key, value), weights, biases))

    def _batch_first(self, x: Tensor) -> Tensor:
        return x[None] if x.ndim == 2 else x if self.batch_first else x.transpose(0, 1)

    def _merged_mask(
        self, q: Tensor, k: Tensor, pairs: Tensor | None, padding: Tensor | None, is_batched: bool
    ) -> Tensor | None:
        """Both masks as one, which broadcasts to (batch, heads, queries, keys)."""
        (batch, queries, _), keys = q.shape, k.shape[1]
        if pairs is not None:
            shapes = [(queries, keys), (batch * self.num_heads, queries, keys)]
            pairs = _additive("attn_mask", pairs, shapes, q.dtype)
            if pairs.ndim == 3:
                pairs = pairs.reshape(batch, self.num_heads, queries, keys)
        if padding is None:
            return pairs
        shape = (batch, keys) if is_batched else (keys,)
        padding = _additive("key_padding_mask", padding, [shape], q.dtype)
        padding = padding.reshape(batch, 1, 1, keys)
        return padding if pairs is None else pairs + padding

    def _extended(
        self, k: Tensor, v: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """With the learned key and the zero key, which no mask hides."""
        given = k.shape[1]
        if self.bias_k is not None and self.bias_v is not None:
            k = joining.cat([k, self.bias_k.expand(len(k), 1, -1)], 1)
            v = joining.cat([v, self.bias_v.expand(len(v), 1, -1)], 1)
        if self.add_zero_attn:
            k, v = (joining.pad(x, (0, 0, 0, 1)) for x in (k, v))
        if mask is not None and k.shape[1] > given:
            mask = joining.pad(mask, (0, k.shape[1] - given))
        return k, v, mask
