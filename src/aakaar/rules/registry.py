"""The tables of expansions and derivatives, which each family of ops adds to.

An expansion says what a composite means, in simpler ops. It takes the node and its operands. Half
types reach it widened to float32, and its result is cast to the node's type, so it rounds once.

A derivative is a vector-Jacobian product (VJP). It takes the result's gradient, the result, the
operands and, last, the attribute if the op has one. It returns gradients for the leading operands,
which may still have the result's broadcast shape and type: `autodiff` sums and casts them. A
composite with no derivative is differentiated through its expansion.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from aakaar.ir import build
from aakaar.ir.graph import Node
from aakaar.ir.ops import Op

R = TypeVar("R")
Gradients = Sequence[Node | None]
Axes = tuple[int, ...]


class Table(dict[Op, Callable[..., R]], Generic[R]):
    """One kind of rule, for each op that has it. Called with ops, it decorates their rule."""

    def __call__(self, *ops: Op) -> Callable[[Callable[..., R]], Callable[..., R]]:
        def register(rule: Callable[..., R]) -> Callable[..., R]:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register


expansion: Table[Node] = Table()
derivative: Table[Gradients] = Table()


def expand(node: Node) -> Node:
    """One level of `node`'s meaning. The result may hold other composites."""
    return build.cast(expansion[node.op](node, *map(build.widen, node.operands)), node.dtype)
