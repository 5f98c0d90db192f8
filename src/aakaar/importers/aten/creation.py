"""Tensors that are made from numbers alone."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.importers.aten.registry import Call, Operand, as_node, fitting, lowering, refuse
from aakaar.ir import build, ops
from aakaar.ir.dtypes import bool_, float64, int64
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import Index


def _filled(call: Call, value: Operand) -> Node:
    x = fitting(value, call.dtype)
    return constant(x.attribute, call.dtype, call.shape) if x.op is ops.CONSTANT else x


@lowering("zeros", "zeros_like", "new_zeros", "zero")
@lowering("empty.memory_format", "empty_like", "new_empty", "empty_permuted")
def _zeros(call: Call, *_: object) -> Node:
    return _filled(call, 0)


@lowering("empty_strided")
def _empty_strided(
    call: Call, shape: Sequence[Index], strides: Sequence[Index], *_: object
) -> Node:
    """Our results have no gaps, and no element twice."""
    step: Index = 1
    for axis in reversed(call.memory_order()):
        refuse(shape[axis] != 1 and strides[axis] != step, "its strides are not dense")
        step *= shape[axis]
    return _filled(call, 0)


@lowering("new_empty_strided")
def _new_empty_strided(
    call: Call, model: Node, shape: Sequence[Index], strides: Sequence[Index], *_: object
) -> Node:
    return _empty_strided(call, shape, strides)


@lowering("ones", "ones_like", "new_ones")
def _ones(call: Call, *_: object) -> Node:
    return _filled(call, 1)


@lowering("scalar_tensor")
def _scalar(call: Call, value: Operand, *_: object) -> Node:
    return _filled(call, value)


@lowering("full", "full_like", "fill.Scalar", "fill.Tensor")
def _full(call: Call, model: object, value: Operand, *_: object) -> Node:
    return _filled(call, value)


@lowering("new_full")
def _new_full(call: Call, model: Node, size: object, value: Operand, *_: object) -> Node:
    return _filled(call, value)


@lowering("arange.start_step")
def _arange(call: Call, start: Operand, end: object, step: Operand, *_: object) -> Node:
    refuse(call.dtype is bool_, "it counts in booleans")
    wide = float64 if call.dtype.is_floating_point else int64
    return as_node(start, wide) + as_node(step, wide) * build.cast(build.iota(call.shape), wide)


@lowering("arange.start")
def _arange_from(call: Call, start: Operand, *_: object) -> Node:
    return _arange(call, start, None, 1)


@lowering("arange")
def _arange_from_zero(call: Call, *_: object) -> Node:
    refuse(call.dtype is bool_, "it counts in booleans")
    return build.iota(call.shape)


@lowering("prims::iota")
def _iota(call: Call, length: Index, start: Index, step: Index, *_: object) -> Node:
    return build.extent(start) + build.extent(step) * build.iota(call.shape)
