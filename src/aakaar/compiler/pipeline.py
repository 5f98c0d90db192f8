"""The compiler's table of contents."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from aakaar.compiler.settings import Options
from aakaar.ir.function import Function
from aakaar.ir.plan import Plan
from aakaar.ir.sizes import collecting_guards
from aakaar.ir.target import Target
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

Pass = Callable[[Function], Function]

OPTIMIZATIONS: list[Pass] = [
    simplify,
    cut_tangled_views,
    take_snapshots,
    give_memory,
]


def expansions(target: Target) -> list[Pass]:
    """The passes that leave only primitives."""
    return [differentiate, partial(keep_channels_last, target=target), decompose]


class Compilation(NamedTuple):
    optimized: Function
    groups: list[Group]
    plan: Plan


def run_passes(function: Function, passes: list[Pass], options: Options) -> Function:
    for rewrite in passes:
        before, function = function, rewrite(function)
        if options.verify and function is not before:
            from aakaar.ir import verify

            verify.verify_graph(function)
    return function


def to_primitives(function: Function, options: Options) -> Function:
    return run_passes(function, expansions(Target()), options)


@phase("passes")
def build_plan(function: Function, target: Target, options: Options) -> Compilation:
    if options.verify:
        from aakaar.ir import verify

        verify.verify_graph(function)
    with collecting_guards() as guards:
        function = run_passes(function, expansions(target) + OPTIMIZATIONS, options)
        groups = fuse(function, target.fusion_limits, merge=options.fuse)
        preparation = NO_PREPARATION
        if target.prepacks:
            groups, preparation = prepare_first(groups, function.outputs, function.donated)
        if not target.is_ordered:
            groups = put_in_order(groups, options.deterministic)
        plan = plan_memory(groups, function.outputs, function.donated, guards, preparation)
    if options.verify:
        verify.verify_graph(function, primitive=True)
        for group in groups:
            verify.verify_kernel(group.kernel)
        verify.verify_plan(plan)
    return Compilation(function, groups, plan)
