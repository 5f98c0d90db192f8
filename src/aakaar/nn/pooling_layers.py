"""The layers that pool."""

from __future__ import annotations

from aakaar.frontend.core import arguments
from aakaar.frontend.tensor_class import Tensor
from aakaar.nn import pooling
from aakaar.nn.module import Module
from aakaar.nn.windows import PerDim


class _MaxPool(Module):
    _shown = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
    _spatial_rank: int
    return_indices = False  # it is refused, but a program may set it later

    def __init__(
        self,
        kernel_size: PerDim,
        stride: PerDim | None = None,
        padding: PerDim = 0,
        dilation: PerDim = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        arguments.refuse(type(self).__name__, return_indices=return_indices)
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        """Pool. The stride is by default the kernel's size, and padding never wins."""
        arguments.refuse(type(self).__name__, return_indices=self.return_indices)
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        return pooling.max_pool(self._spatial_rank, input, *geometry, self.ceil_mode)


class _AvgPool(Module):
    _shown = ("kernel_size", "stride", "padding")
    _spatial_rank: int

    def __init__(
        self,
        kernel_size: PerDim,
        stride: PerDim | None = None,
        padding: PerDim = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        """Pool. The stride is by default the kernel's size, and padding is zeros."""
        geometry = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return pooling.avg_pool(
            self._spatial_rank, input, *geometry, self.count_include_pad, self.divisor_override
        )


class _AdaptiveMaxPool(Module):
    _shown = ("output_size",)
    _spatial_rank: int
    return_indices = False

    def __init__(self, output_size: pooling.OutputSize, return_indices: bool = False) -> None:
        arguments.refuse(type(self).__name__, return_indices=return_indices)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        """Pool. A None in `output_size` keeps that dimension's size."""
        arguments.refuse(type(self).__name__, return_indices=self.return_indices)
        return pooling.adaptive_max_pool(self._spatial_rank, input, self.output_size)


class _AdaptiveAvgPool(Module):
    _shown = ("output_size",)
    _spatial_rank: int

    def __init__(self, output_size: pooling.OutputSize) -> None:
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        """Pool. A None in `output_size` keeps that dimension's size."""
        return pooling.adaptive_avg_pool(self._spatial_rank, input, self.output_size)


class MaxPool1d(_MaxPool):
    """The greatest element of each window of (N, C, L). `return_indices` is refused."""

    _spatial_rank = 1


class MaxPool2d(_MaxPool):
    """The greatest element of each window of (N, C, H, W). `return_indices` is refused."""

    _spatial_rank = 2


class MaxPool3d(_MaxPool):
    """The greatest element of each window of (N, C, D, H, W). `return_indices` is refused."""

    _spatial_rank = 3


class AvgPool1d(_AvgPool):
    """The mean of each window of (N, C, L)."""

    _spatial_rank = 1


class AvgPool2d(_AvgPool):
    """The mean of each window of (N, C, H, W)."""

    _spatial_rank = 2


class AvgPool3d(_AvgPool):
    """The mean of each window of (N, C, D, H, W)."""

    _spatial_rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The greatest of each of `output_size` windows over (N, C, L). It gives no indices."""

    _spatial_rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The greatest of each of `output_size` windows over (N, C, H, W). It gives no indices."""

    _spatial_rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The greatest of each of `output_size` windows over (N, C, D, H, W). It gives no indices."""

    _spatial_rank = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """The mean of each of `output_size` windows that cover (N, C, L)."""

    _spatial_rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """The mean of each of `output_size` windows that cover (N, C, H, W)."""

    _spatial_rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """The mean of each of `output_size` windows that cover (N, C, D, H, W)."""

    _spatial_rank = 3
