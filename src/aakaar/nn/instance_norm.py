"""Normalize each channel of each example: the function and the layers."""

from __future__ import annotations

import math

from aakaar.frontend.core import arguments
from aakaar.frontend.core.devices import Device
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import DType
from aakaar.nn.normalization import Affine, by_groups
from aakaar.nn.windows import check_rank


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
    """Normalize each channel of each example. Running statistics are refused."""
    name = "instance_norm"
    arguments.refuse(name, running_mean=running_mean, running_var=running_var)
    if not use_input_stats:
        raise NotImplementedError(f"{name}: use_input_stats=False is not supported")
    if math.prod(arguments.floating(name, input).shape[2:]) == 1:
        raise ValueError(f"{name}: needs more than one value a channel, not {input.shape}")
    return by_groups(name, input, max(input.shape[1], 1), weight, bias, eps)


class _InstanceNorm(Affine):
    _shown = ("num_features", "eps", "affine")
    _spatial_rank: int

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

    def _check_input_dim(self, input: Tensor) -> None:
        check_rank(type(self).__name__, input, self._spatial_rank)

    def _get_no_batch_dim(self) -> int:
        return self._spatial_rank + 1

    def _handle_no_batch_input(self, input: Tensor) -> Tensor:
        return self._apply_instance_norm(input.unsqueeze(0)).squeeze(0)

    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        return instance_norm(input, weight=self.weight, bias=self.bias, eps=self.eps)

    def forward(self, input: Tensor) -> Tensor:
        """`functional.instance_norm`. The input may lack its batch dimension."""
        self._check_input_dim(input)
        if input.ndim == self._get_no_batch_dim():
            return self._handle_no_batch_input(input)
        return self._apply_instance_norm(input)


class InstanceNorm1d(_InstanceNorm):
    """Normalize each channel of each example in (N, C, L). Running statistics are refused."""

    _spatial_rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Normalize each channel of each example in (N, C, H, W). Running statistics are refused."""

    _spatial_rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Normalize each channel of each example in (N, C, D, H, W). Running statistics are refused."""

    _spatial_rank = 3
