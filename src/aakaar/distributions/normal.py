"""The normal distribution."""

from __future__ import annotations

import math

from aakaar.distributions.base import Distribution, Shape, broadcast
from aakaar.frontend.core.history import no_grad
from aakaar.frontend.ops import randomness
from aakaar.frontend.tensor_class import Tensor

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """The Gaussian with the mean `loc` and the standard deviation `scale`."""

    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """A draw that passes no gradient. As in PyTorch, it skips a subclass's `rsample`."""
        with no_grad():
            return Normal.rsample(self, sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        noise = randomness.randn(shape, dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + noise * self._checked_scale()

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value, ~value.isnan(), "the value must not be NaN")
        scale = self._checked_scale()
        return -(value - self.loc).square() / (2 * scale.square()) - scale.log() - _LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        """The probability that a sample is at most `value`."""
        return ((self.loc - value) / (self._checked_scale() * math.sqrt(2))).erfc() / 2

    def entropy(self) -> Tensor:
        return self._checked_scale().log() + (_LOG_ROOT_TWO_PI + 0.5)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.stddev.square()

    @property
    def stddev(self) -> Tensor:
        return self._checked_scale()

    def _checked_scale(self) -> Tensor:
        """The formulas use this, since a subclass may give `stddev` another meaning."""
        is_valid = (self.scale > 0) & ~self.loc.isnan()
        return self._checked(self.scale, is_valid, "scale must be positive, and loc not NaN")
