"""Ops that put elements in order. Every sort is stable, and NaN is the greatest value."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, overload

from aakaar.engine.pending import Pending
from aakaar.frontend.core import arguments, formats
from aakaar.frontend.core.capture import record, scalar
from aakaar.frontend.ops import creation, indexing, promotion
from aakaar.ir import dtypes
from aakaar.ir.dtypes import Number
from aakaar.ir.ops import Op
from aakaar.rules.searching import SEARCHSORTED
from aakaar.rules.sorting import ARGKTH, ARGMEDIAN, ARGSORT, MEDIAN, Sorting

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["argsort", "bucketize", "isin", "kthvalue", "median", "searchsorted", "sort", "topk"]

MOST_COMPARED = 32  # values that `isin` compares each element with, rather than searching them


class Selection(NamedTuple):
    values: Tensor
    indices: Tensor


def only_element(input: Tensor) -> Selection:
    """What any selection gives for a tensor with no dimensions."""
    return Selection(input.clone(), input.new_zeros((), dtype=dtypes.int64))


def _select(name: str, input: Tensor, dim: int, count: int | None, descending: bool) -> Selection:
    axis = arguments.axis(name, dim, arguments.tensor_argument(name, input).ndim)
    length = input.shape[axis] if input.shape else 1
    count = length if count is None else arguments.integer(name, count)
    if not 0 <= count <= length:
        raise RuntimeError(f"{name}: k={count} is out of range for dim {dim} of {input.shape}")
    if not input.shape:
        return only_element(input)
    shape = (*input.shape[:axis], count, *input.shape[axis + 1 :])
    order = record(ARGSORT, dtypes.int64, shape, (input,), Sorting(axis, bool(descending)))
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


def _nth(op: Op, input: Tensor, axis: int, keepdim: bool, *rank: Pending) -> Selection:
    if not input.shape:
        return only_element(input)
    shape = (*input.shape[:axis], 1, *input.shape[axis + 1 :])
    indices = record(op, dtypes.int64, shape, (input, *rank), axis)
    values = indexing.picked(input, axis, indices)
    if keepdim:
        return Selection(values, indices)
    return Selection(values.squeeze(axis), indices.squeeze(axis))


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
    return _nth(ARGKTH, input, axis, keepdim, scalar(arguments.integer("kthvalue", k) - 1))


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Selection:
    """The middle value of all, or along `dim` with its index: the lower of two, or any NaN."""
    if dim is not None:
        return _nth(ARGMEDIAN, input, _nonempty_axis("median", input, dim)[0], keepdim)
    if not arguments.tensor_argument("median", input).numel():
        return arguments.floating("median", input).mean()
    return record(MEDIAN, input.dtype, (1,), (input.reshape(-1),), 0).reshape(())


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
    operands = rows.to(dtype), wanted.reshape(-1) if rows.ndim == 1 else wanted
    is_right = bool(right) or side == "right"
    found = record(SEARCHSORTED, dtypes.int64, tuple(operands[1].shape), operands, is_right)
    return formats.row_major(found.reshape(shape).to(dtypes.int32 if out_int32 else dtypes.int64))


def bucketize(
    input: Tensor | Number, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """How many of the sorted `boundaries` are below each element, or with `right` not above it."""
    if arguments.tensor_argument("bucketize", boundaries).ndim != 1:
        raise RuntimeError(f"bucketize: the boundaries must be a vector, not {boundaries.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def isin(elements: Tensor, test_elements: Tensor | float, *, invert: bool = False) -> Tensor:
    """True where an element is among `test_elements`."""
    arguments.tensor_argument("isin", elements)
    tests = test_elements if isinstance(test_elements, int | float) else test_elements.reshape(-1)
    if isinstance(tests, int | float) or tests.numel() <= MOST_COMPARED:
        found = (elements.unsqueeze(-1) == tests).any(-1)
    else:
        dtype = dtypes.promote(elements.dtype, tests.dtype)
        wanted, tests = elements.detach().to(dtype), sort(tests.detach().to(dtype)).values
        numbers = tests.where(tests == tests, dtypes.limits(dtype)[1])  # a NaN would mislead it
        places = searchsorted(numbers[:-1], wanted).reshape(-1)
        found = indexing.picked(tests, 0, places).reshape(wanted.shape) == wanted
    return ~found if invert else found


class Methods:
    sort = sort
    argsort = argsort
    topk = topk
    kthvalue = kthvalue
    median = median
