"""What a run of `compare.py` found, and its JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aakaar.bench.definition import Size, Workload
from aakaar.bench.table import format_size
from peers import CONTESTANTS, FUSED, Contestant
from suite.workloads import SUITE

Figures = dict[Contestant, float]


@dataclass
class Case:
    """One workload at one size, and how each contestant did."""

    workload: Workload
    kind: str
    size: Size = ()
    """By default, the workload's size of that kind."""
    flops: int = 0
    least_bytes: int = 0
    bytes_per_second: float = 0.0
    """The bandwidth over that many bytes, which a cache may raise above the run's."""
    seconds: Figures = field(default_factory=dict)
    first_seconds: Figures = field(default_factory=dict)
    """The first call in a fresh process, with an empty cache."""
    peak_bytes: Figures = field(default_factory=dict)
    slow_down: Figures = field(default_factory=dict)
    """A call's mean time while a second process does the same, over its mean time alone."""
    idioms: dict[Contestant, str] = field(default_factory=dict)
    failures: dict[Contestant, str] = field(default_factory=dict)
    outside_load: float = 0.0
    """How many cores other processes kept busy, on average, while it was timed."""

    def __post_init__(self) -> None:
        self.size = tuple(self.size or self.workload.sizes[self.kind])

    @property
    def labels(self) -> list[str]:
        return [self.workload.name, format_size(self.size)]

    def speed_up(self, rivals: Sequence[Contestant], ours: Contestant = FUSED) -> float | None:
        """Over the fastest of `rivals`. There is none if one failed: it might have been that."""
        if any(rival in self.failures for rival in rivals):
            return None
        return advantage(self.seconds, rivals, ours)


def advantage(costs: Figures, rivals: Sequence[Contestant], ours: Contestant) -> float | None:
    """The least cost among `rivals` over ours, if both were measured."""
    theirs = [costs[rival] for rival in rivals if rival in costs]
    return min(theirs) / costs[ours] if theirs and ours in costs else None


@dataclass
class Run:
    contestants: list[Contestant]
    flops_per_second: float
    bytes_per_second: float
    notes: list[str] = field(default_factory=list)
    setting: str = ""
    """The length of the turns, the hardware and the versions."""
    cases: list[Case] = field(default_factory=list)

    def floor(self, case: Case) -> float:
        """The seconds that its arithmetic or its traffic must take, whichever is more."""
        bandwidth = max(self.bytes_per_second, case.bytes_per_second)
        return max(case.flops / self.flops_per_second, case.least_bytes / bandwidth)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(_by_name(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Run":
        run = cls(**json.loads(path.read_text()))
        run.contestants = [CONTESTANTS[name] for name in run.contestants]
        run.cases = [_load_case(**fields) for fields in run.cases]
        return run


def _by_name(value: Any) -> Any:
    """As JSON can hold it, with a name in place of each contestant and workload."""
    match value:
        case Contestant() | Workload():
            return value.name
        case Run() | Case():
            return _by_name(vars(value))
        case dict():
            return {_by_name(key): _by_name(item) for key, item in value.items()}
        case list():
            return [_by_name(item) for item in value]
    return value


def _load_case(workload: str, **fields: Any) -> Case:
    for key, value in fields.items():
        if isinstance(value, dict):
            fields[key] = {CONTESTANTS[name]: item for name, item in value.items()}
    return Case(SUITE[workload], **fields)
