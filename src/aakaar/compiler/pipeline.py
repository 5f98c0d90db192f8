"""The compiler's table of contents."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from aakaar.compiler.backends import Generator
from aakaar.compiler.settings import Options
from aakaar.ir.graph import Graph
from aakaar.ir.index import Index
from aakaar.ir.kernel import Kernel
from aakaar.ir.loops import Program
from aakaar.ir.plan import Plan
from aakaar.passes.autodiff import differentiate
from aakaar.passes.channels import keep_channels_last
from aakaar.passes.copies import cut_tangled_views, give_memory, take_snapshots
from aakaar.passes.decompose import decompose
from aakaar.passes.determinism import put_in_order
from aakaar.passes.fusion.fuse import Group, fuse
from aakaar.passes.planning.memory import plan_memory
from aakaar.passes.planning.prepacking import NO_PREPARATION, prepare_first
from aakaar.passes.simplify import simplify
from aakaar.runtime.timeline import phase


class Compilation(NamedTuple):
    optimized: Graph
    groups: list[Group]
    plan: Plan


def to_primitives(graph: Graph, for_cpu: bool = False) -> Graph:
    return decompose(keep_channels_last(differentiate(graph), for_cpu))


@phase("passes")
def compile_graph(
    graph: Graph,
    donated: Collection[int],
    guards: Sequence[Index],
    options: Options,
    for_cpu: bool,
) -> Compilation:
    """From a captured graph to a plan. `guards` is the list that the graph's symbols add to."""
    primitive = to_primitives(graph, for_cpu)
    optimized = give_memory(take_snapshots(cut_tangled_views(simplify(primitive))))
    groups = fuse(optimized, merge=options.fuse)
    spare = () if options.check_nan else donated  # a rehearsal must overwrite nothing
    preparation = NO_PREPARATION
    if for_cpu:
        groups, preparation = prepare_first(groups, optimized.outputs, spare)
    else:
        groups = put_in_order(groups, options.deterministic)
    plan = plan_memory(groups, optimized.outputs, spare, guards, preparation)
    if options.verify:
        from aakaar.ir import verify

        verify.verify_graph(graph)
        verify.verify_graph(primitive, primitive=True)
        verify.verify_graph(optimized, primitive=True)
        for group in groups:
            verify.verify_kernel(group.kernel)
        verify.verify_plan(plan)
    return Compilation(optimized, groups, plan)


@phase("lowering")
def compile_kernel(kernel: Kernel, generator: Generator, options: Options) -> tuple[Program, str]:
    """From one kernel of a plan to its loops and their source text."""
    program = generator.lower(kernel)
    if options.verify:
        from aakaar.ir import verify

        verify.verify_program(program)
    return program, generator.emit(program)
