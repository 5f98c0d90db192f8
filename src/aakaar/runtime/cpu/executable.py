"""A plan with its kernels linked, ready to run in one native call."""

from __future__ import annotations

import array
import copy
import math
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index, evaluate
from aakaar.ir.loops import POLL_INTERVAL, THREADS
from aakaar.ir.plan import Area, CheckFailed, Copy, Launch, Location, Loop, Plan, Step
from aakaar.runtime import prepared
from aakaar.runtime.bound import (
    CONTEXT_SLOTS,
    STATUS_SLOT,
    Argument,
    BoundPlan,
    LoadedKernel,
    Signature,
    Word,
    fill_blanks,
)
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.cpu.runner import CALL, runner
from aakaar.runtime.cpu.stopwatch import stopwatch_for
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.timeline import listeners

SHARED_WORK = 1 << 17  # a kernel with less work than this runs on the calling thread alone
CHUNKS_PER_THREAD = 8  # so that a thread that is slowed down leaves its share to the others
MOST_CHUNKS = 1 << 30  # the runner counts them in half a word
FEWEST_CHUNKS = 16  # of a kernel that is shared, if it has so many tasks
LEAST_SHARE = 1 << 13  # of the work, for which it pays to bring in another thread
CLAIM_WORK = 1 << 10  # what claiming a chunk costs, with many threads at it


def _team_and_chunks(work: int, threads: int) -> tuple[int, int]:
    """Threads claim chunks one at a time, so n chunks take `n * CLAIM_WORK + work / n` at least."""
    team = min(threads, max(work // LEAST_SHARE, FEWEST_CHUNKS))
    best = max(math.isqrt(work // CLAIM_WORK), FEWEST_CHUNKS, team)
    return team, team * min(best // team, CHUNKS_PER_THREAD)


class _Job(NamedTuple):
    """The sizes that equal steps share."""

    work: Index
    tasks: Index
    scratch_bytes: Index


class _Share(NamedTuple):
    """How a job is shared among threads: the words for it in a step."""

    team: Word  # how many threads its tasks are cut for
    tasks: Word
    chunks: Word
    scratch_bytes: Word


class Subroutine(NamedTuple):
    """What a call of a plan needs. See `runner`."""

    head: tuple[int, ...]  # the step's words, up to the arguments
    room_words: int  # in the caller's frame
    arena_bytes: int  # at the start of the caller's arena
    is_shared: bool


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
        self._start_of: dict[int, int] = {}  # each step's words, by its id
        self._room_words = 1  # the most arguments of any step
        self._starts = [self._add_step(step, shares) for step in plan.steps]
        self._words += (0, 0)
        self._room_slot = self._first_counter + self._counter_count
        self._frame_words = self._room_slot + self._room_words
        self.pack_frame = struct.Struct(f"{self._frame_format}{8 * self._room_words}x").pack
        self.fit(signature.sizes)

    def _share(self, job: _Job) -> _Share:
        names = (f"{field}{len(self._jobs)}" for field in _Share._fields)
        return self._jobs.setdefault(job, _Share(*names))

    def _add_step(self, step: Step, shares: Mapping[str, _Share]) -> int:
        """Returns where its words start."""
        start = self._start_of[id(step)] = len(self._words)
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
        self._words += (code, overwrites, share.tasks, share.chunks, share.scratch_bytes)
        self._words.append(len(arguments))
        self._words += (word for argument in arguments for word in argument)
        self._room_words = max(self._room_words, len(arguments))

    def overwriting(self, outputs: set[int]) -> Executable:
        if not outputs:
            return self
        other = copy.copy(self)
        other._words = self._words[:]
        for step, start in zip(self.plan.steps, self._starts, strict=True):
            if outputs & self.outputs_in(step):
                other._words[start + 1] = True
        other.fit(self.sizes)
        return other

    def fit(self, sizes: Mapping[str, int]) -> None:
        super().fit(sizes)
        symbols, most_scratch, self._is_shared = dict(sizes), 0, False
        blanks: dict[Word, int] = dict(sizes.items())
        threads = self._team.threads  # any of which may take a chunk
        for turns, name in self._turns.items():
            blanks[name] = self.size(turns)
        for job, names in self._jobs.items():
            work = self.size(job.work)
            team, chunks = _team_and_chunks(work, threads) if work >= SHARED_WORK else (1, 1)
            symbols[THREADS] = team
            tasks, scratch = evaluate(job.tasks, symbols), self.size(job.scratch_bytes)
            chunks = min(tasks, chunks) if team > 1 else 1
            if work > chunks * POLL_INTERVAL:  # the runner polls for Ctrl-C after each
                chunks = min(tasks, work // POLL_INTERVAL, MOST_CHUNKS)
            blanks.update(zip(names, (team, tasks, chunks, scratch), strict=True))
            most_scratch = max(most_scratch, scratch * (threads if chunks > 1 else 1))
            self._is_shared |= chunks > 1
        self._arena_capacity = self.lay_out_arena(most_scratch, blanks)
        self._table = array.array("q", fill_blanks(self._words, blanks))
        self._full_table = self._table  # the other skips the steps that prepack weights
        if self.plan.prepared:
            self._table = self._table[:]
            for start in self._starts[: self.plan.prepacking_steps]:
                self._table[start + 2 : start + 4] = array.array("q", (0, 1))  # no tasks, one chunk

    def subroutine(self, overwrites: bool = False) -> Subroutine:
        """For another table to call. It holds addresses, so this plan must outlive that table.

        A call prepares its weights each time, in buffers that come between outputs and scalars.
        """
        steps, count = self._full_table.buffer_info()[0], self._first_counter - CONTEXT_SLOTS
        head = CALL, int(overwrites), steps, self._counter_count, count
        return Subroutine(head, self._frame_words, self._arena_capacity, self._is_shared)

    def pieces(self, step: Launch | Copy) -> int:
        return self._full_table[self._start_of[id(step)] + 3] if self._team.threads > 1 else 1

    def error(self, step: int, value: int) -> CheckFailed:
        """For the check whose step ends at this word."""
        return CheckFailed(self._labels[step], value)

    def run(self, buffers: Sequence[Buffer], scalars: Sequence[Number], outcome: list[int]) -> None:
        for output in buffers[self._input_count :]:
            output.prepared = None
        table, wanted = self._table, self.plan.prepared
        if (kept := prepared.find(wanted, buffers) if wanted else []) is None:
            prepared.discard(wanted, buffers)
            table, kept = self._full_table, [Buffer(capacity_for(each.nbytes)) for each in wanted]
        addresses = [buffer.address for buffer in ([*buffers, *kept] if kept else buffers)]
        watch = stopwatch_for(self, table, self._starts) if listeners else None
        try:
            failure = runner(self._team).run(
                watch.address if watch else table.buffer_info()[0],
                self.pack_frame,
                (self._room_slot, *addresses, *scalars),
                self._arena_capacity,
                self._is_shared,
                outcome,
            )
        except KeyboardInterrupt:
            del kept  # which the traceback would keep
            raise
        if watch:
            skipped = self.plan.prepacking_steps if table is self._table else 0
            failure = watch.stop(self, failure, skipped)
        if failure:
            raise self.error(failure.step, failure.value)
        if table is not self._table:
            prepared.keep(wanted, buffers, kept)
