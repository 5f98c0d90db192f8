"""Ops whose result's size depends on values. They compute their input now, and read one count."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from aakaar.engine.pending import CPU
from aakaar.frontend.core import arguments, devices, realization
from aakaar.frontend.core.capture import current, publish, record, through, updated
from aakaar.frontend.core.handle import Step
from aakaar.frontend.interop import transfers
from aakaar.frontend.ops import creation, joining, splitting
from aakaar.frontend.ops.inplace import in_place
from aakaar.ir import dtypes, ops
from aakaar.ir.arrays import Array, to_storage
from aakaar.rules.searching import COMPACT, COMPACTED_BLOCK, COUNT_TRUE

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["argwhere", "bincount", "masked_scatter", "masked_select", "nonzero", "unique"]

# Elements of a CPU tensor that NumPy gets through before two plans could start.
FEW, FEW_TO_SORT = 1 << 14, 1 << 11


def _is_small(input: Tensor, most: int = FEW) -> bool:
    return input._device == CPU and input.numel() <= most


def _uploaded(positions: Array) -> Tensor:
    return transfers.from_host(np.ascontiguousarray(positions, np.int64), dtypes.int64, CPU)


def _flat_positions(input: Tensor) -> Tensor:
    if _is_small(input):
        return _uploaded(np.flatnonzero(input.to_numpy()))
    flags = input.detach().realize().reshape(-1).bool()
    if not flags.numel():
        return flags.long()
    ends = record(COUNT_TRUE, dtypes.int64, (-(-flags.numel() // COMPACTED_BLOCK),), (flags,))
    realization.realize(flags, ends)
    return record(COMPACT, dtypes.int64, (int(ends[-1]),), (flags, ends))


def _coordinates(input: Tensor, axis: int, flat: Tensor) -> Tensor:
    """Read through views, whose offsets take no more than an unsigned division."""
    extent, shape = input.shape[axis], input.shape
    line = creation.arange(extent, device=input.device).view(extent, *[1] * (len(shape) - axis - 1))
    picking = Step(ops.GATHER, tuple(flat.shape), 0, current(flat)[0])
    return through(line.expand(shape), [Step(ops.RESHAPE, (input.numel(),)), picking])


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The coordinates of the elements that are not zero: a row each, or a vector a dimension.

    The input is computed now.
    """
    shape = arguments.tensor_argument("nonzero", input).shape
    if shape and _is_small(input):
        found = input.to_numpy().nonzero()
        return tuple(map(_uploaded, found)) if as_tuple else _uploaded(np.array(found)).t()
    columns = [flat := _flat_positions(input)]
    if len(shape) > 1:
        columns = [_coordinates(input, axis, flat) for axis in range(len(shape))]
    if as_tuple:
        return tuple(columns)
    return joining.stack(columns).t() if shape else flat.new_zeros(len(flat), 0)


def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each element that is not zero. The input is computed now."""
    return nonzero(input)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` is true. The mask is computed now."""
    input, mask = splitting.broadcast_tensors(input, arguments.mask("masked_select", mask))
    return input.reshape(-1).index_select(0, _flat_positions(mask))


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the first elements of `source` where `mask`, which is computed now, is true."""
    input, mask = splitting.broadcast_tensors(input, arguments.mask("masked_scatter", mask))
    positions = _flat_positions(mask)
    if source.dtype is not input.dtype or source.numel() < len(positions):
        raise RuntimeError(
            f"masked_scatter: expected a source of at least {len(positions)} {input.dtype.name} "
            f"elements, not {source.numel()} of {source.dtype.name}"
        )
    values = source.reshape(-1)[: len(positions)]
    return input.reshape(-1).scatter(0, positions, values).reshape(input.shape)


def _unique_in_numpy(flat: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Asking for the first positions makes its sort stable."""
    values, _, inverse, counts = np.unique(flat.to_numpy(), True, True, True, equal_nan=False)
    distinct = transfers.from_host(to_storage(values, flat.dtype), flat.dtype, CPU)
    return distinct, _uploaded(inverse), _uploaded(counts)


def _unique_by_sorting(flat: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    values, order = flat.sort()
    is_first = creation.ones_like(values, dtype=dtypes.bool_)
    is_first[1:] = values[1:] != values[:-1]
    starts = _flat_positions(is_first)
    inverse = order.scatter(0, order, is_first.cumsum(0) - 1)
    return values[starts], inverse, joining.pad(starts, (0, 1), value=len(values)).diff()


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The distinct values in order; on request, each element's place among them, and how many.

    The input is computed now, the result does not require grad, and `dim` is refused.
    """
    arguments.refuse("unique", dim=dim)
    flat = arguments.tensor_argument("unique", input).detach().reshape(-1)
    find = _unique_in_numpy if _is_small(flat, FEW_TO_SORT) else _unique_by_sorting
    values, inverse, counts = find(flat)
    if not return_inverse:
        return (values, counts) if return_counts else values
    inverse = inverse.reshape(input.shape)
    return (values, inverse, counts) if return_counts else (values, inverse)


def _range_of(integers: Tensor) -> tuple[int, int]:
    if _is_small(integers):
        array = integers.to_numpy()
        return int(array.min()), int(array.max())
    least, greatest = integers.amin(), integers.amax()
    realization.realize(least, greatest)
    return int(least), int(greatest)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2... occurs, or the sum of its `weights`. Computes `input` now."""
    is_whole = (
        arguments.tensor_argument("bincount", input).dtype.category is dtypes.Category.INTEGER
    )
    if input.ndim != 1 or not is_whole or minlength < 0:
        raise RuntimeError("bincount: expected a vector of integers, and no negative minlength")
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount: weights of {weights.shape} do not match {input.shape}")
    least, greatest = _range_of(input) if len(input) else (0, -1)
    if least < 0:
        raise RuntimeError(f"bincount: expected no negative integer, but found {least}")
    if weights is None and _is_small(input) and greatest < FEW:
        return _uploaded(np.bincount(input.to_numpy(), minlength=minlength))
    if weights is None:
        weights = input.new_ones((), dtype=dtypes.int64)
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    if weights._device != input._device:
        raise devices.mismatch("bincount", input._device, weights._device)
    bins = Step(ops.GATHER, tuple(input.shape), 0, current(input.long())[0])
    totals = weights.new_zeros(max(greatest + 1, minlength))
    return publish(*updated(totals, [bins], weights, add=True)) if len(input) else totals


class Methods:
    nonzero = nonzero
    argwhere = argwhere
    masked_select = masked_select
    masked_scatter, masked_scatter_ = masked_scatter, in_place(masked_scatter)
    unique = unique
    bincount = bincount
