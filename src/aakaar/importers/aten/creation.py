"""Tensors that are made from numbers alone."""

from __future__ import annotations

from aakaar.importers.aten.registry import Call, Operand, as_node, lowering
from aakaar.ir import build
from aakaar.ir.dtypes import float64, int64
from aakaar.ir.graph import Node, constant


def _filled(call: Call, value: Operand) -> Node:
    if isinstance(value, Node):
        return value
    return constant(value, call.dtype, call.shape)


@lowering("zeros", "zeros_like", "new_zeros", "zero")
@lowering("empty.memory_format", "empty_like", "new_empty", "empty_permuted")
def _zeros(call: Call, *_: object) -> Node:
    return _filled(call, 0)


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
    wide = float64 if call.dtype.is_floating_point else int64
    return as_node(start, wide) + as_node(step, wide) * build.cast(build.iota(call.shape), wide)


@lowering("arange.start")
def _arange_from(call: Call, start: Operand, *_: object) -> Node:
    return _arange(call, start, None, 1)


@lowering("arange")
def _arange_from_zero(call: Call, *_: object) -> Node:
    return build.iota(call.shape)
