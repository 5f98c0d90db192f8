"""Find the kernels that prepare frozen weights, whose results hold for as long as the weights do.

    %2 = kernel0(%0)                        %3 = kernel1(%1)            kept with input 1
    %3 = kernel1(%1) ; prepared      ->     %2 = kernel0(%0)
    %4 = kernel2(%2, %3)                    %4 = kernel2(%2, %3)

They go first, and a run skips them if it finds their results kept. Weights that are not frozen are
rearranged in every run, in the arena, just before their use.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import chain, count
from typing import NamedTuple

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import PREPARED, Node
from aakaar.ir.kernel import Role
from aakaar.ir.plan import Prepared
from aakaar.ir.sizes import hint, symbols
from aakaar.passes import freezing
from aakaar.passes.fusion.fuse import Group


class Prepacking(NamedTuple):
    groups: int  # how many of the first ones prepack
    results: dict[Node, Prepared]


class _Derivation(NamedTuple):
    sources: tuple[int, ...]  # the frozen inputs, in the order of their first use
    key: str  # which does not depend on their positions


def _is_fixed(group: Group) -> bool:
    """Whether its results depend on nothing but the buffers that it reads."""
    sizes = [buffer.size for buffer in group.kernel.buffers]
    sizes += [index for stage in group.kernel.stages for index in (stage.points, *stage.indices())]
    return not (group.call or group.scalars or any(map(symbols, sizes)))


def _reads(group: Group) -> list[Node]:
    return [*group.nodes(Role.INPUT), *group.bases.values()]


def _derived(function: Function, groups: Sequence[Group]) -> dict[Node, _Derivation]:
    """Each frozen input, and each temporary that is made from no other input."""
    inputs = (x for x in function.nodes if x.op is ops.INPUT and x.attribute in function.frozen)
    derived = {x: _Derivation((x.attribute,), "") for x in inputs}
    outputs = set(function.outputs)
    for group in groups:
        reads, made = _reads(group), group.nodes(Role.OUTPUT)
        if all(x in derived for x in reads) and outputs.isdisjoint(made) and _is_fixed(group):
            origins = [derived[x] for x in reads]
            sources = tuple(dict.fromkeys(chain.from_iterable(each.sources for each in origins)))
            places = dict(zip(sources, count()))
            wiring = [(each.key, [*map(places.get, each.sources)]) for each in origins]
            for number, node in enumerate(made):
                text = f"{group.kernel} {wiring} {number}"
                derived[node] = _Derivation(sources, hashlib.sha256(text.encode()).hexdigest())
    return derived


def _nbytes(node: Node) -> int:
    return hint(node.size) * node.dtype.itemsize


def prepack_first(function: Function, groups: Sequence[Group]) -> tuple[list[Group], Prepacking]:
    if not function.frozen:
        return list(groups), Prepacking(0, {})
    derived = _derived(function, groups)
    needed: set[Node] = set()  # by the groups that go first
    read: set[Node] = set()  # by the rest, and so kept if it is prepared
    first: list[Group] = []
    rest: list[Group] = []
    room = freezing.MOST_BYTES
    for group in reversed(groups):
        made = group.nodes(Role.OUTPUT)
        wanted = [
            x for x in made if x.attribute is PREPARED and x in derived and derived[x].sources
        ]
        sources = [x for x in _reads(group) if x in derived and x.op is not ops.INPUT]
        if wanted:
            room -= sum(_nbytes(x) for x in {*wanted, *sources} - needed if x in read)
        if not needed.isdisjoint(made) or (wanted and room >= 0):
            needed.update(sources)
            first.append(group)
        else:
            read.update(_reads(group))
            rest.append(group)
    results = {}
    for node in (x for group in first for x in group.nodes(Role.OUTPUT) if x in read):
        source, *others = derived[node].sources or sorted(function.frozen)[:1]  # any can hold it
        results[node] = Prepared(source, tuple(others), derived[node].key, _nbytes(node))
    return first[::-1] + rest[::-1], Prepacking(len(first), results)
