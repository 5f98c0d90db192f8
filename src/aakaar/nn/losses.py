"""Loss functions."""

from __future__ import annotations

import warnings

from aakaar.frontend import arguments, checks, logic
from aakaar.frontend.capture import record
from aakaar.frontend.handle import Tensor
from aakaar.ir import dtypes
from aakaar.ir.ops import Op


def _reduced(name: str, losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    if reduction == "mean":
        return losses.mean() if weights is None else losses.sum() / weights.sum()
    if reduction not in ("none", "sum"):
        raise ValueError(f"{name}: reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    return losses if reduction == "none" else losses.sum()


def _widened(name: str, input: Tensor) -> Tensor:
    return input.to(dtypes.computed_as(arguments.floating(name, input).dtype))


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    if input.shape != arguments.tensor_argument("mse_loss", target).shape:
        arguments.broadcast("mse_loss", input.shape, target.shape)
        warnings.warn(
            f"mse_loss: the shapes {input.shape} and {target.shape} differ, and will be broadcast",
            UserWarning,
            stacklevel=2,
        )
    return _reduced("mse_loss", (input - target).square(), reduction)


def _class_axis(name: str, input: Tensor, weight: Tensor | None) -> int:
    if not input.shape:
        raise RuntimeError(f"{name}: the input needs a dimension for the classes")
    axis = min(input.ndim - 1, 1)
    if weight is not None and weight.shape != (input.shape[axis],):
        raise RuntimeError(
            f"{name}: a weight of {weight.shape} does not fit {input.shape[axis]} classes"
        )
    return axis


def _weighted(scores: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    return (
        scores if weight is None else scores * weight.reshape(-1, *[1] * (scores.ndim - axis - 1))
    )


def _from_labels(
    name: str,
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0.0,
) -> Tensor:
    axis = _class_axis(name, scores, weight)
    if target.shape != scores.shape[:axis] + scores.shape[axis + 1 :]:
        raise ValueError(f"{name}: labels of {target.shape} do not fit an input of {scores.shape}")
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"{name}: labels must be int64, not {target.dtype.name}")
    counts = target.long() != ignore_index
    labels = checks.in_range(
        name, logic.where(counts, target.long(), 0), scores.shape[axis], what="label"
    )
    at, scores = labels.unsqueeze(axis), _weighted(scores, weight, axis)
    picked = record(Op.PICK, scores.dtype, at.shape, (scores, at), axis).squeeze(axis)
    if smoothing:
        picked = (1 - smoothing) * picked + smoothing * scores.mean(axis)
    weights = counts.to(scores.dtype)
    if weight is not None:
        weights = weights * weight[labels.reshape(-1)].reshape(labels.shape)
    return _reduced(name, logic.where(counts, -picked, 0), reduction, weights)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The negated log-probability of each label."""
    scores, target = _widened("nll_loss", input), arguments.tensor_argument("nll_loss", target)
    return _from_labels("nll_loss", scores, target, weight, ignore_index, reduction).to(input.dtype)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits, whose classes lie along dim 1, against labels or probabilities."""
    name = "cross_entropy"
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(
            f"{name}: label_smoothing must be between 0 and 1, not {label_smoothing}"
        )
    logits = _widened(name, input)
    axis = _class_axis(name, logits, weight)
    scores = logits.log_softmax(axis)
    if (
        arguments.tensor_argument(name, target).dtype.is_floating_point
        and target.shape == input.shape
    ):
        if label_smoothing:
            target = target * (1 - label_smoothing) + label_smoothing / input.shape[axis]
        loss = _reduced(name, -(_weighted(scores, weight, axis) * target).sum(axis), reduction)
    else:
        loss = _from_labels(name, scores, target, weight, ignore_index, reduction, label_smoothing)
    return loss.to(input.dtype)


def cross_entropy_from_probs(probs: Tensor, onehot: Tensor) -> Tensor:
    """The mean cross entropy of rows of probabilities. 1e-7 is added to each before the log."""
    if not probs.shape or probs.shape != onehot.shape:
        raise RuntimeError(
            f"cross_entropy_from_probs: expected equal shapes, not {probs.shape} and {onehot.shape}"
        )
    return -(onehot * (probs + 1e-7).log()).sum() / probs.shape[0]
