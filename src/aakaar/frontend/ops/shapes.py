"""Views that change a tensor's shape. They copy nothing, and a write reaches every alias."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments, layout, limits, views
from aakaar.frontend.core.capture import through
from aakaar.frontend.core.handle import Step, View, view_of
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.views import extended, finished, permuted, reshaped, sliced
from aakaar.frontend.ops.inplace import becoming
from aakaar.ir import ops

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "broadcast_to", "flatten", "narrow", "permute", "reshape", "select", "squeeze", "swapaxes",
    "swapdims", "t", "transpose", "unsqueeze",
]  # fmt: skip


Listed = Sequence[int] | None


@layout.remembered
def _reshaping(name: str, old: Dims, strides: Dims, asked: Dims) -> tuple[Step, Dims | None]:
    """The step to the shape that is asked for, and its strides if it can be an alias."""
    shape, count, known = asked, math.prod(old), math.prod(n for n in asked if n != -1)
    if asked.count(-1) == 1 and known:
        shape = tuple(count // known if extent == -1 else extent for extent in asked)
    if math.prod(shape) != count or any(extent < 0 for extent in shape):
        raise RuntimeError(f"{name}: cannot make {old}, of {count} elements, into {asked}")
    limits.check_shape(name, shape)
    return Step(ops.RESHAPE, shape), layout.reshaped_strides(old, strides, shape)


def _alias_by(input: Tensor, old: View, step: Step, strides: Dims) -> Tensor:
    if step.shape != old.shape:
        return finished(input, extended(old, step, strides, old.offset))
    is_same = strides == old.strides or 0 in old.shape  # those of axes of 1 are made afresh
    return finished(input, old if is_same else extended(old, step, strides, old.offset))


def reshape(input: Tensor, *extents: int | Sequence[int], shape: Listed = None) -> Tensor:
    """The elements in another shape, where one size may be -1. A view if possible, or a copy."""
    old, asked = view_of(input), arguments.integers("reshape", extents, shape)
    step, strides = _reshaping("reshape", old.shape, old.strides, asked)
    return through(input, [step]) if strides is None else _alias_by(input, old, step, strides)


def view(input: Tensor, *extents: int | Sequence[int], size: Listed = None) -> Tensor:
    """As `reshape`, but always a view: where the strides allow none, it is an error."""
    old, asked = view_of(input), arguments.integers("view", extents, size)
    step, strides = _reshaping("view", old.shape, old.strides, asked)
    if strides is None:
        raise RuntimeError(
            f"view: {old.shape} with strides {old.strides} cannot be seen as {step.shape}; "
            "use reshape"
        )
    return _alias_by(input, old, step, strides)


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view(other.shape)`."""
    return view(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape(other.shape)`."""
    return reshape(input, other.shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """`reshape` the dimensions from `start_dim` to `end_dim`, both included, into one."""
    shape = input._shape
    first, last = (arguments.axis("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if first == last and shape:
        return input
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def squeeze(input: Tensor, dim: arguments.Dim = None) -> Tensor:
    """A view without the dimensions of size 1: all of them, or those among `dim`."""
    old = view_of(input)
    axes = arguments.axes("squeeze", dim, len(old.shape)) if dim not in ((), []) else ()
    kept = [axis for axis, extent in enumerate(old.shape) if extent != 1 or axis not in axes]
    shape, strides = (tuple(dims[axis] for axis in kept) for dims in (old.shape, old.strides))
    return finished(input, reshaped(old, shape, strides))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new dimension of size 1 at `dim`."""
    old = view_of(input)
    shape, strides = list(old.shape), list(old.strides)
    axis = arguments.axis("unsqueeze", dim, len(shape) + 1)
    strides.insert(axis, shape[axis] * strides[axis] if axis < len(shape) else 1)
    shape.insert(axis, 1)
    limits.check_shape("unsqueeze", tuple(shape))
    return finished(input, reshaped(old, tuple(shape), tuple(strides)))


def permute(input: Tensor, *axes: int | Sequence[int], dims: Listed = None) -> Tensor:
    """A view whose dimensions are the input's, in the order given."""
    old, asked = view_of(input), arguments.integers("permute", axes, dims)
    rank = len(old.shape)
    order = tuple([arguments.axis("permute", dim, rank) for dim in asked])
    if sorted(order) != list(range(rank)):
        raise RuntimeError(f"permute: {asked} is not an order of the dimensions of {old.shape}")
    return finished(input, permuted(old, order))


def transpose(input: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    """A view with two dimensions swapped: by default, the last two."""
    old = view_of(input)
    order = list(range(rank := len(old.shape)))
    a, b = arguments.axis("transpose", dim0, rank), arguments.axis("transpose", dim1, rank)
    if order:
        order[a], order[b] = b, a
    return finished(input, permuted(old, tuple(order)))


def t(input: Tensor) -> Tensor:
    """A view of a matrix with rows and columns swapped. Vectors and scalars keep their shape."""
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, not {input.shape}; use transpose")
    return transpose(input, 0, -1)


@layout.remembered
def _expansion(old: Dims, strides: Dims, asked: Dims) -> tuple[Step, Dims]:
    had = (None,) * (len(asked) - len(old)) + old
    shape = tuple(n if m == -1 and n is not None else m for n, m in zip(had, asked, strict=False))
    if len(had) != len(asked) or any(
        m < 0 or n not in (None, 1, m) for n, m in zip(had, shape, strict=True)
    ):
        raise RuntimeError(f"expand: cannot expand {old} to {asked}")
    limits.check_shape("expand", shape)
    spread = list(layout.broadcast_strides(old, strides, shape))
    for axis in reversed(range(len(shape) - len(old)) if old else ()):
        if shape[axis] == 1:  # it is not expanded, and so is as `unsqueeze` would make it
            spread[axis] = shape[axis + 1] * spread[axis + 1]
    return Step(ops.EXPAND, shape), tuple(spread)


def expand(input: Tensor, *extents: int | Sequence[int], size: Listed = None) -> Tensor:
    """A view that repeats dimensions of size 1, or adds leading ones. -1 keeps a size."""
    old, asked = view_of(input), arguments.integers("expand", extents, size)
    return _alias_by(input, old, *_expansion(old.shape, old.strides, asked))


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand(other.shape)`."""
    return expand(input, other.shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view in the shape `size`, as `Tensor.expand` gives."""
    return expand(input, size)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` slices along `dim`, from `start`."""
    axis = arguments.axis("narrow", dim, input.ndim)
    start, length = arguments.integers("narrow", (start, length))
    extent = input._shape[axis] if input.ndim else -1
    first = start + extent if start < 0 else start
    if not 0 <= first <= extent:
        raise IndexError(f"narrow: start {start} is out of range for dim {dim} of {input.shape}")
    if not 0 <= length <= extent - first:
        raise RuntimeError(f"narrow: {length} from {start} overruns dim {dim} of {input.shape}")
    return finished(input, sliced(view_of(input), axis, first, length))


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of the slice at `index` along `dim`, without that dimension."""
    axis = arguments.axis("select", dim, input.ndim)
    return input[(slice(None),) * axis + (arguments.integer("select", index),)]


def is_contiguous(input: Tensor) -> bool:
    """Whether the strides are row-major, with no gaps."""
    return input._view is None or layout.is_dense(input._view.shape, input._view.strides)


def contiguous(input: Tensor) -> Tensor:
    """This tensor if it is row-major, or else a copy that is. Only `view` ever needs it."""
    return input if is_contiguous(input) else through(input, ())


swapaxes = transpose
swapdims = transpose


class Methods:
    reshape = reshape
    view = view
    view_as = view_as
    reshape_as = reshape_as
    flatten = flatten
    squeeze, squeeze_ = squeeze, becoming(squeeze)
    unsqueeze, unsqueeze_ = unsqueeze, becoming(unsqueeze)
    permute = permute
    transpose, transpose_ = transpose, becoming(transpose)
    t, t_ = t, becoming(t)
    expand = expand
    expand_as = expand_as
    broadcast_to = broadcast_to
    narrow = narrow
    select = select
    is_contiguous = is_contiguous
    contiguous = contiguous
    stride = views.stride
    storage_offset = views.storage_offset
    swapaxes = transpose
    swapdims = transpose
