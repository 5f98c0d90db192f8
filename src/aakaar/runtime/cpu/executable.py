"""A plan with its sizes known and its kernels linked, ready to run in one native call."""

from __future__ import annotations

import array
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index, evaluate
from aakaar.ir.loops import THREADS
from aakaar.ir.plan import Area, CheckFailed, Copy, Launch, Location, Plan
from aakaar.runtime.buffers import ALIGNMENT, Buffer, capacity_for
from aakaar.runtime.cpu.runner import ARENA_SLOT, CONTEXT_SLOTS, STATUS_SLOT, ZERO_SLOT, runner
from aakaar.runtime.cpu.toolchain import Library

SHARED_WORK = 1 << 17  # a kernel with less work than this runs on the calling thread alone
CHUNKS_PER_THREAD = 8  # so that a thread that is slowed down leaves its share to the others


class Function(NamedTuple):
    """A linked kernel, and what its loop program asks of a launch."""

    library: Library
    symbols: tuple[str, ...]
    tasks: Index
    scratch_bytes: Index


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class Executable:
    def __init__(
        self,
        plan: Plan,
        functions: Mapping[str, Function],
        sizes: Mapping[str, int],
        input_count: int,
        scalar_is_float: Sequence[bool],
        threads: int,
    ) -> None:
        self._plan, self._functions, self._sizes, self._threads = plan, functions, sizes, threads
        self._first_output = CONTEXT_SLOTS + input_count
        self._first_scalar = self._first_output + len(plan.outputs)
        scalar_codes = "".join("d" if is_float else "q" for is_float in scalar_is_float)
        self._pack = struct.Struct(f"{self._first_scalar}q{scalar_codes}").pack
        self._outputs = [(o.reuses, capacity_for(self._size(o.nbytes))) for o in plan.outputs]
        self.kernel_count = len(plan.launches)
        self.bytes_moved = plan.bytes_moved(self._size)

        # The arena holds every thread's scratch, and then the slots.
        launches = {launch.name: launch for launch in plan.launches}
        scratch = {name: self._size(functions[name].scratch_bytes) for name in launches}
        self._shapes = {name: self._share_out(launch) for name, launch in launches.items()}
        end = max((n * self._shapes[name][0] for name, n in scratch.items()), default=0)
        self._slots = []
        for tenants in plan.arena:
            self._slots.append(end)
            end += _aligned(max(map(self._size, tenants)))
        self._arena_capacity = capacity_for(end) if end else 0

        self._is_shared = False
        self._table = array.array("q")
        for step in plan.steps:
            if isinstance(step, Copy):
                self._add_copy(step)
            else:
                self._add_launch(step, scratch[step.name])
        self._table.append(0)
        self._table_address = self._table.buffer_info()[0]

    def _size(self, size: Index) -> int:
        return evaluate(size, self._sizes)

    def _share_out(self, launch: Launch) -> tuple[int, int]:
        """The threads and the tasks of a launch."""
        threads = self._threads if self._size(launch.kernel.work) >= SHARED_WORK else 1
        return threads, evaluate(
            self._functions[launch.name].tasks, {**self._sizes, THREADS: threads}
        )

    def _argument(self, location: Location) -> tuple[int, int]:
        if location.area is Area.ARENA:
            return ARENA_SLOT, self._slots[location.number]
        first = CONTEXT_SLOTS if location.area is Area.INPUT else self._first_output
        return first + location.number, 0

    def _add_copy(self, copy: Copy) -> None:
        nbytes = self._size(copy.nbytes)
        threads = self._threads if nbytes >= 4 * SHARED_WORK else 1
        arguments = [self._argument(copy.destination), self._argument(copy.source)]
        self._add(runner(self._threads).copy_function, threads, nbytes, 0, arguments)

    def _add_launch(self, launch: Launch, scratch_bytes: int) -> None:
        function, (threads, tasks) = self._functions[launch.name], self._shapes[launch.name]
        arguments = [self._argument(location) for location in launch.buffers]
        if launch.check is not None:
            arguments.append((STATUS_SLOT, 0))
        arguments += [(self._first_scalar + number, 0) for number in launch.scalars]
        arguments += [
            (ZERO_SLOT, threads if name == THREADS else self._sizes[name])
            for name in function.symbols
        ]
        self._add(function.library.address("kernel"), threads, tasks, scratch_bytes, arguments)

    def _add(
        self,
        function: int,
        threads: int,
        tasks: int,
        scratch: int,
        arguments: list[tuple[int, int]],
    ) -> None:
        chunks = 1 if threads == 1 else min(tasks, threads * CHUNKS_PER_THREAD)
        self._is_shared |= chunks > 1
        self._table.extend((function, tasks, chunks, scratch, len(arguments)))
        self._table.extend(word for argument in arguments for word in argument)
        self._table.extend([0] * len(arguments))

    def allocate(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        """Memory for the outputs."""
        return [
            Buffer(size) if reuses is None else inputs[reuses] for reuses, size in self._outputs
        ]

    def run(self, buffers: Sequence[Buffer], scalars: Sequence[Number], outcome: list[int]) -> None:
        """`buffers` are the inputs, then the outputs. Success puts 0 in `outcome`, come what may."""
        pool = runner(self._threads)
        if self._is_shared and not pool.workers:
            pool.start_workers()
        arena = Buffer(self._arena_capacity) if self._arena_capacity else None
        frame = self._pack(
            0,
            pool.status_address,
            arena.address if arena else 0,
            pool.state,
            pool.workers,
            *[buffer.address for buffer in buffers],
            *scalars,
        )
        # No Python code, and so no signal handler, runs between the call and the append.
        outcome.extend(map(pool.call, (self._table_address,), (frame,)))
        if failed := outcome[0]:
            step = self._plan.steps[failed - 1]
            assert isinstance(step, Launch) and step.check is not None
            raise CheckFailed(step.check, pool.status[1])
