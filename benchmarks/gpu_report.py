"""The GPU benchmark's results, its targets, and their Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from aakaar.bench.definition import Size, Workload
from aakaar.bench.table import format_ratio, format_seconds, format_size, format_table
from aakaar.bench.workloads import COLUMN_STATS, ELEMENTWISE, LAYER_NORM, MATMUL, SOFTMAX

FUSED, UNFUSED, TF32, TORCH, TORCH_TF32 = "fused", "unfused", "TF32", "PyTorch", "PyTorch TF32"

MEMORY_BOUND = (ELEMENTWISE, SOFTMAX, LAYER_NORM, COLUMN_STATS)
SHARE_OF_COPY = 0.85
SHARE_OF_CUBLAS = 0.80
TF32_SPEED_UP = 1.87

_ABSENT = "-"
_LEGEND = (
    "Median time of a call, in FP32 unless marked. Each result with a time matched a NumPy float64 "
    "reference. *vs* is the other's time over fused aakaar's: above 1, aakaar is faster."
)


@dataclass
class Result:
    """One workload at one size, and how each entrant did, by title."""

    workload: Workload
    size: Size
    least_bytes: int
    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.workload.name} {format_size(self.size)}"

    def speed_up(self, title: str, over: str) -> float | None:
        measured = title in self.seconds and over in self.seconds
        return self.seconds[over] / self.seconds[title] if measured else None


def render(
    results: Sequence[Result], titles: Sequence[str], bandwidth: float, notes: Sequence[str]
) -> str:
    targets = [row for result in results for row in _targets(result, bandwidth)]
    failures = [f"**Failed**: {why}" for result in results for why in result.failures.values()]
    sections = [
        _times(results, titles),
        _LEGEND,
        f"Copy bandwidth: {bandwidth / 1e9:.0f} GB/s, counting reads and writes.",
        targets and format_table(["case", "speed of", "found", "target", "verdict"], targets),
        "\n".join(f"- {note}" for note in [*notes, *failures]),
    ]
    return "\n\n".join(section for section in sections if section)


def _times(results: Sequence[Result], titles: Sequence[str]) -> str:
    rivals = [title for title in (UNFUSED, TORCH) if title in titles]
    rows = [
        [result.workload.name, format_size(result.size)]
        + [_time(result, title) for title in titles]
        + [_ratio(result.speed_up(FUSED, over=rival)) for rival in rivals]
        for result in results
    ]
    return format_table(["workload", "size", *titles, *(f"vs {rival}" for rival in rivals)], rows)


def _time(result: Result, title: str) -> str:
    if title in result.failures:
        return "failed"
    return format_seconds(result.seconds[title]) if title in result.seconds else _ABSENT


def _ratio(ratio: float | None) -> str:
    return _ABSENT if ratio is None else format_ratio(ratio)


def _targets(result: Result, bandwidth: float) -> Iterator[list[str]]:
    def row(what: str, found: float | None, target: float) -> list[str]:
        verdict = "not measured" if found is None else "met" if found >= target else "missed"
        return [result.label, what, _ratio(found), format_ratio(target), verdict]

    if result.workload in MEMORY_BOUND:
        seconds = result.seconds.get(FUSED)
        share = None if seconds is None else result.least_bytes / seconds / bandwidth
        yield row("fused over a copy", share, SHARE_OF_COPY)
    if result.workload is MATMUL:
        yield row("FP32 over cuBLAS", result.speed_up(FUSED, over=TORCH), SHARE_OF_CUBLAS)
        if result.size != MATMUL.sizes["gpu_ragged"]:
            yield row("TF32 over FP32", result.speed_up(TF32, over=FUSED), TF32_SPEED_UP)
