"""Scaled dot-product attention, and its gradients."""

from __future__ import annotations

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
) -> tuple[Attention, tuple[Node, ...]]:
    query, key, _ = matrices
    refuse(dropout != 0, "it drops weights")
    refuse(any(x.rank != 4 or 0 in x.shape for x in matrices), "an operand is empty, or not 4-D")
    wide = dtypes.computed_as(query.dtype)
    usual = 1 / build.sqrt(extent(query.shape[-1], wide))
    factor = usual if scale is None else as_node(scale, wide)
    is_grouped = not at_most(query.shape[1] - key.shape[1], 0)
    how = Attention(is_causal, mask is not None, False, is_grouped, True, query.dtype.is_half)
    return how, (*matrices, factor, *filter(None, [mask]))


@lowering("_scaled_dot_product_flash_attention_for_cpu")
def _flash(call: Call, query: Node, key: Node, value: Node, *rest: object) -> list[Node]:
    """The second result is each query's log-sum-exp, or 0 where it sees no key."""
    how, operands = _attention((query, key, value), *rest)  # type: ignore[arg-type]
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
    *rest: object,
) -> Gradients:
    how, operands = _attention((query, key, value), *rest)  # type: ignore[arg-type]
    is_peak = build.positions((2, *total.shape), 0).equals(0)
    statistics = where(is_peak, total, constant(1, total.dtype))
    grad, out = (build.permute(widen(x), _SWAP_HEADS) for x in (grad, out))
    return derivative[ATTENTION](grad, out, how, *map(widen, operands), statistics)[:3]
