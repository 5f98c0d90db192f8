"""Dropout of elements and of whole channels, as functions and then as layers."""

from __future__ import annotations

from aakaar.frontend.core import arguments, formats, writes
from aakaar.frontend.ops import randomness
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import float32
from aakaar.nn.module import Module
from aakaar.nn.windows import check_rank


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must be between 0 and 1, not {p}")
    if not training or p == 0:
        return input
    shape = arguments.floating("dropout", input).shape
    kept = randomness.rand(shape, dtype=float32, device=input.device) >= p
    result = input * kept * (1 / (1 - p) if p < 1 else 0.0)
    return writes.write("dropout", input, result) if inplace else formats.like(result, input)


def _drop_channels(
    name: str, input: Tensor, leading: int, p: float, training: bool, inplace: bool
) -> Tensor:
    ones = input.new_ones(*input.shape[:leading], *[1] * (input.ndim - leading))
    factors = dropout(ones, p, training)
    if factors is ones:
        return input
    return writes.write(name, input, input * factors) if inplace else input * factors


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """As `dropout`, for whole channels."""
    check_rank("dropout1d", input, 1)
    return _drop_channels("dropout1d", input, input.ndim - 1, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """As `dropout`, for whole channels. Dim 0 is always the batch, as in PyTorch."""
    if arguments.tensor_argument("dropout2d", input).ndim < 2:
        raise RuntimeError(f"dropout2d: expected a batch and channels, not {input.shape}")
    return _drop_channels("dropout2d", input, 2, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """As `dropout`, for whole channels."""
    check_rank("dropout3d", input, 3)
    return _drop_channels("dropout3d", input, input.ndim - 3, p, training, inplace)


class _DropoutNd(Module):
    _shown = ("p",)

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: p must be between 0 and 1, not {p}")
        self.p, self.inplace = p, inplace


class Dropout(_DropoutNd):
    """In training, zero each element with probability `p`, and divide the others by `1 - p`."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.dropout` in training, and otherwise the input itself."""
        return dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_DropoutNd):
    """As `Dropout`, for whole channels of (N, C, L) or (C, L)."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.dropout1d` in training, and otherwise the input itself."""
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_DropoutNd):
    """As `Dropout`, for whole channels of (N, C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.dropout2d` in training, and otherwise the input itself."""
        return dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_DropoutNd):
    """As `Dropout`, for whole channels of (N, C, D, H, W) or (C, D, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.dropout3d` in training, and otherwise the input itself."""
        return dropout3d(input, self.p, self.training, self.inplace)
