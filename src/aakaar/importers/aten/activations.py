"""The common activations, and their gradients. The rest are decomposed."""

from __future__ import annotations

from functools import partial

from aakaar.importers.aten.pointwise import apply_pointwise
from aakaar.importers.aten.registry import Call, Operand, lowering
from aakaar.ir import ops
from aakaar.ir.build import fma, like, where
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import Op
from aakaar.rules.activations import GELU, LEAKY_RELU, RELU, SIGMOID, SILU, SOFTPLUS, gelu_slope
from aakaar.rules.arithmetic import CLAMP
from aakaar.rules.registry import derivative

for _op in (RELU, LEAKY_RELU, SIGMOID, SILU, SOFTPLUS):
    lowering(_op.label)(partial(apply_pointwise, _op))


def _backward(op: Op, call: Call, grad: Node, saved: Node, *numbers: Operand) -> Node | None:
    """PyTorch saves the input or the result, and our rule reads the same one."""
    grad, saved = call.operand(grad), call.operand(saved)
    return derivative[op](grad, saved, saved, *map(call.operand, numbers))[0]


for _op in (ops.TANH, SIGMOID, SILU, SOFTPLUS):
    lowering(f"{_op.label}_backward")(partial(_backward, _op))


@lowering("gelu")
def _gelu(call: Call, x: Node, approximate: str) -> Node:
    return like(GELU, x, attribute=approximate == "tanh")


@lowering("gelu_backward")
def _gelu_backward(call: Call, grad: Node, x: Node, approximate: str) -> Node:
    grad, x = call.operand(grad), call.operand(x)
    return grad * gelu_slope(x, approximate == "tanh")


@lowering("leaky_relu_backward")
def _leaky_relu_backward(call: Call, grad: Node, x: Node, slope: Operand, *_: object) -> Node:
    grad = call.operand(grad)
    return where(x > 0, grad, grad * call.operand(slope))


@lowering("threshold")
def _threshold(call: Call, x: Node, threshold: Operand, value: Operand) -> Node:
    x = call.operand(x)
    return where(x <= call.operand(threshold), call.operand(value), x)


@lowering("threshold_backward")
def _threshold_backward(call: Call, grad: Node, x: Node, threshold: Operand) -> Node:
    return where(call.operand(x) <= call.operand(threshold), 0, grad)


@lowering("hardtanh_backward")
def _hardtanh_backward(call: Call, grad: Node, x: Node, low: Operand, high: Operand) -> Node:
    x = call.operand(x)
    return where((x > call.operand(low)) & (x < call.operand(high)), grad, 0)


@lowering("hardshrink_backward", "softshrink_backward")
def _shrink_backward(call: Call, grad: Node, x: Node, bound: Operand) -> Node:
    return where(like(ops.ABS, call.operand(x)) <= call.rounded_operand(bound), 0, grad)


@lowering("hardsigmoid")
def _hardsigmoid(call: Call, x: Node) -> Node:
    """A sixth is a factor, as on PyTorch's GPUs: a division would take longer than all the rest."""
    x = call.operand(x)
    return elementwise(CLAMP, x + 3, 0, 6) * (1 / 6)


@lowering("hardsigmoid_backward")
def _hardsigmoid_backward(call: Call, grad: Node, x: Node) -> Node:
    return where((x > -3) & (x < 3), call.operand(grad) * (1 / 6), 0)


@lowering("hardswish")
def _hardswish(call: Call, x: Node) -> Node:
    return call.operand(x) * _hardsigmoid(call, x)


@lowering("hardswish_backward")
def _hardswish_backward(call: Call, grad: Node, x: Node) -> Node:
    grad, x = call.operand(grad), call.operand(x)
    return where(x <= -3, 0, where(x < 3, grad * fma(x, 1 / 3, 0.5), grad))
