"""What every distribution has, and the one that regroups another's dimensions."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from aakaar.frontend.core import checks
from aakaar.frontend.core.capture import scalar
from aakaar.frontend.core.default_type import get_default_dtype
from aakaar.frontend.core.history import no_grad
from aakaar.frontend.core.limits import finfo
from aakaar.frontend.core.sizes import Size
from aakaar.frontend.ops import creation, promotion, splitting
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops

Shape = Sequence[int]
_limits = functools.cache(finfo)


def broadcast(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the type and the device of the first tensor."""
    model = next((x for x in values if isinstance(x, Tensor)), None)
    dtype, device = (get_default_dtype(), None) if model is None else (model.dtype, model.device)
    tensors = (
        x if isinstance(x, Tensor) else creation.tensor(x, dtype=dtype, device=device)
        for x in values
    )
    return tuple(splitting.broadcast_tensors(*tensors))


def either(name: str, probs: Tensor | float | None, logits: Tensor | float | None) -> Tensor:
    """The one of the two that was given, as floats: counts serve as probabilities."""
    given = [x for x in (probs, logits) if x is not None]
    if len(given) != 1:
        raise ValueError(f"{name}: give either probs or logits")
    x = given[0] if isinstance(given[0], Tensor) else broadcast(*given)[0]
    return x.to(promotion.as_floating(x.dtype))


def inside(probs: Tensor) -> Tensor:
    """Away from 0 and 1, so that the logits are finite."""
    eps = _limits(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Distribution:
    """A batch of distributions. A sample's shape is (*sample_shape, *batch_shape, *event_shape).

    One that keeps its parameters as they were given checks them at each use, so it follows them
    as they are trained.
    """

    has_rsample = False

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        self._validate_args = validate_args is not False

    def _checked(self, x: Tensor, ok: Tensor, rule: str) -> Tensor:
        """`x`, which raises ValueError when it is computed unless `ok` holds everywhere."""
        if not self._validate_args:
            return x
        ok = ok if ok._shape == x._shape else ok.all()
        passed = checks.required(ok, ok, f"{type(self).__name__}: {rule}", ValueError)
        return promotion.pointwise("where", ops.WHERE, x.dtype, (passed, x, scalar(0, x.dtype)))

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}")

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """A draw from each distribution, `sample_shape` times over, that passes no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """A sample through which gradients reach the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density at `value`, or of its probability."""
        raise self._lacks("log_prob")

    def entropy(self) -> Tensor:
        """The mean of `-log_prob` for each distribution, in nats."""
        raise self._lacks("entropy")

    @property
    def mean(self) -> Tensor:
        """The expected value of a sample."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The expected square of a sample's distance from the mean."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()


class Independent(Distribution):
    """Another distribution, whose last few batch dimensions are taken as one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch, event = base_distribution.batch_shape, base_distribution.event_shape
        if not 0 <= (kept := len(batch) - reinterpreted_batch_ndims) <= len(batch):
            raise ValueError(
                f"Independent: cannot take {reinterpreted_batch_ndims} dimensions of {batch}"
            )
        super().__init__(batch[:kept], (*batch[kept:], *event), validate_args)
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    def _summed(self, x: Tensor) -> Tensor:
        count = self.reinterpreted_batch_ndims
        return x.sum(tuple(range(-count, 0))) if count else x

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance
