"""What convolution and pooling share: their per-dimension arguments, and the size of a result."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.frontend import arguments
from aakaar.frontend.capture import Dims
from aakaar.frontend.handle import Tensor

PerDim = int | Sequence[int]


def per_dim(name: str, what: str, value: PerDim, count: int, least: int = 1) -> Dims:
    """One integer for each of `count` dimensions, from one for all or one for each."""
    values = arguments.integers(name, (value,))
    values *= count if len(values) == 1 else 1
    if len(values) != count or min(values) < least:
        raise RuntimeError(
            f"{name}: {what} must be 1 or {count} integers of at least {least}, not {value}"
        )
    return values


def check_rank(name: str, input: Tensor, count: int) -> None:
    if arguments.tensor_argument(name, input).ndim not in (count + 1, count + 2):
        raise RuntimeError(
            f"{name}: expected {count + 2} dimensions, or {count + 1} without a batch, "
            f"not {input.shape}"
        )


def place_count(name: str, padded: int, taps: int, stride: int, dilation: int) -> int:
    reach = dilation * (taps - 1) + 1
    if not 0 < reach <= padded:
        raise RuntimeError(f"{name}: a window of {reach} does not fit a padded size of {padded}")
    return (padded - reach) // stride + 1
