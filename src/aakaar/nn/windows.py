"""What convolution and pooling share: their arguments for each dimension, and their windows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

from aakaar.frontend.core import arguments
from aakaar.frontend.core.capture import record, scalar, through
from aakaar.frontend.core.handle import Step
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.ops import creation, indexing
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.ir.graph import DENSE

PerDim = int | Sequence[int]
P = ParamSpec("P")

# A window's stride is part of a plan's key, and a longer one is likely to follow the input's size.
LONGEST_FIXED_STRIDE = 8


def in_each_rank(function: Callable[Concatenate[int, P], Tensor]) -> list[Callable[P, Tensor]]:
    """From `conv(count, ...)`, the functions `conv1d(...)`, `conv2d(...)` and `conv3d(...)`."""
    versions: list[Callable[P, Tensor]] = []
    for count in (1, 2, 3):
        version: Any = functools.partial(function, count)
        version.__name__ = version.__qualname__ = f"{function.__name__}{count}d"
        version.__module__, version.__doc__ = function.__module__, function.__doc__
        versions.append(version)
    return versions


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
    """How many windows of `taps` elements fit along a dimension."""
    reach = dilation * (taps - 1) + 1
    if not 0 < reach <= padded:
        raise RuntimeError(f"{name}: a window of {reach} does not fit a padded size of {padded}")
    return (padded - reach) // stride + 1


def windowed(x: Tensor, axis: int, places: int, taps: int, stride: int, dilation: int) -> Tensor:
    """`x` with `axis` made into two: which window, and which of its elements."""
    shape = (*x.shape[:axis], places, taps, *x.shape[axis + 1 :])
    if dilation == 1 and (places == 1 or stride == taps > LONGEST_FIXED_STRIDE):
        covered = (*x.shape[:axis], places * taps, *x.shape[axis + 1 :])
        cut = Step(ops.SLICE, covered, ops.slicing(axis, 1), scalar(0))
        return through(x, [cut, Step(ops.RESHAPE, shape)])
    if stride > LONGEST_FIXED_STRIDE:
        starts, offsets = (creation.arange(n, device=x.device) for n in (places, taps))
        at = (starts[:, None] * stride + offsets * dilation).view(-1, *[1] * (x.ndim - axis - 1))
        at = record(ops.COPY, at.dtype, at.shape, (at,), DENSE)  # and not found again for each row
        spread = at.expand(*x.shape[:axis], places * taps, *x.shape[axis + 1 :])
        return indexing.picked(x, axis, spread).view(shape)
    return through(x, [Step(ops.WINDOW, shape, ops.window(axis, int(stride), int(dilation)))])
