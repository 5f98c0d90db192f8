"""Forward-mode derivatives, from the one table of reverse-mode rules.

    out = sin x        pull back:  grad * cos x        push forward:  tangent * cos x

An op's gradients are linear in `grad`. Differentiating them with respect to `grad` transposes that
map, and gives the op's tangent. An op that is linear itself is simply applied to the tangents.
"""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.ir import build, ops
from aakaar.ir.graph import Node
from aakaar.passes.autodiff import gradients_of, pull_back


def push_forward(forward: Node, out: Node, tangents: Sequence[Node | None]) -> Node:
    """The tangent of `forward`, whose value is at hand as `out`, given those of its operands."""
    if forward.op.is_linear:
        return _applied_to(forward, tangents)
    grad = build.zeros_like(out)  # no tangent reads it
    gradients = pull_back(forward, out, grad, [tangent is not None for tangent in tangents])
    seeds = {
        build.like(ops.COPY, gradient): tangent  # two operands may share one gradient
        for gradient, tangent in zip(gradients, tangents, strict=True)
        if gradient is not None and tangent is not None
    }
    return gradients_of([grad], seeds)[0] or build.zeros_like(out)


def _applied_to(linear: Node, tangents: Sequence[Node | None]) -> Node:
    operands = []
    for n, (operand, tangent) in enumerate(zip(linear.operands, tangents, strict=True)):
        says_where = not operand.dtype.is_floating_point or (linear.op is ops.UPDATE and n == 1)
        operands.append(operand if says_where else tangent or build.zeros_like(operand))
    return linear.with_operands(operands)
