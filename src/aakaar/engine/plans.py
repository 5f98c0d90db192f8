"""Find or compile what runs a trace. Four caches stand between a trace and a compiler:

the exact trace                 ->  a binding, ready to run
the trace with other sizes      ->  a binding to resize, with no pass over the graph
its function, without sizes     ->  the compiled functions for it, specialized or symbolic
a kernel's text                 ->  linked machine code (and behind that, the disk cache)

A trace that the first two lack runs op by op, if `tiering` finds it not yet worth compiling.
"""

from __future__ import annotations

from aakaar.compiler import settings
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.collector import collector_paused
from aakaar.compiler.linking import forget_kernels
from aakaar.engine import builds, tiering
from aakaar.engine.binding import Binding
from aakaar.engine.filters import with_frozen_filters
from aakaar.engine.functions import abstract
from aakaar.engine.one_op import forget_calls
from aakaar.engine.op_by_op.linking import forget_subroutines, link
from aakaar.engine.retention import Bulky, Retention, Sizer, retain
from aakaar.engine.templates import structure_of
from aakaar.engine.trace import Trace
from aakaar.engine.variants import (
    CACHED_NODES,
    ENTRY_WEIGHT,
    PLANS_PER_STRUCTURE,
    Variant,
    compiled_for,
    forget_variants,
)
from aakaar.ir.function import Function
from aakaar.runtime.counters import counters

Entry = tuple[Binding, tiering.Heat | None]  # with a heat, for as long as it runs op by op


class _Family:
    """Traces that differ only in their sizes."""

    def __init__(self, trace: Trace) -> None:
        self._sizer, self._wiring = Sizer(trace), trace.wiring
        self._members: list[tuple[Bulky, Variant, list[int], Binding]] = []
        self._retained: tuple[Bulky, Retention] | None = None
        self._heats: BoundedCache[tiering.Heat] = BoundedCache(4 * PLANS_PER_STRUCTURE)

    def bind(self, trace: Trace, keep_all: bool) -> Entry:
        bulky = self._sizer.find_bulky(trace.nodes)
        for their_bulky, variant, order, binding in self._members:
            shapes = map(trace.shapes.__getitem__, order)
            if their_bulky == bulky and (plan := variant.bound_for(tuple(shapes))):
                return binding._replace(plan=plan), None
        trace.wiring = self._wiring
        if self._retained is None or self._retained[0] != bulky:
            self._retained = bulky, retain(trace, keep_all, bulky)
        retention = self._retained[1]
        key = hash(tuple(map(structure_of, trace.shapes)))  # a collision would cost only time
        heat = self._heats.get(key) or self._heats.put(key, tiering.Heat(trace))
        heat.note_sizes(trace)
        if heat.is_cold() and not self._sizer.has_huge_broadcast(trace.nodes):
            counters.plans_linked += 1
            return link(trace, retention), heat
        function, order, inputs, scalars, checks = retained_function(
            trace, retention, bool(builds.watchers)
        )
        built = counters.plans_built
        plan, found = compiled_for(function, trace.nodes[0].device)
        if counters.plans_built > built:
            heat.note_compiled()
        binding = Binding(plan, inputs, scalars, checks, retention)
        if found:
            self._members.append((bulky, found, order + inputs, binding))
            del self._members[:-PLANS_PER_STRUCTURE]
        return binding, None


_families: BoundedCache[_Family] = BoundedCache(CACHED_NODES)
_bindings: BoundedCache[Entry] = BoundedCache(CACHED_NODES)


def forget_plans() -> None:
    _families.clear()
    _bindings.clear()
    forget_variants()
    forget_subroutines()
    forget_calls()
    tiering.forget_sites()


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
    entry = _bindings.get(exact)
    if is_new := entry is None or (entry[1] is not None and not entry[1].is_cold()):
        with collector_paused():
            entry = _bindings.put(exact, family.bind(trace, keep_all), weight)
    assert entry is not None
    binding, heat = entry
    if heat is not None:
        heat.note_run(binding.plan, was_linked=is_new)
    return binding
