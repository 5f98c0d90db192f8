"""A plan with its kernels linked, ready to run in one native call."""

from __future__ import annotations

import array
import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index, evaluate
from aakaar.ir.loops import POLL_INTERVAL, THREADS
from aakaar.ir.plan import Area, CheckFailed, Copy, Launch, Location, Loop, Plan, Step
from aakaar.runtime import prepared
from aakaar.runtime.bound import (
    STATUS_SLOT,
    Argument,
    BoundPlan,
    LoadedKernel,
    Signature,
    Word,
    fill_blanks,
)
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.cpu.runner import SMALL_ARENA, STOPPED, runner
from aakaar.runtime.cpu.stopwatch import stopwatch_for
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.timeline import listeners

SHARED_WORK = 1 << 17  # a kernel with less work than this runs on the calling thread alone
CHUNKS_PER_THREAD = 8  # so that a thread that is slowed down leaves its share to the others
MOST_CHUNKS = 1 << 31  # the runner counts them in half a word


class _Job(NamedTuple):
    """The sizes that equal steps share."""

    work: Index
    tasks: Index
    scratch_bytes: Index


class _Share(NamedTuple):
    """How a job is shared among threads: the words for it in a step."""

    team: Word  # how many threads take part
    tasks: Word
    chunks: Word
    scratch_bytes: Word


class Executable(BoundPlan):
    def __init__(
        self, plan: Plan, functions: Mapping[str, LoadedKernel], signature: Signature, team: Team
    ) -> None:
        super().__init__(plan, signature)
        self._functions, self._team = functions, team  # the functions keep the code loaded
        self._jobs: dict[_Job, _Share] = {}
        self._words: list[Word] = []
        shares = {
            name: self._share(_Job(self.kernels[name].work, code.tasks, code.scratch_bytes))
            for name, code in functions.items()
        }
        self._input_count = signature.input_count
        self._labels: dict[int, int] = {}  # of each check, by the word at which its step ends
        self._turns: dict[Index, Word] = {}  # the blank for each loop's count
        self._starts = [self._add_step(step, shares) for step in plan.steps]
        self._words += (0, 0)
        self.fit(signature.sizes)

    def _share(self, job: _Job) -> _Share:
        names = (f"{field}{len(self._jobs)}" for field in _Share._fields)
        return self._jobs.setdefault(job, _Share(*names))

    def _add_step(self, step: Step, shares: Mapping[str, _Share]) -> int:
        """Returns where its words start."""
        start = len(self._words)
        if isinstance(step, Loop):
            for inner in step.steps:
                self._add_step(inner, shares)
            turns = self._turns.setdefault(step.turns, f"turns{len(self._turns)}")
            self._words += (0, start - len(self._words), self.scalar(step.counter)[0], turns)
        elif isinstance(step, Copy):
            self._add_copy(step)
        else:
            self._add_launch(step, shares[step.name])
            if step.check is not None:
                self._labels[len(self._words)] = step.check
        return start

    def _add_copy(self, step: Copy) -> None:
        share = self._share(_Job(step.nbytes // 4, step.nbytes, 0))
        arguments = [self.address(step.destination), self.address(step.source)]
        self._add(runner(self._team).copy_function, share, arguments, [step.destination])

    def _add_launch(self, launch: Launch, share: _Share) -> None:
        function = self._functions[launch.name]
        arguments = [self.address(location) for location in launch.buffers]
        if launch.check is not None:
            arguments.append((STATUS_SLOT, 0))
        arguments += [*map(self.scalar, launch.scalars), *self.symbols(function, share.team)]
        self._add(function.code.address("kernel"), share, arguments, launch.buffers)

    def _add(
        self, code: int, share: _Share, arguments: list[Argument], places: Sequence[Location]
    ) -> None:
        outputs = (self.plan.outputs[number] for area, number in places if area is Area.OUTPUT)
        overwrites = any(output.reuses is not None for output in outputs)
        self._words += (code, share.tasks, share.chunks, share.scratch_bytes, overwrites)
        self._words.append(len(arguments))
        self._words += (word for argument in arguments for word in argument)
        self._words += [0] * len(arguments)

    def overwriting(self, outputs: set[int]) -> Executable:
        if not outputs:
            return self
        other = copy.copy(self)
        other._words = self._words[:]
        for step, start in zip(self.plan.steps, self._starts, strict=True):
            if outputs & self.outputs_in(step):
                other._words[start + 4] = True
        other.fit(self.sizes)
        return other

    def fit(self, sizes: Mapping[str, int]) -> None:
        super().fit(sizes)
        symbols, most_scratch, self._is_shared = dict(sizes), 0, False
        blanks: dict[Word, int] = dict(sizes.items())
        for turns, name in self._turns.items():
            blanks[name] = self.size(turns)
        for job, names in self._jobs.items():
            work = self.size(job.work)
            team = symbols[THREADS] = self._team.threads if work >= SHARED_WORK else 1
            tasks, scratch = evaluate(job.tasks, symbols), self.size(job.scratch_bytes)
            chunks = 1 if team == 1 else min(tasks, team * CHUNKS_PER_THREAD)
            if work > chunks * POLL_INTERVAL:  # the runner polls for Ctrl-C after each
                chunks = min(tasks, work // POLL_INTERVAL, MOST_CHUNKS)
            blanks.update(zip(names, (team, tasks, chunks, scratch), strict=True))
            most_scratch = max(most_scratch, team * scratch)
            self._is_shared |= chunks > 1
        self._arena_capacity = self.lay_out_arena(most_scratch, blanks)
        self._table = array.array("q", fill_blanks(self._words, blanks))
        self._full_table = self._table  # the other skips the steps that prepack weights
        if self.plan.prepared:
            self._table = self._table[:]
            for start in self._starts[: self.plan.prepacking_steps]:
                self._table[start + 1 : start + 3] = array.array("q", (0, 1))  # no tasks, one chunk

    def run(self, buffers: Sequence[Buffer], scalars: Sequence[Number], outcome: list[int]) -> None:
        pool = runner(self._team)
        if self._is_shared and not pool.workers:
            pool.start_workers()
        for output in buffers[self._input_count :]:
            output.prepared = None
        table, wanted = self._table, self.plan.prepared
        if (kept := prepared.find(wanted, buffers) if wanted else []) is None:
            prepared.discard(wanted, buffers)
            table, kept = self._full_table, [Buffer(capacity_for(each.nbytes)) for each in wanted]
        arena = Buffer(self._arena_capacity) if self._arena_capacity > SMALL_ARENA else None
        frame = self.pack_frame(
            0,
            pool.status_address,
            arena.address if arena else pool.small_arena,
            pool.state,
            pool.workers,
            *[buffer.address for buffer in ([*buffers, *kept] if kept else buffers)],
            *scalars,
        )
        watch = stopwatch_for(self, table, self._starts) if listeners else None
        call = pool.call_shared if self._is_shared else pool.call
        # No Python code, and so no signal handler, runs between the call and the append.
        outcome.extend(map(call, (watch.address if watch else table.buffer_info()[0],), (frame,)))
        skipped = self.plan.prepacking_steps if table is self._table else 0
        if failed := watch.stop(self, outcome[0], skipped) if watch else outcome[0]:
            if failed == STOPPED:
                del arena, kept  # which the traceback would keep
                raise KeyboardInterrupt  # for the signal that the runner took
            raise CheckFailed(self._labels[failed], pool.status[1])
        if table is not self._table:
            prepared.keep(wanted, buffers, kept)
