"""What the front end tells `jit` about, beyond the graph itself, while a call is recorded."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from aakaar.runtime.signals import scope

if TYPE_CHECKING:
    from aakaar.engine.pending import Pending
    from aakaar.frontend.core.handle import Step, View
    from aakaar.frontend.core.history import History
    from aakaar.frontend.ops.randomness import Generator
    from aakaar.frontend.tensor_class import Tensor


class Hooks(Protocol):
    def uploaded(self, tensor: Tensor) -> None:
        """`tensor` was made from Python's or NumPy's data."""

    def transfer(self, tensor: Tensor, device: int) -> Tensor:
        """Copy the values to another device."""

    def reads_exposed(self, view: View, steps: Sequence[Step]) -> Pending | None:
        """A snapshot of what `steps` pick from a view of exposed storage. None leaves it to you."""

    def takes_exposed(self, owner: Tensor) -> bool:
        """Whether it has made the owner an ordinary tensor, to write back when the call ends."""

    def drew(self, generator: Generator, counter: int, key: int, count: int) -> tuple[Any, Any]:
        """The counter and key to use for `count` draws from a device's default generator."""

    def counted(self, shape: Any) -> Any:
        """The shape for `x.size` to keep. That is a real int, though the sizes may be traced."""

    def needs_gradient(self, tensor: Tensor) -> None:
        """The tensor's `grad` is about to be read or changed."""

    def differentiates(self, ancestry: list[History]) -> None:
        """A backward pass is about to go through these ops."""

    def gathers_uses(self, view: Tensor) -> None:
        """The view's gradient is wanted, which depends on what other views were taken from it."""

    def schedule(self, scheduler: Any, step: Callable[[Any], None]) -> None:
        """Step a learning-rate scheduler."""

    def looked_up(self, find: Callable[[str], object], name: str) -> None:
        """The call goes on with whatever `find(name)` gives now, which may later be another."""

    def give_up(self, reason: str) -> None:
        """The call is about to do something that a replay would not do."""


class _Current(threading.local):
    hooks: Hooks | None = None


current = _Current()

# Empty unless some call has traced sizes. Each is shown every new view and end of history.
size_observers: list[Callable[[Any], None]] = []


def show_sizes(made: object) -> None:
    for observe in size_observers[:]:
        observe(made)


@scope
def using(hooks: Hooks | None) -> Iterator[None]:
    before, current.hooks = current.hooks, hooks
    try:
        yield
    finally:
        current.hooks = before


def cannot_be_replayed(reason: str) -> None:
    if hooks := current.hooks:
        hooks.give_up(reason)


def reads_value() -> None:
    cannot_be_replayed("it reads a tensor's value")
