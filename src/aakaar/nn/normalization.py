"""Normalizations that treat each example alone: layer, RMS, group, and to unit length."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aakaar.frontend.core import arguments, formats
from aakaar.frontend.core.capture import record, scalar
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.ops import norms
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.nn import init
from aakaar.nn.module import Module
from aakaar.nn.parameter import Parameter, blank
from aakaar.nn.precision import widened
from aakaar.rules.normalization import LAYER_NORM, NORMALIZE, RMS_NORM


def check_parts(name: str, input: Tensor, shape: Dims, **parts: Tensor | None) -> None:
    """Weights and statistics have the input's type, or float32 beside a half type."""
    types = input.dtype, dtypes.computed_as(input.dtype)
    for what, part in parts.items():
        if part is not None and (
            arguments.tensor_argument(name, part)._shape != shape or part.dtype not in types
        ):
            raise RuntimeError(
                f"{name}: {what} must be {input.dtype.name} of shape {shape}, "
                f"not {part.dtype.name} of {part.shape}"
            )


def standardized(
    name: str, input: Tensor, axes: Dims, eps: float, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """Zero mean and unit variance over `axes`, then a scale and a shift that broadcast."""
    dtype, shape = input.dtype, input._shape
    wide = dtypes.computed_as(dtype)
    operands = (input, scalar(arguments.number(name, eps), wide))
    if weight is None and bias is None:
        return record(NORMALIZE, dtype, shape, operands, axes)
    affine = (
        scalar(1, wide) if weight is None else weight,
        scalar(0, wide) if bias is None else bias,
    )
    return record(LAYER_NORM, dtype, shape, (*operands, *affine), axes)


def _last_axes(
    name: str, input: Tensor, normalized_shape: Sequence[int], **parts: Tensor | None
) -> Dims:
    shape, last = (
        arguments.floating(name, input)._shape,
        arguments.integers(name, (normalized_shape,)),
    )
    if not last or shape[-len(last) :] != last:
        raise RuntimeError(f"{name}: {last} is not the end of the input's shape, {shape}")
    check_parts(name, input, last, **parts)
    return tuple(range(len(shape) - len(last), len(shape)))


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last dimensions zero mean and unit variance, then scale and shift them."""
    axes = _last_axes("layer_norm", input, normalized_shape, weight=weight, bias=bias)
    return standardized("layer_norm", input, axes, eps, weight, bias)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide the last dimensions by their root mean square, then scale them."""
    axes = _last_axes("rms_norm", input, normalized_shape, weight=weight)
    wide = dtypes.computed_as(input.dtype)
    if eps is None:
        eps = 2.0**-52 if wide is dtypes.float64 else 2.0**-23
    epsilon = scalar(arguments.number("rms_norm", eps), wide)
    operands = (input, epsilon, scalar(1, wide) if weight is None else weight)
    return formats.like_image(record(RMS_NORM, input.dtype, input._shape, operands, axes), input)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each group of an example's channels, then scale and shift each channel."""
    return formats.like_image(by_groups("group_norm", input, num_groups, weight, bias, eps), input)


def by_groups(
    name: str,
    input: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    """As `group_norm`, and always row-major."""
    shape = arguments.floating(name, input).shape
    if len(shape) < 2 or num_groups < 1 or shape[1] % num_groups:
        raise RuntimeError(f"{name}: cannot split dim 1 of {shape} into {num_groups} groups")
    check_parts(name, input, shape[1:2], weight=weight, bias=bias)
    channels = (num_groups, shape[1] // num_groups)
    weight, bias = (None if x is None else x.reshape(*channels, 1) for x in (weight, bias))
    grouped = input.reshape(shape[0], *channels, math.prod(shape[2:]))
    return standardized(name, grouped, (2, 3), eps, weight, bias).reshape(shape)


def normalize(input: Tensor, p: float = 2.0, dim: arguments.Dim = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim`, or by `eps` where the norm is smaller."""
    x = widened("normalize", input)
    return (x / norms.vector_norm(x, p, dim, keepdim=True).clamp(min=eps)).to(input.dtype)


class Affine(Module):
    """A layer whose weight starts as ones and whose bias as zeros. Either may be None."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self, shape: Dims, weight: bool, bias: bool, device: Device, dtype: DType | None
    ) -> None:
        self.register_parameter("weight", blank(shape, device, dtype) if weight else None)
        self.register_parameter("bias", blank(shape, device, dtype) if weight and bias else None)

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(Affine):
    """Give the last dimensions zero mean and unit variance, then a learned scale and shift."""

    _shown = ("normalized_shape", "eps")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = arguments.shape_argument("LayerNorm", (normalized_shape,))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        """`functional.layer_norm`, with this layer's parameters."""
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Affine):
    """Divide the last dimensions by their root mean square, then apply a learned scale."""

    _shown = ("normalized_shape", "eps")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = arguments.shape_argument("RMSNorm", (normalized_shape,))
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, False, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        """`functional.rms_norm`, with this layer's weight."""
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Affine):
    """Normalize each group of an example's channels, then scale and shift each channel."""

    _shown = ("num_groups", "num_channels", "eps")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: cannot split {num_channels} channels into {num_groups} groups"
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        """`functional.group_norm`, with this layer's parameters."""
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)
