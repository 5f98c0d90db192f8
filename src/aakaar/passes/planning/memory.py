"""Give every buffer a location, and make the plan.

    %2 = kernel0(%0, %1)            launch kernel0(input0, input1, arena0)
    %3 = kernel1(%0, %2)     ->     launch kernel1(input0, arena0, output0)
    return %3                       output0 is in place of input0

A result may take over a temporary if its kernel is the last to read that, and reads it only where
it writes. That is in-place reuse, and it goes for a donated input too, after every check.
Other temporaries share the slots of an arena by liveness, or alias outputs that are not due yet.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.index import Index
from aakaar.ir.kernel import Action, Form, Kernel, Role
from aakaar.ir.plan import Area, Copy, Launch, Location, Output, OutputAlias, Plan, Step, may_fail
from aakaar.ir.sizes import hint
from aakaar.passes.fusion.fuse import Group
from aakaar.passes.planning.loops import embed_loop
from aakaar.passes.planning.prepacking import Prepacking
from aakaar.rules.launches import GRID
from aakaar.rules.loops import LOOP

ROOMIEST = 4  # a small temporary must not take a large slot, which the next large one would miss
WORTH_ALIASING = 1 << 16  # bytes


class LiveRange(NamedTuple):
    """The first and the last kernel to use a piece of memory."""

    first: int
    last: int


Liveness = dict[Node, LiveRange]  # in the order of their first use


def _nbytes(node: Node) -> Index:
    return node.size * node.dtype.itemsize


def _reads(group: Group) -> list[Node]:
    return [*group.nodes(Role.INPUT), *group.bases.values()]


def _check(group: Group) -> int | None:
    labelled = group.call.operands[-1:] if group.call else group.nodes(Role.OUTPUT)
    label = GRID if group.call else ops.CHECK
    return next((n.attribute for n in labelled if n.op is label), None)


def plan_memory(
    function: Function,
    groups: Sequence[Group],
    prepacking: Prepacking,
    turns: Mapping[Node, Plan],
    is_turn: bool,
    in_pairs: bool = False,
) -> Plan:
    """`turns` has the plan of one turn of each loop. `is_turn` says that this is to be one.

    With `in_pairs`, and in a turn, an input is donated only to the output at its own position.
    """
    outputs, final = function.outputs, {*function.outputs, *prepacking.results}
    failing = {loop for loop, turn in turns.items() if any(map(may_fail, turn.steps))}
    checks = [n for n, x in enumerate(groups) if _check(x) is not None or x.call in failing]
    last_check = max(checks, default=-1)

    def may_donate(position: int, result: Node, time: int) -> bool:
        if position not in function.donated:
            return False
        is_due = result is outputs[position] if is_turn or in_pairs else result in final
        # A turn overwrites only its loop's own results, which a failed check discards.
        return is_due and (is_turn or time > last_check)

    reusers = _reuse_in_place(groups, final, may_donate)
    donors = {new: old.attribute for old, new in reusers.items() if old.op is ops.INPUT}
    locations = {node: Location(Area.OUTPUT, number) for number, node in enumerate(outputs)}
    locations |= {node: Location(Area.PREPARED, n) for n, node in enumerate(prepacking.results)}
    live = _liveness(groups, reusers)
    temporaries = {node: span for node, span in live.items() if node not in locations}
    fresh = {x: live[x] for x in outputs if x in live and x not in donors}
    aliased = {} if is_turn else _alias_outputs(temporaries, fresh)
    arena = _place_temporaries(temporaries, aliased, locations)
    names: dict[str, str] = {}

    def locate(node: Node) -> Location:
        if node.op is ops.INPUT:
            return Location(Area.INPUT, node.attribute)
        return locations[reusers.get(node, node)]

    def name(kernel: Kernel) -> str:
        return names.setdefault(str(kernel), f"{kernel.form.value}{len(names)}")

    steps: list[Step] = []
    prepacking_steps = 0
    for time, group in enumerate(groups):
        if time == prepacking.groups:
            prepacking_steps = len(steps)
        for result, base in group.bases.items():
            if reusers.get(base) is not reusers.get(result, result):
                steps.append(Copy(locate(base), locate(result), _nbytes(result)))
        if (call := group.call) and call.op is LOOP:
            steps += embed_loop(group, turns[call], len(function.scalars), locate, name, arena)
            continue
        local = group.nodes(Role.LOCAL)
        buffers = tuple(locate(node) for node in group.buffers if node not in local)
        scalars = tuple(node.attribute for node in group.scalars)
        steps.append(Launch(name(group.kernel), group.kernel, buffers, scalars, _check(group)))
    results = tuple(Output(_nbytes(node), donors.get(node)) for node in outputs)
    prepared = tuple(prepacking.results.values())
    aliases = tuple(OutputAlias(locate(x).number, locate(y).number) for x, y in aliased.items())
    return Plan((), tuple(arena), results, tuple(steps), prepared, prepacking_steps, aliases)


def _reuse_in_place(
    groups: Sequence[Group], final: set[Node], may_donate: Callable[[int, Node, int], bool]
) -> dict[Node, Node]:
    """For each buffer that is overwritten in place, the last node to live in its memory."""
    last_read = {node: time for time, group in enumerate(groups) for node in _reads(group)}
    reusers: dict[Node, Node] = {}
    for time, group in reversed(list(enumerate(groups))):
        members = group.members or (group,)  # which run in no order, so only a sole reader counts
        readers = Counter(node for member in members for node in set(_reads(member)))
        for member, result in ((x, y) for x in members for y in x.nodes(Role.OUTPUT)):
            last = reusers.get(result, result)
            for old in _may_lie_under(member, result):
                is_input = old.op is ops.INPUT
                free = may_donate(old.attribute, last, time) if is_input else old not in final
                if free and last_read[old] == time and readers[old] == 1 and old not in reusers:
                    reusers[old] = last
                    break
    return reusers


def _may_lie_under(group: Group, result: Node) -> list[Node]:
    base = group.bases.get(result)
    if group.call and group.call.op is LOOP:
        return []  # it may lead back to an input, and a GPU's copies go on after a failed check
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


def _liveness(groups: Sequence[Group], reusers: dict[Node, Node]) -> Liveness:
    live: Liveness = {}
    for time, group in enumerate(groups):
        for node in (reusers.get(x, x) for x in (*_reads(group), *group.nodes(Role.OUTPUT))):
            if node.op is not ops.INPUT:
                live[node] = LiveRange(live[node].first if node in live else time, time)
    return live


def _busiest_time(live: Liveness) -> int:
    changes: Counter[int] = Counter()
    for node, span in live.items():
        changes[span.first] += (nbytes := hint(_nbytes(node)))
        changes[span.last + 1] -= nbytes
    times = sorted(changes)
    totals = itertools.accumulate(changes[time] for time in times)
    return max(zip(times, totals, strict=True), key=lambda pair: pair[1], default=(0, 0))[0]


def _alias_outputs(temporaries: Liveness, outputs: Liveness) -> dict[Node, Node]:
    """For temporaries of the busiest time, the outputs that have room and are due only later.

    A training step's gradients are written last, so its activations can use their memory.
    """
    large = {x: span for x, span in temporaries.items() if hint(_nbytes(x)) >= WORTH_ALIASING}
    peak = _busiest_time(large)
    living = [node for node, span in large.items() if span.first <= peak <= span.last]
    living.sort(key=lambda node: -large[node].last)
    dead: dict[int, list[Node]] = defaultdict(list)  # by their size
    aliased = {}
    for output in sorted(outputs, key=lambda node: outputs[node].first):
        while living and large[living[-1]].last < outputs[output].first:
            dead[hint(_nbytes(living[-1]))].append(living.pop())
        room = hint(_nbytes(output))
        for size in sorted(dead, reverse=True) if room >= WORTH_ALIASING else ():
            while dead[size] and size <= room:
                aliased[dead[size].pop()] = output
                room -= size
    return aliased


def _place_temporaries(
    live: Liveness, aliased: Collection[Node], locations: dict[Node, Location]
) -> list[tuple[Index, ...]]:
    """Add arena locations to `locations`, and return the sizes that each slot must hold."""
    slots: list[list[Index]] = []
    vacant: dict[int, list[int]] = defaultdict(list)  # by their size
    occupied: list[tuple[int, int]] = []  # a heap of slots, by their tenants' last times
    for node, span in live.items():
        if node in aliased:  # it has a slot to itself
            locations[node] = Location(Area.ARENA, len(slots))
            slots.append([_nbytes(node)])
            continue
        while occupied and occupied[0][0] < span.first:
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
        heapq.heappush(occupied, (span.last, slot))
    return list(map(tuple, slots))
