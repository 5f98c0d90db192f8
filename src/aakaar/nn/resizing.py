"""Resize images by interpolation, one dimension after another: the function and the layer."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aakaar.frontend.core import arguments, formats
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.nn.module import Module
from aakaar.nn.pooling import adaptive_avg_pool
from aakaar.nn.precision import widened
from aakaar.nn.windows import PerDim, per_dim, positions_along, taken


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
        old = x.shape[axis]
        factor = None if _ignores_factor(mode, x, old, new) else factor
        at = positions_along(x, axis, new).to(x.dtype if mode in smooth else dtypes.float32)
        if mode not in smooth:
            source = (at if mode == "nearest" else at + 0.5) * (1 / factor if factor else old / new)
            x = taken(x, axis, source.long().clamp(0, old - 1).reshape(-1))
            continue
        if mode == linear and new == old:  # a neighbour's weight of zero would spread a NaN
            x = x.clone()
            continue
        # The position is a fraction, since as one number its error would grow with the length.
        if align_corners:
            top, bottom = at * (old - 1), float(max(new - 1, 1))
        else:
            span, bottom = (1, factor) if factor else (old, new)
            top = (at + 0.5) * span - bottom / 2
        top = top.clamp(min=0) if mode == linear else top
        low = (top / bottom).floor()
        between = _linear_at if mode == linear else _cubic_at
        x = between(x, axis, low.long(), (top - low * bottom) / bottom)
    return formats.like_image(x.to(input.dtype), input)


def _ignores_factor(mode: str, x: Tensor, old: int, new: int) -> bool:
    """Whether PyTorch goes by the sizes alone, though the factor was rounded down to give `new`."""
    if mode == "nearest":
        return x.ndim == 4 and new in (old, 2 * old)
    return mode.endswith("linear") and new == old


def _linear_at(x: Tensor, axis: int, low: Tensor, share: Tensor) -> Tensor:
    last = x.shape[axis] - 1
    below, above = (taken(x, axis, n.clamp(0, last).reshape(-1)) for n in (low, low + 1))
    return below * (1 - share) + above * share


def _cubic_at(x: Tensor, axis: int, low: Tensor, share: Tensor) -> Tensor:
    """Keys' cubic convolution over four neighbours, with PyTorch's coefficient of -0.75."""
    terms = []
    for offset in (-1, 0, 1, 2):
        gap = (share - offset).abs()
        if offset in (0, 1):
            weight = (1.25 * gap - 2.25) * gap * gap + 1
        else:
            weight = -0.75 * (gap - 1) * (gap - 2).square()
        positions = (low + offset).clamp(0, x.shape[axis] - 1)
        terms.append(taken(x, axis, positions.reshape(-1)) * weight)
    return sum(terms[1:], terms[0])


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
