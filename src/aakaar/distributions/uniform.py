"""The uniform distribution."""

from __future__ import annotations

from aakaar.distributions.base import Distribution, Shape, broadcast
from aakaar.frontend.ops import randomness
from aakaar.frontend.tensor_class import Tensor


class Uniform(Distribution):
    """From `low` up to, and not including, `high`."""

    has_rsample = True

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = broadcast(low, high)
        super().__init__(self.low.shape, (), validate_args)

    def _checked_width(self) -> Tensor:
        return self._checked(self.high - self.low, self.low < self.high, "low must be below high")

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """A sample that passes gradients. One that rounds to `high` wraps round to `low`."""
        shape = self._extended_shape(sample_shape)
        share = randomness.rand(shape, dtype=self.low.dtype, device=self.low.device)
        width = self._checked_width()
        return self.low + share.where(self.low + share * width < self.high, 0) * width

    def log_prob(self, value: Tensor) -> Tensor:
        is_above = self.low <= value
        is_inside = (is_above & (self.high > value)).to(self.low.dtype)
        density = is_inside.log() - self._checked_width().log()
        rule = "the value must be between low and high"
        return self._checked(density, is_above & (self.high >= value), rule)

    def entropy(self) -> Tensor:
        return self._checked_width().log()

    @property
    def mean(self) -> Tensor:
        return self.low + self._checked_width() / 2

    @property
    def variance(self) -> Tensor:
        return self._checked_width().square() / 12
