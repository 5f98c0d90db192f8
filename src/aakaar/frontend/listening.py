"""What the front end tells `jit` about, beyond the graph itself, while a jitted function runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from aakaar.engine.pending import user_line
from aakaar.frontend import transfers

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor
    from aakaar.frontend.history import History
    from aakaar.frontend.randomness import Generator


class Listener:
    """This one notes nothing. It serves a call that is not being recorded."""

    def __init__(self, name: str) -> None:
        self.name = name

    def uploaded(self, tensor: Tensor) -> None:
        """`tensor` was made from Python's or NumPy's data."""

    def transfer(self, tensor: Tensor, device: int) -> Tensor:
        return transfers.copied(tensor, device)

    def drew(self, generator: Generator, counter: int, key: int, count: int) -> tuple[Any, Any]:
        """The counter and key to use for `count` draws from a device's default generator."""
        return counter, key

    def needs_gradient(self, tensor: Tensor) -> None:
        """The tensor's `grad` is about to be read or changed."""

    def differentiates(self, ancestry: list[History]) -> None:
        """A backward pass is about to go through these ops."""

    def gathers_uses(self, view: Tensor) -> None:
        """The view's gradient is wanted, which depends on what other views were taken from it."""

    def schedule(self, scheduler: Any, step: Callable[[Any], None]) -> None:
        """Step a learning-rate scheduler."""
        step(scheduler)

    def looked_up(self, find: Callable[[str], object], name: str) -> None:
        """The call goes on with whatever `find(name)` gives now, which may later be another."""

    def give_up(self, reason: str) -> None:
        """The call does something that a replay would not do."""


class _Current(threading.local):
    listener: Listener | None = None


current = _Current()


@contextmanager
def heard_by(listener: Listener | None) -> Iterator[None]:
    before, current.listener = current.listener, listener
    try:
        yield
    finally:
        current.listener = before


def cannot_be_replayed(reason: str) -> None:
    if listener := current.listener:
        listener.give_up(reason)


def refuse_to_read() -> None:
    if listener := current.listener:
        raise RuntimeError(
            f"jit: cannot read a tensor's value inside {listener.name} (at {user_line()}), because "
            "a replay does not run that line. item(), numpy(), print(), `if tensor`, nonzero() and "
            "boolean masks all read. Return the tensor and read it outside, or use where()"
        )
