"""Tell whoever is profiling what ran and when. With no listener, nothing is timed.

Times are seconds on the clock of `time.perf_counter`. Callers hold `turns.lock`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from aakaar.runtime.signals import scope

if TYPE_CHECKING:
    from aakaar.runtime.bound import BoundPlan


class Run(NamedTuple):
    """One run of a plan. `times` gives its start and then the end of each step that was reached.

    On a GPU, calling it waits for the run.
    """

    bound: BoundPlan
    device: str
    times: Callable[[], Sequence[float]]
    skipped: int = 0  # the first steps, if their prepared weights were kept. They have no times


class Phase(NamedTuple):
    """A stretch of the compiler's work."""

    name: str
    start: float
    end: float


class Build(NamedTuple):
    """The making of a plan, or of anything else that a cache lacked. It follows its phases."""

    place: str  # the user's line that needed it
    reason: str
    is_repeat: bool  # whether something like it had been built before
    start: float
    end: float


Event = Run | Phase | Build
listeners: list[Callable[[Event], None]] = []


def announce(event: Event) -> None:
    for listener in listeners:
        listener(event)


@contextmanager
def phase(name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    announce(Phase(name, start, time.perf_counter()))


@scope
def unheard() -> Iterator[None]:
    """Keep work that is not the user's out of every profile."""
    before = listeners[:]
    try:
        listeners.clear()
        yield
    finally:
        listeners[:] = before
