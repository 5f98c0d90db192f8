"""Loss functions."""

from __future__ import annotations

import warnings

from aakaar.frontend.core import arguments, checks, formats
from aakaar.frontend.core.capture import record
from aakaar.frontend.ops import logic
from aakaar.frontend.ops.promotion import unary
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.nn.activations import logsigmoid
from aakaar.nn.precision import widened
from aakaar.nn.similarity import pairwise_distance
from aakaar.rules.activations import HUBER
from aakaar.rules.views import PICK


def _reduced(name: str, losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    if reduction == "mean":
        return losses.mean() if weights is None else losses.sum() / weights.sum()
    if reduction not in ("none", "sum"):
        raise ValueError(f"{name}: reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    return losses if reduction == "none" else losses.sum()


# Distances


def _difference(name: str, input: Tensor, target: Tensor) -> Tensor:
    first = arguments.tensor_argument(name, input).shape
    if first != (second := arguments.tensor_argument(name, target).shape):
        arguments.broadcast(name, first, second)
        message = f"{name}: the shapes {first} and {second} differ, and will be broadcast"
        warnings.warn(message, UserWarning, stacklevel=3)
    return input - target


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The mean of `(input - target) ** 2`, or another `reduction`. Unequal shapes warn."""
    return _reduced("mse_loss", _difference("mse_loss", input, target).square(), reduction)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The mean of `abs(input - target)`, or another `reduction`. Unequal shapes warn."""
    return _reduced("l1_loss", _difference("l1_loss", input, target).abs(), reduction)


def _huber(name: str, error: Tensor, delta: float) -> Tensor:
    return unary(name, HUBER, widened(name, error), delta)


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond."""
    name = "huber_loss"
    if not delta > 0:
        raise RuntimeError(f"{name}: delta must be positive, not {delta}")
    error = _difference(name, input, target)
    losses = _huber(name, error, delta)
    losses = formats.like(losses, input.expand_as(error)) if reduction == "none" else losses
    return _reduced(name, losses, reduction).to(error.dtype)


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute error, with its corner rounded within `beta` of zero."""
    name = "smooth_l1_loss"
    if not beta >= 0:
        raise RuntimeError(f"{name}: beta must not be negative, but is {beta}")
    error = _difference(name, input, target)
    losses = _huber(name, error, beta) / beta if beta else error.abs()
    return _reduced(name, losses, reduction).to(error.dtype)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """By how much `positive` fails to be `margin` nearer to `anchor` than `negative` is."""
    name = "triplet_margin_loss"
    if not margin > 0:
        raise ValueError(f"{name}: margin must be positive, not {margin}")
    shapes = [arguments.tensor_argument(name, x).shape for x in (anchor, positive, negative)]
    if len(set(map(len, shapes))) > 1:
        raise RuntimeError(f"{name}: the three tensors must have one rank, not the shapes {shapes}")
    near, far = (pairwise_distance(anchor, x, p, eps) for x in (positive, negative))
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    return _reduced(name, (margin + near - far).clamp(min=0), reduction)


# Probabilities


def _paired(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    x = widened(name, input)
    if arguments.floating(name, target).shape != x.shape:
        raise ValueError(f"{name}: a target of {target.shape} does not fit an input of {x.shape}")
    return x, target.to(x.dtype)


def _fitting(name: str, weight: Tensor, input: Tensor) -> Tensor:
    if arguments.broadcast(name, input.shape, weight.shape) != input.shape:
        raise RuntimeError(f"{name}: a weight of {weight.shape} does not fit {input.shape}")
    return weight


def _cross_entropy_of(p: Tensor, y: Tensor) -> Tensor:
    return (y - 1) * (-p).log1p().clamp(min=-100) - y * p.log().clamp(min=-100)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`-(target * log(input) + (1 - target) * log(1 - input))`, for probabilities.

    As in PyTorch, logs stop at -100 and slopes at 1e12.
    """
    name = "binary_cross_entropy"
    x, y = _paired(name, input, target)
    valid = (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)
    message = f"{name}: every input and target must be between 0 and 1"
    p = x.detach().where(checks.required(valid.long(), valid, message) != 0, 0.5)
    losses = _cross_entropy_of(p, y)
    if x.requires_grad:
        is_inside = p * (1 - p) >= 1e-12
        # At the ends this adds zero, with a slope that the clamped logs would not give.
        at_ends = losses + (x - p) * ((p - y.detach()) * 1e12)
        losses = _cross_entropy_of(x.where(is_inside, 0.5), y).where(is_inside, at_ends)
    if weight is not None:
        losses = losses * _fitting(name, weight, x)
    losses = formats.like(losses, input) if reduction == "none" else losses
    return _reduced(name, losses, reduction).to(input.dtype)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, with no overflow.

    `pos_weight` scales the term of the positive class.
    """
    name = "binary_cross_entropy_with_logits"
    x, y = _paired(name, input, target)
    positive = y if pos_weight is None else y * _fitting(name, pos_weight, x)
    scale = 1 if pos_weight is None else 1 - y + positive
    losses = (1 - y) * x - scale * logsigmoid(x)
    if weight is not None:
        losses = losses * _fitting(name, weight, x)
    return _reduced(name, losses, reduction).to(target.dtype)


def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """The divergence of log-probabilities from `target`. "batchmean" is the textbook's mean."""
    name = "kl_div"
    x, y = widened(name, input), widened(name, target)
    losses = y.exp() * (y - x) if log_target else y * (y.masked_fill(y == 0, 1).log() - x)
    if reduction == "batchmean":
        loss = losses.sum() / (x.shape[0] if x.shape else 1)
    else:
        loss = _reduced(name, losses, reduction)
    return loss.to(dtypes.promote(input.dtype, target.dtype))


# Classes


def _class_axis(name: str, input: Tensor, weight: Tensor | None) -> int:
    if not input.shape:
        raise RuntimeError(f"{name}: the input needs a dimension for the classes")
    axis = min(input.ndim - 1, 1)
    classes = input.shape[axis]
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(f"{name}: a weight of {weight.shape} does not fit {classes} classes")
    return axis


def _weighted(scores: Tensor, weight: Tensor | None, axis: int) -> Tensor:
    trailing = scores.ndim - axis - 1
    return scores if weight is None else scores * weight.reshape(-1, *[1] * trailing)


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
    counts, classes = target.long() != ignore_index, scores.shape[axis]
    labels = checks.in_range(name, logic.where(counts, target.long(), 0), classes, what="label")
    at, scores = labels.unsqueeze(axis), _weighted(scores, weight, axis)
    picked = record(PICK, scores.dtype, at.shape, (scores, at), axis).squeeze(axis)
    if smoothing:
        picked = (1 - smoothing) * picked + smoothing * scores.mean(axis)
    weights = counts.to(scores.dtype)
    if weight is not None:
        weights = weights * weight[labels.reshape(-1)].reshape(labels.shape)
    return _reduced(name, formats.row_major(logic.where(counts, -picked, 0)), reduction, weights)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The negated log-probability of each label."""
    scores, target = widened("nll_loss", input), arguments.tensor_argument("nll_loss", target)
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
    logits = widened(name, input)
    axis = _class_axis(name, logits, weight)
    scores = logits.log_softmax(axis)
    if arguments.tensor_argument(name, target).shape == input.shape and target.is_floating_point():
        if ignore_index >= 0:
            raise RuntimeError(f"{name}: ignore_index is for labels, and not for probabilities")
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
