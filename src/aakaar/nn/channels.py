"""Layers that treat each channel as a whole: dropping it, normalizing it, or giving it a slope."""

from __future__ import annotations

import math

from aakaar.frontend import arguments, logic, products, writes
from aakaar.frontend.devices import Device
from aakaar.frontend.handle import Tensor
from aakaar.ir.dtypes import DType
from aakaar.nn.basic import Dropout, dropout
from aakaar.nn.init import constant_
from aakaar.nn.module import Module
from aakaar.nn.normalization import Affine, group_norm
from aakaar.nn.parameter import blank
from aakaar.nn.windows import check_rank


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


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel of each example."""
    name = "instance_norm"
    arguments.refuse(name, running_mean=running_mean, running_var=running_var)
    if not use_input_stats:
        raise NotImplementedError(f"{name}: use_input_stats=False is not supported")
    if math.prod(arguments.floating(name, input).shape[2:]) == 1:
        raise ValueError(f"{name}: needs more than one value a channel, not {input.shape}")
    return group_norm(input, input.shape[1], weight, bias, eps)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """A leaky ReLU with one slope, or one for each channel."""
    products.check_types("prelu", input, weight)
    if weight.numel() == 1:
        slopes = weight.reshape(())
    elif input.ndim > 1 and weight.shape == input.shape[1:2]:
        slopes = weight.reshape(-1, *[1] * (input.ndim - 2))
    else:
        raise RuntimeError(f"prelu: {weight.shape} is not a slope a channel of {input.shape}")
    return logic.where(input > 0, input, input * slopes)


class Dropout1d(Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout2d(input, self.p, self.training, self.inplace)


class _InstanceNorm(Affine):
    _shown = ("num_features", "eps", "affine")
    _dims: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        arguments.refuse(type(self).__name__, track_running_stats=track_running_stats)
        self.num_features, self.eps, self.affine = num_features, eps, affine
        super().__init__((num_features,), affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        check_rank(type(self).__name__, input, self._dims)
        batch = input if input.ndim == self._dims + 2 else input[None]
        result = instance_norm(batch, weight=self.weight, bias=self.bias, eps=self.eps)
        return result.reshape(input.shape)


class InstanceNorm1d(_InstanceNorm):
    _dims = 1


class InstanceNorm2d(_InstanceNorm):
    _dims = 2


class PReLU(Module):
    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return prelu(input, self.weight)
