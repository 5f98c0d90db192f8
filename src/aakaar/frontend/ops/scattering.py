"""Read and write whole slices, or scattered elements, that index tensors name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from aakaar.frontend.core import arguments, capture, checks, formats, handle, layout, writes
from aakaar.frontend.core.capture import publish
from aakaar.frontend.core.handle import Step
from aakaar.frontend.ops import indexing, inplace, logic, splitting
from aakaar.frontend.ops.inplace import in_place
from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import Number

if TYPE_CHECKING:
    from aakaar.frontend.ops.promotion import Operand
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["index_add", "index_copy", "index_fill", "index_put", "take", "take_along_dim"]


class _Put(NamedTuple):
    """Values, and the steps to where they go."""

    name: str
    steps: list[Step]
    values: Tensor
    add: bool

    def on_a_copy(self, input: Tensor) -> Tensor:
        wide = dtypes.computed_as(input.dtype) if self.add else input.dtype  # as scatter_add does
        result = capture.updated(input.to(wide), self.steps, self.values.to(wide), self.add)
        return publish(*result).to(input.dtype)

    def in_place(self, input: Tensor) -> Tensor:
        if self.add and input.dtype.is_half:
            return writes.write(self.name, input, self.on_a_copy(input))
        return writes.write(self.name, input, self.values, self.steps, self.add)


def _same_type(name: str, input: Tensor, values: Tensor) -> None:
    if arguments.tensor_argument(name, values).dtype is not input.dtype:
        raise RuntimeError(f"{name}: the types {input.dtype.name} and {values.dtype.name} differ")


def _slices(name: str, input: Tensor, dim: int, index: Tensor, wraps: bool = False) -> list[Step]:
    rows = splitting.atleast_1d(input)
    if arguments.tensor_argument(name, index).ndim > 1 or index.dtype is dtypes.bool_:
        raise IndexError(f"{name}: the index must be a vector of integers")
    along = {arguments.axis(name, dim, rows.ndim): index.reshape(-1)}
    return [Step(ops.RESHAPE, rows.shape), *indexing.tensor_steps(name, rows, along, wraps)]


def _of_slices(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor, add: bool
) -> _Put:
    steps = _slices(name, input, dim, index)
    _same_type(name, input, source)
    if (source.shape or (1,)) != steps[-1].shape:
        raise RuntimeError(f"{name}: expected a source of {steps[-1].shape}, not {source.shape}")
    return _Put(name, steps, source, add)


def _scaled(source: Tensor, alpha: Number) -> Tensor:
    """`alpha` takes the source's type, so it never promotes it."""
    if alpha == 1:
        return source
    if arguments.tensor_argument("index_add", source).is_floating_point():
        return source * alpha
    return source * (bool(alpha) if source.dtype is dtypes.bool_ else int(alpha))


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """A copy with `alpha * source` added to the slices along `dim` that `index` names."""
    return _of_slices("index_add", input, dim, index, _scaled(source, alpha), True).on_a_copy(input)


def index_add_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """As `index_add`, stored in this tensor."""
    return _of_slices("index_add_", input, dim, index, _scaled(source, alpha), True).in_place(input)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with `source` in the slices along `dim` that `index` names."""
    return _of_slices("index_copy", input, dim, index, source, False).on_a_copy(input)


def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """As `index_copy`, stored in this tensor."""
    return _of_slices("index_copy_", input, dim, index, source, False).in_place(input)


def _chosen(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """A mask of the slices that `index` names."""
    axis = arguments.axis("index_fill", dim, arguments.tensor_argument("index_fill", input).ndim)
    shape = [extent if n == axis else 1 for n, extent in enumerate(input.shape)]
    mask = input.new_zeros(shape, dtype=dtypes.bool_)
    steps = _slices("index_fill", mask, axis, index, wraps=True)
    return _Put("index_fill", steps, mask.new_ones(()), False).on_a_copy(mask)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | Number) -> Tensor:
    """A copy with `value` in the slices along `dim` that `index` names."""
    mask = _chosen(input, dim, index)  # so that a repeated index gives `value` its gradient once
    return formats.like(input.masked_fill(mask, value), input)


def _fill_where(name: str, input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Store only where `mask` is true, since an element elsewhere may share a location with one."""
    if getattr(value, "shape", ()):
        raise RuntimeError(f"{name}: the value must be a number or have no dimensions")
    if arguments.broadcast(name, input._shape, mask._shape) != input._shape:
        raise RuntimeError(f"{name}: a mask of {mask.shape} does not fit {input.shape}")
    steps = indexing.tensor_steps(name, input, {0: mask.expand(input._shape)})
    return writes.write(name, input, inplace.fitted(name, value, input, ()), steps)


def _overlaps(input: Tensor) -> bool:
    return (view := input._view) is not None and layout.overlaps(view.shape, view.strides)


_masked_fill_, _index_fill_ = in_place(logic.masked_fill), in_place(index_fill)


def masked_fill_(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """As `masked_fill`, stored in this tensor."""
    if _overlaps(input):
        return _fill_where("masked_fill_", input, arguments.mask("masked_fill_", mask), value)
    return _masked_fill_(input, mask, value)


def index_fill_(input: Tensor, dim: int, index: Tensor, value: Tensor | Number) -> Tensor:
    """As `index_fill`, stored in this tensor."""
    if _overlaps(input):
        return _fill_where("index_fill_", input, _chosen(input, dim, index), value)
    return _index_fill_(input, dim, index, value)


def _of_elements(
    name: str, input: Tensor, indices: Sequence[Tensor], values: Tensor, add: bool
) -> _Put:
    _same_type(name, input, values)
    tensors, axis = {}, 0
    for index in indices:
        if arguments.tensor_argument(name, index).dtype is dtypes.bool_ and not index.shape:
            raise NotImplementedError(f"{name}: a mask with no dimensions is not supported")
        tensors[axis] = index.to(input.device)
        axis += index.ndim if index.dtype is dtypes.bool_ else 1
    if not 0 < axis <= input.ndim:
        raise IndexError(f"{name}: cannot index {axis} dimensions of {input.shape}")
    steps = indexing.tensor_steps(name, input, tensors)
    fitted = inplace.fitted(name, values, input, steps[-1].shape)
    assert isinstance(fitted, handle.Tensor)
    return _Put(name, steps, fitted, add)


def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """A copy after `input[indices] = values`. With `accumulate` they are added, repeats too."""
    put = _of_elements("index_put", input, indices, values, accumulate)
    return formats.like(put.on_a_copy(input), input)


def index_put_(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """As `index_put`, stored in this tensor."""
    return _of_elements("index_put_", input, indices, values, accumulate).in_place(input)


def take(input: Tensor, index: Tensor) -> Tensor:
    """`input.flatten()[index]`, for an int64 index."""
    if arguments.tensor_argument("take", index).dtype is not dtypes.int64:
        raise RuntimeError(f"take: the index must be int64, not {index.dtype.name}")
    return input.reshape(-1)[index.reshape(-1)].reshape(index.shape)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast."""
    if dim is None:
        return input.reshape(-1).gather(0, indices.reshape(-1))
    if input.ndim != arguments.tensor_argument("take_along_dim", indices).ndim:
        raise RuntimeError(f"take_along_dim: {input.shape} and {indices.shape} differ in rank")
    axis = arguments.axis("take_along_dim", dim, input.ndim)
    a, b = (tuple(1 if n == axis else m for n, m in enumerate(x.shape)) for x in (input, indices))
    shape = [
        -1 if n == axis else m for n, m in enumerate(arguments.broadcast("take_along_dim", a, b))
    ]
    positions = checks.in_range("take_along_dim", indices, input.size(axis), wraps=True)
    return indexing.picked(input.expand(shape), axis, positions.expand(shape))


class Methods:
    index_add, index_add_ = index_add, index_add_
    index_copy, index_copy_ = index_copy, index_copy_
    index_fill, index_fill_ = index_fill, index_fill_
    index_put, index_put_ = index_put, index_put_
    take = take
    take_along_dim = take_along_dim
    masked_fill_ = masked_fill_
