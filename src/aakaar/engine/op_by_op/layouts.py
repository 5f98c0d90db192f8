"""How a subroutine stores its results, so that their users see what they would in the graph.

    %2 = permute (matmul %0 %1)     ->     the product is stored, and each user permutes it again

A sum follows its operand's order in memory, so storing a result in another order would change bits.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from aakaar.engine.op_by_op.expressions import Expression, Expressions
from aakaar.ir import build, ops
from aakaar.ir.dtypes import DType
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.ops import Kind, Op
from aakaar.ir.sizes import Dims
from aakaar.ir.target import Target
from aakaar.passes.autodiff import differentiate
from aakaar.passes.channels import outputs_with_channels_last
from aakaar.rules.products import is_transposed
from aakaar.rules.views import CHANNELS_LAST, STORED

Order = tuple[int, ...]


class Layout(NamedTuple):
    orders: tuple[Order, ...] = ()  # the permutations from the buffer to the result
    mark: Op | None = None  # what hides the first: STORED for channels last, or a COPY

    def stored(self, result: Node) -> Node:
        for order in reversed(self.orders):
            result = build.permute(result, [order.index(axis) for axis in range(result.rank)])
        return result

    def result(self, table: Expressions, dtype: DType, shape: Dims) -> Expression:
        for order in reversed(self.orders):
            shape = tuple([shape[order.index(axis)] for axis in range(len(shape))])
        is_image = self.mark is STORED
        x = table[ops.INPUT, dtype, shape, None] if is_image else table.buffer(dtype, shape)
        for number, order in enumerate(self.orders):
            x = table.permuted(x, order)
            if self.mark and not number:
                x = table[self.mark, dtype, x.shape, CHANNELS_LAST if is_image else None, x]
        return x


class Alias(NamedTuple):
    """A gradient that is the one that came in, or a view of it, and so takes no kernel."""

    op: Op | None = None
    attribute: Any = None

    def result(self, table: Expressions, seed: Expression, shape: Dims) -> Expression:
        return table.view(self.op, shape, self.attribute, seed) if self.op else seed


def layouts_of(function: Function, target: Target) -> list[Layout | Alias]:
    """For the results of one op, or of one backward request."""
    results, seed = function.outputs, None
    if results[0].op is ops.RESHAPE:  # which is computed only to make a value dense
        return [Layout()]
    if results[0].op is ops.RESULT and (request := results[0].operands[0]).op is ops.BACKWARD:
        function = differentiate(function.returning([*results, request.operands[0]]))
        results, seed = function.outputs[:-1], function.outputs[-1]
    peeled = [_without_permutations(x) for x in results]
    moved = outputs_with_channels_last(function.returning(x for x, _ in peeled), target)
    found: list[Layout | Alias] = []
    for result, (core, orders), is_moved in zip(results, peeled, moved, strict=True):
        axes = tuple(range(core.rank))
        if result is seed:
            found.append(Alias())
        elif result.op.kind is Kind.VIEW and result.operands == (seed,):
            found.append(Alias(result.op, result.attribute))
        elif is_moved:
            found.append(Layout(((0, axes[-1], *axes[1:-1]), *orders), STORED))
        elif core.rank > 1 and is_transposed(core):
            found.append(Layout(((*axes[:-2], axes[-1], axes[-2]), *orders), ops.COPY))
        else:
            found.append(Layout(orders))
    return found


def _without_permutations(x: Node) -> tuple[Node, tuple[Order, ...]]:
    orders: tuple[Order, ...] = ()
    while x.op is ops.PERMUTE:
        x, orders = x.operands[0], (x.attribute, *orders)
    return x, orders
