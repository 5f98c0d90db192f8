"""Which function transforms this thread is inside, and what that changes for ordinary ops.

`vmap` runs its function once, on examples: tensors that have a shape and no values. Whatever is
made from one is an example too, and is never computed. Its depth says so, at no cost to capture.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from aakaar.engine.pending import Pending, user_line
from aakaar.frontend.core.handle import owner_of
from aakaar.runtime.signals import scope

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


class Vmap:
    """What ordinary ops ask of a running `vmap`, or `scan`, whose turns are examples too."""

    def check_target(self, old: Pending) -> None:
        """Refuse any write to the tensor that has this value, if it must not change at all."""

    def check_read(self, node: Pending) -> None:
        """Refuse to read an example, if there is more to say than that it is one."""

    def check_write(self, old: Pending, new: Pending) -> None:
        """Refuse to replace a tensor's value, if that would carry an example out of the call."""
        raise NotImplementedError

    def draws(self) -> int:
        """How many sets of random numbers one draw stands for."""
        raise NotImplementedError

    def own_counter(self, counter: Pending, count: int) -> Pending:
        """Each example's counter, if sets of `count` numbers start at `counter`."""
        raise NotImplementedError


class _Current(threading.local):
    transforms = 0
    vmaps: tuple[Vmap, ...] = ()  # the innermost is last


current = _Current()


@scope
def transforming(is_on: bool = True) -> Iterator[None]:
    """The user's code in this block must leave its whole meaning in the graph and its history."""
    current.transforms += is_on
    try:
        yield
    finally:
        current.transforms -= is_on


def is_example(tensor: Tensor) -> bool:
    while (view := tensor._view) is not None:
        tensor = view.source
    return tensor._node.level > 0


def refuse_example(tensor: Tensor) -> None:
    """The tensor's values are about to be read."""
    if not is_example(tensor):
        return
    for vmap in current.vmaps:
        vmap.check_read(owner_of(tensor)._node)
    if not current.vmaps:
        raise RuntimeError(
            "vmap: this tensor stood for every example inside a vmapped function, or for every "
            "turn inside a scan, and has no values outside it; return it from the function instead"
        )
    raise RuntimeError(
        f"vmap: cannot read a tensor that differs between examples (at {user_line()}). item(), "
        "numpy(), print(), `if tensor` and moves between devices all read, and so does an op whose "
        "shape depends on values, such as nonzero() or a boolean mask. Use where(), or return it"
    )
