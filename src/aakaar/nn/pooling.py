"""Pooling. Each function works on one dimension after another."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.frontend.core import arguments, formats
from aakaar.frontend.core.capture import record
from aakaar.frontend.ops import indexing, joining
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.nn.precision import widened
from aakaar.nn.windows import (
    PerDim,
    check_rank,
    in_each_rank,
    per_dim,
    place_count,
    windowed,
)
from aakaar.rules.reductions import MAX, MEAN
from aakaar.rules.resizing import BIN_MAX, BIN_MEAN

OutputSize = int | Sequence[int | None]


def _windows(
    name: str, x: Tensor, axis: int, geometry: tuple[int, ...], ceil_mode: bool, fill: float
) -> Tensor:
    """`x` with `axis` padded by `fill`, and then made into two: the places, and the taps."""
    taps, stride, padding, dilation = geometry
    length = x.shape[axis]
    if 2 * padding > taps or not length:
        raise RuntimeError(
            f"{name}: cannot pool {x.shape} with a padding of {padding} and a kernel of {taps}"
        )
    places = place_count(
        name, length + 2 * padding + ceil_mode * (stride - 1), taps, stride, dilation
    )
    places -= (places - 1) * stride >= length + padding  # no window starts beyond the input
    after = max((places - 1) * stride + dilation * (taps - 1) + 1 - length - padding, 0)
    if padding or after:
        x = joining.padded(x, [0, 0] * (x.ndim - axis - 1) + [padding, after], fill)
    return windowed(x, axis, places, taps, stride, dilation)


def _geometries(
    name: str,
    x: Tensor,
    count: int,
    taps: PerDim,
    stride: PerDim | None,
    padding: PerDim,
    dilation: PerDim,
) -> Sequence[tuple[int, tuple[int, ...]]]:
    check_rank(name, x, count)
    columns = (
        per_dim(name, "kernel_size", taps, count),
        per_dim(name, "stride", taps if stride in (None, (), []) else stride or 0, count),
        per_dim(name, "padding", padding, count, 0),
        per_dim(name, "dilation", dilation, count),
    )
    return list(enumerate(zip(*columns, strict=True), x.ndim - count))[::-1]


def _laid_out(result: Tensor, input: Tensor, count: int, follows: bool) -> Tensor:
    """Channels last if those of a batched input are, and PyTorch's kernel `follows` its input."""
    follows = follows and input.ndim == count + 2
    if count == 1:
        is_last = follows and formats.is_channels_last_line(input)
        return formats.channels_last_line_if(is_last, result)
    return formats.channels_last_if(follows and formats.is_channels_last(input), result)


def _greatest(x: Tensor, axis: int) -> Tensor:
    """As `x.max(axis).values`, with no indices to capture."""
    return record(MAX, x.dtype, x.shape[:axis] + x.shape[axis + 1 :], (x,), (axis,))


def max_pool(
    count: int,
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    dilation: PerDim = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """The greatest element of each window. `return_indices` is refused."""
    name, x = f"max_pool{count}d", input
    arguments.refuse(name, return_indices=return_indices)
    for axis, geometry in _geometries(name, x, count, kernel_size, stride, padding, dilation):
        lowest = dtypes.limits(x.dtype)[0]
        x = _greatest(_windows(name, x, axis, geometry, ceil_mode, lowest), axis + 1)
    if count == 3 == input.ndim - 1 and not input.is_contiguous():
        is_last = input.movedim(0, -1).is_contiguous()  # only this pooling minds, without a batch
        return formats.channels_last_if(is_last, x.unsqueeze(0)).squeeze(0)
    return _laid_out(x, input, count, follows=count > 1 or x.requires_grad)


def avg_pool(
    count: int,
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window."""
    name = f"avg_pool{count}d"
    if divisor_override == 0:
        raise RuntimeError(f"{name}: divisor_override must not be 0")
    x = widened(name, input)
    counts: Tensor | int = 1
    for axis, geometry in _geometries(name, x, count, kernel_size, stride, padding, 1):
        (size, step, margin, _), length = geometry, x.shape[axis]
        x = _windows(name, x, axis, geometry, ceil_mode, 0).sum(axis + 1)
        if not ceil_mode and (count_include_pad or not margin):
            counts = size * counts
            continue
        places = indexing.coordinates(x, axis)
        starts, counted = places * step - margin, margin if count_include_pad else 0
        counts = ((starts + size).clamp(max=length + counted) - starts.clamp(min=-counted)) * counts
    return _laid_out((x / (divisor_override or counts)).to(input.dtype), input, count, count < 3)


def _adaptive_pool(count: int, input: Tensor, output_size: OutputSize, averages: bool) -> Tensor:
    name = f"adaptive_{'avg' if averages else 'max'}_pool{count}d"
    check_rank(name, input, count)
    lengths = arguments.floating(name, input).shape[-count:]
    if isinstance(output_size, Sequence) and len(output_size) == count:
        output_size = [n if m is None else m for n, m in zip(lengths, output_size, strict=True)]
    sizes = per_dim(name, "output_size", output_size, count)  # type: ignore[arg-type]
    if 0 in lengths:
        raise RuntimeError(f"{name}: cannot pool the empty dimensions of {input.shape}")
    x = widened(name, input)
    # The outer dimensions shrink by whole vectors. But the first of a tie is first by rows.
    steps = list(enumerate(sizes, x.ndim - count))
    for axis, size in steps if averages and max(sizes) > 1 else reversed(steps):
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        if size == 1:
            x = record(MEAN if averages else MAX, x.dtype, shape, (x,), (axis,))
        else:  # even if it divides the length, so that one plan serves all lengths
            x = record(BIN_MEAN if averages else BIN_MAX, x.dtype, shape, (x,), axis)
    follows = count < 3 or (averages and sizes == (1, 1, 1))
    return _laid_out(x.to(input.dtype), input, count, follows)


def adaptive_avg_pool(count: int, input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` windows that together cover the input."""
    return _adaptive_pool(count, input, output_size, averages=True)


def adaptive_max_pool(
    count: int, input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Tensor:
    """The greatest of each of `output_size` covering windows. `return_indices` is refused."""
    arguments.refuse(f"adaptive_max_pool{count}d", return_indices=return_indices)
    return _adaptive_pool(count, input, output_size, averages=False)


max_pool1d, max_pool2d, max_pool3d = in_each_rank(max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = in_each_rank(avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = in_each_rank(adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = in_each_rank(adaptive_avg_pool)
