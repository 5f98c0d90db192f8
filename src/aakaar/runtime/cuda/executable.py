"""A plan with its kernels loaded on a GPU. Running it queues them, and waits for nothing.

The first run queues them one by one, and so does a profile. Later runs launch one CUDA graph.
"""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index
from aakaar.ir.plan import CheckFailed, Copy, Launch, Loop, Plan, Step, may_fail, walk
from aakaar.runtime.bound import (
    ARENA_SLOT,
    STATUS_SLOT,
    ZERO_SLOT,
    Argument,
    BoundPlan,
    LoadedKernel,
    Signature,
    Word,
    fill_blanks,
)
from aakaar.runtime.buffers import capacity_for
from aakaar.runtime.cuda import copying
from aakaar.runtime.cuda.gpu import DeviceBuffer, Event, Gpu
from aakaar.runtime.cuda.graph import Graph, Node
from aakaar.runtime.cuda.stopwatch import timed
from aakaar.runtime.signals import deferred
from aakaar.runtime.timeline import listeners
from aakaar.runtime.turns import Checks, Claims, Flight, confirm

BLOCKS_PER_MULTIPROCESSOR = 64  # in the grid; beyond that, each block takes several tasks
BLOCKS_WITH_SCRATCH = 4  # fewer where each needs global memory of its own
STATUS_BYTES = 16
GRAPH_NODES = range(3, 4097)  # fewer are quicker one by one, and more take too long to instantiate
MOST_GRAPHS = 8  # of a plan, which needs one for each number of turns of its loops


Queue = Callable[..., None]  # takes a step's arguments


class _Step(NamedTuple):
    queue: Queue
    arguments: slice
    is_last_check: bool
    source: Step
    body: Sequence[_Step] = ()  # a loop's. Their arguments follow its first, the number of turns


class _Unrolled(NamedTuple):
    """A plan's graph, and how its words come from the arguments of the plan's steps."""

    graph: Graph
    positions: Array
    turns: Array  # what is added to each word: the turn, if it is a loop's counter


@functools.cache
def _status(gpu: Gpu) -> DeviceBuffer:
    """The label of a failed check plus one, and the value that failed it."""
    status = gpu.allocate(capacity_for(STATUS_BYTES))
    gpu.clear(status.address, STATUS_BYTES)
    return status


def checks_before(checked: Event, gpu: Gpu, outcome: list[int]) -> Checks:
    """Those of the kernels that were queued before an event. A failure is noted in `outcome`."""
    address = _status(gpu).address

    def read() -> CheckFailed | None:
        words = np.empty(2, np.int64)
        gpu.download_after(checked, words.view(np.uint8), address)
        return CheckFailed(int(words[0]) - 1, int(words[1])) if words[0] else None

    def recover(failure: CheckFailed) -> Exception:
        outcome[:] = [failure.label + 1]
        gpu.clear(address, STATUS_BYTES)  # queued behind the kernels that the flag must stop
        return failure

    return Checks(gpu.index + 1, read, recover)


class CudaExecutable(BoundPlan):
    def __init__(
        self, plan: Plan, functions: Mapping[str, LoadedKernel], signature: Signature, gpu: Gpu
    ) -> None:
        super().__init__(plan, signature)
        self._gpu, self._status, self._functions = gpu, _status(gpu).address, functions
        self.allocate = gpu.pool.allocate
        for function in functions.values():
            if function.shared_bytes:
                gpu.allow_shared(function.code, function.shared_bytes)
        self._sizes: dict[Index, Word] = {}  # the blank for each size of a copy or a loop
        self._steps, self._arguments = self._sequence(plan.steps)
        self._loops = [step.turns for step, _ in walk(plan.steps) if isinstance(step, Loop)]
        self._runs = [runs for step, runs in walk(plan.steps) if not isinstance(step, Loop)]
        # By the loops' turns, and shared by all sizes. None says that it has been run once.
        self._graphs: dict[tuple[int, ...], _Unrolled | None] = {}
        self.fit(signature.sizes)

    def _sequence(self, steps: Sequence[Step]) -> tuple[list[_Step], list[Argument]]:
        """The steps, and the arguments of them all, end to end."""
        last_check = next(filter(may_fail, reversed(steps)), None)
        queued, arguments = [], list[Argument]()
        for step in steps:
            body: list[_Step] = []
            if isinstance(step, Loop):
                body, inner = self._sequence(step.steps)
                queue, own = self._loop(step, body, inner)
            else:
                queue, own = self._copy(step) if isinstance(step, Copy) else self._launch(step)
            span = slice(len(arguments), len(arguments) + len(own))
            queued.append(_Step(queue, span, step is last_check, step, body))
            arguments += own
        return queued, arguments

    def _size(self, size: Index) -> Argument:
        return ZERO_SLOT, self._sizes.setdefault(size, f"size{len(self._sizes)}")

    def _loop(
        self, loop: Loop, steps: list[_Step], arguments: list[Argument]
    ) -> tuple[Queue, list[Argument]]:
        counters = [n for n, x in enumerate(arguments) if x == self.scalar(loop.counter)]

        def queue(turns: int, *given: int) -> None:
            words = list(given)
            for turn in range(turns):
                for position in counters:
                    words[position] = turn
                for step in steps:
                    step.queue(*words[step.arguments])

        return queue, [self._size(loop.turns), *arguments]

    def _copy(self, copy: Copy) -> tuple[Queue, list[Argument]]:
        ends = self.address(copy.destination), self.address(copy.source)
        size, gpu = self._size(copy.nbytes), self._gpu
        return lambda _, *words: gpu.copy(*words), [(ZERO_SLOT, f"{size[1]}.blocks"), *ends, size]

    def _launch(self, launch: Launch) -> tuple[Queue, list[Argument]]:
        gpu, function = self._gpu, self._functions[launch.name]
        arguments = [*map(self.address, launch.buffers), (STATUS_SLOT, 0)]
        arguments += map(self.scalar, launch.scalars)
        if launch.check is not None:
            arguments.append((ZERO_SLOT, launch.check + 1))
        arguments += self.symbols(function)
        if function.scratch_bytes != 0:
            arguments += [(ARENA_SLOT, 0), (ZERO_SLOT, f"{launch.name}.scratch")]
        pack = struct.Struct(f"{len(arguments)}q").pack

        def queue(blocks: int, *words: int) -> None:
            gpu.launch(
                function.code, blocks, function.block_threads, pack(*words), function.shared_bytes
            )

        return queue, [(ZERO_SLOT, f"{launch.name}.blocks"), *arguments]

    def fit(self, sizes: Mapping[str, int]) -> None:
        super().fit(sizes)
        blanks: dict[Word, int] = dict(sizes.items())
        for size, blank in self._sizes.items():
            blanks[blank] = self.size(size)
            blanks[f"{blank}.blocks"] = copying.blocks_for(blanks[blank])
        most_scratch = 0
        for name, function in self._functions.items():
            each = BLOCKS_PER_MULTIPROCESSOR if function.scratch_bytes == 0 else BLOCKS_WITH_SCRATCH
            blocks = min(self.size(function.tasks), each * self._gpu.multiprocessors)
            scratch = self.size(function.scratch_bytes)
            blanks[f"{name}.blocks"], blanks[f"{name}.scratch"] = blocks, scratch
            most_scratch = max(most_scratch, blocks * scratch)
        self.arena_capacity = self.lay_out_arena(most_scratch, blanks)
        self._slots = fill_blanks([slot for slot, _ in self._arguments], blanks)
        self._addends = fill_blanks([addend for _, addend in self._arguments], blanks)
        self._turns = tuple(map(self.size, self._loops))
        count = sum(map(self.size, self._runs)) if self._loops else len(self._runs)
        self._suits_graph = count in GRAPH_NODES
        self._graph: tuple[Graph, Array, Array] | None = None  # with its slots and addends

    def _unroll(
        self, steps: Sequence[_Step], first: int, turns: Mapping[Argument, int]
    ) -> Iterator[tuple[Launch | Copy, range, Mapping[Argument, int]]]:
        """Each launch and copy as it runs, its arguments' positions, and the loops' counters."""
        for _, span, _, step, body in steps:
            if isinstance(step, Loop):
                for turn in range(self.size(step.turns)):
                    counters = {**turns, self.scalar(step.counter): turn}
                    yield from self._unroll(body, first + span.start + 1, counters)
            else:
                yield step, range(first + span.start, first + span.stop), turns

    def _build_graph(self) -> _Unrolled:
        unrolled, nodes = list(self._unroll(self._steps, 0, {})), []
        steps = [step for step, _, _ in unrolled]
        last_check = max((n for n, step in enumerate(steps) if may_fail(step)), default=None)
        for number, (step, span, _) in enumerate(unrolled):
            if isinstance(step, Copy):
                kernel = copying.module(self._gpu), copying.THREADS, 0
            else:
                function = self._functions[step.name]
                kernel = function.code, function.block_threads, function.shared_bytes
            nodes.append(Node(*kernel, len(span), number == last_check))
        positions = [n for _, span, _ in unrolled for n in span]
        turns = [turns.get(self._arguments[n], 0) for _, span, turns in unrolled for n in span]
        return _Unrolled(Graph(self._gpu, nodes), np.array(positions), np.array(turns))

    def _find_graph(self) -> tuple[Graph, Array, Array] | None:
        graphs = self._graphs
        if self._turns not in graphs:
            if len(graphs) >= MOST_GRAPHS:
                del graphs[next(iter(graphs))]
            graphs[self._turns] = None
            return None
        graph, positions, turns = graphs[self._turns] = graphs[self._turns] or self._build_graph()
        slots, addends = np.array(self._slots)[positions], np.array(self._addends)[positions]
        self._graph = graph, slots, addends + turns
        return self._graph

    def early_outputs(self) -> set[int]:
        """A failed check stops the later kernels, but not the copies."""
        steps = self.plan.steps if any(map(may_fail, self.plan.steps)) else ()
        copying = (step for step in steps if not isinstance(step, Launch))
        return super().early_outputs().union(*map(self.outputs_in, copying))

    def execute(
        self,
        buffers: Sequence[Any],
        scalars: Sequence[Number],
        commit: Callable[[], object] | None = None,
        claims: Claims = tuple,
        on_checks: Callable[[Checks], object] = operator.call,
    ) -> None:
        with deferred():  # or a plan could be queued in part, or without its results being noted
            self._execute_in_flight(buffers, scalars, Flight(claims, commit), on_checks)

    def run(
        self, buffers: Sequence[DeviceBuffer], scalars: Sequence[Number], outcome: list[int]
    ) -> Checks | None:
        with self._gpu.current():
            # The stream is ordered, so the arena may go back to the pool as soon as this returns.
            capacity = self.arena_capacity
            arena = self._gpu.pool.allocate_briefly(capacity) if capacity else None
            checked = self._queue(buffers, arena.address if arena else 0, scalars)
            outcome.append(0)
        return None if checked is None else checks_before(checked, self._gpu, outcome)

    def execute_on(
        self, stream: int, buffers: Sequence[Any], arena: int, scalars: Sequence[Number]
    ) -> None:
        """`execute`, as if on another library's stream, which may reuse all the memory at once.

        It waits for the plan's checks, if there are any, and for nothing after them.
        """
        gpu = self._gpu
        confirm(gpu.index + 1)  # until then, an earlier failure would stop these kernels too
        with deferred(), gpu.current():
            gpu.neighbours.follow(stream)
            try:
                checked = self._queue(buffers, arena, scalars)
            finally:
                gpu.neighbours.precede(stream)
            if checked is not None:
                checks_before(checked, gpu, [])()
        self.count_run()

    def _queue(self, buffers: Sequence[Any], arena: int, scalars: Sequence[Number]) -> Event | None:
        """Returns the event that follows the last check, if there is a check."""
        addresses = [buffer.address for buffer in buffers]
        packed = self.pack_frame(0, self._status, arena, 0, 0, *addresses, *scalars)
        if self._suits_graph and not listeners and (found := self._graph or self._find_graph()):
            graph, slots, addends = found
            return graph.launch(np.frombuffer(packed, np.int64).take(slots) + addends)
        return self._queue_one_by_one(memoryview(packed).cast("q").tolist())

    def _queue_one_by_one(self, frame: list[int]) -> Event | None:
        words = list(map(operator.add, map(frame.__getitem__, self._slots), self._addends))
        checked = None
        for step in timed(self._steps, self, self._gpu) if listeners else self._steps:
            step.queue(*words[step.arguments])
            if step.is_last_check:
                checked = self._gpu.mark()
        return checked
