"""Ops that put elements in order. Every sort is stable, and NaN is the greatest value."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, overload

from aakaar.engine.pending import Pending
from aakaar.frontend.core import arguments, formats
from aakaar.frontend.core.capture import record, scalar
from aakaar.frontend.ops import creation, indexing, joining, promotion
from aakaar.ir import dtypes
from aakaar.ir.dtypes import Number
from aakaar.rules.sorting import ARGSORT

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["argsort", "bucketize", "kthvalue", "median", "searchsorted", "sort", "topk"]

LONGEST_RANKED = 256  # up to this length, comparing every pair beats a network


class Selection(NamedTuple):
    values: Tensor
    indices: Tensor


def _order(rows: Tensor, descending: bool) -> Tensor:
    """The positions that sort the last dimension."""
    length = rows.shape[-1]
    levels = range((length - 1).bit_length() if length > LONGEST_RANKED else 0)
    masks = [*((2 << n) - 1 for n in levels), *(1 << n for n in levels)]
    operands: list[Tensor | Pending] = [rows, *map(scalar, masks)]
    return record(ARGSORT, dtypes.int64, rows.shape, operands, bool(descending))


def _first(rows: Tensor, count: int, descending: bool) -> Tensor:
    """The start of `_order`. It lies in the `count` best blocks, so only those are sorted."""
    *batch, length = rows.shape
    width = math.isqrt(length // max(count, 1))
    if length <= LONGEST_RANKED or width < 4 or not count:
        return _order(rows, descending)[..., :count]
    low, high = dtypes.limits(rows.dtype)
    worst = low if descending else math.nan if rows.is_floating_point() else high
    padded = joining.padded(rows, (0, -length % width), worst)
    blocks = padded.unflatten(-1, (-(-length // width), width))
    if descending:
        best = blocks.amax(-1)
    else:
        best = blocks.masked_fill(blocks.isnan(), high).amin(-1)
        best = best.masked_fill(blocks.isnan().all(-1), worst)
    chosen = _order(best, descending)[..., :count]
    last = len(batch)
    chosen = indexing.picked(chosen, last, _order(chosen, False))  # which keeps ties in order
    within = creation.arange(width, device=rows.device)
    candidates = (chosen.unsqueeze(-1) * width + within).flatten(-2)
    winners = _order(indexing.picked(padded, last, candidates), descending)[..., :count]
    return indexing.picked(candidates, last, winners)


def _select(name: str, input: Tensor, dim: int, count: int | None, descending: bool) -> Selection:
    axis = arguments.axis(name, dim, arguments.tensor_argument(name, input).ndim)
    length = input.shape[axis] if input.shape else 1
    count = length if count is None else arguments.integer(name, count)
    if not 0 <= count <= length:
        raise RuntimeError(f"{name}: k={count} is out of range for dim {dim} of {input.shape}")
    if not input.shape:
        return Selection(input.clone(), input.new_zeros((), dtype=dtypes.int64))
    order = _first(input.detach().movedim(axis, -1), count, descending)
    order = formats.row_major(order.movedim(-1, axis)).contiguous()
    return Selection(indexing.picked(input, axis, order), order)


def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Selection:
    """The values in order along `dim`, and their indices. Always stable; NaN is the greatest."""
    values, indices = _select("sort", input, dim, None, descending)
    return Selection(formats.like(values, input), formats.like(indices, input))


def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """The indices that `sort` gives."""
    return formats.like(_select("argsort", input, dim, None, descending).indices, input)


def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Selection:
    """The `k` greatest or least along `dim`, and their indices. Always sorted, ties by position."""
    return _select("topk", input, dim, k, largest)


def _nth(input: Tensor, axis: int, position: Tensor, keepdim: bool) -> Selection:
    values, indices = (x.gather(axis, position) for x in sort(input, axis))
    return (
        Selection(values, indices)
        if keepdim
        else Selection(values.squeeze(axis), indices.squeeze(axis))
    )


def _nonempty_axis(name: str, input: Tensor, dim: int) -> tuple[int, int]:
    axis = arguments.axis(name, dim, arguments.tensor_argument(name, input).ndim)
    if input.shape and not input.shape[axis]:
        raise IndexError(f"{name}: cannot reduce an empty dimension of {input.shape}")
    return axis, input.shape[axis] if input.shape else 1


def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selection:
    """The `k`th least value along `dim`, counting from 1, and its index."""
    axis, length = _nonempty_axis("kthvalue", input, dim)
    if not 1 <= k <= length:
        raise RuntimeError(f"kthvalue: k={k} is out of range for dim {dim} of {input.shape}")
    shape = [1 if n == axis else extent for n, extent in enumerate(input.shape)]
    return _nth(input, axis, input.new_full(shape, k - 1, dtype=dtypes.int64), keepdim)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Selection:
    """The middle value of all, or along `dim` with its index: the lower of two, or any NaN."""
    if dim is not None:
        axis, length = _nonempty_axis("median", input, dim)
        numbers = (input == input).sum(axis, True)
        return _nth(input, axis, numbers.masked_fill(numbers == length, (length - 1) // 2), keepdim)
    if not arguments.tensor_argument("median", input).numel():
        return arguments.floating("median", input).mean()
    middle = median(input.detach().reshape(-1), 0).values
    is_middle = (input == middle) | input.isnan()
    lowest = dtypes.limits(input.dtype)[0]
    return input.where(is_middle, lowest).amax()  # so that equal elements share the gradient


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | Number,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Tensor:
    """Where each of `input` would go in the sequence's last dimension, by binary search."""
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side={side!r} is not valid with right={right}")
    rows = arguments.tensor_argument("searchsorted", sorted_sequence).detach()
    dtype = promotion.result_type(rows, promotion.operand("searchsorted", input))
    wanted = creation.as_tensor(input, dtype, rows.device).detach()
    shape = wanted.shape
    if not rows.shape or (rows.ndim > 1 and rows.shape[:-1] != shape[:-1]):
        raise RuntimeError(f"searchsorted: cannot search {rows.shape} for {shape}")
    wanted, length = wanted.reshape(-1) if rows.ndim == 1 else wanted, rows.shape[-1]
    found = wanted.new_zeros(wanted.shape, dtype=dtypes.int64)
    for level in reversed(range(length.bit_length())):
        further = found + (1 << level)
        probe = indexing.picked(rows, rows.ndim - 1, further.clamp_max(length) - 1)
        is_beyond = probe > wanted if right or side == "right" else probe >= wanted
        found = found.where(is_beyond | (further > length), further)
    return formats.row_major(found.reshape(shape).to(dtypes.int32 if out_int32 else dtypes.int64))


def bucketize(
    input: Tensor | Number, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """How many of the sorted `boundaries` are below each element, or with `right` not above it."""
    if arguments.tensor_argument("bucketize", boundaries).ndim != 1:
        raise RuntimeError(f"bucketize: the boundaries must be a vector, not {boundaries.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


class Methods:
    sort = sort
    argsort = argsort
    topk = topk
    kthvalue = kthvalue
    median = median
