"""`aakaar bench`: each workload fused and unfused, taking turns in one process."""

import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import aakaar
from aakaar.bench.definition import Sample, Size, Workload
from aakaar.bench.measure import MismatchError, check, time_turn
from aakaar.bench.runners import AAKAAR, plain_runner
from aakaar.bench.table import format_bytes, format_ratio, format_seconds, format_size, format_table


@dataclass(frozen=True)
class Effort:
    size_kinds: tuple[str, ...]
    rounds: int
    turn_seconds: float


FULL = Effort(size_kinds=("round", "ragged"), rounds=3, turn_seconds=0.08)
QUICK = Effort(size_kinds=("quick",), rounds=1, turn_seconds=0.005)

_HEADER = ("workload", "size", "fused", "unfused", "speed-up", "kernels", "bytes moved")
_LEGEND = (
    "Median time of a call. Kernels and bytes are per call, fused / unfused.\n"
    "Every result matched a NumPy float64 reference."
)


class _Trial:
    """One workload at one size, either fused or unfused. It is checked as it is made."""

    def __init__(self, workload: Workload, size: Size, samples: Sequence[Sample], *, fuse: bool):
        self._fuse = fuse
        self._samples = samples
        self._times: list[float] = []
        with aakaar.options(fuse=fuse):
            self._runner = plain_runner(aakaar, AAKAAR, workload, size)
            try:
                check(self._runner, samples)
            except MismatchError as error:
                case = f"{workload.name} {format_size(size)}, {'fused' if fuse else 'unfused'}"
                raise MismatchError(f"{case}: {error}") from None
            call = self._runner.bind(samples[0])
            before = aakaar.stats()
            call()
            after = aakaar.stats()
        self.kernels = after.kernels_run - before.kernels_run
        self.bytes_moved = after.bytes_moved - before.bytes_moved

    def take_turn(self, seconds: float) -> None:
        with aakaar.options(fuse=self._fuse):
            self._times.append(time_turn(self._runner, self._samples, seconds))

    @property
    def seconds(self) -> float:
        return statistics.median(self._times)


def run(workloads: Sequence[Workload], effort: Effort) -> str:
    """Measure the workloads, with progress on stderr, and return the report."""
    cases = [(each, each.sizes[kind]) for each in workloads for kind in effort.size_kinds]
    rows = []
    for number, (workload, size) in enumerate(cases, start=1):
        print(f"[{number}/{len(cases)}] {workload.name} {format_size(size)}", file=sys.stderr)
        rows.append(_measure_row(workload, size, effort))
    return f"{format_table(_HEADER, rows)}\n\n{_LEGEND}"


def _measure_row(workload: Workload, size: Size, effort: Effort) -> list[str]:
    samples = workload.samples(size)
    fused = _Trial(workload, size, samples, fuse=True)
    unfused = _Trial(workload, size, samples, fuse=False)
    for _ in range(effort.rounds):
        fused.take_turn(effort.turn_seconds)
        unfused.take_turn(effort.turn_seconds)
    return [
        workload.name,
        format_size(size),
        format_seconds(fused.seconds),
        format_seconds(unfused.seconds),
        format_ratio(unfused.seconds / fused.seconds),
        f"{fused.kernels} / {unfused.kernels}",
        f"{format_bytes(fused.bytes_moved)} / {format_bytes(unfused.bytes_moved)}",
    ]
