"""Pooling and resizing. Each works on one dimension after another, the last first."""

from __future__ import annotations

import math
from collections.abc import Sequence

from aakaar.frontend import arguments, creation, joining, logic
from aakaar.frontend.capture import Step, through
from aakaar.frontend.handle import Tensor
from aakaar.ir import dtypes
from aakaar.ir.ops import Op
from aakaar.nn.precision import widened
from aakaar.nn.windows import PerDim, check_rank, per_dim, place_count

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
        x = joining.pad(x, [0, 0] * (x.ndim - axis - 1) + [padding, after], value=fill)
    shape = (*x.shape[:axis], places, taps, *x.shape[axis + 1 :])
    return through(x, [Step(Op.WINDOW, shape, (axis, stride, dilation))])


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


def max_pool(
    count: int,
    x: Tensor,
    taps: PerDim,
    stride: PerDim | None,
    padding: PerDim,
    dilation: PerDim,
    ceil_mode: bool,
    return_indices: bool,
) -> Tensor:
    name = f"max_pool{count}d"
    arguments.refuse(name, return_indices=return_indices)
    for axis, geometry in _geometries(name, x, count, taps, stride, padding, dilation):
        x = (
            _windows(name, x, axis, geometry, ceil_mode, dtypes.limits(x.dtype)[0])
            .max(axis + 1)
            .values
        )
    return x


def avg_pool(
    count: int,
    input: Tensor,
    taps: PerDim,
    stride: PerDim | None,
    padding: PerDim,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    name = f"avg_pool{count}d"
    x = widened(name, input)
    counts: Tensor | int = 1
    for axis, geometry in _geometries(name, x, count, taps, stride, padding, 1):
        (size, step, margin, _), length = geometry, x.shape[axis]
        x = _windows(name, x, axis, geometry, ceil_mode, 0).sum(axis + 1)
        starts = _along(x, axis, x.shape[axis]) * step - margin
        counted = margin if count_include_pad else 0
        counts = ((starts + size).clamp(max=length + counted) - starts.clamp(min=-counted)) * counts
    if divisor == 0:
        raise RuntimeError(f"{name}: divisor_override must not be 0")
    return (x / (divisor or counts)).to(input.dtype)


def _along(x: Tensor, axis: int, count: int) -> Tensor:
    """0, 1, 2 ... in a shape that broadcasts along `axis` of `x`."""
    return creation.arange(count, device=x.device).reshape(count, *[1] * (x.ndim - axis - 1))


def _taken(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    return x[(*[slice(None)] * axis, positions)]


def adaptive_pool(count: int, input: Tensor, output_size: OutputSize, averages: bool) -> Tensor:
    name = f"adaptive_{'avg' if averages else 'max'}_pool{count}d"
    check_rank(name, input, count)
    lengths = arguments.floating(name, input).shape[-count:]
    if isinstance(output_size, Sequence) and len(output_size) == count:
        output_size = [n if m is None else m for n, m in zip(lengths, output_size, strict=True)]
    sizes = per_dim(name, "output_size", output_size, count)  # type: ignore[arg-type]
    if 0 in lengths:
        raise RuntimeError(f"{name}: cannot pool the empty dimensions of {input.shape}")
    x = widened(name, input)
    for axis, size in reversed(list(enumerate(sizes, x.ndim - count))):
        length = x.shape[axis]
        if length % size == 0:
            cells = x.reshape(*x.shape[:axis], size, length // size, *x.shape[axis + 1 :])
            x = cells.mean(axis + 1) if averages else cells.max(axis + 1).values
            continue
        cell = creation.arange(size, device=x.device)[:, None]
        starts, ends = cell * length // size, ((cell + 1) * length + size - 1) // size
        positions = starts + creation.arange(length // size + 2, device=x.device)
        cells = _taken(x, axis, positions.minimum(ends - 1))  # a short cell repeats its last
        if averages:
            spread = (..., *[None] * (x.ndim - axis - 1))
            total = logic.where((positions < ends)[spread], cells, 0).sum(axis + 1)
            x = total / (ends - starts)[:, 0][spread]
        else:
            x = cells.max(axis + 1).values
    return x.to(input.dtype)


def interpolate(
    input: Tensor,
    size: PerDim | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after the batch and the channels."""
    name, lengths = "interpolate", arguments.tensor_argument("interpolate", input).shape[2:]
    arguments.refuse(name, antialias=antialias)
    linear = {1: "linear", 2: "bilinear", 3: "trilinear"}.get(len(lengths))
    smooth = (linear, "bicubic") if len(lengths) == 2 else (linear,)
    if linear is None or mode not in ("nearest", "nearest-exact", "area", *smooth):
        raise NotImplementedError(f"{name}: mode {mode!r} is not supported for {input.shape}")
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{name}: give either size or scale_factor")
    if align_corners is not None and mode not in smooth:
        raise ValueError(f"{name}: align_corners has no meaning for mode {mode!r}")
    factors: Sequence[float | None] = [None] * len(lengths)
    if scale_factor is not None:
        given = (
            scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(lengths)
        )
        if len(given) != len(lengths):
            raise ValueError(f"{name}: {given} is not one factor for each of {lengths}")
        size = [math.floor(n * factor) for n, factor in zip(lengths, given, strict=True)]
        factors = factors if recompute_scale_factor else given
    sizes = per_dim(name, "size", size or 0, len(lengths))
    if mode == "area":
        return adaptive_pool(len(lengths), input, sizes, averages=True)
    x = widened(name, input) if mode in smooth else input
    for axis, (new, factor) in reversed(list(enumerate(zip(sizes, factors, strict=True), 2))):
        old = x.shape[axis]
        scale = 1 / factor if factor else old / new
        at = _along(x, axis, new).to(x.dtype if mode in smooth else dtypes.float32)
        if mode not in smooth:
            source = (at if mode == "nearest" else at + 0.5) * scale
            x = _taken(x, axis, source.long().clamp(max=old - 1).reshape(-1))
            continue
        source = at * ((old - 1) / max(new - 1, 1)) if align_corners else (at + 0.5) * scale - 0.5
        x = (_linear_at if mode == linear else _cubic_at)(x, axis, source)
    return x.to(input.dtype)


def _linear_at(x: Tensor, axis: int, source: Tensor) -> Tensor:
    source, last = source.clamp(min=0), x.shape[axis] - 1
    low = source.long().clamp(max=last)
    share = (source - low).clamp(0, 1)
    below, above = (_taken(x, axis, n.reshape(-1)) for n in (low, (low + 1).clamp(max=last)))
    return below * (1 - share) + above * share


def _cubic_at(x: Tensor, axis: int, source: Tensor) -> Tensor:
    """Keys' cubic convolution over four neighbours, with PyTorch's coefficient of -0.75."""
    low, terms = source.floor(), []
    for offset in (-1, 0, 1, 2):
        gap = (source - low - offset).abs()
        if offset in (0, 1):
            weight = (1.25 * gap - 2.25) * gap * gap + 1
        else:
            weight = -0.75 * (gap - 1) * (gap - 2).square()
        positions = (low.long() + offset).clamp(0, x.shape[axis] - 1)
        terms.append(_taken(x, axis, positions.reshape(-1)) * weight)
    return sum(terms[1:], terms[0])


def max_pool1d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    dilation: PerDim = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    return max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    return avg_pool(
        1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_pool(1, input, output_size, averages=True)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_pool(1, input, output_size, averages=False)


def max_pool2d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    dilation: PerDim = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def avg_pool2d(
    input: Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    padding: PerDim = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    return avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_pool(2, input, output_size, averages=True)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_pool(2, input, output_size, averages=False)
