"""Tell whoever is inspecting which graphs and plans run. It imports no torch.

With no watcher, a call pays for one test of an empty list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from aakaar.compiler.settings import Options
from aakaar.ir.function import Function
from aakaar.ir.graph import Line
from aakaar.ir.plan import Plan
from aakaar.runtime.signals import scope


class LeftOp(NamedTuple):
    """An op that PyTorch runs itself."""

    name: str
    reason: str
    lines: tuple[Line, ...]  # the user's stack from the innermost
    is_gradient: bool = False

    @property
    def label(self) -> str:
        return self.name + " (backward)" * self.is_gradient


class Graph(Protocol):
    @property
    def is_backward(self) -> bool: ...

    def left_ops(self) -> list[LeftOp]: ...


class GraphRun(NamedTuple):
    """The runs of its segments follow."""

    graph: Graph


class PlanRun(NamedTuple):
    plan: Plan
    device: int
    options: Options
    function: Callable[[], Function]  # makes what was compiled again, with the user's lines


class Fallback(NamedTuple):
    """What goes to PyTorch beyond a graph's own steps: a whole segment, or a graph break."""

    ops: list[LeftOp]


Event = GraphRun | PlanRun | Fallback
watchers: list[Callable[[Event], None]] = []


def announce(event: Event) -> None:
    for watcher in watchers:
        watcher(event)


@scope
def watched_by(watcher: Callable[[Event], None]) -> Iterator[None]:
    """It hears all threads, since PyTorch runs a GPU's backward pass on one of its own."""
    try:
        watchers.append(watcher)
        yield
    finally:
        if watcher in watchers:
            watchers.remove(watcher)
