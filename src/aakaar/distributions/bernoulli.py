"""A coin. It is given by its probability or by its logit, and has both."""

from __future__ import annotations

from aakaar.distributions.base import Distribution, Shape, either, inside
from aakaar.frontend.ops import splitting
from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.losses import binary_cross_entropy_with_logits


class Bernoulli(Distribution):
    """1 with the probability `probs`, and otherwise 0."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._given, self._is_logits = either("Bernoulli", probs, logits), probs is None
        super().__init__(self._given.shape, (), validate_args)

    @property
    def probs(self) -> Tensor:
        """The probability of a 1."""
        if self._is_logits:
            return self.logits.sigmoid()
        x = self._given
        return self._checked(x, (x >= 0) & (x <= 1), "probs must be between 0 and 1")

    @property
    def logits(self) -> Tensor:
        """`log(probs / (1 - probs))`. From `probs`, it is kept finite at 0 and 1."""
        if not self._is_logits:
            return inside(self.probs).logit()
        return self._checked(self._given, ~self._given.isnan(), "the logits must not be NaN")

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value, (value == 0) | (value == 1), "the value must be 0 or 1")
        logits, value = splitting.broadcast_tensors(self.logits, value)
        return -binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)
