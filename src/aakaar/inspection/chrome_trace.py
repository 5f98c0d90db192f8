"""Write a profile in Chrome's trace event format: a track for the compiler and for each device."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from aakaar.ir.summaries import counted
from aakaar.runtime.timeline import Build, Phase

if TYPE_CHECKING:
    from aakaar.inspection.profiling import Step


def write_trace(
    path: str | os.PathLike[str],
    zero: float,
    runs: Iterable[tuple[Sequence[Step], Sequence[float]]],
    builds: Iterable[Build],
    phases: Iterable[Phase],
) -> None:
    events: list[dict[str, Any]] = []
    tracks: dict[str, int] = {}

    def add(track: str, kind: str, name: str, start: float, end: float, **details: object) -> None:
        # Whole nanoseconds, so that neighbours do not seem to overlap.
        first, last = (round((moment - zero) * 1e9) for moment in (start, end))
        place = {"pid": 1, "tid": tracks.setdefault(track, len(tracks) + 1)}
        times = {"ts": first / 1e3, "dur": (last - first) / 1e3}
        events.append({"ph": "X", "cat": kind, "name": name, **place, **times, "args": details})

    for build in builds:
        name = "build again" if build.is_repeat else "build"
        add("compiler", "build", name, build.start, build.end, at=build.place, why=build.reason)
    for phase in phases:
        add("compiler", "phase", *phase)
    for steps, times in runs:
        if len(times) > 1:
            add(steps[0].kernel.device, "plan", f"plan {steps[0].kernel.plan}", times[0], times[-1])
        for (kernel, nbytes, flops, _), start, end in zip(steps, times, times[1:], strict=False):
            details = {"ops": counted(kernel.ops), "bytes": nbytes, "flops": flops}
            add(kernel.device, "kernel", kernel.name, start, end, **details)
    names = [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "aakaar"}},
        *(
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": track}}
            for track, number in tracks.items()
        ),
    ]
    with open(path, "w", encoding="utf-8") as file:
        json.dump({"traceEvents": names + events, "displayTimeUnit": "ns"}, file)
