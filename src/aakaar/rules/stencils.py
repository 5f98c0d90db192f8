"""How the windows of a convolution move over an image, for the ops that have schedules for that."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aakaar.ir.arrays import Array
from aakaar.ir.build import reshape
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.sizes import Shape


class Sliding(NamedTuple):
    """Along one axis. Windows see zeros beyond the image."""

    stride: int = 1
    dilation: int = 1
    before: int = 0  # how far ahead of the image the first window starts
    spacing: int = 1  # of the pixels, as in a strided convolution's gradient. Gaps are skipped

    def position(self, place: Index, tap: Index) -> Index:
        """`spacing` times the pixel that a window has under a tap."""
        return place * self.stride + tap * self.dilation - self.before

    def transposed(self, taps: int) -> Sliding:
        """That of the input's gradient, whose filters are mirrored."""
        return Sliding(1, self.dilation, self.dilation * (taps - 1) - self.before, self.stride)


class Stencil(NamedTuple):
    down: Sliding
    across: Sliding

    @classmethod
    def of(cls, slidings: Sequence[Sliding]) -> Stencil:
        return cls(*(Sliding(), *slidings)[-2:])


def as_plane(lengths: Sequence[Index]) -> Shape:
    """A line is a plane with one row."""
    return (1, *lengths)[-2:]


def as_image(x: Node) -> Node:
    """From (batch, *lengths, channel) to (batch, height, width, channel)."""
    return reshape(x, (x.shape[0], *as_plane(x.shape[1:-1]), x.shape[-1]))


def under_each_tap(
    image: Array, stencil: Stencil, places: Sequence[int], taps: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], Array, Array]]:
    """A tap, the pixel that each window has under it, and whether that is a pixel and no gap."""
    padded = np.pad(image, ((0, 0), (0, 1), (0, 1), (0, 0)))
    for tap in itertools.product(*map(range, taps)):
        pixels, are_real = [], []
        for sliding, count, at, length in zip(stencil, places, tap, image.shape[1:3], strict=True):
            positions = [sliding.position(place, at) for place in range(count)]
            pixel, gap = np.divmod(np.array(positions, np.int64), sliding.spacing)
            pixels.append(np.where((pixel >= 0) & (pixel < length), pixel, length))
            are_real.append(gap == 0)
        yield tap, padded[:, pixels[0]][:, :, pixels[1]], np.outer(*are_real)[..., None]
