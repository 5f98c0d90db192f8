"""The losses that check their inputs. The rest are decomposed."""

from __future__ import annotations

from aakaar.importers.aten.indexing import in_range, taken
from aakaar.importers.aten.registry import Call, checked, lowering, refuse
from aakaar.ir import build, ops
from aakaar.ir.build import cast, extent, like, reshape, where, widen
from aakaar.ir.dtypes import int64
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.index import Index
from aakaar.rules.elementary import LOG1P
from aakaar.rules.reductions import sum_to

_NONE, _MEAN, _SUM = range(3)  # PyTorch's reductions


def _labels(x: Node, target: Node, weight: Node | None, ignored: Index) -> tuple[Node, Node, Node]:
    """Each label, whether it counts and its weight, all with an axis of 1 for the classes."""
    refuse(0 in x.shape, "its input is empty")
    axis = min(1, x.rank - 1)
    at = reshape(cast(target, int64), build.replace_axis(x.shape, axis, 1))
    counts = at.differs(extent(ignored))
    at = in_range(where(counts, at, 0), x.shape[axis])
    share = widen(taken(weight, 0, at)) if weight else constant(1, widen(x).dtype)
    return at, counts, where(counts, share, 0)


@lowering("nll_loss_forward", "nll_loss2d_forward")
def _nll_loss(
    call: Call, x: Node, target: Node, weight: Node | None, reduction: int, ignored: Index
) -> list[Node]:
    at, counts, share = _labels(x, target, weight, ignored)
    losses = where(counts, -widen(build.gather(x, min(1, x.rank - 1), at)) * share, 0)
    total = sum_to(share, ())
    if reduction == _NONE:
        return [reshape(losses, call.shape), total if x.rank == 1 else build.zeros_like(total)]
    return [sum_to(losses, ()) / total if reduction == _MEAN else sum_to(losses, ()), total]


@lowering("nll_loss_backward", "nll_loss2d_backward")
def _nll_loss_backward(
    call: Call,
    grad: Node,
    x: Node,
    target: Node,
    weight: Node | None,
    reduction: int,
    ignored: Index,
    total: Node,
) -> Node:
    at, counts, share = _labels(x, target, weight, ignored)
    grad = reshape(widen(grad), at.shape if reduction == _NONE else ())
    grad = grad / widen(total) if reduction == _MEAN else grad
    is_label = build.positions(x.shape, min(1, x.rank - 1)).equals(at)
    return where(is_label, where(counts, -grad * share, 0), 0)


@lowering("binary_cross_entropy")
def _binary_cross_entropy(
    call: Call, x: Node, target: Node, weight: Node | None, reduction: int
) -> Node:
    x, target = (checked(y, (y >= 0) & (y <= 1)) for y in (widen(x), widen(target)))
    hit, miss = (elementwise(ops.MAXIMUM, y, -100) for y in (build.log(x), like(LOG1P, -x)))
    losses = (target - 1) * miss - target * hit
    losses = losses * cast(weight, x.dtype) if weight else losses
    if reduction == _NONE:
        return losses
    return sum_to(losses, ()) / extent(x.size if reduction == _MEAN else 1, x.dtype)
