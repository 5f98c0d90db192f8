"""Find the kernels that only rearrange weights, whose results hold for as long as the weights do.

    %2 = kernel0(%0)                        %3 = kernel1(%1)            kept with input 1
    %3 = kernel1(%1) ; prepared      ->     %2 = kernel0(%0)
    %4 = kernel2(%2, %3)                    %4 = kernel2(%2, %3)

They go first, and a run skips them if it finds their results kept. Weights that the plan may
overwrite, as a training step does, are prepacked every time.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import PREPARED, Node
from aakaar.ir.kernel import Role
from aakaar.ir.plan import Prepared
from aakaar.ir.sizes import hint, symbols
from aakaar.passes.fusion.fuse import Group
from aakaar.rules.loops import LOOP

MOST_BYTES = 800 << 20  # that one plan keeps


class Prepacking(NamedTuple):
    steps: int  # how many of the first groups prepack
    results: dict[Node, Prepared]


NO_PREPACKING = Prepacking(0, {})


def _is_fixed(group: Group) -> bool:
    """Whether it is one step, whose results depend on nothing but the buffers that it reads."""
    if group.call and group.call.op is LOOP:
        return False
    sizes = [buffer.size for buffer in group.kernel.buffers]
    sizes += [index for stage in group.kernel.stages for index in (stage.points, *stage.indices())]
    return not (group.scalars or group.bases or any(map(symbols, sizes)))


def _derived(
    groups: Sequence[Group], outputs: Collection[Node], donated: Collection[int]
) -> dict[Node, Prepared]:
    """Each temporary that is made from one input alone, which the plan does not overwrite."""
    derived: dict[Node, Prepared] = {}

    def origin(node: Node) -> Prepared | None:
        if node.op is ops.INPUT and node.attribute not in donated:
            return Prepared(node.attribute, "", 0)
        return derived.get(node)

    for group in groups:
        origins, made = [*map(origin, group.nodes(Role.INPUT))], group.nodes(Role.OUTPUT)
        known = [each for each in origins if each is not None]
        if len(known) < len(origins) or len({each.source for each in known}) != 1:
            continue
        if _is_fixed(group) and not any(node in outputs for node in made):
            derivation = f"{group.kernel} {[each.key for each in known]}"
            for number, node in enumerate(made):
                key = hashlib.sha256(f"{derivation} {number}".encode()).hexdigest()
                nbytes = hint(node.size) * node.dtype.itemsize
                derived[node] = Prepared(known[0].source, key, nbytes)
    return derived


def prepack_first(function: Function, groups: Sequence[Group]) -> tuple[list[Group], Prepacking]:
    if not any(node.attribute is PREPARED for group in groups for node in group.buffers):
        return list(groups), NO_PREPACKING
    derived = _derived(groups, function.outputs, function.donated)
    needed: set[Node] = set()  # by the groups that go first
    read: set[Node] = set()  # by the rest, and so kept if it is prepared
    first: list[Group] = []
    rest: list[Group] = []
    room = MOST_BYTES
    for group in reversed(groups):
        made = group.nodes(Role.OUTPUT)
        wanted = [node for node in made if node in derived and node.attribute is PREPARED]
        sources = [node for node in group.nodes(Role.INPUT) if node in derived]
        if wanted:
            room -= sum(derived[x].nbytes for x in {*wanted, *sources} - needed if x in read)
        if not needed.isdisjoint(made) or (wanted and room >= 0):
            needed.update(sources)
            first.append(group)
        else:
            read.update(group.nodes(Role.INPUT), group.bases.values())
            rest.append(group)
    kept = (node for group in first for node in group.nodes(Role.OUTPUT) if node in read)
    return first[::-1] + rest[::-1], Prepacking(len(first), {node: derived[node] for node in kept})
