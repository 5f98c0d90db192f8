"""A plan with its kernels linked, ready to run in one native call."""

from __future__ import annotations

import array
from collections.abc import Mapping, Sequence

from aakaar.ir.dtypes import Number
from aakaar.ir.index import evaluate
from aakaar.ir.loops import THREADS
from aakaar.ir.plan import CheckFailed, Copy, Launch, Plan
from aakaar.runtime.bound import STATUS_SLOT, Argument, BoundPlan, Function, Signature
from aakaar.runtime.buffers import Buffer
from aakaar.runtime.cpu.runner import runner

SHARED_WORK = 1 << 17  # a kernel with less work than this runs on the calling thread alone
CHUNKS_PER_THREAD = 8  # so that a thread that is slowed down leaves its share to the others


class Executable(BoundPlan):
    def __init__(
        self, plan: Plan, functions: Mapping[str, Function], signature: Signature, threads: int
    ) -> None:
        super().__init__(plan, signature)
        self._functions, self._threads = functions, threads  # the functions keep the code loaded
        kernels = {launch.name: launch.kernel for launch in plan.launches}
        teams = {name: self._team(self.size(kernel.work)) for name, kernel in kernels.items()}
        scratch = (team * self.size(functions[name].scratch_bytes) for name, team in teams.items())
        self._arena_capacity = self.lay_out_arena(max(scratch, default=0))
        self._is_shared = False
        self._table = array.array("q")
        for step in plan.steps:
            if isinstance(step, Copy):
                self._add_copy(step)
            else:
                self._add_launch(step, teams[step.name])
        self._table.append(0)
        self._table_address = self._table.buffer_info()[0]

    def _team(self, work: int) -> int:
        return self._threads if work >= SHARED_WORK else 1

    def _add_copy(self, copy: Copy) -> None:
        nbytes = self.size(copy.nbytes)
        arguments = [self.address(copy.destination), self.address(copy.source)]
        self._add(
            runner(self._threads).copy_function, self._team(nbytes // 4), nbytes, 0, arguments
        )

    def _add_launch(self, launch: Launch, team: int) -> None:
        function = self._functions[launch.name]
        arguments = [self.address(location) for location in launch.buffers]
        if launch.check is not None:
            arguments.append((STATUS_SLOT, 0))
        arguments += self.scalars(launch) + self.symbols(function, team)
        tasks = evaluate(function.tasks, {**self.sizes, THREADS: team})
        scratch = self.size(function.scratch_bytes)
        self._add(function.code.address("kernel"), team, tasks, scratch, arguments)

    def _add(
        self, code: int, team: int, tasks: int, scratch: int, arguments: list[Argument]
    ) -> None:
        chunks = 1 if team == 1 else min(tasks, team * CHUNKS_PER_THREAD)
        self._is_shared |= chunks > 1
        self._table.extend((code, tasks, chunks, scratch, len(arguments)))
        self._table.extend(word for argument in arguments for word in argument)
        self._table.extend([0] * len(arguments))

    def allocate(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        return self.outputs(inputs, Buffer)

    def run(self, buffers: Sequence[Buffer], scalars: Sequence[Number], outcome: list[int]) -> None:
        pool = runner(self._threads)
        if self._is_shared and not pool.workers:
            pool.start_workers()
        arena = Buffer(self._arena_capacity) if self._arena_capacity else None
        frame = self.pack_frame(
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
            step = self.plan.steps[failed - 1]
            assert isinstance(step, Launch) and step.check is not None
            raise CheckFailed(step.check, pool.status[1])
