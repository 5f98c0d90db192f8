"""Writes to exposed storage, which reach its memory before they return. See `exposure`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from aakaar.engine.pending import Pending
from aakaar.frontend.core import capture, exposure, handle, jit_hooks, nesting
from aakaar.frontend.core.capture import current
from aakaar.frontend.core.exposure import bring_up_to_date, copy_back, give_back
from aakaar.frontend.core.handle import Step, blank, owner_of, wrap
from aakaar.frontend.core.history import mode, no_grad
from aakaar.frontend.core.traced_scalar import bare
from aakaar.ir import ops
from aakaar.ir.arrays import to_storage
from aakaar.runtime import turns

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


def is_needed(owner: Tensor, is_partial: bool = False) -> bool:
    """Whether a write must go through. A tensor on read-only memory moves to a copy instead."""
    hooks = jit_hooks.current.hooks
    with turns.lock:
        asks = exposure.must_be_used_now if is_partial and not hooks else exposure.is_exposed
        if not asks(owner):
            return False
        if hooks and hooks.takes_exposed(owner):
            return False
        if exposure.is_writable(node := owner._node):
            return True
        node.settle(exposure.copy_of(node))
        return False


def write(
    target: Tensor, value: Tensor | Pending, steps: Sequence[Step] = (), add: bool = False
) -> None:
    """The rest of `writes.write`, which holds the lock. A failure stores nothing."""
    view, history = handle.view_of(target), None
    root, memory = view.source, owner_of(target)._node
    _holder = memory.buffer  # so that reading `value` cannot make the memory ordinary meanwhile
    is_tracked = root._history is not None or (
        not isinstance(value, Pending) and handle.requires_grad(value)
    )
    if is_tracked and mode.enabled:
        value = value if isinstance(value, Pending) else wrap(*current(value))
        base = wrap(blank(root), root._history)
        _, history = capture.updated(base, (*view.steps, *steps), value, add)
    with no_grad():
        if steps or add or target._device or not _store_with_numpy(target, value):
            _store_with_kernel(target, value, steps, add)
    exposure.pay(memory, math.prod(steps[-1].shape if steps else view.shape))
    exposure.note_write(memory)
    if history is not None:
        root._history = history


def _store_with_numpy(target: Tensor, value: Tensor | Pending) -> bool:
    """Store a number or a tensor's values, which may overlap the target. False if it is neither."""
    if isinstance(value, Pending):
        if value.op is not ops.SCALAR:
            return False
        values = to_storage(bare(value.number), target.dtype)
    elif nesting.is_example(value):
        return False
    else:
        source = handle.rooted(value)
        turns.unlocked(exposure.run_at_once, [node := source.source._node])
        turns.wait_for([node])
        if not target.numel():
            return True
        values = exposure.array_of(node, source)
    if target.numel():
        place = handle.rooted(target)
        memory = exposure.array_of(place.source._node, place)
        # NumPy's assignment misses an overlap of vectors that cross.
        memory[...] = values.copy() if np.may_share_memory(memory, values) else values
    return True


def _store_with_kernel(
    target: Tensor, value: Tensor | Pending, steps: Sequence[Step], add: bool
) -> None:
    """Nothing else holds the base, so the plan updates it in place once its checks have passed."""
    place = handle.rooted(target)
    memory = place.source._node
    node, _ = capture.updated(wrap(exposure.unexposed(memory)), (*place.steps, *steps), value, add)
    if node.level:
        for vmap in nesting.current.vmaps:
            vmap.check_write(memory, node)
        nesting.refuse_example(wrap(node))
    exposure.run_at_once([node])
    copy_back(memory, node)


@contextmanager
def one_step() -> Iterator[None]:
    """What `writes.install` is given in this block reaches memory at its end: all of it, or none.

    Meanwhile each such owner is an ordinary tensor, so that its update is part of one plan. Hold
    signals back round the block.
    """
    if exposure.step.taken is not None:
        yield
        return
    taken: list[tuple[Tensor, Pending]] = []
    exposure.step.taken = taken
    try:
        yield
    finally:
        exposure.step.taken = None
        give_back(taken)


def take(owner: Tensor) -> None:
    """Make an exposed owner an ordinary tensor, with a copy of its values, until the step ends."""
    taken = exposure.step.taken
    assert taken is not None
    bring_up_to_date(owner._node)
    with turns.lock:
        copy = exposure.copy_of_all(owner)
    taken.append((owner, owner._node))
    owner._node = copy
