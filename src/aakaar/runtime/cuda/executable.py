"""A plan with its kernels loaded on a GPU. Running it queues them, and waits for nothing."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aakaar.ir.dtypes import Number
from aakaar.ir.index import Index
from aakaar.ir.plan import CheckFailed, Copy, Launch, Plan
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
from aakaar.runtime.cuda.gpu import DeviceBuffer, Event, Gpu
from aakaar.runtime.cuda.stopwatch import timed
from aakaar.runtime.signals import deferred
from aakaar.runtime.timeline import listeners

BLOCKS_PER_MULTIPROCESSOR = 64  # in the grid; beyond that, each block takes several tasks
BLOCKS_WITH_SCRATCH = 4  # fewer where each needs global memory of its own
STATUS_BYTES = 16


Queue = Callable[..., None]  # takes a step's arguments


class _Step(NamedTuple):
    queue: Queue
    arguments: slice
    is_last_check: bool


@functools.cache
def _status(gpu: Gpu) -> DeviceBuffer:
    """The label of a failed check plus one, and the value that failed it."""
    status = gpu.allocate(capacity_for(STATUS_BYTES))
    gpu.clear(status.address, STATUS_BYTES)
    return status


def _confirm(gpu: Gpu, checked: Event) -> None:
    words, address = np.empty(2, np.int64), _status(gpu).address
    gpu.download_after(checked, words.view(np.uint8), address)
    if words[0]:
        gpu.clear(address, STATUS_BYTES)  # queued behind the kernels that the flag must stop
        raise CheckFailed(int(words[0]) - 1, int(words[1]))


class CudaExecutable(BoundPlan):
    def __init__(
        self, plan: Plan, functions: Mapping[str, LoadedKernel], signature: Signature, gpu: Gpu
    ) -> None:
        super().__init__(plan, signature)
        self._gpu, self._status, self._functions = gpu, _status(gpu).address, functions
        self.allocate = gpu.allocate
        self._copies: dict[Index, Word] = {}  # the blank for each size of copy
        checks = [launch for launch in plan.launches if launch.check is not None]
        self._steps: list[_Step] = []
        self._arguments: list[Argument] = []  # of all the steps, end to end
        for step in plan.steps:
            queue, arguments = self._copy(step) if isinstance(step, Copy) else self._launch(step)
            span = slice(len(self._arguments), len(self._arguments) + len(arguments))
            self._steps.append(_Step(queue, span, bool(checks) and step is checks[-1]))
            self._arguments += arguments
        self.fit(signature.sizes)

    def _copy(self, copy: Copy) -> tuple[Queue, list[Argument]]:
        nbytes = self._copies.setdefault(copy.nbytes, f"copy{len(self._copies)}")
        arguments = [self.address(copy.destination), self.address(copy.source), (ZERO_SLOT, nbytes)]
        return self._gpu.copy, arguments

    def _launch(self, launch: Launch) -> tuple[Queue, list[Argument]]:
        gpu, function = self._gpu, self._functions[launch.name]
        arguments = [*map(self.address, launch.buffers), (STATUS_SLOT, 0), *self.scalars(launch)]
        if launch.check is not None:
            arguments.append((ZERO_SLOT, launch.check + 1))
        arguments += self.symbols(function)
        if function.scratch_bytes != 0:
            arguments += [(ARENA_SLOT, 0), (ZERO_SLOT, f"{launch.name}.scratch")]
        pack = struct.Struct(f"{len(arguments)}q").pack

        def queue(blocks: int, *words: int) -> None:
            gpu.launch(function.code, blocks, function.block_threads, pack(*words))

        return queue, [(ZERO_SLOT, f"{launch.name}.blocks"), *arguments]

    def fit(self, sizes: Mapping[str, int]) -> None:
        super().fit(sizes)
        blanks: dict[Word, int] = dict(sizes.items())
        blanks.update((name, self.size(nbytes)) for nbytes, name in self._copies.items())
        most_scratch = 0
        for name, function in self._functions.items():
            each = BLOCKS_PER_MULTIPROCESSOR if function.scratch_bytes == 0 else BLOCKS_WITH_SCRATCH
            blocks = min(self.size(function.tasks), each * self._gpu.multiprocessors)
            scratch = self.size(function.scratch_bytes)
            blanks[f"{name}.blocks"], blanks[f"{name}.scratch"] = blocks, scratch
            most_scratch = max(most_scratch, blocks * scratch)
        self._arena_capacity = self.lay_out_arena(most_scratch, blanks)
        self._slots = fill_blanks([slot for slot, _ in self._arguments], blanks)
        self._addends = fill_blanks([addend for _, addend in self._arguments], blanks)

    def execute(self, *arguments: Any, **named: Any) -> None:
        with deferred():  # the kernels are queued one by one, from Python
            super().execute(*arguments, **named)

    def run(
        self, buffers: Sequence[DeviceBuffer], scalars: Sequence[Number], outcome: list[int]
    ) -> Callable[[], None] | None:
        """If the plan has checks, returns a function that waits for them and raises a failure."""
        gpu, checked = self._gpu, None
        with gpu.current():
            # The stream is ordered, so the arena may go back to the pool as soon as this returns.
            arena = gpu.allocate(self._arena_capacity) if self._arena_capacity else None
            context = (0, self._status, arena.address if arena else 0, 0, 0)
            packed = self.pack_frame(*context, *[buffer.address for buffer in buffers], *scalars)
            frame = memoryview(packed).cast("q").tolist()
            words = list(map(operator.add, map(frame.__getitem__, self._slots), self._addends))
            steps = timed(self._steps, self, gpu) if listeners else self._steps
            for queue, arguments, is_last_check in steps:
                queue(*words[arguments])
                if is_last_check:
                    checked = gpu.mark()
            outcome.append(0)
        return None if checked is None else functools.partial(_confirm, gpu, checked)
