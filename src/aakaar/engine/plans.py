"""Find or build what runs a trace. Four caches stand between a trace and a compiler:

the exact trace                 ->  a binding, ready to run
the trace with other sizes      ->  a binding to resize, with no pass over the graph
its graph, without sizes        ->  the plans built for it, specialized or symbolic
a kernel's text                 ->  linked machine code (and behind that, the disk cache)
"""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from aakaar.codegen.cuda.target import CudaTarget
from aakaar.compiler.backends import Backend, Runnable, backend_for
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.linking import forget_functions, link
from aakaar.compiler.pipeline import build_plan, expansions, run_passes
from aakaar.compiler.settings import Options, for_gpus
from aakaar.engine import builds
from aakaar.engine.retention import Bulky, Retention, Sizer, retain
from aakaar.engine.templates import Shapes, Template, structure_of
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.plan import Plan
from aakaar.runtime.bound import LoadedKernel, Signature
from aakaar.runtime.counters import counters

CACHED_NODES = 200_000  # in each of the caches of traces
ENTRY_WEIGHT = 100  # what an entry costs beyond its nodes
PLANS_PER_STRUCTURE = 16


class Binding(NamedTuple):
    """A runnable, and which nodes of the trace it takes and gives."""

    runnable: Runnable
    inputs: list[int]
    scalars: list[int]
    retention: Retention


class _Variant(NamedTuple):
    shapes: Shapes
    template: Template
    plan: Plan
    functions: dict[str, LoadedKernel]


class _Family:
    """Traces that differ only in their sizes."""

    def __init__(self) -> None:
        self._sizer: Sizer | None = None
        self._members: list[tuple[Template, Bulky, Binding]] = []

    def add(self, trace: Trace, template: Template, binding: Binding) -> None:
        self._sizer = self._sizer or Sizer(trace)
        self._members.append((template, self._sizer.find_bulky(trace.nodes), binding))
        del self._members[:-PLANS_PER_STRUCTURE]

    def resized(self, trace: Trace) -> Binding | None:
        if self._sizer is None:
            return None
        bulky = self._sizer.find_bulky(trace.nodes)
        for template, their_bulky, binding in self._members:
            if their_bulky == bulky and (sizes := template.match(trace.shapes)) is not None:
                return binding._replace(runnable=binding.runnable.resized(sizes))
        return None


_families: BoundedCache[_Family] = BoundedCache(CACHED_NODES)
_bindings: BoundedCache[Binding] = BoundedCache(CACHED_NODES)
_structures: BoundedCache[list[_Variant]] = BoundedCache(CACHED_NODES)


def forget_plans() -> None:
    _families.clear()
    _bindings.clear()
    _structures.clear()


def forget_code() -> None:
    forget_plans()
    forget_functions()


def bind(trace: Trace, keep_all: bool, options: Options, threads: int) -> Binding:
    if device := trace.nodes[0].device:
        options = for_gpus(options)
    key = (trace.structure, keep_all, options, threads, device)
    weight = len(trace.nodes) + ENTRY_WEIGHT
    family = _families.get(key) or _families.put(key, _Family(), weight)
    binding = _bindings.get((family, trace.shapes))
    if binding is None:
        binding = family.resized(trace) or _first_binding(trace, family, keep_all, options, threads)
        _bindings.put((family, trace.shapes), binding, weight)
    return binding


def _first_binding(
    trace: Trace, family: _Family, keep_all: bool, options: Options, threads: int
) -> Binding:
    device = trace.nodes[0].device
    retention = retain(trace, keep_all)
    inputs, scalars = trace.numbers(ops.INPUT), trace.numbers(ops.SCALAR)
    if options.interpret and not device:
        from aakaar.runtime.reference import Interpretation

        graph = run_passes(trace.graph(retention.outputs), expansions(CudaTarget("sm_90")), options)
        types = [(trace.nodes[number].dtype, trace.shapes[number]) for number in inputs]
        return Binding(Interpretation(graph, types), inputs, scalars, retention)
    backend = backend_for(device)
    variant, values = _variant_for(trace, retention, backend, options)
    floats = [trace.nodes[number].dtype.is_floating_point for number in scalars]
    signature = Signature(values, len(inputs), floats)
    runnable = backend.bind(variant.plan, variant.functions, signature, threads)
    binding = Binding(runnable, inputs, scalars, retention)
    family.add(trace, variant.template, binding)
    return binding


def _variant_for(
    trace: Trace, retention: Retention, backend: Backend, options: Options
) -> tuple[_Variant, dict[str, int]]:
    shapes = trace.shapes
    structure = tuple((n.op, n.dtype, structure_of(n.shape), n.attribute) for n in trace.nodes)
    key = (structure, trace.edges, retention.outputs, retention.donated, options, backend)
    variants = _structures.get(key) or []
    for variant in variants:
        if (values := variant.template.match(shapes)) is not None:
            return variant, values

    request = builds.begin(trace, retention, options)
    backend.prepare()
    operands = trace.operands()
    reshapes = [(number, operands[number][0]) for number in trace.numbers(ops.RESHAPE)]
    template = Template([*(variant.shapes for variant in variants), shapes], reshapes)
    graph = trace.graph(retention.outputs, template.shapes)
    graph = graph.donating(() if options.check_nan else retention.donated)
    plan = build_plan(graph, backend.generator.target, options).plan
    template.guards = plan.guards
    counters.plans_built += 1
    if os.environ.get("AAKAAR_DEBUG", "0") not in ("", "0"):
        print(f"aakaar: plan {counters.plans_built}\n{plan}\n", file=sys.stderr)
    variant = _Variant(shapes, template, plan, link(plan, backend, options))
    _structures.put(key, [*variants, variant][-PLANS_PER_STRUCTURE:], len(shapes) + ENTRY_WEIGHT)
    builds.finish(request)
    values = template.match(shapes)
    assert values is not None
    return variant, values
