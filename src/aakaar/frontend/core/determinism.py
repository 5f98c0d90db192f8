"""PyTorch's two switches for results that repeat. Either one makes a GPU's plans deterministic."""

from __future__ import annotations

from typing import NamedTuple

from aakaar.compiler import settings
from aakaar.engine import cells
from aakaar.engine.execution import compute
from aakaar.frontend.core import jit_hooks


class Switches(NamedTuple):
    algorithms: bool = False
    cudnn: bool = False


switches = Switches()


def switch(**changes: bool) -> None:
    global switches
    wanted = switches._replace(**changes)
    if wanted == switches:
        return
    jit_hooks.cannot_be_replayed("it switches determinism on or off")
    try:
        if any(switches) and not any(wanted):  # what was built with it on must also run so
            compute([node for node in cells.all_pending() if node.device])
    finally:
        switches, settings.deterministic = wanted, any(wanted)


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make results on a GPU repeat bit for bit, as those on a CPU always do.

    Every op has a deterministic way, so there is nothing to warn of or to refuse.
    """
    for name, value in (("mode", mode), ("warn_only", warn_only)):
        if not isinstance(value, bool):
            raise TypeError(
                f"use_deterministic_algorithms: {name} must be True or False, not {value!r}"
            )
    switch(algorithms=mode)


def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was last given."""
    return switches.algorithms
