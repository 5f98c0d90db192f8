"""Horizontal fusion: launch independent kernels as one, since each launch costs a GPU microseconds.

    contract0   (a weight's gradient)             contract0
    map1        (its bias's update)       ->      contract0
    contract0                                     horizontal1: map1, map1
    map1

A kernel that memory bounds is put off until another needs it, or until those that wait keep too
many temporaries alive. It then takes along what is ready: the large kernels that wait, and small
ones with its own code. Other small ones wait on, so that their code is compiled into few launches.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from aakaar.ir import ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.kernel import Form, Kernel, Role, side_by_side
from aakaar.ir.sizes import hint
from aakaar.ir.target import Footprint
from aakaar.passes.fusion.fuse import Group

SMALL_BYTES = 1 << 20  # of temporaries, in a kernel that may run long before or after its turn
MOST_HELD_BYTES = 256 << 20  # by the large kernels that wait, and likewise by the small
MOST_BODIES = 8  # distinct kernels in a launch, which one thread must compile
MOST_WORDS = 4096 // 8 - 1  # of parameters, besides the status
MOST_SHARED_BYTES = 48 << 10
_LIGHT_FORMS = (Form.MAP, Form.ROWS, Form.COLUMNS)


def fuse_horizontally(
    function: Function, groups: Sequence[Group], footprint: Callable[[Kernel], Footprint | None]
) -> list[Group]:
    schedule = _Schedule(function, groups, footprint)
    for number in range(len(groups)):
        schedule.offer(number)
    schedule.run([*schedule.held[False], *schedule.held[True]])
    return schedule.launches


def _dependencies(function: Function, groups: Sequence[Group]) -> Iterator[set[int]]:
    """What each kernel follows: its producers, the other readers of what it could overwrite in
    place, and the last that may fail, before which it must overwrite nothing."""
    makers: dict[Node, int] = {}
    readers: dict[Node, list[int]] = defaultdict(list)
    barrier: set[int] = set()
    for number, group in enumerate(groups):
        reads = [*group.nodes(Role.INPUT), *group.bases.values()]
        earlier = {makers[node] for node in reads if node in makers} | barrier
        for node in _overwritable(function, group):
            earlier.update(readers.pop(node, ()))
        yield earlier
        for node in reads:
            readers[node].append(number)
        makers |= dict.fromkeys(group.nodes(Role.OUTPUT), number)
        if group.call or group.kernel.stages[0].is_check:
            barrier = {number}


def _overwritable(function: Function, group: Group) -> Iterator[Node]:
    yield from group.bases.values()
    for stage in group.kernel.stages:
        alike = (group.buffers[x.buffer] for x in stage.loads() if x.offset == stage.offset)
        yield from (x for x in alike if x.op is ops.INPUT and x.attribute in function.donated)


def _bytes(nodes: Iterable[Node]) -> int:
    return sum(hint(node.size) * node.dtype.itemsize for node in nodes if node.op is not ops.INPUT)


class _Schedule:
    """Kernels go by their positions in the order that they would run in alone."""

    def __init__(
        self,
        function: Function,
        groups: Sequence[Group],
        footprint: Callable[[Kernel], Footprint | None],
    ) -> None:
        self.launches: list[Group] = []
        self.held: dict[bool, dict[int, int]] = {False: {}, True: {}}  # by whether it is large
        self._held_bytes = {False: 0, True: 0}
        self._held_and_ready: dict[bool, set[int]] = {False: set(), True: set()}
        self._groups, self._footprint = groups, footprint
        self._footprints: dict[str, Footprint | None] = {}
        self._codes = [str(x.kernel) if self._is_light(x) else "" for x in groups]
        self._needs = list(_dependencies(function, groups))  # that have yet to run
        self._followers: list[list[int]] = [[] for _ in groups]
        self._done: set[int] = set()
        self._small_and_ready: dict[str, dict[int, None]] = defaultdict(dict)  # by their code
        for number, needs in enumerate(self._needs):
            for other in needs:
                self._followers[other].append(number)
            self._note_if_ready(number)

    @staticmethod
    def _is_light(group: Group) -> bool:
        return group.kernel.form in _LIGHT_FORMS and not group.kernel.stages[0].is_check

    def _note_if_ready(self, number: int) -> None:
        if self._codes[number] and not self._needs[number]:
            for is_large, held in self.held.items():
                if number in held:
                    self._held_and_ready[is_large].add(number)
            group = self._groups[number]
            if _bytes([*group.nodes(Role.INPUT), *group.nodes(Role.OUTPUT)]) <= SMALL_BYTES:
                self._small_and_ready[self._codes[number]][number] = None

    def offer(self, number: int) -> None:
        """Its turn has come."""
        if number in self._done:
            return
        if not self._codes[number]:
            self.run(self._needs[number])
            self._launch([number])
            return
        held = _bytes(self._groups[number].nodes(Role.INPUT))
        is_large = held > SMALL_BYTES
        self.held[is_large][number] = held
        self._held_bytes[is_large] += held
        if not self._needs[number]:
            self._held_and_ready[is_large].add(number)
        while self._held_bytes[is_large] > MOST_HELD_BYTES:
            self.run(self._held_and_ready[is_large] or self.held[is_large])

    def run(self, wanted: Collection[int]) -> None:
        """Launch these kernels, which are waiting, after those that they need."""
        needed, unseen = set(wanted), list(wanted)
        while unseen:
            unseen += (found := self._needs[unseen.pop()] - needed)
            needed |= found
        depths: dict[int, int] = {}
        levels: dict[int, list[int]] = defaultdict(list)
        for number in sorted(needed):
            depths[number] = max((depths[other] + 1 for other in self._needs[number]), default=0)
            levels[depths[number]].append(number)
        for depth in range(len(levels)):
            if due := [number for number in levels[depth] if number not in self._done]:
                for members in self._packed(due):
                    self._launch(members)

    def _packed(self, due: list[int]) -> list[list[int]]:
        """The launches that run these kernels, with any others that there is room for."""
        codes = dict.fromkeys(self._codes[number] for number in due)
        riders = sorted(self._held_and_ready[True])
        for code in codes:
            riders += itertools.islice(self._small_and_ready[code], MOST_WORDS)
        due.sort(key=self._codes.__getitem__)
        candidates = dict.fromkeys(due + riders)
        if len(candidates) == 1:
            return [due]  # a footprint takes a lowering
        launches: list[_Launch] = []
        latest: dict[int, _Launch] = {}  # by the threads of a block
        for position, number in enumerate(candidates):
            code = self._codes[number]
            if code not in self._footprints:
                self._footprints[code] = self._footprint(self._groups[number].kernel)
            footprint = self._footprints[code]
            launch = latest.get(footprint.threads) if footprint else None
            if footprint and launch and launch.has_room(code, footprint):
                launch.add(number, code, footprint)
            elif position < len(due):
                launches.append(launch := _Launch())
                launch.add(number, code, footprint)
                if footprint:
                    latest[footprint.threads] = launch
        return [launch.members for launch in launches]

    def _launch(self, members: list[int]) -> None:
        members.sort(key=self._codes.__getitem__)
        groups = [self._groups[number] for number in members]
        self.launches.append(_joined(groups) if len(groups) > 1 else groups[0])
        for number in members:
            self._done.add(number)
            self._small_and_ready[self._codes[number]].pop(number, None)
            for is_large, held in self.held.items():
                self._held_bytes[is_large] -= held.pop(number, 0)
                self._held_and_ready[is_large].discard(number)
            for follower in self._followers[number]:
                self._needs[follower].remove(number)
                self._note_if_ready(follower)


class _Launch:
    def __init__(self) -> None:
        self.members: list[int] = []
        self._words = 0
        self._shared_bytes: dict[str, int] = {}  # members with the same code share theirs

    def has_room(self, code: str, footprint: Footprint) -> bool:
        bodies = self._shared_bytes | {code: footprint.shared_bytes}
        return (
            self._words + footprint.words <= MOST_WORDS
            and len(bodies) <= MOST_BODIES
            and sum(bodies.values()) <= MOST_SHARED_BYTES
        )

    def add(self, number: int, code: str, footprint: Footprint | None) -> None:
        self.members.append(number)
        if footprint:
            self._words += footprint.words
            self._shared_bytes[code] = footprint.shared_bytes


def _joined(groups: Sequence[Group]) -> Group:
    return Group(
        side_by_side([group.kernel for group in groups]),
        tuple(node for group in groups for node in group.buffers),
        tuple(node for group in groups for node in group.scalars),
        {result: base for group in groups for result, base in group.bases.items()},
        f"{len(groups)} independent kernels share the launch",
        tuple(groups),
    )
