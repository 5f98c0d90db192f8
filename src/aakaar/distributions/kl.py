"""The Kullback-Leibler divergence of one distribution from another of its kind."""

from __future__ import annotations

import math

from aakaar.distributions.base import Distribution, Independent
from aakaar.distributions.bernoulli import Bernoulli
from aakaar.distributions.categorical import Categorical
from aakaar.distributions.normal import Normal
from aakaar.distributions.uniform import Uniform
from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.activations import logsigmoid


def _term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """One outcome's share: infinite if only q rules it out, and zero if p does."""
    is_impossible = (p == 0) | (q == 0)
    share = p * log_ratio.masked_fill(is_impossible, 0)
    return share.masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `p.log_prob - q.log_prob`. The two must be of one kind."""
    match p, q:
        case Normal(), Normal():
            scale = q._checked_scale()
            ratio = (p._checked_scale() / scale).square()
            return (ratio + ((p.loc - q.loc) / scale).square() - 1 - ratio.log()) / 2
        case Uniform(), Uniform():
            is_outside = (q.low > p.low) | (q.high < p.high)
            log_ratio = q._checked_width().log() - p._checked_width().log()
            return log_ratio.masked_fill(is_outside, math.inf)
        case Categorical(), Categorical():
            return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)
        case Bernoulli(), Bernoulli():
            heads = _term(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
            log_ratio = logsigmoid(-p.logits) - logsigmoid(-q.logits)
            return heads + _term(1 - p.probs, 1 - q.probs, log_ratio)
        case Independent(), Independent():
            if p.reinterpreted_batch_ndims == q.reinterpreted_batch_ndims:
                return p._summed(kl_divergence(p.base_dist, q.base_dist))
    raise NotImplementedError(
        f"kl_divergence: not supported from this {type(p).__name__} to this {type(q).__name__}"
    )
