"""Layers that compute nothing: they move elements into patches, pixels or other dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aakaar.frontend.core import arguments, formats
from aakaar.frontend.ops import joining
from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.module import Module
from aakaar.nn.windows import PerDim, check_rank, per_dim, place_count, windowed


def unfold(
    input: Tensor,
    kernel_size: PerDim,
    dilation: PerDim = 1,
    padding: PerDim = 0,
    stride: PerDim = 1,
) -> Tensor:
    """Each patch of an image as a column: (batch, channels * taps, places)."""
    name = "unfold"
    check_rank(name, input, 2)
    taps, steps = per_dim(name, "kernel_size", kernel_size, 2), per_dim(name, "stride", stride, 2)
    gaps = per_dim(name, "dilation", dilation, 2)
    rows, columns = per_dim(name, "padding", padding, 2, 0)
    x = joining.padded(input, (columns, columns, rows, rows))
    for n in (1, 0):
        axis = input.ndim - 2 + n
        places = place_count(name, x.shape[axis], taps[n], steps[n], gaps[n])
        x = windowed(x, axis, places, taps[n], steps[n], gaps[n])
    return x.movedim((-4, -2), (-2, -1)).flatten(-2).flatten(-4, -2).contiguous()


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread each group of `upscale_factor` squared channels over a square of pixels."""
    shape, factor = arguments.tensor_argument("pixel_shuffle", input).shape, upscale_factor
    if len(shape) < 3 or factor < 1 or shape[-3] % factor**2:
        raise RuntimeError(f"pixel_shuffle: cannot spread {shape} by a factor of {factor}")
    groups = input.unflatten(-3, (shape[-3] // factor**2, factor, factor))
    result = groups.movedim((-4, -3), (-3, -1)).clone().flatten(-2).flatten(-3, -2)
    return formats.like_image(result, input)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    shape, factor = arguments.tensor_argument("pixel_unshuffle", input).shape, downscale_factor
    if len(shape) < 3 or factor < 1 or shape[-2] % factor or shape[-1] % factor:
        raise RuntimeError(f"pixel_unshuffle: cannot gather {shape} by a factor of {factor}")
    squares = input.reshape(*shape[:-2], shape[-2] // factor, factor, shape[-1] // factor, factor)
    return formats.like_image(squares.movedim((-3, -1), (-4, -3)).clone().flatten(-5, -3), input)


class Unfold(Module):
    """Each patch of an image as a column: (batch, channels * taps, places)."""

    _shown = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: PerDim, dilation: PerDim = 1, padding: PerDim = 0, stride: PerDim = 1
    ) -> None:
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        """`functional.unfold`, with this layer's settings."""
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class PixelShuffle(Module):
    """From (..., C * r * r, H, W) to (..., C, H * r, W * r), where r is the factor."""

    _shown = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        """`functional.pixel_shuffle`, with this layer's settings."""
        return pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """From (..., C, H * r, W * r) to (..., C * r * r, H, W), where r is the factor."""

    _shown = ("downscale_factor",)

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        """`functional.pixel_unshuffle`, with this layer's settings."""
        return pixel_unshuffle(input, self.downscale_factor)


class Identity(Module):
    """A layer that does nothing, to stand in for one that is left out."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Takes any arguments, so that it can stand in for any layer."""

    def forward(self, input: Any) -> Any:
        """The input itself, whatever it is."""
        return input


class Flatten(Module):
    """Merge dimensions into one: by default, all but the batch."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        """`input.flatten(start_dim, end_dim)`."""
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Make one dimension into several."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        """`input.unflatten(dim, unflattened_size)`."""
        return input.unflatten(self.dim, self.unflattened_size)
