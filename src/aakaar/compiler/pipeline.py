"""The compiler's table of contents."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from aakaar.compiler.collector import collector_paused
from aakaar.compiler.settings import Options
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.plan import Plan
from aakaar.ir.sizes import collecting_guards
from aakaar.ir.target import Target
from aakaar.passes.attention import prepare_attention
from aakaar.passes.autodiff import differentiate
from aakaar.passes.biases import store_biases_by_head
from aakaar.passes.channels import keep_channels_last
from aakaar.passes.concatenation import concatenate_in_place
from aakaar.passes.copies import cut_tangled_views, give_memory, take_snapshots
from aakaar.passes.decompose import decompose
from aakaar.passes.determinism import put_in_order
from aakaar.passes.freezing import hoist_frozen, pack_frozen, prepared_once
from aakaar.passes.fusion.fuse import Group, fuse
from aakaar.passes.fusion.horizontal import fuse_horizontally
from aakaar.passes.loops import hoist_invariants, loops_in, one_turn, prune_loops
from aakaar.passes.planning.memory import plan_memory
from aakaar.passes.planning.prepacking import prepack_first
from aakaar.passes.products import prepare_products
from aakaar.passes.simplify import simplify
from aakaar.runtime.timeline import phase

Pass = Callable[[Function], Function]

OPTIMIZATIONS: list[Pass] = [
    prune_loops,
    simplify,
    store_biases_by_head,
    pack_frozen,
    hoist_frozen,
    cut_tangled_views,
    take_snapshots,
    give_memory,
]


def expansions(target: Target) -> list[Pass]:
    """The passes that leave only primitives."""
    return [
        differentiate,
        partial(keep_channels_last, target=target),
        partial(concatenate_in_place, target=target),
        partial(prepare_attention, target=target),
        partial(decompose, order=target.reduction_order),
    ]


class Compilation(NamedTuple):
    optimized: Function
    groups: list[Group]
    turns: dict[Node, Compilation]  # one turn of each loop
    plan: Plan


def _compile(function: Function, target: Target, options: Options, is_turn: bool) -> Compilation:
    for_target = partial(prepare_products, target=target, deterministic=options.deterministic)
    passes: list[Pass] = [*expansions(target), partial(hoist_invariants, target=target), for_target]
    function = run_passes(function, [*passes, *OPTIMIZATIONS], options)
    groups = fuse(function, target.fusion_limits, options.fuse, prepared_once(function))
    groups, prepacking = prepack_first(function, groups)
    if not target.is_ordered:
        groups = put_in_order(groups, options.deterministic)
    if target.footprint and options.fuse:
        groups = fuse_horizontally(function, groups, target.footprint)
    turns = {x: _compile(one_turn(x, function), target, options, True) for x in loops_in(function)}
    plans = {x: turns[x].plan for x in turns}
    plan = plan_memory(function, groups, prepacking, plans, is_turn, options.donates_in_pairs)
    return Compilation(function, groups, turns, plan)


@phase("passes")
@collector_paused()
def build_plan(function: Function, target: Target, options: Options) -> Compilation:
    _verify_graph(function, options)
    if function.frozen and not target.prepacks:
        function = function.freezing(())
    with collecting_guards() as guards:
        compilation = _compile(function, target, options, is_turn=False)
    plan = compilation.plan._replace(guards=tuple(guards))
    if options.verify:
        _verify(compilation, plan)
    return compilation._replace(plan=plan)


def to_primitives(function: Function, options: Options) -> Function:
    return run_passes(function, expansions(Target()), options)


def run_passes(function: Function, passes: list[Pass], options: Options) -> Function:
    for rewrite in passes:
        before, function = function, rewrite(function)
        if function is not before:
            _verify_graph(function, options)
    return function


def _verify_graph(function: Function, options: Options) -> None:
    if options.verify:
        from aakaar.ir import verify

        verify.verify_graph(function)


def _verify(compilation: Compilation, plan: Plan | None = None) -> None:
    """A turn's plan is verified as a part of the whole."""
    from aakaar.ir import verify

    verify.verify_graph(compilation.optimized, primitive=True)
    for group in compilation.groups:
        verify.verify_kernel(group.kernel)
    for turn in compilation.turns.values():
        _verify(turn)
    if plan:
        verify.verify_plan(plan)
