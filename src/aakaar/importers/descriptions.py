"""What an ATen graph says of each value, taken from its fake tensors before they can change."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx

from aakaar.importers.symbols import Size, Values, evaluate
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.ir.sizes import Dims, dense_strides

TORCH_TYPES = {dtype: getattr(torch, dtype.name) for dtype in dtypes.ALL}
OUR_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}
_DEVICES = ("cpu",) if torch.version.hip else ("cpu", "cuda")  # ROCm calls its GPUs "cuda" too
_NUMBER_TYPES = {
    torch.SymBool: dtypes.bool_,
    torch.SymInt: dtypes.int64,
    torch.SymFloat: dtypes.float64,
}


class TensorMeta(NamedTuple):
    dtype: DType | None  # None if our kernels cannot read it, as when it is complex or sparse
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]  # as in eager
    offset: Size
    device: torch.device

    @property
    def type(self) -> tuple[DType | None, tuple[Size, ...]]:
        return self.dtype, self.shape

    def layout(self, values: Values) -> tuple[Dims, Dims]:
        """Its shape and strides in one call."""
        shape, strides = ([evaluate(x, values) for x in xs] for xs in (self.shape, self.strides))
        return tuple(shape), tuple(strides)


class Symbolic(NamedTuple):
    """A number that is known only in a call."""

    dtype: DType
    expression: sympy.Basic


Descriptions = dict[fx.Node, Any]  # a TensorMeta, a Symbolic, a list of those, or a plain value


def describe(module: fx.GraphModule) -> Descriptions:
    def value(node: fx.Node) -> Any:
        if node.op == "get_attr":
            return operator.attrgetter(node.target)(module)
        return node.meta.get("val")

    return {node: _described(value(node)) for node in module.graph.nodes}


def _described(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_described(part) for part in value]
    if type(value) in _NUMBER_TYPES:
        return Symbolic(_NUMBER_TYPES[type(value)], value.node.expr)
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout is not torch.strided or value.is_nested:
        return TensorMeta(None, (), (), 0, value.device)
    is_readable = value.device.type in _DEVICES and not value.is_neg()
    dtype = OUR_TYPES.get(value.dtype) if is_readable else None
    [offset] = _sizes([value.storage_offset()])
    return TensorMeta(dtype, _sizes(value.shape), _sizes(value.stride()), offset, value.device)


def _sizes(sizes: Sequence[Any]) -> tuple[Size, ...]:
    found = (x if isinstance(x, int) else x.node.expr for x in sizes)
    return tuple([int(x) if isinstance(x, int) or x.is_Integer else x for x in found])


def parts(description: Any) -> Iterator[Any]:
    if isinstance(description, list):
        for part in description:
            yield from parts(part)
    else:
        yield description


def free_symbols(description: Any, with_strides: bool = False) -> set[sympy.Symbol]:
    expressions = []
    for part in parts(description):
        if isinstance(part, TensorMeta):
            expressions += [*part.shape, *part.strides * with_strides]
        elif isinstance(part, Symbolic):
            expressions.append(part.expression)
    return {y for x in expressions if not isinstance(x, int) for y in x.free_symbols}


@functools.lru_cache(maxsize=256)
def memory_order(shape: Dims, strides: Dims) -> Dims:
    """The axes from the outermost in memory. One of size 1 keeps its place."""
    moving = [axis for axis, extent in enumerate(shape) if extent > 1]
    ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return tuple(next(ordered) if axis in moving else axis for axis in range(len(shape)))


def strides_in_order(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Those of a dense tensor whose axes lie in `order`."""
    stored = dense_strides(tuple(shape[axis] for axis in order))
    return tuple(stored[order.index(axis)] for axis in range(len(shape)))


@functools.lru_cache(maxsize=256)
def dense_in_order(shape: Dims, strides: Dims) -> Dims:
    """`strides` with any gaps closed."""
    dense, step = list(strides), 1
    for axis in reversed(memory_order(shape, strides)):
        if shape[axis] > 1:
            dense[axis], step = step, step * shape[axis]
    return tuple(dense)
