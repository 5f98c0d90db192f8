"""What a signal must wait for.

Ctrl-C only raises, which most of the engine can recover from. A program's own handler may also
read tensors, to save a checkpoint, so it has to wait for longer stretches.
"""

from __future__ import annotations

from _signal import SIGINT, default_int_handler, getsignal  # type: ignore[import-not-found]
from collections.abc import Callable
from typing import Any, TypeVar

from aakaar.runtime.signals import OTHER_SIGNALS
from aakaar.runtime.signals import deferred as deferred

R = TypeVar("R")


def has_own_handler() -> bool:
    for number in OTHER_SIGNALS:  # `any` would take twice as long
        if callable(getsignal(number)):
            return True
    return getsignal(SIGINT) is not default_int_handler and callable(getsignal(SIGINT))


def call_before_own_handlers(function: Callable[..., R], *arguments: Any) -> R:
    """The program's own handlers wait for the call. Ctrl-C does not, and so can stop a plan."""
    is_default = getsignal(SIGINT) is default_int_handler
    handlers = deferred(OTHER_SIGNALS) if is_default else deferred()
    try:
        with handlers:
            return function(*arguments)
    except BaseException:  # which may have cut the `with` itself short
        handlers.__exit__()
        raise
