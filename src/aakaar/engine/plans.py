"""Find or build what runs a trace. Three caches stand between a trace and a compiler:

the exact trace                 ->  a binding, ready to run
its structure, without sizes    ->  the plans built for it, specialized or symbolic
a kernel's text                 ->  linked machine code (and behind that, the disk cache)
"""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from aakaar.engine.backends import Backend, Runnable, backend_for
from aakaar.engine.bounded import BoundedCache
from aakaar.engine.counters import counters
from aakaar.engine.pipeline import compile_graph, compile_kernel, to_primitives
from aakaar.engine.retention import Retention, retain
from aakaar.engine.settings import Options
from aakaar.engine.templates import Sizes, Template, sizes_of, structure_of
from aakaar.engine.trace import Trace
from aakaar.ir.kernel import Kernel
from aakaar.ir.ops import Op
from aakaar.ir.plan import Plan
from aakaar.runtime.bound import Function, Signature

CACHED_NODES = 200_000  # in each of the two caches of traces
ENTRY_WEIGHT = 100  # what an entry costs beyond its nodes
CACHED_KERNELS = 2048
PLANS_PER_STRUCTURE = 16


class Binding(NamedTuple):
    """A runnable, and which nodes of the trace it takes and gives."""

    runnable: Runnable
    inputs: list[int]
    scalars: list[int]
    retention: Retention


class _Variant(NamedTuple):
    sizes: Sizes
    template: Template
    plan: Plan
    functions: dict[str, Function]


_bindings: BoundedCache[Binding] = BoundedCache(CACHED_NODES)
_structures: BoundedCache[list[_Variant]] = BoundedCache(CACHED_NODES)
_functions: BoundedCache[Function] = BoundedCache(CACHED_KERNELS)


def forget_plans() -> None:
    _bindings.clear()
    _structures.clear()


def bind(trace: Trace, keep_all: bool, options: Options, threads: int) -> Binding:
    device = trace.nodes[0].device
    key = (trace.key, keep_all, options, threads, device)
    binding = _bindings.get(key)
    if binding is not None:
        return binding
    retention = retain(trace, keep_all)
    inputs, scalars = trace.numbers(Op.INPUT), trace.numbers(Op.SCALAR)
    runnable: Runnable
    if options.interpret and not device:
        from aakaar.runtime.reference import Interpretation

        graph = to_primitives(trace.graph(retention.outputs))
        runnable = Interpretation(
            graph, [(trace.nodes[n].dtype, trace.nodes[n].shape) for n in inputs]
        )
    else:
        backend = backend_for(device)
        variant, values = _variant_for(trace, retention, backend, options)
        floats = [trace.nodes[number].dtype.is_floating_point for number in scalars]
        signature = Signature(values, len(inputs), floats)
        runnable = backend.bind(variant.plan, variant.functions, signature, threads)
    binding = Binding(runnable, inputs, scalars, retention)
    return _bindings.put(key, binding, len(trace.nodes) + ENTRY_WEIGHT)


def _variant_for(
    trace: Trace, retention: Retention, backend: Backend, options: Options
) -> tuple[_Variant, dict[str, int]]:
    shapes = [node.shape for node in trace.nodes]
    structure = tuple((n.op, n.dtype, structure_of(n.shape), n.attribute) for n in trace.nodes)
    key = (structure, trace.edges, retention.outputs, retention.spare_inputs, options, backend)
    variants, sizes = _structures.get(key) or [], sizes_of(shapes)
    for variant in variants:
        if (values := variant.template.match(sizes)) is not None:
            return variant, values

    backend.prepare()
    template = Template([*(variant.sizes for variant in variants), sizes])
    graph = trace.graph(retention.outputs, template.shapes(shapes))
    plan = compile_graph(graph, retention.spare_inputs, template.guards, options).plan
    counters.plans_built += 1
    if os.environ.get("AAKAAR_DEBUG", "0") not in ("", "0"):
        print(f"aakaar: plan {counters.plans_built}\n{plan}\n", file=sys.stderr)
    kernels = {launch.name: launch.kernel for launch in plan.launches}
    variant = _Variant(
        sizes, template, plan, {name: _link(k, backend, options) for name, k in kernels.items()}
    )
    _structures.put(key, [*variants, variant][-PLANS_PER_STRUCTURE:], len(shapes) + ENTRY_WEIGHT)
    values = template.match(sizes)
    assert values is not None
    return variant, values


def _link(kernel: Kernel, backend: Backend, options: Options) -> Function:
    key = (str(kernel), backend)
    if (function := _functions.get(key)) is not None:
        return function
    program, source = compile_kernel(kernel, backend.generator, options)
    code, was_compiled = backend.load(source)
    counters.kernels_compiled += was_compiled
    return _functions.put(key, Function.of(program, code))
