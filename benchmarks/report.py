"""The comparison's results, and their Markdown."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from aakaar.bench.definition import Workload
from aakaar.bench.table import format_ratio, format_seconds, format_size, format_table
from peers import FUSED, PEERS, UNFUSED, Contestant

_ABSENT = "-"
# A spinning thread pool that loses one core can run ten times slower, so this is no small noise.
_TOLERATED_LOAD = 0.2
_LEGEND = (
    "Median time of a call. *vs fastest* is the fastest peer's time over aakaar's, and "
    "*vs unfused* is unfused aakaar's time over aakaar's: above 1, aakaar is faster."
)


@dataclass
class Case:
    """One workload at one size, and how each contestant did."""

    workload: Workload
    kind: str
    seconds: dict[Contestant, float] = field(default_factory=dict)
    idioms: dict[Contestant, str] = field(default_factory=dict)
    failures: dict[Contestant, str] = field(default_factory=dict)
    outside_load: float = 0.0
    """How many cores other processes kept busy, on average, while it was timed."""

    @property
    def labels(self) -> list[str]:
        return [self.workload.name, format_size(self.workload.sizes[self.kind])]

    def speed_up(self, rivals: Sequence[Contestant]) -> float | None:
        """The time of the fastest of `rivals` over aakaar's, if both were measured."""
        times = [self.seconds[rival] for rival in rivals if rival in self.seconds]
        return min(times) / self.seconds[FUSED] if times and FUSED in self.seconds else None


def remarks(cases: Sequence[Case], notes: Sequence[str]) -> str:
    """A list of the notes, the failures and the figures that cannot be trusted."""
    failures = [
        f"{contestant.title} failed on {' '.join(case.labels)}: {reason}"
        for case in cases
        for contestant, reason in case.failures.items()
    ]
    disturbed = [
        f"**Do not trust {' '.join(case.labels)}**: other processes kept "
        f"{case.outside_load:.1f} cores busy while it was timed."
        for case in cases
        if case.outside_load > _TOLERATED_LOAD
    ]
    return "\n".join(f"- {note}" for note in [*notes, *failures, *disturbed])


def render(cases: Sequence[Case], contestants: Sequence[Contestant], notes: Sequence[str]) -> str:
    sections = [
        _times(cases, contestants),
        _LEGEND,
        _geometric_means(cases),
        idiom_table(cases, [contestant for contestant in contestants if contestant in PEERS]),
        remarks(cases, notes),
    ]
    return "\n\n".join(section for section in sections if section)


def _times(cases: Sequence[Case], contestants: Sequence[Contestant]) -> str:
    header = ["workload", "size", *(c.title for c in contestants), "vs fastest", "vs unfused"]
    rows = []
    for case in cases:
        ratios = [case.speed_up(PEERS), case.speed_up([UNFUSED])]
        rows.append(
            case.labels
            + [format_time(case, contestant) for contestant in contestants]
            + [_ABSENT if ratio is None else format_ratio(ratio) for ratio in ratios]
        )
    return format_table(header, rows)


def format_time(case: Case, contestant: Contestant) -> str:
    if contestant in case.failures:
        return "failed"
    return format_seconds(case.seconds[contestant]) if contestant in case.seconds else _ABSENT


def _geometric_means(cases: Sequence[Case]) -> str:
    fusion = list(cases)
    if not any(FUSED in case.seconds for case in fusion):
        return ""
    groups = {case.kind: [c for c in fusion if c.kind == case.kind] for case in fusion}
    if len(groups) > 1:
        groups["all"] = fusion
    rows = [[kind, _mean(group, PEERS), _mean(group, [UNFUSED])] for kind, group in groups.items()]
    names = ", ".join(dict.fromkeys(case.workload.name for case in fusion))
    table = format_table(["sizes", "vs fastest", "vs unfused"], rows, labels=1)
    return f"Geometric mean over the workloads ({names}):\n\n{table}"


def _mean(cases: Sequence[Case], rivals: Sequence[Contestant]) -> str:
    """No mean is given if a case is missing, since leaving it out could flatter the rest."""
    ratios = [ratio for case in cases if (ratio := case.speed_up(rivals)) is not None]
    return format_ratio(statistics.geometric_mean(ratios)) if len(ratios) == len(cases) else _ABSENT


def idiom_table(cases: Sequence[Case], peers: Sequence[Contestant]) -> str:
    if not peers:
        return ""
    header = ["workload", "size", *(peer.title for peer in peers)]
    rows = [case.labels + [case.idioms.get(peer, _ABSENT) for peer in peers] for case in cases]
    return f"Each peer's fastest idiom:\n\n{format_table(header, rows, labels=len(header))}"
