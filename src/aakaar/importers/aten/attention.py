"""Scaled dot-product attention, and its gradients."""

from __future__ import annotations

from typing import Any

from aakaar.importers.aten.dropout import stream_of
from aakaar.importers.aten.registry import Call, Operand, as_node, lowering, refuse
from aakaar.ir import build, dtypes
from aakaar.ir.build import extent, reshape, where, widen
from aakaar.ir.graph import Node, constant
from aakaar.ir.inference import apply
from aakaar.ir.sizes import at_most
from aakaar.rules.attention import ATTENTION, ATTENTION_STATISTICS, Attention, Operands
from aakaar.rules.registry import Gradients, derivative

_SWAP_HEADS = (0, 2, 1, 3)


def _attention(
    matrices: tuple[Node, Node, Node],
    dropout: Operand,
    is_causal: bool,
    mask: Node | None,
    scale: Operand | None,
    seed: Node | None = None,
) -> tuple[Attention, tuple[Node, ...]]:
    query, key, _ = matrices
    refuse(dropout != 0 and not seed, "it drops weights")
    refuse(any(x.rank != 4 or 0 in x.shape for x in matrices), "an operand is empty, or not 4-D")
    wide = dtypes.computed_as(query.dtype)
    usual = 1 / build.sqrt(extent(query.shape[-1], wide))
    factor = usual if scale is None else as_node(scale, wide)
    is_grouped = not at_most(query.shape[1] - key.shape[1], 0)
    how = Attention(is_causal, bool(mask), bool(seed), is_grouped, True, query.dtype.is_half, True)
    draws = [as_node(dropout, wide), *stream_of(seed)] if seed else []
    return how, (*matrices, factor, *filter(None, [mask]), *draws)


def _gradients(
    how: Attention, operands: tuple[Node, ...], grad: Node, out: Node, statistics: Node
) -> Gradients:
    grad, out = (build.permute(widen(x), _SWAP_HEADS) for x in (grad, out))
    return derivative[ATTENTION](grad, out, how, *map(widen, operands), statistics)[:3]


@lowering("_scaled_dot_product_flash_attention_for_cpu")
def _flash(call: Call, query: Node, key: Node, value: Node, *rest: Any) -> list[Node]:
    """The second result is each query's log-sum-exp, or 0 where it sees no key."""
    how, operands = _attention((query, key, value), *rest)
    result = build.permute(apply(ATTENTION, *operands, attribute=how), _SWAP_HEADS)
    parts = Operands(how, *map(widen, operands))
    if parts.is_tiled:
        both = apply(ATTENTION_STATISTICS, *operands, attribute=how, dtype=operands[3].dtype)
        peak, share = (build.narrow(both, 0, extent(row), 1) for row in range(2))
    else:
        peak, share = parts.peak_and_share(parts.scores())
    total = where(share.equals(0), 0, peak - build.log(share))
    return [result, reshape(total, call.results[1].shape)]


@lowering("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_backward(
    call: Call,
    grad: Node,
    query: Node,
    key: Node,
    value: Node,
    out: Node,
    total: Node,
    *rest: Any,
) -> Gradients:
    how, operands = _attention((query, key, value), *rest)
    is_peak = build.positions((2, *total.shape), 0).equals(0)
    return _gradients(how, operands, grad, out, where(is_peak, total, constant(1, total.dtype)))


def _seeded(
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    seed: Node | None,
    dropout: Operand,
    is_causal: bool,
    scale: Operand | None,
) -> tuple[Attention, tuple[Node, ...]]:
    return _attention((query, key, value), dropout, is_causal, mask, scale, seed)


@lowering("aakaar::attention")
def _seeded_attention(call: Call, *arguments: Any) -> list[Node]:
    how, operands = _seeded(*arguments)
    result = build.permute(apply(ATTENTION, *operands, attribute=how), _SWAP_HEADS)
    return [result, apply(ATTENTION_STATISTICS, *operands, attribute=how, dtype=operands[3].dtype)]


@lowering("aakaar::attention_backward")
def _seeded_backward(call: Call, grad: Node, out: Node, statistics: Node, *rest: Any) -> Gradients:
    return _gradients(*_seeded(*rest), grad, out, statistics)
