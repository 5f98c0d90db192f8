"""The plan that computes one expression."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from aakaar.compiler.backends import backend_for
from aakaar.engine.functions import LABELLED
from aakaar.engine.op_by_op.expressions import NUMBERED, Expression, Expressions
from aakaar.engine.op_by_op.layouts import Alias, Layout, layouts_of
from aakaar.engine.templates import structure_of
from aakaar.engine.variants import Variant, variant_for
from aakaar.ir import ops
from aakaar.ir.index import round_up
from aakaar.ir.ops import Kind
from aakaar.ir.plan import Area, Plan, locations_in, may_fail
from aakaar.ir.primitives import result_types
from aakaar.runtime.bound import ALIGNMENT, BoundPlan
from aakaar.runtime.buffers import capacity_for


class Subroutine(NamedTuple):
    """A call gives it a number for each leaf of its expression, and then one for each output."""

    results: list[tuple[Expression, bool]]  # each with whether it is an output, or else an alias
    plan: Any = None  # if it has outputs, what gives its BoundPlan, once that has compiled
    arguments: Callable[[Sequence[int]], Sequence[int]] = tuple  # inputs, outputs, then scalars
    # These are positions among a call's numbers.
    first_output: int = 0
    uses: Sequence[int] = ()  # the buffers that its kernels write or read
    checks: Sequence[int] = ()  # by label
    overwrites: bool = False  # its output takes the place of its first leaf


class _Family(NamedTuple):
    """What expressions share that differ only in their sizes, if the same ones are equal."""

    layouts: list[Layout | Alias]
    compiled: list[tuple[Variant, Subroutine]]


class Subroutines(dict[Expression, Subroutine]):
    """Those of one device and one set of options. One that is missing is found or compiled."""

    def __init__(self, device: int, has_convolution: bool) -> None:
        self.device, self.expressions = device, Expressions(has_convolution)
        self._families: dict[Hashable, _Family] = {}

    def __missing__(self, expression: Expression) -> Subroutine:
        parts = list(expression.walk())
        shapes = tuple([x.shape for x in parts])
        sizes = sum(shapes, ())
        equalities = map(sizes.index, sizes)  # as a rule may skip a view that does nothing
        key = (
            *[(x.op, x.dtype, structure_of(x.shape), x.attribute, len(x.operands)) for x in parts],
            *equalities,
        )
        if (family := self._families.get(key)) is None:
            layouts = layouts_of(expression.as_function(), backend_for(self.device).target)
            family = self._families[key] = _Family(layouts, [])
        results = self._results(expression, family.layouts)
        found = Subroutine(results)
        if any(is_output for _, is_output in results):
            for variant, other in family.compiled:
                if (values := variant.sizes_for(shapes)) is not None:
                    found = Subroutine(results, _bound_later(variant, values), *other[2:])
                    break
            else:
                found = self._compiled(expression, family, results)
        self[expression] = found
        return found

    def _results(
        self, expression: Expression, layouts: list[Layout | Alias]
    ) -> list[tuple[Expression, bool]]:
        results = []
        for layout, (dtype, shape) in zip(layouts, expression.result_types(), strict=True):
            if isinstance(layout, Alias):
                x = layout.result(self.expressions, expression.operands[0], shape)
            else:
                x = layout.result(self.expressions, dtype, shape)
                nbytes = math.prod(shape) * dtype.itemsize
                x.capacity = capacity_for(
                    round_up(nbytes or 1, ALIGNMENT) if self.device else nbytes
                )
            results.append((x, isinstance(layout, Layout)))
        return results

    def _compiled(
        self, expression: Expression, family: _Family, results: list[tuple[Expression, bool]]
    ) -> Subroutine:
        function = expression.as_function()
        pairs = zip(family.layouts, function.outputs, strict=True)
        function = function.returning(how.stored(x) for how, x in pairs if isinstance(how, Layout))
        updates = expression.op is ops.UPDATE or expression.op.kind is Kind.OPTIMIZER
        if updates and expression.operands[0].is_buffer and results[0][0].is_buffer:
            function = function.donating([0])
        variant, sizes = variant_for(function, self.device, waits=False)
        plan = variant.compiled.plan
        leaves = [x.op for x in expression.walk() if x.op in NUMBERED]
        inputs, scalars, checks = (
            [n for n, op in enumerate(leaves) if op in kinds]
            for kinds in ([ops.INPUT], [ops.SCALAR], LABELLED)
        )
        outputs = range(len(leaves), len(leaves) + len(function.outputs))
        made = Subroutine(
            results,
            _bound_later(variant, sizes),
            _picker([*inputs, *outputs, *scalars]),
            len(leaves),
            [*outputs, *(inputs[n] for n in _inputs_read(plan))],
            checks if any(map(may_fail, plan.steps)) else (),
            plan.outputs[0].reuses is not None,
        )
        # A tuple's results may have sizes that the expression does not show.
        if expression.op is ops.BACKWARD or expression.op not in result_types:
            family.compiled.insert(0, (variant, made))
        return made


def _bound_later(variant: Variant, sizes: Mapping[str, int]) -> Callable[[], BoundPlan]:
    """So that a graph's kernels compile side by side, none is waited for until all have begun."""
    return functools.cache(lambda: variant.compiled.bind(sizes))


def _inputs_read(plan: Plan) -> list[int]:
    places = {place for step in plan.steps for place in locations_in(step)}
    return sorted(number for area, number in places if area is Area.INPUT)


def _picker(positions: list[int]) -> Callable[[Sequence[int]], Sequence[int]]:
    if len(positions) == 1:  # for which `itemgetter` would give no sequence
        return operator.itemgetter(slice(positions[0], positions[0] + 1))
    return operator.itemgetter(*positions)
