"""A plan with its kernels loaded on a GPU. Running it queues them, and waits for nothing."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aakaar.ir.dtypes import Number
from aakaar.ir.plan import CheckFailed, Copy, Launch, Plan
from aakaar.runtime.bound import (
    ARENA_SLOT,
    STATUS_SLOT,
    ZERO_SLOT,
    Argument,
    BoundPlan,
    Function,
    Signature,
)
from aakaar.runtime.buffers import capacity_for
from aakaar.runtime.cuda.gpu import DeviceBuffer, Event, Gpu

BLOCKS_PER_MULTIPROCESSOR = 64  # in the grid; beyond that, each block takes several tasks
BLOCKS_WITH_SCRATCH = 4  # fewer where each needs global memory of its own
STATUS_BYTES = 16


class _Step(NamedTuple):
    queue: Callable[[list[int]], None]
    arguments: list[Argument]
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
        self, plan: Plan, functions: Mapping[str, Function], signature: Signature, gpu: Gpu
    ) -> None:
        super().__init__(plan, signature)
        self._gpu, self._status = gpu, _status(gpu).address
        scratch = (self._blocks(f) * self.size(f.scratch_bytes) for f in functions.values())
        self._arena_capacity = self.lay_out_arena(max(scratch, default=0))
        checks = [launch for launch in plan.launches if launch.check is not None]
        self._steps = [
            self._copy(step)
            if isinstance(step, Copy)
            else self._launch(step, functions[step.name], bool(checks) and step is checks[-1])
            for step in plan.steps
        ]

    def _blocks(self, function: Function) -> int:
        each = BLOCKS_PER_MULTIPROCESSOR if function.scratch_bytes == 0 else BLOCKS_WITH_SCRATCH
        return min(self.size(function.tasks), each * self._gpu.multiprocessors)

    def _copy(self, copy: Copy) -> _Step:
        gpu, nbytes = self._gpu, self.size(copy.nbytes)
        arguments = [self.address(copy.destination), self.address(copy.source)]
        return _Step(lambda words: gpu.copy(words[0], words[1], nbytes), arguments, False)

    def _launch(self, launch: Launch, function: Function, is_last_check: bool) -> _Step:
        arguments = [*map(self.address, launch.buffers), (STATUS_SLOT, 0), *self.scalars(launch)]
        if launch.check is not None:
            arguments.append((ZERO_SLOT, launch.check + 1))
        arguments += self.symbols(function)
        if function.scratch_bytes != 0:
            arguments += [(ARENA_SLOT, 0), (ZERO_SLOT, self.size(function.scratch_bytes))]
        start = functools.partial(
            self._gpu.launch, function.code, self._blocks(function), function.block_threads
        )
        pack = struct.Struct(f"{len(arguments)}q").pack
        return _Step(lambda words: start(pack(*words)), arguments, is_last_check)

    def allocate(self, inputs: Sequence[DeviceBuffer]) -> list[DeviceBuffer]:
        return self.outputs(inputs, self._gpu.allocate)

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
            for queue, arguments, is_last_check in self._steps:
                queue([frame[slot] + addend for slot, addend in arguments])
                if is_last_check:
                    checked = gpu.mark()
            outcome.append(0)
        return None if checked is None else functools.partial(_confirm, gpu, checked)
