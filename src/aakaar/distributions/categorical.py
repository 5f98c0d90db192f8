"""A choice among several. It is given by probabilities or by logits, and has both."""

from __future__ import annotations

import math

from aakaar.distributions.base import Distribution, Shape, either, inside
from aakaar.frontend.core.limits import finfo
from aakaar.frontend.ops import sampling, splitting
from aakaar.frontend.tensor_class import Tensor


class Categorical(Distribution):
    """One of the positions along the last dimension. The probabilities need not add up to 1."""

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        x = either("Categorical", probs, logits)
        if not x._shape:
            raise ValueError("Categorical: the parameters need a dimension for the choices")
        super().__init__(x._shape[:-1], (), validate_args)
        if probs is None:
            x = x.log_softmax(-1)
            self.logits = self._checked(x, x == x, "the logits must not give NaN")
            self.probs = self.logits.softmax(-1)
        else:
            x = x / x.sum(-1, keepdim=True)
            self.probs = self._checked(x, x >= 0, "probs must not be negative, NaN or all zero")
            self.logits = inside(self.probs).log()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        if (count := math.prod(sample_shape)) == 1 and self.probs.numel():
            return sampling.chosen(self.probs, 1).view(self._extended_shape(sample_shape))
        drawn = self.probs.reshape(-1, self.probs.shape[-1]).multinomial(count, replacement=True)
        return drawn.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        if value.is_floating_point():
            value = self._checked(value, value == value.trunc(), "the value must be whole")
        positions, logits = value.long().unsqueeze(-1), self.logits
        if value._shape != logits._shape[:-1]:
            positions, logits = splitting.broadcast_tensors(positions, logits)
            positions = positions[..., :1]
        return logits.gather(-1, positions).view(positions._shape[:-1])

    def entropy(self) -> Tensor:
        return -(self.logits.clamp(min=finfo(self.logits.dtype).min) * self.probs).sum(-1)

    @property
    def mode(self) -> Tensor:
        """The likeliest position, or the first of several."""
        return self.probs.argmax(-1)
