"""Forward-mode derivatives (JVPs), from the one table of reverse-mode rules (VJPs).

    out = sin x        pull back:  grad * cos x        push forward:  tangent * cos x

An op's gradients are linear in `grad`. Differentiating them with respect to `grad` transposes that
map, and gives the op's tangent. An op that is linear itself is simply applied to the tangents.
"""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.ir import build, ops
from aakaar.ir.graph import Node
from aakaar.ir.primitives import is_tuple
from aakaar.passes.autodiff import gradients_of, pull_back


def push_forward(forward: Node, out: Node, tangents: Sequence[Node | None]) -> Node:
    """The tangent of `forward`, whose value is at hand as `out`, given those of its operands.

    The tangent of a tuple is a tuple.
    """
    if forward.op.is_linear:
        return _applied_to(forward, tangents)
    grads = [build.zeros_like(x) for x in build.results(out)]  # no tangent reads them
    wanted = [tangent is not None for tangent in tangents]
    gradients = pull_back(forward, out, grads, wanted)
    seeds = {
        build.like(ops.COPY, gradient): tangent  # two operands may share one gradient
        for gradient, tangent in zip(gradients, tangents, strict=True)
        if gradient is not None and tangent is not None
    }
    pairs = zip(gradients_of(grads, seeds), grads, strict=True)
    found = [tangent or build.zeros_like(grad) for tangent, grad in pairs]
    return build.tuple_of(found) if is_tuple(forward) else found[0]


def _applied_to(linear: Node, tangents: Sequence[Node | None]) -> Node:
    operands = []
    for n, (operand, tangent) in enumerate(zip(linear.operands, tangents, strict=True)):
        says_where = not operand.dtype.is_floating_point or (linear.op is ops.UPDATE and n == 1)
        operands.append(operand if says_where else tangent or build.zeros_like(operand))
    return linear.with_operands(operands)
