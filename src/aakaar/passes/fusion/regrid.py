"""Rewrite a stage's loops without changing the order in which it visits its points.

Each function takes a stage that has not been given rows yet.
"""

from __future__ import annotations

from aakaar.ir import index as ix
from aakaar.ir.index import Index
from aakaar.ir.kernel import ROW, Stage, loop_name


def _counters(extents: tuple[Index, ...]) -> list[Index]:
    return [ix.counter(loop_name(depth), extent) for depth, extent in enumerate(extents)]


def _named(position: list[Index]) -> dict[str, Index]:
    return {loop_name(depth): value for depth, value in enumerate(position)}


def split_at_divisions(stage: Stage) -> Stage:
    """Split a loop that a reshape divides, so that `i // 4` and `i % 4` become two loops."""
    while found := _divided_loop(stage):
        depth, outer, inner = found
        extents = (*stage.extents[:depth], outer, inner, *stage.extents[depth + 1 :])
        position = _counters(extents)
        position[depth : depth + 2] = [position[depth] * inner + position[depth + 1]]
        stage = stage.reindexed(_named(position), 1, *extents)
    return stage


def _divided_loop(stage: Stage) -> tuple[int, Index, Index] | None:
    counters = _counters(stage.free_extents)
    for index in stage.indices():
        for atom in ix.atoms(index):
            if isinstance(atom, ix.Division) and atom.dividend in counters:
                depth = counters.index(atom.dividend)
                outer = ix.exact_quotient(stage.extents[depth], atom.divisor)
                if outer is not None and outer != 1:
                    return depth, outer, atom.divisor
    return None


def row_counts(stage: Stage) -> list[Index]:
    """The numbers of rows that the stage can be cut into, fewest first."""
    free = stage.free_extents
    return [ix.product(free[:depth]) for depth in range(len(free) + 1)]


def as_rows(stage: Stage, rows: Index) -> Stage:
    """Merge the outer loops into `row`."""
    depth = row_counts(stage).index(rows)
    outer, inner = stage.extents[:depth], stage.extents[depth:]
    position = [*ix.unflatten(ix.counter(ROW, rows), outer), *_counters(inner)]
    return stage.reindexed(_named(position), rows, *inner)


def _run_start(stage: Stage) -> int:
    """The first of the innermost free loops that every index steps through as if they were one."""
    depth = max(len(stage.free_extents) - 1, 0)
    while depth > 0:
        for index in stage.indices():
            outer, inner = (stage.stride(index, loop_name(d)) for d in (depth - 1, depth))
            if outer is None or inner is None or outer != inner * stage.extents[depth]:
                return depth
        depth -= 1
    return depth


def run_length(stage: Stage) -> Index:
    """The length of the longest single loop that the inner free loops can become."""
    return ix.product(stage.free_extents[_run_start(stage) :])


def as_runs(stage: Stage, width: Index) -> Stage:
    """Leave one free loop, i0, of a `width` that divides the run length, and the axis as i1."""
    free, start = stage.free_extents, _run_start(stage)
    pieces = ix.exact_quotient(ix.product(free[start:]), width)
    assert pieces is not None
    outer = (*free[:start], pieces)
    extents = (width, *stage.extents[len(free) :])
    *position, piece = ix.unflatten(ix.counter(ROW, ix.product(outer)), outer)
    column, *axis = _counters(extents)
    if free:
        position += [0] * (len(free) - start - 1)
        position.append(piece * width + column)
    return stage.reindexed(_named(position + axis), ix.product(outer), *extents)
