"""Convolutions, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.importers.aten.registry import Call, lowering, per_axis, refuse
from aakaar.ir.build import widen
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.ops import Op
from aakaar.ir.sizes import fixed
from aakaar.rules.convolution import CONVOLVE, CONVOLVE_TRANSPOSED, Convolution
from aakaar.rules.registry import Gradients, derivative

Steps = Sequence[Index]


def _geometry(
    call: Call,
    x: Node,
    weight: Node,
    stride: Steps,
    padding: Steps,
    dilation: Steps,
    is_transposed: bool,
    output_padding: Steps,
    groups: Index,
) -> tuple[Op, Convolution]:
    refuse(0 in x.shape or 0 in weight.shape, "an operand is empty")
    refuse(x.dtype is not weight.dtype, "its operands' types differ")
    count = x.rank - 2
    zeros = tuple((n, n) for n in per_axis(padding, count))
    steps, gaps = per_axis(stride, count), per_axis(dilation, count)
    how = Convolution(steps, zeros, gaps, fixed(groups), call.tf32)
    return CONVOLVE_TRANSPOSED if is_transposed else CONVOLVE, how


@lowering("convolution")
def _convolution(call: Call, x: Node, weight: Node, bias: Node | None, *geometry: object) -> Node:
    op, how = _geometry(call, x, weight, *geometry)  # type: ignore[arg-type]
    return Node(op, x.dtype, call.shape, (x, weight) if bias is None else (x, weight, bias), how)


@lowering("convolution_backward")
def _convolution_backward(
    call: Call, grad: Node, x: Node, weight: Node, bias_shape: object, *geometry: object
) -> Gradients:
    op, how = _geometry(call, x, weight, *geometry[:-1])  # type: ignore[arg-type]
    return derivative[op](widen(grad), grad, how, widen(x), widen(weight))
