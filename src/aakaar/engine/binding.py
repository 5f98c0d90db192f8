"""What joins a plan to the nodes of a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from aakaar.engine.retention import Retention
from aakaar.runtime.bound import BoundPlan


class Binding(NamedTuple):
    """A bound plan, and which nodes of the trace it takes and gives."""

    plan: BoundPlan
    inputs: Sequence[int]
    scalars: Sequence[int]
    checks: Sequence[int]  # by the label that a failure reports
    retention: Retention
