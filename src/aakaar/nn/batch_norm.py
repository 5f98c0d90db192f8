"""Batch normalization.

Training updates the running statistics by pending writes. The optimizer's step computes every
pending write, so they join its plan and share the forward pass's reductions.
"""

from __future__ import annotations

from typing import Any

from aakaar.frontend.core import arguments, formats, layout, views
from aakaar.frontend.core.devices import Device
from aakaar.frontend.ops import creation
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.nn import init
from aakaar.nn.normalization import Affine, check_parts, standardized
from aakaar.nn.precision import widened


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel (dim 1): in training by the batch, else by the running statistics."""
    name = "batch_norm"
    if arguments.floating(name, input).ndim < 2:
        raise RuntimeError(f"{name}: expected a batch and channels, not a tensor of {input.shape}")
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{name}: give both running_mean and running_var, or neither")
    parts = {"running_mean": running_mean, "running_var": running_var}
    check_parts(name, input, input.shape[1:2], **parts, weight=weight, bias=bias)
    is_last = _keeps_channels_last(input, running_mean, running_var, weight, bias)
    per_channel = (input.shape[1], *[1] * (input.ndim - 2))
    weight, bias = (None if x is None else x.reshape(per_channel) for x in (weight, bias))

    if training:
        if input.numel() == input.shape[1] != 0:
            raise ValueError(
                f"{name}: training needs more than one value a channel, not {input.shape}"
            )
        axes = (0, *range(2, input.ndim))
        result = standardized(name, input, axes, eps, weight, bias)
        if running_mean is not None and running_var is not None and input.numel():
            x = widened(name, input.detach())
            _blend(running_mean, x.mean(axes), momentum)
            _blend(running_var, x.var(axes), momentum)
        return formats.channels_last_if(is_last, result)

    if running_mean is None or running_var is None:
        raise RuntimeError(f"{name}: running_mean and running_var are needed outside training")
    mean, variance = (widened(name, x).reshape(per_channel) for x in (running_mean, running_var))
    scale = (variance + eps).rsqrt()
    result = (widened(name, input) - mean) * (scale if weight is None else scale * weight)
    result = (result if bias is None else result + bias).to(input.dtype)
    return formats.channels_last_if(is_last, result)


def _keeps_channels_last(input: Tensor, *parts: Tensor | None) -> bool:
    """Where nothing has gaps, PyTorch's batch norm ignores the strides of axes of 1."""
    if not views.is_permuted(input):
        return False
    if all(part is None or part.is_contiguous() for part in parts):
        if input.is_contiguous():
            return False
        if layout.is_packed_channels_last(input._shape, input.stride()):
            return True
    return formats.is_channels_last(input)


def _blend(running: Tensor, sample: Tensor, momentum: float | Tensor) -> None:
    running = running.detach()
    running.copy_(running.to(sample.dtype) * (1 - momentum) + sample * momentum)


class _BatchNorm(Affine):
    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    _version = 2  # PyTorch's first had no `num_batches_tracked`
    _ranks: tuple[int, ...]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        shape = arguments.shape_argument(type(self).__name__, (num_features,))
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        super().__init__(shape, affine, bias, device, dtype)
        for name, size, kind in [
            ("running_mean", shape, dtype),
            ("running_var", shape, dtype),
            ("num_batches_tracked", (), dtypes.int64),
        ]:
            buffer = creation.empty(size, dtype=kind, device=device)
            self.register_buffer(name, buffer if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Set the running mean and the count of batches to 0, and the running variance to 1."""
        starts = (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)
        for buffer, value in starts:
            if buffer is not None and self.track_running_stats:
                init.constant_(buffer, value)

    def reset_parameters(self) -> None:
        """Reset the running statistics, and set the weight to ones and the bias to zeros."""
        self.reset_running_stats()
        super().reset_parameters()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if (local_metadata.get("version") or 1) < 2 and self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def _check_input_dim(self, input: Tensor) -> None:
        name = type(self).__name__
        if arguments.tensor_argument(name, input).ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{name}: expected {ranks} dimensions, not a tensor of {input.shape}")

    def forward(self, input: Tensor) -> Tensor:
        """Normalize by the batch in training, and otherwise by any running statistics.

        Training updates those. With `momentum=None` they are plain averages over the batches.
        """
        self._check_input_dim(input)
        is_frozen = self.training and not self.track_running_stats
        mean, variance = (None, None) if is_frozen else (self.running_mean, self.running_var)
        count = self.num_batches_tracked if self.training and not is_frozen else None
        momentum: float | Tensor = self.momentum or 0.0
        if self.momentum is None and count is not None:
            momentum = (count + 1).to(dtypes.computed_as(input.dtype)).reciprocal()
        from_batch = self.training or mean is None
        result = batch_norm(
            input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps
        )
        if count is not None:
            count.copy_(count + 1)
        return result


class BatchNorm1d(_BatchNorm):
    """Normalize each channel of (N, C) or (N, C, L) over the batch, then scale and shift it."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalize each channel of (N, C, H, W) over the batch, then scale and shift it."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalize each channel of (N, C, D, H, W) over the batch, then scale and shift it."""

    _ranks = (5,)
