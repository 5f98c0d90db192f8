"""Convolutions and their gradients, and the patches that one multiplies (im2col)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aakaar.importers.aten.registry import Call, gradient_of, lowering, per_axis, refuse
from aakaar.importers.aten.views import MOST_OVERLAPS, padded
from aakaar.ir import build
from aakaar.ir.build import reshape, widen
from aakaar.ir.graph import Node, constant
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
def _convolution(call: Call, x: Node, weight: Node, bias: Node | None, *geometry: Any) -> Node:
    refuse(bias and bias.dtype is not x.dtype, "its operands' types differ")
    op, how = _geometry(call, x, weight, *geometry)
    return Node(op, x.dtype, call.shape, (x, weight) if bias is None else (x, weight, bias), how)


@lowering("convolution_backward")
def _convolution_backward(
    call: Call, grad: Node, x: Node, weight: Node, bias_shape: object, *geometry: Any
) -> Gradients:
    op, how = _geometry(call, x, weight, *geometry[:-1])
    return derivative[op](widen(grad), grad, how, widen(x), widen(weight))


def _patches(x: Node, taps: Steps, dilation: Steps, padding: Steps, stride: Steps) -> Node:
    """With axes for the channels, the taps and the places, after any for a batch."""
    refuse(0 in x.shape or not x.dtype.is_floating_point, "its input is empty or integral")
    first, lines = (
        x.rank - 2,
        zip(*(per_axis(n, 2) for n in (taps, dilation, padding, stride)), strict=True),
    )
    for axis, (count, gap, zeros, step) in zip((first, first + 2), lines, strict=True):
        length = x.shape[axis] + 2 * zeros
        places = (length - gap * (count - 1) - 1) // step + 1
        refuse(count * gap > MOST_OVERLAPS * step, "its windows overlap too much")
        x = build.window(padded(x, axis, zeros, length, 0), axis, places, count, step, gap)
    return build.permute(x, [*range(first), first + 1, first + 3, first, first + 2])


@lowering("im2col")
def _im2col(call: Call, x: Node, *geometry: Steps) -> Node:
    return reshape(_patches(x, *geometry), call.shape)


@lowering("col2im")
def _col2im(call: Call, columns: Node, size: object, *geometry: Steps) -> Node:
    image = constant(0, call.dtype, call.shape)
    return gradient_of(lambda x: reshape(_patches(x, *geometry), columns.shape), image, columns)
