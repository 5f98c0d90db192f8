"""Give every buffer a location, and make the plan.

    %2 = kernel0(%0, %1)            launch kernel0(input0, input1, arena0)
    %3 = kernel1(%0, %2)     ->     launch kernel1(input0, arena0, output0)
    return %3                       output0 is in place of input0

A result may take over a temporary if its kernel is the last to read that, and reads it only where
it writes. That is in-place reuse, and it goes for a donated input too, after every check.
Other temporaries share the slots of an arena by liveness, or alias outputs that are not due yet.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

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

T = TypeVar("T")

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
    locations |= {x: Location(Area.INPUT, x.attribute) for x in function.nodes if x.op is ops.INPUT}
    names: dict[str, str] = {}

    def locate(node: Node) -> Location:
        return locations[node if node.op is ops.INPUT else reusers.get(node, node)]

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
        local = set(group.nodes(Role.LOCAL))
        buffers = tuple([locate(node) for node in group.buffers if node not in local])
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
    candidates: dict[str, dict[int, list[int]]] = {}  # by a kernel's text

    def may_lie_under(group: Group) -> Iterator[tuple[Node, list[Node]]]:
        """Each result, and the buffers that it could overwrite, inputs first."""
        if group.call and group.call.op is LOOP:
            return  # it may lead back to an input, and a GPU's copies go on after a failed check
        if (text := str(group.kernel)) not in candidates:
            candidates[text] = _read_where_written(group.kernel)
        # A custom call may read its inputs anywhere.
        read = set(group.nodes(Role.INPUT) if group.kernel.form is Form.CUSTOM else ())
        for number, alike in candidates[text].items():
            if base := group.bases.get(result := group.buffers[number]):
                yield result, [] if base in read else [base]
            else:
                nodes = (group.buffers[n] for n in alike)
                yield result, sorted(nodes, key=lambda node: node.op is not ops.INPUT)

    for time, group in reversed(list(enumerate(groups))):
        members = group.members or (group,)  # which run in no order, so only a sole reader counts
        readers = Counter(node for member in group.members for node in set(_reads(member)))
        for result, olds in itertools.chain.from_iterable(map(may_lie_under, members)):
            last = reusers.get(result, result)
            for old in olds:
                is_input = old.op is ops.INPUT
                free = may_donate(old.attribute, last, time) if is_input else old not in final
                if free and last_read[old] == time and readers[old] <= 1 and old not in reusers:
                    reusers[old] = last
                    break
    return reusers


def _read_where_written(kernel: Kernel) -> dict[int, list[int]]:
    """For each output, the inputs that are read only at the element of it that is being made."""
    found: dict[int, list[int]] = {number: [] for number in kernel.numbers[Role.OUTPUT]}
    if kernel.form is Form.CUSTOM:
        return found
    readers: dict[int, set[int]] = defaultdict(set)  # the positions of stages
    moved = set()
    for position, stage in enumerate(kernel.stages):
        for load in stage.loads():
            readers[load.buffer].add(position)
            if stage.action is not Action.MAP or load.offset != stage.offset:
                moved.add(load.buffer)
    inputs = [number for number in kernel.numbers[Role.INPUT] if number not in moved]
    in_passes = kernel.form is Form.ROWS  # so another stage may read after the maker has written
    for position, maker in enumerate(kernel.stages):
        is_map = maker.action is Action.MAP and bool(maker.extents or not in_passes)
        if is_map and maker.buffer in found:
            wanted = kernel.buffers[maker.buffer]._replace(role=Role.INPUT)
            alike = (number for number in inputs if kernel.buffers[number] == wanted)
            found[maker.buffer] = [n for n in alike if not in_passes or readers[n] == {position}]
    return found


def _liveness(groups: Sequence[Group], reusers: dict[Node, Node]) -> Liveness:
    first: dict[Node, int] = {}
    last: dict[Node, int] = {}
    for time, group in enumerate(groups):
        for used in (*_reads(group), *group.nodes(Role.OUTPUT)):
            if (node := reusers.get(used, used)).op is not ops.INPUT:
                first.setdefault(node, time)
                last[node] = time
    return {node: LiveRange(time, last[node]) for node, time in first.items()}


class _BySize(Generic[T]):
    """Free pieces of memory. Of those that have one size, the last to come is the first to go."""

    def __init__(self) -> None:
        self._sizes: list[int] = []  # in order
        self._pieces: list[T] = []

    def add(self, size: int, piece: T) -> None:
        place = bisect.bisect(self._sizes, size)
        self._sizes.insert(place, size)
        self._pieces.insert(place, piece)

    def around(self, size: int) -> list[int]:
        """The least size above this one, and then the greatest that is not, if there are such."""
        place = bisect.bisect(self._sizes, size)
        return self._sizes[max(place - 1, 0) : place + 1][::-1]

    def take(self, size: int) -> T:
        place = bisect.bisect(self._sizes, size) - 1
        del self._sizes[place]
        return self._pieces.pop(place)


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
    dead = _BySize[Node]()
    aliased = {}
    for output in sorted(outputs, key=lambda node: outputs[node].first):
        while living and large[living[-1]].last < outputs[output].first:
            dead.add(hint(_nbytes(living[-1])), living.pop())
        room = hint(_nbytes(output))
        while fitting := [size for size in dead.around(room) if size <= room]:
            aliased[dead.take(*fitting)] = output
            room -= fitting[0]
    return aliased


def _place_temporaries(
    live: Liveness, aliased: Collection[Node], locations: dict[Node, Location]
) -> list[tuple[Index, ...]]:
    """Add arena locations to `locations`, and return the sizes that each slot must hold."""
    slots: list[dict[Index, None]] = []
    vacant = _BySize[int]()
    occupied: list[tuple[int, int, int]] = []  # a heap of (last time, slot, size)
    for node, span in live.items():
        need = _nbytes(node)
        if node in aliased:  # it has a slot to itself
            locations[node] = Location(Area.ARENA, len(slots))
            slots.append({need: None})
            continue
        while occupied and occupied[0][0] < span.first:
            _, slot, room = heapq.heappop(occupied)
            vacant.add(room, slot)
        wanted = hint(need)
        if fitting := [room for room in vacant.around(wanted) if room <= ROOMIEST * wanted]:
            room = min(fitting, key=lambda room: abs(room - wanted))
            slot = vacant.take(room)
        else:
            room, slot = 0, len(slots)
            slots.append({})
        slots[slot][need] = None
        locations[node] = Location(Area.ARENA, slot)
        heapq.heappush(occupied, (span.last, slot, max(room, wanted)))
    return list(map(tuple, slots))
