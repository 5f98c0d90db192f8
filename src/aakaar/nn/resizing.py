"""Resize images by interpolation, one dimension after another: the function and the layer."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aakaar.frontend.core import arguments, formats
from aakaar.frontend.core.capture import record, scalar
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.nn.module import Module
from aakaar.nn.pooling import adaptive_avg_pool
from aakaar.nn.precision import widened
from aakaar.nn.windows import PerDim, per_dim
from aakaar.rules.resizing import RESAMPLE, Sampling


def interpolate(
    input: Tensor,
    size: PerDim | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after the batch and the channels. `antialias` is refused.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear" and
    "bicubic".
    """
    name, lengths = "interpolate", arguments.tensor_argument("interpolate", input).shape[2:]
    arguments.refuse(name, antialias=antialias)
    rank = len(lengths)
    linear = {1: "linear", 2: "bilinear", 3: "trilinear"}.get(rank)
    smooth = (linear, "bicubic") if rank == 2 else (linear,)
    if linear is None or mode not in ("nearest", "nearest-exact", "area", *smooth):
        raise NotImplementedError(f"{name}: mode {mode!r} is not supported for {input.shape}")
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{name}: give either size or scale_factor")
    if align_corners is not None and mode not in smooth:
        raise ValueError(f"{name}: align_corners has no meaning for mode {mode!r}")
    factors: Sequence[float | None] = [None] * rank
    if scale_factor is not None:
        given = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
        if len(given) != rank:
            raise ValueError(f"{name}: {given} is not one factor for each of {lengths}")
        size = [math.floor(n * factor) for n, factor in zip(lengths, given, strict=True)]
        factors = factors if recompute_scale_factor else given
    sizes = per_dim(name, "size", size or 0, rank)
    if 0 in lengths:
        raise RuntimeError(f"{name}: cannot resize the empty dimensions of {input.shape}")
    if mode == "area":
        return adaptive_avg_pool(rank, input, sizes)
    x = widened(name, input) if mode in smooth else input
    for axis, (new, factor) in reversed(list(enumerate(zip(sizes, factors, strict=True), 2))):
        factor = None if _ignores_factor(mode, x, x.shape[axis], new) else factor
        x = _resampled(x, axis, new, factor, mode, bool(align_corners))
    return formats.like_image(x.to(input.dtype), input)


def _ignores_factor(mode: str, x: Tensor, old: int, new: int) -> bool:
    """Whether PyTorch goes by the sizes alone, though the factor was rounded down to give `new`."""
    if mode == "nearest":
        return x.ndim == 4 and new in (old, 2 * old)
    return mode.endswith("linear") and new == old


def _resampled(
    x: Tensor, axis: int, new: int, factor: float | None, mode: str, align_corners: bool
) -> Tensor:
    old, shape = x.shape[axis], (*x.shape[:axis], new, *x.shape[axis + 1 :])
    if mode.startswith("nearest"):
        step = scalar(1 / factor if factor else old / new, dtypes.float32)
        return record(RESAMPLE, x.dtype, shape, (x, step), Sampling(axis, 1, mode != "nearest"))
    if mode != "bicubic" and new == old:  # a neighbour's weight of zero would spread a NaN
        return x.clone()
    span, parts = (1, factor) if factor else (old, new)
    if align_corners:
        span, parts = old - 1, max(new - 1, 1)
    how = Sampling(axis, 4 if mode == "bicubic" else 2, not align_corners)
    return record(RESAMPLE, x.dtype, shape, (x, scalar(span, x.dtype), scalar(parts, x.dtype)), how)


class Upsample(Module):
    """Resize the dimensions after the batch and the channels, to a size or by a factor."""

    _shown = ("size", "scale_factor", "mode")

    def __init__(
        self,
        size: PerDim | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        """`functional.interpolate`, with this layer's settings."""
        how = (self.mode, self.align_corners, self.recompute_scale_factor)
        return interpolate(input, self.size, self.scale_factor, *how)
