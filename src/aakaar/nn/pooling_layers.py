"""The layers that pool and resize."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.frontend import arguments
from aakaar.frontend.handle import Tensor
from aakaar.nn import pooling
from aakaar.nn.module import Module
from aakaar.nn.windows import PerDim


class _MaxPool(Module):
    _dims: int

    def __init__(
        self,
        kernel_size: PerDim,
        stride: PerDim | None = None,
        padding: PerDim = 0,
        dilation: PerDim = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        arguments.refuse(type(self).__name__, return_indices=return_indices)
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        return pooling.max_pool(self._dims, input, *geometry, self.ceil_mode, False)


class _AvgPool(Module):
    _dims: int

    def __init__(
        self,
        kernel_size: PerDim,
        stride: PerDim | None = None,
        padding: PerDim = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding, self.ceil_mode)
        return pooling.avg_pool(
            self._dims, input, *geometry, self.count_include_pad, self.divisor_override
        )


class _AdaptivePool(Module):
    _dims: int
    _averages: bool

    def __init__(self, output_size: pooling.OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return pooling.adaptive_pool(self._dims, input, self.output_size, self._averages)


class Upsample(Module):
    def __init__(
        self,
        size: PerDim | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        how = (self.mode, self.align_corners, self.recompute_scale_factor)
        return pooling.interpolate(input, self.size, self.scale_factor, *how)


class MaxPool1d(_MaxPool):
    _dims = 1


class MaxPool2d(_MaxPool):
    _dims = 2


class AvgPool1d(_AvgPool):
    _dims = 1


class AvgPool2d(_AvgPool):
    _dims = 2


class AdaptiveMaxPool1d(_AdaptivePool):
    _dims, _averages = 1, False


class AdaptiveMaxPool2d(_AdaptivePool):
    _dims, _averages = 2, False


class AdaptiveAvgPool1d(_AdaptivePool):
    _dims, _averages = 1, True


class AdaptiveAvgPool2d(_AdaptivePool):
    _dims, _averages = 2, True
