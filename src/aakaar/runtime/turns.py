"""Plans take turns: one thread at a time, and on a GPU each after the last one's checks."""

from __future__ import annotations

import os
from collections.abc import Callable

from aakaar.runtime.signals import Lock, deferred

lock = Lock()  # covers compiling and running: kernels, not Python threads, use the cores

# By device, what waits for the checks of the last plan that was started, and raises a failure.
# Until then, a GPU on which a check has failed runs no kernel.
unconfirmed: dict[int, Callable[[], None]] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=unconfirmed.clear)
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


def confirm(device: int) -> None:
    """Raise the error, if there is one, of the last plan that was started on a device."""
    if device in unconfirmed:
        with deferred():
            unconfirmed.pop(device)()


def confirm_all() -> None:
    if unconfirmed:
        with lock:
            for device in list(unconfirmed):
                confirm(device)
