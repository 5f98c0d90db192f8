"""The plan that computes one expression."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from aakaar.compiler.backends import backend_for
from aakaar.engine.functions import LABELLED
from aakaar.engine.op_by_op.expressions import NUMBERED, Expression, Expressions
from aakaar.engine.variants import compiled_for
from aakaar.ir import build, ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.index import round_up
from aakaar.ir.ops import Kind, Op
from aakaar.ir.plan import Area, Plan, locations_in, may_fail
from aakaar.ir.sizes import hint
from aakaar.passes.autodiff import differentiate
from aakaar.passes.channels import outputs_with_channels_last
from aakaar.rules.products import is_transposed
from aakaar.rules.views import CHANNELS_LAST, STORED
from aakaar.runtime.bound import ALIGNMENT
from aakaar.runtime.buffers import capacity_for

Order = tuple[int, ...]


class Layout(NamedTuple):
    """How one result is to be stored, so that its users see what they would in the whole graph."""

    permutations: tuple[Order, ...] = ()  # that it ends in, from the last
    has_channels_last: bool = False  # beneath those
    is_transposed: bool = False  # beneath those, through a cast or a copy

    def orders(self, rank: int) -> list[Order]:
        """The permutations that lead from the buffer to the result, from the last."""
        if self.has_channels_last:
            return [*self.permutations, (0, rank - 1, *range(1, rank - 1))]
        swap = (*range(rank - 2), rank - 1, rank - 2)
        return [*self.permutations, *[swap] * self.is_transposed]

    def store(self, result: Node) -> Node:
        for order in self.orders(result.rank):
            result = build.permute(result, [order.index(axis) for axis in range(result.rank)])
        return result

    def read(self, table: Expressions, stored: Node) -> Expression:
        shape: Any = stored.shape
        orders = self.orders(stored.rank)
        if self.has_channels_last:
            x = table.permuted(table[ops.INPUT, stored.dtype, shape, None], orders.pop())
            x = table[STORED, x.dtype, x.shape, CHANNELS_LAST, x]
        elif self.is_transposed:
            x = table.permuted(table.buffer(stored.dtype, shape), orders.pop())
            x = table[ops.COPY, x.dtype, x.shape, None, x]
        else:
            x = table.buffer(stored.dtype, shape)
        for order in reversed(orders):
            x = table.permuted(x, order)
        return x


class Alias(NamedTuple):
    """A gradient that is the one that came in, or a view of it, and so takes no kernel."""

    op: Op | None
    attribute: Any


class Subroutine(NamedTuple):
    """A call gives it a number for each leaf of its expression, and then one for each output."""

    results: list[tuple[Expression, bool]]  # each with whether it is an output, or else an alias
    plan: Any = None  # a BoundPlan, if it has outputs
    arguments: Callable[[Sequence[int]], Sequence[int]] = tuple  # inputs, outputs, then scalars
    # These are positions among a call's numbers.
    first_output: int = 0
    uses: Sequence[int] = ()  # the buffers that its kernels write or read
    checks: Sequence[int] = ()  # by label
    overwrites: bool = False  # its output takes the place of its first leaf


class Subroutines(dict[Expression, Subroutine]):
    """Those of one device and one set of options. One that is missing is found or compiled."""

    def __init__(self, device: int, has_convolution: bool) -> None:
        self.device, self.expressions = device, Expressions(has_convolution)
        self._layouts: dict[Hashable, list[Layout | Alias]] = {}

    def __missing__(self, expression: Expression) -> Subroutine:
        function = expression.as_function()
        function = function.returning(build.results(function.outputs[0]))
        structure = expression.structure()
        if (layouts := self._layouts.get(structure)) is None:
            layouts = self._layouts[structure] = self._lay_out(function, expression)
        results: list[tuple[Expression, bool]] = []
        outputs: list[Node] = []
        for layout, result in zip(layouts, function.outputs, strict=True):
            if isinstance(layout, Alias):
                results.append((self._aliased(layout, expression.operands[0], result), False))
            else:
                stored = layout.store(result)
                read = layout.read(self.expressions, stored)
                read.capacity = self._capacity(hint(stored.size) * stored.dtype.itemsize)
                results.append((read, True))
                outputs.append(stored)
        made = self[expression] = self._compiled(expression, function.returning(outputs), results)
        return made

    def _capacity(self, nbytes: int) -> int:
        return capacity_for(round_up(nbytes or 1, ALIGNMENT) if self.device else nbytes)

    def _aliased(self, alias: Alias, gradient: Expression, result: Node) -> Expression:
        shape: Any = result.shape
        if alias.op is None:
            return gradient
        return self.expressions.view(alias.op, shape, alias.attribute, gradient)

    def _lay_out(self, function: Function, expression: Expression) -> list[Layout | Alias]:
        if expression.op is ops.RESHAPE:  # which is asked for only to make a view dense
            return [Layout()]
        found: list[Layout | Alias] = []
        seed = None
        if expression.op is ops.BACKWARD:
            seed = function.outputs[0].operands[0].operands[0]
            function = differentiate(function.returning([*function.outputs, seed]))
            *results, seed = function.outputs
        else:
            results = list(function.outputs)
        peeled = [_without_permutations(x) for x in results]
        cores, target = function.returning(x for x, _ in peeled), backend_for(self.device).target
        moved = outputs_with_channels_last(cores, target)
        for result, (core, orders), is_moved in zip(results, peeled, moved, strict=True):
            if result is seed:
                found.append(Alias(None, None))
            elif result.op.kind is Kind.VIEW and result.operands == (seed,):
                found.append(Alias(result.op, result.attribute))
            else:
                found.append(Layout(orders, is_moved, core.rank > 1 and is_transposed(core)))
        return found

    def _compiled(
        self,
        expression: Expression,
        function: Function,
        results: list[tuple[Expression, bool]],
    ) -> Subroutine:
        if not function.outputs:
            return Subroutine(results)
        updates = expression.op is ops.UPDATE or expression.op.kind is Kind.OPTIMIZER
        if updates and expression.operands[0].is_buffer and results[0][0].is_buffer:
            function = function.donating([0])
        bound = compiled_for(function, self.device)[0]
        leaves = [x.op for x in expression.walk() if x.op in NUMBERED]
        inputs, scalars, checks = (
            [n for n, op in enumerate(leaves) if op in kinds]
            for kinds in ([ops.INPUT], [ops.SCALAR], LABELLED)
        )
        outputs = range(len(leaves), len(leaves) + len(function.outputs))
        return Subroutine(
            results,
            bound,
            _picker([*inputs, *outputs, *scalars]),
            len(leaves),
            [*outputs, *(inputs[n] for n in _inputs_read(bound.plan))],
            checks if any(map(may_fail, bound.plan.steps)) else (),
            bound.plan.outputs[0].reuses is not None,
        )


def _without_permutations(x: Node) -> tuple[Node, tuple[Order, ...]]:
    orders = []
    while x.op is ops.PERMUTE:
        orders.append(x.attribute)
        x = x.operands[0]
    return x, tuple(orders)


def _inputs_read(plan: Plan) -> list[int]:
    places = {place for step in plan.steps for place in locations_in(step)}
    return sorted(number for area, number in places if area is Area.INPUT)


def _picker(positions: list[int]) -> Callable[[Sequence[int]], Sequence[int]]:
    if len(positions) == 1:  # for which `itemgetter` would give no sequence
        return operator.itemgetter(slice(positions[0], positions[0] + 1))
    return operator.itemgetter(*positions)
