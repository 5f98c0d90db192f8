"""`aakaar bench`: each workload fused and unfused, taking turns in one process."""

from collections.abc import Sequence

from aakaar.bench import card, trials
from aakaar.bench.definition import Size, Workload
from aakaar.bench.runners import AAKAAR, AAKAAR_CUDA, Backend
from aakaar.bench.table import format_bytes, format_ratio, format_seconds, format_size, format_table
from aakaar.bench.trials import Effort, Trial

_HEADER = ("workload", "size", "fused", "unfused", "speed-up", "kernels", "bytes moved")
_LEGEND = (
    "Median time of a call. Kernels and bytes are per call, fused / unfused.\n"
    "Every result matched a NumPy float64 reference."
)


def run(workloads: Sequence[Workload], effort: Effort, device: str) -> str:
    """Measure the workloads on "cpu" or "cuda", with progress on stderr, and return the report."""
    backend, notes = (AAKAAR_CUDA, [card.describe()]) if device == "cuda" else (AAKAAR, [])
    rows = [_measure_row(*case, effort, backend) for case in trials.cases(workloads, effort)]
    return "\n".join([format_table(_HEADER, rows), "", _LEGEND, *notes])


def _measure_row(workload: Workload, size: Size, effort: Effort, backend: Backend) -> list[str]:
    samples = workload.samples(size)
    fused = Trial(trials.fused(backend), workload, size, samples)
    unfused = Trial(trials.unfused(backend), workload, size, samples)
    kernels, moved = zip(fused.kernels_and_bytes(), unfused.kernels_and_bytes(), strict=True)
    for trial in trials.turns([fused, unfused], effort.rounds):
        trial.take_turn(effort.turn_seconds)
    return [
        workload.name,
        format_size(size),
        format_seconds(fused.seconds),
        format_seconds(unfused.seconds),
        format_ratio(unfused.seconds / fused.seconds),
        " / ".join(map(str, kernels)),
        " / ".join(map(format_bytes, moved)),
    ]
