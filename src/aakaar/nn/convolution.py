"""Convolution in one to three dimensions: the functions and the layers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from aakaar.frontend.core import formats
from aakaar.frontend.core.capture import record_product
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.ops import products
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import DType, float32
from aakaar.nn.linear import reset_uniformly
from aakaar.nn.module import Module
from aakaar.nn.padding import pad
from aakaar.nn.parameter import Parameter, blank
from aakaar.nn.windows import PerDim, check_rank, in_each_rank, per_dim, place_count
from aakaar.rules.convolution import CONVOLVE, CONVOLVE_TRANSPOSED, Convolution, spread_sizes
from aakaar.rules.positions import BORDER_MODES


def _padding(
    name: str, padding: PerDim | str, taps: Dims, stride: Dims, dilation: Dims
) -> tuple[tuple[int, int], ...]:
    """The zeros before and after each dimension."""
    if not isinstance(padding, str) or padding == "valid":
        amounts = per_dim(name, "padding", 0 if isinstance(padding, str) else padding, len(taps), 0)
        return tuple((amount, amount) for amount in amounts)
    if padding != "same" or set(stride) != {1}:
        raise RuntimeError(
            f"{name}: padding may be 'valid', or 'same' with a stride of 1, not {padding!r}"
        )
    totals = (d * (k - 1) for k, d in zip(taps, dilation, strict=True))
    return tuple((total // 2, total - total // 2) for total in totals)


def _convolve(
    count: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerDim,
    padding: PerDim | str,
    dilation: PerDim,
    groups: int,
    extra: Dims | None = None,  # the output's padding, given if it is transposed
) -> Tensor:
    name = f"conv{count}d" if extra is None else f"conv_transpose{count}d"
    check_rank(name, input, count)
    if input.ndim == count + 1:
        rest = (stride, padding, dilation, groups, extra)
        return _convolve(count, input.unsqueeze(0), weight, bias, *rest).squeeze(0)
    operands = (input, weight) if bias is None else (input, weight, bias)
    products.check_types(name, *operands)
    [groups] = per_dim(name, "groups", groups, 1)
    problem = f"{name}: a weight of {weight.shape} in {groups} group(s) does not fit"
    if weight.ndim != input.ndim or weight.shape[0] % groups or 0 in weight.shape:
        raise RuntimeError(f"{problem} an input of {input.shape}")
    first, second, taps = weight.shape[0], weight.shape[1] * groups, weight.shape[2:]
    inputs, outputs = (second, first) if extra is None else (first, second)
    if input.shape[1] != inputs or 0 in input.shape[2:]:
        raise RuntimeError(f"{problem} an input of {input.shape}")
    if bias is not None and bias.shape != (outputs,):
        raise RuntimeError(f"{problem} a bias of {bias.shape}")

    steps, gaps = per_dim(name, "stride", stride, count), per_dim(name, "dilation", dilation, count)
    zeros = _padding(name, padding, taps, steps, gaps)
    how = Convolution(steps, zeros, gaps, groups, products.convolves_in_tf32(input.dtype))
    if extra is None:
        sizes = zip(input.shape[2:], map(sum, zeros), taps, steps, gaps, strict=True)
        op, places = CONVOLVE, [place_count(name, n + p, k, s, d) for n, p, k, s, d in sizes]
    else:
        if any(e >= max(s, d) for e, s, d in zip(extra, steps, gaps, strict=True)):
            raise RuntimeError(
                f"{name}: output_padding must be less than the stride or the dilation"
            )
        full = spread_sizes(input.shape[2:], zeros, taps, steps, gaps)
        op, places = CONVOLVE_TRANSPOSED, [n + e for n, e in zip(full, extra, strict=True)]
        if min(places) < 1:
            raise RuntimeError(f"{name}: a padding of {padding} leaves nothing of the result")
    shape = (input.shape[0], outputs, *places)
    result = record_product(op, input.dtype, shape, operands, how)
    if count == 1:
        # PyTorch copies the input first if it is not contiguous, or if it is to be padded unevenly.
        is_kept = formats.is_channels_last_line(input) and input.is_contiguous()
        is_last = (is_kept and len(set(zeros[0])) == 1) or formats.is_channels_last_line(weight)
        return formats.channels_last_line_if(is_last, result)
    is_last = formats.is_channels_last(input) or formats.is_channels_last(weight)
    if is_last and count == 3:
        is_last = _suits_onednn(input, weight, how, extra)
    return formats.channels_last_if(is_last, result)


def _suits_onednn(input: Tensor, weight: Tensor, how: Convolution, extra: Dims | None) -> bool:
    """Whether PyTorch would use oneDNN, its only convolution that keeps volumes channels last."""
    if input.dtype is not float32 or (extra and any(map(operator.ge, extra, how.stride))):
        return False
    is_large = len(input) > 1 or math.prod(input.shape[:4]) > 20480 or min(weight.shape[-2:]) > 3
    return is_large or how.groups > 1


def conv(
    count: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim | str = 0,
    dilation: PerDim = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters of (outputs, inputs / groups, *taps) over the input."""
    return _convolve(count, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose(
    count: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerDim = 1,
    padding: PerDim = 0,
    output_padding: PerDim = 0,
    groups: int = 1,
    dilation: PerDim = 1,
) -> Tensor:
    """A convolution's gradient by its input. The filters are (inputs, outputs / groups, *taps)."""
    extra = per_dim(f"conv_transpose{count}d", "output_padding", output_padding, count, 0)
    return _convolve(count, input, weight, bias, stride, padding, dilation, groups, extra)


conv1d, conv2d, conv3d = in_each_rank(conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = in_each_rank(conv_transpose)


class _Conv(Module):
    _spatial_rank: int
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerDim,
        stride: PerDim = 1,
        padding: PerDim | str = 0,
        dilation: PerDim = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name, count = type(self).__name__, self._spatial_rank
        modes = ("zeros",) if isinstance(self, _ConvTranspose) else ("zeros", *BORDER_MODES)
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be in {modes}, not {padding_mode!r}")
        self.padding_mode, self.output_padding = padding_mode, (0,) * count
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: groups, {groups}, must divide both numbers of channels")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_dim(name, "kernel_size", kernel_size, count)
        self.stride = per_dim(name, "stride", stride, count)
        self.dilation = per_dim(name, "dilation", dilation, count)
        self.padding = (
            padding if isinstance(padding, str) else per_dim(name, "padding", padding, count, 0)
        )
        _padding(name, padding, self.kernel_size, self.stride, self.dilation)
        channels = (in_channels, out_channels)
        first, second = channels if isinstance(self, _ConvTranspose) else channels[::-1]
        shape = (first, second // groups, *self.kernel_size)
        self.weight = blank(shape, device, dtype)
        self.register_parameter("bias", blank((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly from within 1 / sqrt(weight[0].numel()) of 0."""
        reset_uniformly(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """Pad by `padding_mode`, and convolve. The input may lack its batch dimension."""
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: PerDim | str = self.padding
        if self.padding_mode != "zeros":
            pairs = _padding("pad", padding, self.kernel_size, self.stride, self.dilation)
            input, padding = pad(input, sum(pairs[::-1], ()), self.padding_mode), 0
        settings = (self.stride, padding, self.dilation, self.groups)
        return conv(self._spatial_rank, input, weight, bias, *settings)

    def extra_repr(self) -> str:
        sizes = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        return f"{self.in_channels}, {self.out_channels}, {sizes}"


class _ConvTranspose(_Conv):
    padding: Dims

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerDim,
        stride: PerDim = 1,
        padding: PerDim = 0,
        output_padding: PerDim = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerDim = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        geometry = (kernel_size, stride, padding, dilation, groups)
        super().__init__(in_channels, out_channels, *geometry, bias, padding_mode, device, dtype)
        name = type(self).__name__
        self.output_padding = per_dim(name, "output_padding", output_padding, self._spatial_rank, 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """Convolve back. Several sizes convolve to the same one, and `output_size` says which."""
        geometry = (self.stride, self.padding, self.kernel_size, self._spatial_rank, self.dilation)
        extra = self._output_padding(input, output_size, *geometry)
        settings = (self.stride, self.padding, extra, self.groups, self.dilation)
        return conv_transpose(self._spatial_rank, input, self.weight, self.bias, *settings)

    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Dims,
        padding: Dims,
        kernel_size: Dims,
        num_spatial_dims: int,
        dilation: Dims | None = None,
    ) -> Dims:
        if output_size is None:
            return self.output_padding
        name, count = type(self).__name__, num_spatial_dims
        check_rank(name, input, count)
        window = (kernel_size, stride, dilation or (1,) * count)
        least = spread_sizes(input.shape[-count:], _padding(name, padding, *window), *window)
        if len(output_size) in (count, input.ndim):
            extra = tuple(map(operator.sub, output_size[-count:], least))
            if min(extra) >= 0 and all(map(operator.lt, extra, stride)):
                return extra
        raise ValueError(
            f"{name}: output_size must be {least}, or more by less than the stride, "
            f"not {tuple(output_size)}"
        )


class Conv1d(_Conv):
    """Slide learned filters along (N, C, L). The weight is (out, in / groups, taps)."""

    _spatial_rank = 1


class Conv2d(_Conv):
    """Slide learned filters over (N, C, H, W). The weight is (out, in / groups, *taps)."""

    _spatial_rank = 2


class Conv3d(_Conv):
    """Slide learned filters through (N, C, D, H, W). The weight is (out, in / groups, *taps)."""

    _spatial_rank = 3


class ConvTranspose1d(_ConvTranspose):
    """The gradient of `Conv1d` by its input. The weight is (in, out / groups, taps)."""

    _spatial_rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The gradient of `Conv2d` by its input. The weight is (in, out / groups, *taps)."""

    _spatial_rank = 2


class ConvTranspose3d(_ConvTranspose):
    """The gradient of `Conv3d` by its input. The weight is (in, out / groups, *taps)."""

    _spatial_rank = 3
