"""The updates of optimizers. Each gives the next value of its first operand."""

from __future__ import annotations

from aakaar.ir import ops
from aakaar.ir.build import cast, fma, like, sqrt
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import Kind, Op
from aakaar.rules.arithmetic import WHOLE_POWER
from aakaar.rules.elementary import RSQRT
from aakaar.rules.registry import expansion

INCREMENT = Op("increment", Kind.OPTIMIZER)
DESCEND = Op("descend", Kind.OPTIMIZER)  # parameter, direction, rate
AVERAGE = Op("average", Kind.OPTIMIZER, int)  # old, sample, decay, gain. The sample's power
ADAM = Op("adam", Kind.OPTIMIZER)  # parameter, mean, square, step, rate, beta1, beta2, eps


@expansion(INCREMENT)
def _increment(node: Node, step: Node) -> Node:
    return step + 1


@expansion(DESCEND)
def _descend(node: Node, parameter: Node, direction: Node, rate: Node) -> Node:
    return fma(-cast(rate, parameter.dtype), direction, parameter)


@expansion(AVERAGE)
def _average(node: Node, old: Node, sample: Node, decay: Node, gain: Node) -> Node:
    power = like(WHOLE_POWER, sample, attribute=node.attribute)
    return fma(cast(gain, old.dtype), power, cast(decay, old.dtype) * old)


@expansion(ADAM)
def _adam(
    node: Node,
    parameter: Node,
    mean: Node,
    square: Node,
    step: Node,
    rate: Node,
    beta1: Node,
    beta2: Node,
    epsilon: Node,
) -> Node:
    dtype = parameter.dtype
    corrected_rate = cast(rate / (1 - elementwise(ops.POW, beta1, step)), dtype)
    correction = cast(like(RSQRT, 1 - elementwise(ops.POW, beta2, step)), dtype)
    spread = fma(sqrt(square), correction, cast(epsilon, dtype))
    return fma(-corrected_rate, mean / spread, parameter)
