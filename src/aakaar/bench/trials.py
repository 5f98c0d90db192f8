"""Contestants that share one process, and take turns at a workload."""

import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import aakaar
from aakaar.bench.definition import Library, Sample, Size, Workload
from aakaar.bench.measure import TOLERANCE, MismatchError, check, time_turn
from aakaar.bench.runners import Backend, plain_runner
from aakaar.bench.table import format_size


@dataclass(frozen=True)
class Effort:
    size_kinds: tuple[str, ...]
    rounds: int
    turn_seconds: float


FULL = {
    "cpu": Effort(size_kinds=("round", "ragged"), rounds=3, turn_seconds=0.08),
    "cuda": Effort(size_kinds=("gpu_round", "gpu_ragged"), rounds=5, turn_seconds=0.1),
}
QUICK = Effort(size_kinds=("quick",), rounds=1, turn_seconds=0.005)


@dataclass(frozen=True)
class Entrant:
    """A library on a device, and the settings that are in force whenever it runs."""

    title: str
    library: Library
    backend: Backend
    settings: Callable[[], AbstractContextManager[object]]
    tolerance: float = TOLERANCE


def fused(backend: Backend) -> Entrant:
    return Entrant("fused", aakaar, backend, lambda: aakaar.options(fuse=True))


def unfused(backend: Backend) -> Entrant:
    return Entrant("unfused", aakaar, backend, lambda: aakaar.options(fuse=False))


class Trial:
    """One entrant on one workload at one size. It is checked as it is made."""

    def __init__(self, entrant: Entrant, workload: Workload, size: Size, samples: Sequence[Sample]):
        self.entrant = entrant
        self._samples = samples
        self._times: list[float] = []
        with entrant.settings():
            self._runner = plain_runner(entrant.library, entrant.backend, workload, size)
            try:
                check(self._runner, samples, entrant.tolerance)
            except MismatchError as error:
                case = f"{workload.name} {format_size(size)}, {entrant.title}"
                raise MismatchError(f"{case}: {error}") from None

    def kernels_and_bytes(self) -> tuple[int, int]:
        """What aakaar runs and moves in one call."""
        with self.entrant.settings():
            call = self._runner.bind(self._samples[0])
            before = aakaar.stats()
            call()
            after = aakaar.stats()
        return after.kernels_run - before.kernels_run, after.bytes_moved - before.bytes_moved

    def take_turn(self, seconds: float) -> None:
        synchronize = self.entrant.backend.synchronize
        with self.entrant.settings():
            self._times.append(time_turn(self._runner, self._samples, seconds, synchronize))

    @property
    def seconds(self) -> float:
        return statistics.median(self._times)


def cases(workloads: Sequence[Workload], effort: Effort) -> Iterator[tuple[Workload, Size]]:
    """Each workload at each size, with progress on stderr."""
    pairs = [(each, each.sizes[kind]) for each in workloads for kind in effort.size_kinds]
    for number, (workload, size) in enumerate(pairs, start=1):
        print(f"[{number}/{len(pairs)}] {workload.name} {format_size(size)}", file=sys.stderr)
        yield workload, size


def turns(trials: Sequence[Trial], rounds: int) -> Iterator[Trial]:
    """Whose turn it is. Another goes first in each round."""
    for first in range(rounds):
        for offset in range(len(trials)):
            yield trials[(first + offset) % len(trials)]
