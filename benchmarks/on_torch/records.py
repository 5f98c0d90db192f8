"""The measures, what a run found for each model, and its JSON."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from on_torch.architectures import ARCHITECTURES, Architecture
from on_torch.contestants import (
    AAKAAR,
    AAKAAR_FROZEN,
    CONTESTANTS,
    DYNAMO,
    EAGER,
    INDUCTOR,
    INDUCTOR_FROZEN,
    ONNX,
)
from peers import Contestant
from results import Case


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    ours: Contestant
    rivals: tuple[Contestant, ...]
    """Our speed is taken over the fastest of these."""
    onlookers: tuple[Contestant, ...]
    """These are timed too, and do not count."""
    mean_target: float
    worst_target: float | None

    @property
    def contestants(self) -> tuple[Contestant, ...]:
        return (*self.rivals, *self.onlookers, self.ours)


INFERENCE = Measure("inference", "inference", AAKAAR, (EAGER,), (INDUCTOR,), 1.5, 1.0)
FROZEN = Measure(
    "frozen", "frozen inference", AAKAAR_FROZEN, (INDUCTOR_FROZEN, ONNX), (), 1.1, 0.85
)
TRAINING = Measure("training", "a training step", AAKAAR, (EAGER, INDUCTOR), (), 1.2, 0.9)
FIRST_CALL = Measure("first-call", "the first call", AAKAAR, (INDUCTOR,), (DYNAMO,), 3.0, None)
MEASURES = {measure.name: measure for measure in (INFERENCE, FROZEN, TRAINING, FIRST_CALL)}

TORCH_SHARE_TARGET = 0.05


@dataclass
class Row(Case):
    """One model under one measure, whose name is the case's `kind`."""

    workload: Architecture
    torch_shares: dict[str, float] | None = None
    """The share of our time that each of PyTorch's kernels took."""

    @property
    def labels(self) -> list[str]:
        return [self.workload.name, self.kind]

    @property
    def measure(self) -> Measure:
        return MEASURES[self.kind]

    @property
    def speed(self) -> float | None:
        return self.speed_up(self.measure.rivals, self.measure.ours)


@dataclass
class Run:
    setting: str = ""
    """The hardware and the versions."""
    rows: dict[tuple[str, str], Row] = field(default_factory=dict)
    """By the names of the model and the measure."""

    def add(self, row: Row) -> None:
        self.rows[row.workload.name, row.kind] = row

    def select(self, architectures: Iterable[Architecture], measure: Measure) -> list[Row]:
        keys = ((architecture.name, measure.name) for architecture in architectures)
        return [self.rows[key] for key in keys if key in self.rows]

    def save(self, path: Path) -> None:
        rows = [_to_json(row) for row in self.rows.values()]
        path.write_text(json.dumps({"setting": self.setting, "rows": rows}, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Run":
        saved = json.loads(path.read_text())
        run = cls(saved["setting"])
        for fields in saved["rows"]:
            run.add(_from_json(**fields))
        return run


def _to_json(row: Row) -> dict[str, Any]:
    return {
        "model": row.workload.name,
        "measure": row.kind,
        "size": row.size,
        "seconds": {contestant.name: x for contestant, x in row.seconds.items()},
        "failures": {contestant.name: x for contestant, x in row.failures.items()},
        "outside_load": row.outside_load,
        "torch_shares": row.torch_shares,
    }


def _from_json(
    model: str, measure: str, seconds: dict[str, float], failures: dict[str, str], **rest: Any
) -> Row:
    return Row(
        ARCHITECTURES[model],
        measure,
        seconds={CONTESTANTS[name]: x for name, x in seconds.items()},
        failures={CONTESTANTS[name]: x for name, x in failures.items()},
        **rest,
    )
