"""Give every buffer a location, and make the plan.

    %2 = kernel0(%0, %1)            launch kernel0(input0, input1, arena0)
    %3 = kernel1(%0, %2)     ->     launch kernel1(input0, arena0, output0)
    return %3                       output0 is in place of input0

A result may take over a temporary if its kernel is the last to read that, and reads it only where
it writes. The same goes for an input that nothing outside the graph can reach, after every check.
Other temporaries share the slots of an arena, or lodge in outputs that are not due yet.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from aakaar.ir import ops
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.kernel import Action, Form, Role
from aakaar.ir.plan import Area, Copy, Launch, Location, Lodging, Output, Plan
from aakaar.ir.sizes import hint
from aakaar.passes.fusion.fuse import Group
from aakaar.passes.planning.prepacking import NO_PREPARATION, Preparation
from aakaar.rules.launches import GRID

ROOMIEST = 4  # a small temporary must not take a large slot, which the next large one would miss
WORTH_LODGING = 1 << 16  # bytes


class Life(NamedTuple):
    """The first and the last kernel to use a piece of memory."""

    first: int
    last: int


Lives = dict[Node, Life]  # in the order of their first use


def _nbytes(node: Node) -> Index:
    return node.size * node.dtype.itemsize


def _reads(group: Group) -> list[Node]:
    return [*group.nodes(Role.INPUT), *group.bases.values()]


def _check(group: Group) -> int | None:
    labelled = group.call.operands[-1:] if group.call else group.nodes(Role.OUTPUT)
    label = GRID if group.call else ops.CHECK
    return next((n.attribute for n in labelled if n.op is label), None)


def plan_memory(
    groups: Sequence[Group],
    outputs: Sequence[Node],
    donated: Collection[int],
    guards: Sequence[Index],
    preparation: Preparation = NO_PREPARATION,
) -> Plan:
    heirs = _find_heirs(groups, {*outputs, *preparation.results}, donated)
    locations = {node: Location(Area.OUTPUT, number) for number, node in enumerate(outputs)}
    locations |= {node: Location(Area.PREPARED, n) for n, node in enumerate(preparation.results)}
    lives = _lives(groups, heirs)
    taken = {heir for node, heir in heirs.items() if node.op is ops.INPUT}
    temporaries = {node: life for node, life in lives.items() if node not in locations}
    hosts = _find_hosts(
        temporaries, {x: lives[x] for x in outputs if x in lives and x not in taken}
    )
    arena = _place_temporaries(temporaries, hosts, locations)
    lodgings = tuple(Lodging(locations[x].number, locations[y].number) for x, y in hosts.items())

    def locate(node: Node) -> Location:
        if node.op is ops.INPUT:
            return Location(Area.INPUT, node.attribute)
        return locations[heirs.get(node, node)]

    steps: list[Launch | Copy] = []
    names: dict[str, str] = {}
    for group in groups:
        for result, base in group.bases.items():
            if heirs.get(base) is not heirs.get(result, result):
                steps.append(Copy(locate(base), locate(result), _nbytes(result)))
        name = names.setdefault(str(group.kernel), f"{group.kernel.form.value}{len(names)}")
        local = group.nodes(Role.LOCAL)
        buffers = tuple(locate(node) for node in group.buffers if node not in local)
        scalars = tuple(node.attribute for node in group.scalars)
        steps.append(Launch(name, group.kernel, buffers, scalars, _check(group)))
    reused = {heir: node.attribute for node, heir in heirs.items() if node.op is ops.INPUT}
    results = tuple(Output(_nbytes(node), reused.get(node)) for node in outputs)
    prepared = tuple(preparation.results.values())
    return Plan(tuple(guards), arena, results, tuple(steps), prepared, preparation.steps, lodgings)


def _find_heirs(
    groups: Sequence[Group], final: set[Node], donated: Collection[int]
) -> dict[Node, Node]:
    """For each buffer that is overwritten in place, the last node to live in its memory."""
    last_read = {node: time for time, group in enumerate(groups) for node in _reads(group)}
    checks = [time for time, group in enumerate(groups) if _check(group) is not None]
    last_check = max(checks, default=-1)
    heirs: dict[Node, Node] = {}
    for time, group in reversed(list(enumerate(groups))):
        for result in group.nodes(Role.OUTPUT):
            heir = heirs.get(result, result)
            for old in _may_lie_under(group, result):
                if old.op is ops.INPUT:
                    free = old.attribute in donated and time > last_check and heir in final
                else:
                    free = old not in final
                if free and last_read[old] == time and old not in heirs:
                    heirs[old] = heir
                    break
    return heirs


def _may_lie_under(group: Group, result: Node) -> list[Node]:
    base = group.bases.get(result)
    if group.kernel.form is Form.CUSTOM:  # it may read its inputs anywhere
        return [base] if base and base not in group.nodes(Role.INPUT) else []
    return [base] if base else _read_where_written(group, result)


def _read_where_written(group: Group, result: Node) -> list[Node]:
    """What the kernel reads only at the element of `result` that it is making, inputs first."""
    kernel = group.kernel
    number = group.buffers.index(result)
    [maker] = (stage for stage in kernel.stages if number in stage.outputs)
    in_passes = kernel.form is Form.ROWS  # so another stage may read after the maker has written
    if maker.action is not Action.MAP or (in_passes and not maker.extents):
        return []
    moved = {
        group.buffers[load.buffer]
        for stage in kernel.stages
        for load in stage.loads()
        if stage.action is not Action.MAP
        or load.offset != stage.offset
        or (in_passes and stage is not maker)
    }
    alike = (n for n in group.nodes(Role.INPUT) if (n.size, n.dtype) == (result.size, result.dtype))
    return sorted(
        (node for node in alike if node not in moved), key=lambda n: n.op is not ops.INPUT
    )


def _lives(groups: Sequence[Group], heirs: dict[Node, Node]) -> Lives:
    lives: Lives = {}
    for time, group in enumerate(groups):
        for node in (heirs.get(x, x) for x in (*_reads(group), *group.nodes(Role.OUTPUT))):
            if node.op is not ops.INPUT:
                lives[node] = Life(lives[node].first if node in lives else time, time)
    return lives


def _busiest_time(lives: Lives) -> int:
    changes: Counter[int] = Counter()
    for node, life in lives.items():
        changes[life.first] += (nbytes := hint(_nbytes(node)))
        changes[life.last + 1] -= nbytes
    times = sorted(changes)
    totals = itertools.accumulate(changes[time] for time in times)
    return max(zip(times, totals, strict=True), key=lambda pair: pair[1], default=(0, 0))[0]


def _find_hosts(temporaries: Lives, outputs: Lives) -> dict[Node, Node]:
    """For temporaries of the busiest time, the outputs that have room and are due only later.

    A training step's gradients are written last, so its activations can use their memory.
    """
    large = {x: life for x, life in temporaries.items() if hint(_nbytes(x)) >= WORTH_LODGING}
    peak = _busiest_time(large)
    living = [node for node, life in large.items() if life.first <= peak <= life.last]
    living.sort(key=lambda node: -large[node].last)
    dead: dict[int, list[Node]] = defaultdict(list)  # by their size
    hosts = {}
    for output in sorted(outputs, key=lambda node: outputs[node].first):
        while living and large[living[-1]].last < outputs[output].first:
            dead[hint(_nbytes(living[-1]))].append(living.pop())
        room = hint(_nbytes(output))
        for size in sorted(dead, reverse=True) if room >= WORTH_LODGING else ():
            while dead[size] and size <= room:
                hosts[dead[size].pop()] = output
                room -= size
    return hosts


def _place_temporaries(
    lives: Lives, lodgers: Collection[Node], locations: dict[Node, Location]
) -> tuple[tuple[Index, ...], ...]:
    """Add arena locations to `locations`, and return the sizes that each slot must hold."""
    slots: list[list[Index]] = []
    vacant: dict[int, list[int]] = defaultdict(list)  # by their size
    occupied: list[tuple[int, int]] = []  # a heap of slots, by their tenants' last times
    for node, life in lives.items():
        if node in lodgers:  # it has a slot to itself
            locations[node] = Location(Area.ARENA, len(slots))
            slots.append([_nbytes(node)])
            continue
        while occupied and occupied[0][0] < life.first:
            slot = heapq.heappop(occupied)[1]
            vacant[max(map(hint, slots[slot]))].append(slot)
        need = _nbytes(node)
        wanted = hint(need)
        fitting = [room for room, free in vacant.items() if free and room <= ROOMIEST * wanted]
        if fitting:
            slot = vacant[min(fitting, key=lambda room: abs(room - wanted))].pop()
        else:
            slot = len(slots)
            slots.append([])
        if need not in slots[slot]:
            slots[slot].append(need)
        locations[node] = Location(Area.ARENA, slot)
        heapq.heappush(occupied, (life.last, slot))
    return tuple(map(tuple, slots))
