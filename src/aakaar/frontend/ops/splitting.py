"""Views that cut a tensor up or rearrange its dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments, handle, layout, limits, views
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.sizes import Size
from aakaar.frontend.ops import shapes

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "atleast_1d", "atleast_2d", "broadcast_shapes", "broadcast_tensors", "chunk", "diagonal",
    "meshgrid", "moveaxis", "movedim", "ravel", "split", "tensor_split", "unbind", "unflatten",
]  # fmt: skip


def _extent(name: str, input: Tensor, dim: int) -> int:
    if not (shape := arguments.tensor_argument(name, input)._shape):
        raise RuntimeError(f"{name}: the tensor has no dimensions")
    return shape[arguments.axis(name, dim, len(shape))]


def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views along `dim`: of one size and then what is left, or of each size in a list."""
    extent, whole = _extent("split", tensor, dim), handle.view_of(tensor)
    sizes = arguments.integers("split", (split_size_or_sections,))
    if any(size < 0 for size in sizes):
        raise RuntimeError(f"split: the sizes {sizes} include a negative size")
    if not isinstance(split_size_or_sections, tuple | list) and sizes[0]:
        count, rest = divmod(extent, sizes[0])
        sizes = sizes * count + (rest,) * (rest > 0 or not count)
    if sum(sizes) != extent:
        raise RuntimeError(f"split: the sizes {sizes} do not add up to dim {dim} of {tensor.shape}")
    axis = dim % len(whole.shape)
    parts = zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    return tuple([views.finished(tensor, views.sliced(whole, axis, *part)) for part in parts])


def split_method(
    input: Tensor, split_size: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views along `dim`: of one size and then what is left, or of each size in a list."""
    return split(input, split_size, dim)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`, of one size and then a smaller, so there may be fewer than `chunks`."""
    extent = _extent("chunk", input, dim)
    if chunks < 1:
        raise RuntimeError(f"chunk: chunks must be positive, but is {chunks}")
    return split(input, -(-extent // chunks) or [0] * chunks, dim)


def tensor_split(
    input: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Views along `dim`: so many, with sizes that differ by at most 1, or cut at these indices."""
    extent, cuts = _extent("tensor_split", input, dim), indices_or_sections
    cuts = cuts.tolist() if isinstance(cuts, handle.Tensor) else cuts
    if isinstance(cuts, Sequence):
        before = (slice(None),) * (dim % input.ndim)
        return tuple(input[(*before, slice(*p))] for p in itertools.pairwise((0, *cuts, extent)))
    count = arguments.integer("tensor_split", cuts)
    if count < 1:
        raise RuntimeError(f"tensor_split: the sections must be positive, not {count}")
    return split(input, [extent // count + (n < extent % count) for n in range(count)], dim)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, without that dimension."""
    positions = range(_extent("unbind", input, dim))
    before = (slice(None),) * (dim % input.ndim)
    return tuple([input[(*before, n) if before else n] for n in positions])


@layout.remembered
def _unflattened(shape: Dims, dim: int, asked: Dims) -> Dims:
    axis, known = dim % len(shape), math.prod(n for n in asked if n != -1)
    parts = [shape[axis] // known if n == -1 and known else n for n in asked]
    if not parts or asked.count(-1) > 1 or min(parts) < 0 or math.prod(parts) != shape[axis]:
        raise RuntimeError(f"unflatten: cannot make dim {dim} of {shape} into {asked}")
    return (*shape[:axis], *parts, *shape[axis + 1 :])


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with `dim` made into several dimensions. One of `sizes` may be -1."""
    _extent("unflatten", input, dim)
    asked = arguments.integers("unflatten", (sizes,))
    return shapes.view(input, _unflattened(input._shape, int(dim), asked))


def ravel(input: Tensor) -> Tensor:
    """The elements as a vector: a view if the input is contiguous, and otherwise a copy."""
    return arguments.tensor_argument("ravel", input).contiguous().view(-1)


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view with the dimensions `source` at `destination`. The others keep their order."""
    rank = arguments.tensor_argument("movedim", input).ndim
    old, new = (
        [arguments.axis("movedim", dim, rank) for dim in arguments.integers("movedim", (dims,))]
        for dims in (source, destination)
    )
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise RuntimeError(f"movedim: cannot move {source} to {destination}")
    moved, others = dict(zip(new, old, strict=True)), (n for n in range(rank) if n not in old)
    order = [moved[n] if n in moved else next(others) for n in range(rank)]
    return input[...] if order == sorted(order) else input.permute(order)


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of `dim1` and `dim2`, which becomes the last dimension."""
    rank = arguments.tensor_argument("diagonal", input).ndim
    if len(arguments.axes("diagonal", (dim1, dim2), rank)) != 2:
        raise RuntimeError(f"diagonal: expected at least 2 dimensions, not {input.shape}")
    corner = movedim(input, (dim1, dim2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    length = min(corner.shape[-2:])
    square = handle.view_of(corner[..., :length, :length])
    *strides, down, across = square.strides
    # No strides describe the flattened square, but some do describe what is sliced from it.
    flat = views.reshaped(square, (*square.shape[:-2], length * length), (*strides, 0))
    line = views.sliced(flat, rank - 2, 0, length, length + 1)
    return views.finished(input, line._replace(strides=(*strides, down + across)))


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of windows, with a window's place at `dimension` and its `size` elements last."""
    whole, axis = handle.view_of(input), arguments.axis("unfold", dimension, input.ndim)
    size, step = arguments.integers("unfold", (size, step))
    if not 0 <= size <= (whole.shape[axis] if whole.shape else 1) or step < 1:
        raise RuntimeError(
            f"unfold: cannot take windows of {size} every {step} from dim {dimension} of "
            f"{whole.shape}"
        )
    if not whole.shape:
        return input.unsqueeze(0)[:size]
    limits.check_shape("unfold", (windows := views.windowed(whole, axis, size, step)).shape)
    others = (n for n in range(len(windows.shape)) if n != axis + 1)
    return views.finished(input, views.permuted(windows, (*others, axis + 1)))


def broadcast_shapes(*shapes: int | Sequence[int]) -> Dims:
    """The shape that an elementwise op on tensors of these shapes would give."""
    joint: Dims = ()
    for shape in shapes:
        joint = arguments.broadcast(
            "broadcast", joint, arguments.shape_argument("broadcast", (shape,))
        )
    return Size(joint)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each tensor, expanded to the shape that they all broadcast to."""
    shape = broadcast_shapes(*(arguments.tensor_argument("broadcast", x).shape for x in tensors))
    return tuple(x if x._shape == shape else x.expand(shape) for x in tensors)


def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Views of the vectors over one grid, a dimension each. "xy" swaps the first two."""
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    lines = [arguments.tensor_argument("meshgrid", x) for x in given]
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    if not lines or any(x.ndim > 1 or x.dtype is not lines[0].dtype for x in lines):
        raise RuntimeError("meshgrid: expected vectors of one type")
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    return broadcast_tensors(
        *(
            x.view([x.numel() if n == axis else 1 for n in range(len(lines))])
            for x, axis in zip(lines, axes, strict=True)
        )
    )


def atleast_1d(input: Tensor) -> Tensor:
    """The tensor itself, or if it has no dimensions a view of shape (1,). It takes one tensor."""
    return input if arguments.tensor_argument("atleast_1d", input).shape else input.view(1)


def atleast_2d(input: Tensor) -> Tensor:
    """The tensor itself, or a view of a scalar or a vector as one row. It takes one tensor."""
    return input if atleast_1d(input).ndim > 1 else atleast_1d(input).unsqueeze(0)


moveaxis = movedim


class Methods:
    split = split_method
    chunk = chunk
    tensor_split = tensor_split
    unbind = unbind
    unflatten = unflatten
    ravel = ravel
    movedim = movedim
    diagonal = diagonal
    unfold = unfold
    moveaxis = movedim
