"""New tensors that repeat, rotate or mask the elements of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments, checks, formats, handle, views
from aakaar.frontend.core.arguments import Dim
from aakaar.frontend.core.capture import record, scalar, through
from aakaar.frontend.core.handle import Step
from aakaar.frontend.ops import creation, indexing, joining, splitting
from aakaar.frontend.ops.inplace import in_place
from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import Number
from aakaar.rules.positions import ROLL
from aakaar.rules.reductions import position_type

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "diag", "diag_embed", "hstack", "repeat_interleave", "roll", "tile", "trace", "tril", "triu",
    "vstack",
]  # fmt: skip

_BEYOND_ANY_COLUMN = 1 << 62  # and yet a row can be added to it


def repeat(
    input: Tensor, *times: int | Sequence[int], repeats: Sequence[int] | None = None
) -> Tensor:
    """Copies of the whole tensor side by side, with a count for each dimension, old or new."""
    counts = arguments.shape_argument("repeat", arguments.integers("repeat", times, repeats))
    if len(counts) < input.ndim:
        raise RuntimeError(f"repeat: {counts} is not a count for each dimension of {input.shape}")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input.shape, strict=True))
    spaced = input.reshape([n for _, extent in pairs for n in (1, extent)])
    copies = spaced.expand([n for pair in pairs for n in pair])
    return through(copies, [Step(ops.RESHAPE, tuple(count * extent for count, extent in pairs))])


def tile(input: Tensor, *counts: int | Sequence[int], dims: Sequence[int] | None = None) -> Tensor:
    """As `repeat`, but leading dimensions that have no count are taken once."""
    asked = arguments.integers("tile", counts, dims)
    return repeat(
        input, (1,) * (arguments.tensor_argument("tile", input).ndim - len(asked)) + asked
    )


def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice along `dim`, or each element, next to itself: `a, a, b, b`.

    With a tensor of counts, their total is computed now, unless `output_size` gives it.
    """
    name = "repeat_interleave"
    if repeats is None:
        input, repeats = creation.arange(len(input), dtype=input.dtype, device=input.device), input
    x = arguments.tensor_argument(name, input).reshape(-1) if dim is None else input
    if not x.shape:
        raise IndexError(f"{name}: the tensor has no dimensions")
    axis = arguments.axis(name, dim or 0, x.ndim)
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not isinstance(repeats, handle.Tensor):
        [count] = arguments.shape_argument(name, (repeats,))
        if output_size not in (None, extent * count):
            raise RuntimeError(f"{name}: output_size is {output_size}, not {extent * count}")
        copies = x.unsqueeze(axis + 1).expand(*before, extent, count, *after)
        return through(copies, [Step(ops.RESHAPE, (*before, extent * count, *after))])
    if repeats.shape not in ((), (1,), (extent,)) or repeats.is_floating_point():
        raise RuntimeError(f"{name}: expected one integer count, or {extent}, not {repeats.shape}")
    sources = _runs(repeats.to(x.device).expand(extent), output_size)
    spread = sources.view(*sources.shape, *[1] * len(after)).expand(*before, *sources.shape, *after)
    return indexing.picked(x, axis, spread)


def _runs(counts: Tensor, total: int | None) -> Tensor:
    """Each position, as many times as its count. Even bad counts give none out of range."""
    [extent], total = counts.shape, int(counts.sum()) if total is None else total
    message = "repeat_interleave: the counts must not be negative, and must add up to output_size"
    if (total <= 0 or not extent) and (total or counts.any()):
        raise RuntimeError(message)
    ends = checks.required(counts.cumsum(0), (counts >= 0) & (counts.sum() == total), message)
    # A place's source is how many runs have ended by then.
    ones = creation.ones_like(ends, dtype=position_type(extent))
    marks = ones.new_zeros(total + 1).scatter_add(0, ends.clamp(0, total), ones)
    return marks[:total].cumsum(0, dtype=ones.dtype).clamp(max=extent - 1).long()


def roll(input: Tensor, shifts: int | Sequence[int], dims: Dim = None) -> Tensor:
    """A copy shifted along `dims`, or as if flat. What leaves one end comes in at the other."""
    shape, amounts = (
        arguments.tensor_argument("roll", input).shape,
        arguments.integers("roll", (shifts,)),
    )
    along = () if dims is None else arguments.integers("roll", (dims,))
    if len(amounts) != (len(along) or 1) or (along and not shape):
        raise RuntimeError(f"roll: cannot shift {shape} by {shifts} along {dims}")
    if not along:
        return roll(input.reshape(-1), shifts, 0).reshape(shape)
    for amount, dim in zip(amounts, along, strict=True):
        axis = arguments.axis("roll", dim, len(shape))
        extent = shape[axis] or 1
        rolled = record(ROLL, input.dtype, input._shape, (input, scalar(amount % extent)), axis)
        if views.is_permuted(input):  # PyTorch joins two slices, and so lays it out as `cat` does
            pieces = input.tensor_split([extent - amount % extent], axis)
            rolled = formats.channels_last_if(all(map(formats.is_channels_last, pieces)), rolled)
        input = rolled
    return input


def _columns_and_diagonal(name: str, input: Tensor, diagonal: int) -> tuple[Tensor, Tensor]:
    """Each element's column, and the one in which its row meets a diagonal."""
    rank = arguments.tensor_argument(name, input).ndim
    if rank < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, not {input.shape}")
    meeting = indexing.coordinates(input, rank - 2) + min(diagonal, _BEYOND_ANY_COLUMN)
    return indexing.coordinates(input, rank - 1), meeting


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros above a diagonal of each matrix. Diagonal 1 is just above the main one."""
    columns, meeting = _columns_and_diagonal("tril", input, diagonal)
    return input.masked_fill(columns > meeting, 0)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros below a diagonal of each matrix. Diagonal 1 is just above the main one."""
    columns, meeting = _columns_and_diagonal("triu", input, diagonal)
    return input.masked_fill(columns < meeting, 0)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices in `dim1` and `dim2`, with the last dimension of `input` on a diagonal of each."""
    padded = joining.padded(input, (max(offset, 0), max(-offset, 0)))
    square = padded.unsqueeze(-2).expand(*padded.shape, padded.shape[-1])
    columns, meeting = _columns_and_diagonal("diag_embed", square, offset)
    square = square.masked_fill(columns != meeting, 0)
    return formats.row_major(square.movedim((-2, -1), (dim1, dim2)))


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A matrix from a vector, or a copy of a matrix's diagonal."""
    if arguments.tensor_argument("diag", input).ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, not {input.shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if arguments.tensor_argument("trace", input).ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, not {input.shape}")
    return input.diagonal().sum()


def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Set the elements whose coordinates are all equal. `wrap=True` is refused."""
    arguments.refuse("fill_diagonal_", wrap=wrap)
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise RuntimeError(
            f"fill_diagonal_: expected a matrix, or more dimensions of one size, not {input.shape}"
        )
    line = input
    while line.ndim > 1:
        line = line.diagonal()
    line.fill_(fill_value)
    return input


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along dimension 1, or for vectors end to end."""
    pieces = [splitting.atleast_1d(x) for x in tensors]
    return joining.cat(pieces, 1 if pieces and pieces[0].ndim > 1 else 0)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along dimension 0, with each vector taken as a row."""
    return joining.cat([splitting.atleast_2d(x) for x in tensors])


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Add a last dimension that is 1 at each label and 0 elsewhere, in int64.

    Without `num_classes`, the greatest label is computed now.
    """
    if arguments.tensor_argument("one_hot", tensor).dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: the labels must be int64, not {tensor.dtype.name}")
    count = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    labels = checks.in_range("one_hot", tensor, count, what="label", error=RuntimeError)
    return (labels.unsqueeze(-1) == creation.arange(count, device=tensor.device)).long()


class Methods:
    repeat = repeat
    tile = tile
    repeat_interleave = repeat_interleave
    roll = roll
    tril, tril_ = tril, in_place(tril)
    triu, triu_ = triu, in_place(triu)
    diag = diag
    diag_embed = diag_embed
    trace = trace
    fill_diagonal_ = fill_diagonal_
