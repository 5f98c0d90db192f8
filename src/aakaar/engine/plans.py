"""Find or build what runs a trace. Three caches stand between a trace and LLVM:

the exact trace                 ->  a binding, ready to run
its structure, without sizes    ->  the plans built for it, specialized or symbolic
a kernel's text                 ->  linked machine code (and behind that, the disk cache)
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from aakaar.codegen.cpu.target import Target, describe
from aakaar.engine.bounded import BoundedCache
from aakaar.engine.counters import counters
from aakaar.engine.pipeline import compile_graph, compile_kernel, to_primitives
from aakaar.engine.retention import Retention, retain
from aakaar.engine.settings import Options
from aakaar.engine.templates import Sizes, Template, sizes_of, structure_of
from aakaar.engine.trace import Trace
from aakaar.ir.dtypes import Number
from aakaar.ir.kernel import Kernel
from aakaar.ir.ops import Op
from aakaar.ir.plan import Plan
from aakaar.runtime.buffers import Buffer
from aakaar.runtime.cpu import code, toolchain
from aakaar.runtime.cpu.executable import Executable, Function

CACHED_NODES = 200_000  # in each of the two caches of traces
ENTRY_WEIGHT = 100  # what an entry costs beyond its nodes
CACHED_KERNELS = 2048
PLANS_PER_STRUCTURE = 16


class Runnable(Protocol):
    kernel_count: int
    bytes_moved: int

    def allocate(self, inputs: Sequence[Buffer]) -> list[Buffer]: ...

    def run(
        self, buffers: Sequence[Buffer], scalars: Sequence[Number], outcome: list[int]
    ) -> None: ...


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


@functools.cache
def host_target() -> Target:
    return describe(*toolchain.host())


def bind(trace: Trace, keep_all: bool, options: Options, threads: int) -> Binding:
    key = (trace.key, keep_all, options, threads)
    binding = _bindings.get(key)
    if binding is not None:
        return binding
    retention = retain(trace, keep_all)
    inputs, scalars = trace.numbers(Op.INPUT), trace.numbers(Op.SCALAR)
    runnable: Runnable
    if options.interpret:
        from aakaar.runtime.reference import Interpretation

        graph = to_primitives(trace.graph(retention.outputs))
        runnable = Interpretation(
            graph, [(trace.nodes[n].dtype, trace.nodes[n].shape) for n in inputs]
        )
    else:
        variant, values = _variant_for(trace, retention, options)
        floats = [trace.nodes[number].dtype.is_floating_point for number in scalars]
        runnable = Executable(variant.plan, variant.functions, values, len(inputs), floats, threads)
    binding = Binding(runnable, inputs, scalars, retention)
    return _bindings.put(key, binding, len(trace.nodes) + ENTRY_WEIGHT)


def _variant_for(
    trace: Trace, retention: Retention, options: Options
) -> tuple[_Variant, dict[str, int]]:
    shapes = [node.shape for node in trace.nodes]
    structure = tuple((n.op, n.dtype, structure_of(n.shape), n.attribute) for n in trace.nodes)
    key = (structure, trace.edges, retention.outputs, retention.spare_inputs, options)
    variants, sizes = _structures.get(key) or [], sizes_of(shapes)
    for variant in variants:
        if (values := variant.template.match(sizes)) is not None:
            return variant, values

    template = Template([*(variant.sizes for variant in variants), sizes])
    graph = trace.graph(retention.outputs, template.shapes(shapes))
    plan = compile_graph(graph, retention.spare_inputs, template.guards, options).plan
    counters.plans_built += 1
    if os.environ.get("AAKAAR_DEBUG", "0") not in ("", "0"):
        print(f"aakaar: plan {counters.plans_built}\n{plan}\n", file=sys.stderr)
    kernels = {launch.name: launch.kernel for launch in plan.launches}
    variant = _Variant(
        sizes, template, plan, {name: link(k, options) for name, k in kernels.items()}
    )
    _structures.put(key, [*variants, variant][-PLANS_PER_STRUCTURE:], len(shapes) + ENTRY_WEIGHT)
    values = template.match(sizes)
    assert values is not None
    return variant, values


def link(kernel: Kernel, options: Options) -> Function:
    text = str(kernel)
    if (function := _functions.get(text)) is not None:
        return function
    program, source = compile_kernel(kernel, host_target(), options)
    object_code, was_compiled = code.fetch(source)
    counters.kernels_compiled += was_compiled
    symbols = tuple(symbol.name for symbol in program.symbols)
    library = toolchain.Library(object_code, ["kernel"])
    return _functions.put(text, Function(library, symbols, program.tasks, program.scratch_bytes))
