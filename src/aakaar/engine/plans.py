"""Find or compile what runs a trace. Four caches stand between a trace and a compiler:

the exact trace                 ->  a binding, ready to run
the trace with other sizes      ->  a binding to resize, with no pass over the graph
its function, without sizes     ->  the compiled functions for it, specialized or symbolic
a kernel's text                 ->  linked machine code (and behind that, the disk cache)
"""

from __future__ import annotations

from typing import NamedTuple, cast

from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.compiled import CompiledFunction
from aakaar.compiler.linking import forget_kernels
from aakaar.compiler.pipeline import to_primitives
from aakaar.engine import builds
from aakaar.engine.filters import with_frozen_filters
from aakaar.engine.functions import abstract
from aakaar.engine.retention import Bulky, Retention, Sizer, retain
from aakaar.engine.templates import Shapes, Template, structure_of
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.runtime.bound import BoundPlan

CACHED_NODES = 200_000  # in each of the caches
ENTRY_WEIGHT = 100  # what an entry costs beyond its nodes
PLANS_PER_STRUCTURE = 16


class Binding(NamedTuple):
    """A bound plan, and which nodes of the trace it takes and gives."""

    plan: BoundPlan
    inputs: list[int]
    scalars: list[int]
    checks: list[int]
    retention: Retention


class _Variant(NamedTuple):
    shapes: Shapes  # that it was compiled for
    template: Template
    compiled: CompiledFunction

    def bound_for(self, shapes: Shapes) -> BoundPlan | None:
        sizes = self.template.match(shapes)
        if sizes is None or not self.compiled.admits(sizes):
            return None
        return self.compiled.bind(sizes)


class _Family:
    """Traces that differ only in their sizes."""

    def __init__(self, trace: Trace) -> None:
        self._sizer = Sizer(trace)
        self._members: list[tuple[Bulky, _Variant, list[int], Binding]] = []

    def bind(self, trace: Trace, keep_all: bool) -> Binding:
        bulky = self._sizer.find_bulky(trace.nodes)
        for their_bulky, variant, order, binding in self._members:
            shapes = map(trace.shapes.__getitem__, order)
            if their_bulky == bulky and (plan := variant.bound_for(tuple(shapes))):
                return binding._replace(plan=plan)
        retention = retain(trace, keep_all)
        function, order, inputs, scalars, checks = retained_function(
            trace, retention, bool(builds.watchers)
        )
        plan, found = _compiled_for(function, trace.nodes[0].device)
        binding = Binding(plan, inputs, scalars, checks, retention)
        if found:
            self._members.append((bulky, found, order + inputs, binding))
            del self._members[:-PLANS_PER_STRUCTURE]
        return binding


_families: BoundedCache[_Family] = BoundedCache(CACHED_NODES)
_bindings: BoundedCache[Binding] = BoundedCache(CACHED_NODES)
_structures: BoundedCache[list[_Variant]] = BoundedCache(CACHED_NODES)


def forget_plans() -> None:
    _families.clear()
    _bindings.clear()
    _structures.clear()


def forget_code() -> None:
    forget_plans()
    forget_kernels()


def retained_function(
    trace: Trace, retention: Retention, with_origins: bool
) -> tuple[Function, list[int], list[int], list[int], list[int]]:
    """With it come the trace's numbers for its nodes, inputs, scalars and checks."""
    outputs = [trace.nodes[n] for n in retention.outputs]
    function, *parts = abstract(outputs, with_origins=with_origins)
    numbers = {node: number for number, node in enumerate(trace.nodes)}
    order, inputs, scalars, checks = ([numbers[node] for node in part] for part in parts)
    donated = (position for position, number in enumerate(inputs) if number in retention.donated)
    return with_frozen_filters(function.donating(donated)), order, inputs, scalars, checks


def bind(trace: Trace, keep_all: bool) -> Binding:
    device = trace.nodes[0].device
    options = settings.options_for(device) if device else settings.current.options
    key = (trace.structure, keep_all, options, settings.get_num_threads(), device)
    weight = len(trace.nodes) + ENTRY_WEIGHT
    family = _families.get(key) or _families.put(key, _Family(trace), weight)
    exact = (family, trace.shapes)
    return _bindings.get(exact) or _bindings.put(exact, family.bind(trace, keep_all), weight)


def plan_for(function: Function, device: int) -> BoundPlan:
    """For a function with no size symbols. One that returns with other sizes is given some."""
    return _compiled_for(with_frozen_filters(function), device)[0]


def _compiled_for(function: Function, device: int) -> tuple[BoundPlan, _Variant | None]:
    options, shapes = settings.options_for(device), cast("Shapes", function.shapes)
    if options.interpret and not device:
        from aakaar.runtime.reference import Interpretation

        return Interpretation(to_primitives(function, options)), None
    backend = backend_for(device)
    key = (function.structure, tuple(map(structure_of, shapes)), options, backend)
    variants = _structures.get(key) or []
    for variant in variants:
        if plan := variant.bound_for(shapes):
            return plan, variant
    build = builds.begin(function, device, options)
    if options.check_nan:  # a rehearsal must overwrite nothing
        function = function.donating(())
    equations = enumerate(function.equations)
    reshapes = [(n, operands[0]) for n, (node, operands) in equations if node.op is ops.RESHAPE]
    template = Template([*(variant.shapes for variant in variants), shapes], reshapes)
    general = function.reshaped(template.shapes) if variants else function
    variant = _Variant(shapes, template, CompiledFunction(general, backend, options))
    _structures.put(key, [*variants, variant][-PLANS_PER_STRUCTURE:], len(shapes) + ENTRY_WEIGHT)
    builds.finish(build)
    plan = variant.bound_for(shapes)
    assert plan is not None
    return plan, variant
