"""Time a plan's steps by events in the stream, which waits for nothing until they are read."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from aakaar.runtime import timeline
from aakaar.runtime.bound import BoundPlan
from aakaar.runtime.cuda.gpu import Event, Gpu

T = TypeVar("T")
ANCHOR_SECONDS = 1.0  # the driver gives intervals in float32, which blurs a longer one

_anchors: dict[Gpu, tuple[Event, float]] = {}


def _anchor(gpu: Gpu) -> tuple[Event, float]:
    """A recent event, and its time on the host's clock."""
    if gpu not in _anchors or time.perf_counter() > _anchors[gpu][1] + ANCHOR_SECONDS:
        event = gpu.mark(timed=True)
        gpu.synchronize()
        _anchors[gpu] = event, time.perf_counter()
    return _anchors[gpu]


def timed(steps: Iterable[T], bound: BoundPlan, gpu: Gpu) -> Iterator[T]:
    """Yield each step for the caller to queue, and then announce the run."""
    anchor, start = _anchor(gpu)
    events = [gpu.mark(timed=True)]
    for step in steps:
        yield step
        events.append(gpu.mark(timed=True))

    def times() -> list[float]:
        found = [start]
        for before, after in zip([anchor, *events], events, strict=False):
            found.append(found[-1] + gpu.seconds_between(before, after))
        return found[1:]

    timeline.announce(timeline.Run(bound, f"cuda:{gpu.index}", times))
