"""Writes to exposed storage, which reach its memory before they return. See `exposure`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from aakaar.engine import cells, execution, interrupts
from aakaar.engine.pending import LEVEL, Pending
from aakaar.frontend import exposure, gradients, listening, nesting, views, writes
from aakaar.frontend.capture import Step, blank, current, owner_of, wrap
from aakaar.frontend.history import mode, no_grad
from aakaar.frontend.live import bare
from aakaar.ir import ops
from aakaar.ir.arrays import to_storage

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor


def is_needed(owner: Tensor, is_partial: bool = False) -> bool:
    """Whether a write must go through. A tensor on read-only memory moves to a copy instead."""
    listener = listening.current.listener
    with execution.lock:
        asks = exposure.must_be_used_now if is_partial and not listener else exposure.is_exposed
        if not asks(owner):
            return False
        if listener and listener.takes_exposed(owner):
            return False
        if exposure.is_writable(node := owner._node):
            return True
        node.settle(exposure.copy_of(node))
        return False


def write(
    target: Tensor, value: Tensor | Pending, steps: Sequence[Step] = (), add: bool = False
) -> None:
    """The rest of `writes.write`, which holds the lock. A failure stores nothing."""
    view, history = views.view_of(target), None
    root, memory = view.source, owner_of(target)._node
    _holder = memory.data  # so that reading `value` cannot make the memory ordinary meanwhile
    is_tracked = root._history is not None or (
        not isinstance(value, Pending) and gradients.requires_grad(value)
    )
    if is_tracked and mode.enabled:
        value = value if isinstance(value, Pending) else wrap(*current(value))
        base = wrap(blank(root), root._history)
        _, history = writes.updated(base, (*view.steps, *steps), value, add)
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
        values = to_storage(bare(value.data), target.dtype)
    elif nesting.is_example(value):
        return False
    else:
        source = views.rooted(value)
        exposure.run_at_once([node := source.source._node])
        if not target.numel():
            return True
        values = exposure.array_of(node, source)
    if target.numel():
        place = views.rooted(target)
        exposure.array_of(place.source._node, place)[...] = values
    return True


def _store_with_kernel(
    target: Tensor, value: Tensor | Pending, steps: Sequence[Step], add: bool
) -> None:
    """Nothing else holds the base, so the plan updates it in place once its checks have passed."""
    place = views.rooted(target)
    memory = place.source._node
    node, _ = writes.updated(wrap(exposure.live(memory)), (*place.steps, *steps), value, add)
    if node.depth >= LEVEL:
        for vmap in nesting.current.vmaps:
            vmap.check_write(memory, node)
        nesting.refuse_example(wrap(node))
    exposure.run_at_once([node])
    _copy_back(memory, node)


def _copy_back(memory: Pending, node: Pending) -> None:
    if node.data is memory.data:
        return
    if memory.device:
        gpu = exposure.gpu_of(memory.device)
        gpu.copy(memory.data.address, node.data.address, memory.nbytes)
        gpu.synchronize()
    else:
        memory.data.block[0][: memory.nbytes] = node.data.block[0][: memory.nbytes]


@contextmanager
def one_step() -> Iterator[None]:
    """What `install` is given in this block reaches memory at its end: all of it, or none.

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
    with execution.lock:
        copy = exposure.copy_of_all(owner)
    taken.append((owner, owner._node))
    owner._node = copy


def install(root: Tensor, node: Pending) -> None:
    """As `writes.install`."""
    with interrupts.deferred(), one_step():
        take(owner_of(root))
        node.operands = (current(root)[0], *node.operands[1:])
        writes.install(root, node)


def bring_up_to_date(memory: Pending) -> None:
    """Store what the step has written so far, if any of that lies in `memory`."""
    if (taken := exposure.step.taken) and any(_overlap(memory, other) for _, other in taken):
        give_back(taken)


def _overlap(a: Pending, b: Pending) -> bool:
    start, other = a.data.address, b.data.address
    return a.device == b.device and bool(start < other + b.nbytes and other < start + a.nbytes)


def give_back(taken: list[tuple[Tensor, Pending]]) -> None:
    if not taken:
        return
    with execution.lock:
        try:
            exposure.run_at_once([*cells.written.pending(), *(x._node for x, _ in taken)])
            for owner, memory in taken:
                _copy_back(memory, owner._node)
                exposure.note_write(memory)
        finally:
            for owner, memory in reversed(taken):
                owner._node = memory
            taken.clear()
