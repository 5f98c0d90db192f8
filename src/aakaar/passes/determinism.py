"""Fix the order of what a GPU would otherwise do in whichever order is quickest.

    scatter for row < 1000, i0 < 8:             scatter for row < 8, i0 < 1000, in order:
      t0 = b0[8*row + i0]                ->       t0 = b0[8*i0 + row]
      b1[50*row + t0] += 1                        b1[50*i0 + t0] += 1

In an ordered scatter, points of different columns never write to the same element, and the rows
take effect one after another, as on a CPU. An ordered sum has the same bits whatever it
is fused with and whichever plan serves its size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from aakaar.ir import index as ix
from aakaar.ir.index import Index
from aakaar.ir.kernel import REDUCTIONS, ROW, Action, Kernel, Stage, inputs_of, loop_name, term_name
from aakaar.ir.sizes import hint
from aakaar.passes.fusion.fuse import Group
from aakaar.passes.fusion.regrid import split_at_divisions

NARROWEST_ATOMIC = 4  # bytes. A narrower type has no atomic add, so it is always added in order


def put_in_order(groups: Sequence[Group], deterministic: bool) -> list[Group]:
    distinct = {id(group.kernel): group.kernel for group in groups}
    ordered = {key: _ordered(kernel, deterministic) for key, kernel in distinct.items()}
    return [group._replace(kernel=ordered[id(group.kernel)]) for group in groups]


def _ordered(kernel: Kernel, deterministic: bool) -> Kernel:
    def rule(stage: Stage) -> Stage:
        if stage.action is Action.SCATTER:
            if stage.combiner is None:
                return _ordered_scatter(stage) if deterministic else stage
            rounds = deterministic and stage.dtype.is_floating_point
            if rounds or stage.dtype.itemsize < NARROWEST_ATOMIC:
                return _ordered_scatter(stage)
        if deterministic and stage.action in (*REDUCTIONS, Action.SCAN) and stage.combiner:
            return stage._replace(ordered=any(x.is_floating_point for x in stage.combiner.dtypes))
        return stage

    return kernel._replace(stages=tuple(map(rule, kernel.stages)))


def _ordered_scatter(stage: Stage) -> Stage:
    grid, first, second = (stage.rows, *stage.extents), loop_name(0), loop_name(1)
    renamed = {ROW: ix.counter(first, grid[0]), first: ix.counter(second, grid[1])}
    nest = split_at_divisions(stage.reindexed(renamed, 1, *grid))
    extents = {loop_name(depth): extent for depth, extent in enumerate(nest.extents)}

    loops = {name: {name} for name in extents}  # that each loop and term varies with
    for number, term in enumerate(nest.terms):
        loops[term_name(number)] = {loop for name in inputs_of(term) for loop in loops[name]}
    apart = _loops_that_stay_apart(nest.offset, loops)
    if nest.combiner is None and loops[term_name(nest.results[0])] <= apart:
        return stage  # writes that meet have the same value

    values: dict[str, Index] = {}
    sizes = []
    for name, own in ((ROW, extents.keys() - apart), (first, apart)):
        merged = {loop: extent for loop, extent in extents.items() if loop in own}
        sizes.append(ix.product(merged.values()))
        position = ix.unflatten(ix.counter(name, sizes[-1]), list(merged.values()))
        values.update(zip(merged, position, strict=True))
    return nest.reindexed(values, *sizes)._replace(ordered=True)


def _loops_that_stay_apart(offset: Index, loops: dict[str, set[str]]) -> set[str]:
    """The loops that can be read back from the offset, as digits can from a number."""
    steps: dict[ix.Atom, Index] = defaultdict(int)
    for monomial, coefficient in ix.terms(offset).items():
        for atom in monomial:
            if any(loops[name] for name in atom.variables):
                steps[atom] += ix.polynomial({tuple(a for a in monomial if a != atom): coefficient})
    reach: Index = 0
    for atom in sorted(steps, key=lambda atom: abs(hint(steps[atom]))):
        step = steps[atom] if hint(steps[atom]) > 0 else -steps[atom]
        if not ix.provably_at_most(reach + 1, step):
            return set()
        reach += step * (atom.high - atom.low)
    return {atom.text for atom in steps if loops.get(atom.text) == {atom.text}}
