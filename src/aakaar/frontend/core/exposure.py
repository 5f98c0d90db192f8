"""Storage that another library can reach, and how ops read it.

Nothing tells us of an outside write. So while anyone outside holds the memory it is *exposed*, and
an op takes a snapshot of the part that it reads. The owner's node then has an `exposure`, which
capture looks for in each operand, and no graph holds it.

Each use first asks the reference counts whether a holder is left. If none is, the node becomes an
ordinary one, with the same memory. Tensors that were made from one array each count as a holder to
the others, so they need no link between them. `write_through` starts the writes.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from aakaar.compiler.backends import backend_for
from aakaar.engine import budget, cells, execution, pending
from aakaar.engine.pending import Pending
from aakaar.engine.retention import COSTLY_COPY
from aakaar.frontend.core import handle, jit_hooks, layout
from aakaar.frontend.core.handle import Step, View, owner_of, replay, wrap
from aakaar.frontend.core.history import mode
from aakaar.ir import ops
from aakaar.ir.arrays import Array, storage_type
from aakaar.ir.dtypes import DType
from aakaar.runtime import turns
from aakaar.runtime.borrowed import Borrowed
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.references import LISTED_ONLY, other_references, raw_counts

if TYPE_CHECKING:
    from aakaar.compiler.cuda_backend import CudaBackend
    from aakaar.frontend.tensor_class import Tensor
    from aakaar.runtime.cuda.gpu import Gpu

SMALL_BYTES = 1 << 15  # that are copied in less time than it takes to avoid copying them
FEW_BYTES = 1 << 10
COMPARED_AT_ONCE = 1 << 17  # elements


class Exposure:
    """What an exposed node keeps.

    Exposing memory that earlier results still need costs a copy of all of it. `debt` is that cost,
    less the cost of the snapshots and writes since. The storage stays exposed until it is paid off,
    or a loop that uses one row and exports another would copy every row in every turn.
    """

    debt = 0
    has_been_read = False
    loan: object = None  # to a consumer that never says when it has finished
    last: weakref.ref[Pending] | None = None  # the last large snapshot
    place: object = None  # which part that was of


class _Step(threading.local):
    taken: list[tuple[Tensor, Pending]] | None = None  # see write_through.one_step


step = _Step()


def gpu_of(device: int) -> Gpu:
    return cast("CudaBackend", backend_for(device)).gpu


def exposed_node(buffer: object, dtype: DType, shape: tuple[int, ...], device: int) -> Pending:
    node = pending.computed(buffer, dtype, shape, device)
    node.exposure = Exposure()
    return node


def copy_of(node: Pending) -> Any:
    """A new buffer with a computed node's values."""
    with turns.lock:
        if not node.device:
            return backend_for(node.device).store(node.buffer.block[0][: node.nbytes])
        gpu = gpu_of(node.device)
        buffer = gpu.allocate(capacity_for(node.nbytes))
        gpu.copy(buffer.address, node.buffer.address, node.nbytes)
        gpu.neighbours.precede()  # the other library may write as soon as we return
        return buffer


def is_writable(node: Pending) -> bool:
    return getattr(node.buffer, "is_writable", True)


# Becoming exposed, and ordinary again


def expose(owner: Tensor) -> Pending:
    """Give an owner's value memory of its own, to be handed out before the lock is let go."""
    held: list[Pending] = []
    while not held:  # other threads go on while it is computed, and may expose or write to it
        if owner._node.exposure is not None and (is_writable(owner._node) or is_exposed(owner)):
            return owner._node
        held = _exchanged(owner)
    node = owner._node
    try:
        # Beside the old node, the new one holds the buffer.
        is_needed = raw_counts(held)[0] > LISTED_ONLY or other_references(held[0], "buffer") > 1
        old = held[0]
        if is_needed:
            node.buffer = copy_of(old)
            node.exposure.debt = old.nbytes if old.nbytes >= COSTLY_COPY else 0
    except BaseException:
        owner._node = held[0]
        raise
    if not node.device:
        node.buffer.prepared = None
    node.version = getattr(old, "version", None)
    return node


def _exchanged(owner: Tensor) -> list[Pending]:
    """Put an exposed node in place of an owner's computed one, and give that, or else nothing.

    Another thread's op takes no lock, so who needs the old node can be counted only afterwards.
    """
    budget.realize([old := owner._node], holds_lock=True)
    turns.wait_until_usable([owner, old], old.device)
    node = exposed_node(old.buffer, old.dtype, old.shape, old.device)
    if owner._node is not old or old.buffer is None:
        return []
    owner._node = node
    return [old]


def is_exposed(owner: Tensor) -> bool:
    """Whether anyone outside holds an owner's memory. If not, its node is ordinary on return."""
    node = owner._node
    if node.exposure is None:
        return False
    with turns.lock:
        if node.exposure is not None and not _is_held(node):
            _reclaim(node)
        return node.exposure is not None


def _is_held(node: Pending) -> bool:
    """On a GPU this also puts our later work after the holders'."""
    if node.device:
        gpu_of(node.device).neighbours.follow()
        if hasattr(node.buffer, "owner"):  # another library's, and it does not say who holds that
            return True
    if other_references(node, "buffer"):
        return True
    return type(node.buffer) is Borrowed and node.buffer.is_shared()


def _reclaim(node: Pending) -> None:
    if type(node.buffer) is not Borrowed:
        node.settle(node.buffer)
    elif node.buffer.can_be_kept(node.dtype.itemsize):
        node.buffer.count_as_in_use()
        node.settle(node.buffer)
    else:
        node.settle(copy_of(node))


def version(tensor: Tensor) -> object:
    """An object that stays the same until the tensor's memory is written to by an op."""
    node = owner_of(tensor)._node
    if getattr(node, "version", None) is None:
        node.version = object()
    return node.version


def note_write(node: Pending) -> None:
    node.version = None


# Reading


def array_of(node: Pending, view: View) -> Array:
    """A view's elements where they lie, in a computed node on the CPU."""
    buffer: Buffer = node.buffer
    return buffer.array(storage_type(node.dtype), view.shape, view.strides, int(view.offset))


def unexposed(node: Pending) -> Pending:
    """An ordinary node over exposed memory, for a graph that runs at once and is then dropped."""
    return pending.computed(node.buffer, node.dtype, node.shape, node.device)


def run_at_once(roots: Sequence[Pending]) -> None:
    """Compute before anything that another library does later, on a GPU too."""
    gpus = {root.device for root in roots if root.device}
    with turns.lock:
        execution.compute(roots, holds_lock=True)
        for device in gpus:
            turns.confirm(device)
            gpu_of(device).neighbours.precede()


def must_be_used_now(owner: Tensor) -> bool:
    """Whether it is exposed, or is to be treated so until its debt is paid."""
    node = owner._node
    if node.exposure is not None and node.exposure.debt > 0:
        if node.device:
            gpu_of(node.device).neighbours.follow()
    elif not is_exposed(owner):
        return False
    if step.taken:
        bring_up_to_date(node)
    return True


def pay(node: Pending, count: int) -> None:
    node.exposure.debt -= max(count * node.dtype.itemsize, SMALL_BYTES)


def _recorded(view: View, steps: Sequence[Step]) -> Pending | None:
    hooks = jit_hooks.current.hooks
    return hooks.reads_exposed(view, steps) if hooks else None


def snapshot(tensor: Tensor) -> Pending | None:
    """A node with the values that a tensor has now, or None if it has turned out not to be exposed.

    It costs no more than the elements that the tensor covers, nor than all of its storage.
    """
    if tensor._view is None and (node := _first_snapshot(tensor._node)) is not None:
        return node
    with turns.lock:
        view = handle.rooted(tensor)
        node = _recorded(view, ()) or _snapshot(view) if must_be_used_now(view.source) else None
    if step.taken is None:  # or part of the step could run alone
        budget.watch_memory()
    return node


def _first_snapshot(node: Pending) -> Pending | None:
    """A few bytes that may be read just once are copied sooner than their holders are counted."""
    exposure, values = node.exposure, None if node.device else node.buffer.values
    if exposure is None or values is None or exposure.has_been_read or values.shape != node.shape:
        return None
    if values.nbytes > FEW_BYTES or step.taken is not None or jit_hooks.current.hooks:
        return None
    exposure.has_been_read = True
    return pending.computed(backend_for(pending.CPU).store(values), node.dtype, node.shape)


def _snapshot(view: View) -> Pending:
    owner = view.source
    shape = tuple([n if s else min(n, 1) for n, s in zip(view.shape, view.strides, strict=True)])
    pay(owner._node, math.prod(shape))
    if math.prod(shape) >= math.prod(owner._node.shape):
        return replay(view.steps, copy_of_all(owner), None)[0]
    if owner._node.device:
        return _picked(owner._node, view.steps)
    return _copy_of_part(owner._node, view, shape)


def copy_of_all(owner: Tensor) -> Pending:
    node = owner._node
    if node.device:
        return pending.computed(copy_of(node), node.dtype, node.shape, node.device)
    return _frozen(node, node.buffer.array(storage_type(node.dtype), node.shape), None)


def _copy_of_part(node: Pending, view: View, shape: tuple[int, ...]) -> Pending:
    """Copy in the order of memory, and each element of an expansion once."""
    if 0 in shape:
        return _frozen(node, np.empty(view.shape, storage_type(node.dtype)), None)
    part, steps = array_of(node, view._replace(shape=shape)), []
    if order := layout.result_order(shape, (view.strides,)):
        part = part.transpose(order)
        steps.append(Step(ops.PERMUTE, shape, layout.inverse(order)))
    if shape != view.shape:
        steps.append(Step(ops.EXPAND, view.shape))
    return replay(steps, _frozen(node, part, (view.strides, int(view.offset))), None)[0]


def _frozen(node: Pending, part: Array, place: object) -> Pending:
    """A copy of `part`. Ops that find the same bits there share one, as a weight's uses do."""
    exposure: Exposure = node.exposure
    is_large = part.nbytes >= SMALL_BYTES
    last = exposure.last() if is_large and exposure.last and exposure.place == place else None
    if last is not None and last.shape == part.shape and _has_bits(last, part):
        return last
    copy = pending.computed(backend_for(node.device).store(part), node.dtype, part.shape)
    if is_large:
        exposure.last, exposure.place = weakref.ref(copy), place
    return copy


def _has_bits(node: Pending, part: Array) -> bool:
    bits = np.dtype(f"u{part.itemsize}")
    pieces = np.nditer(
        (node.buffer.array(bits, node.shape), part.view(bits)),
        ("external_loop", "buffered"),
        buffersize=COMPARED_AT_ONCE,
    )
    return all((old == new).all() for old, new in pieces)


def _picked(node: Pending, steps: Sequence[Step]) -> Pending:
    memory = unexposed(node)  # held, so that the plan does not overwrite it
    part, _ = replay(steps, memory, None)
    part = pending.apply(ops.COPY, part.dtype, part.shape, (part,))
    run_at_once([part])
    return part


def gathered(tensor: Tensor, steps: Sequence[Step]) -> Tensor | None:
    """The elements that `steps` pick, read at once. None if a snapshot of the tensor will do.

    It will if a gradient is to flow back, which is as large as the tensor anyway.
    """
    count, owner = math.prod(steps[-1].shape), owner_of(tensor)
    if (
        tensor.nbytes <= max(count * tensor.dtype.itemsize, SMALL_BYTES)
        or (mode.enabled and handle.requires_grad(tensor))
        or any(each.argument and each.argument.level for each in steps)
    ):
        return None
    with turns.lock:
        if not must_be_used_now(owner):
            return None
        pay(owner._node, count)
        view = handle.rooted(tensor)
        picked = _recorded(view, steps) or _picked(owner._node, (*view.steps, *steps))
    budget.watch_memory()
    return wrap(picked)


def copy_back(memory: Pending, node: Pending) -> None:
    if node.buffer is memory.buffer:
        return
    if memory.device:
        gpu = gpu_of(memory.device)
        gpu.copy(memory.buffer.address, node.buffer.address, memory.nbytes)
        gpu.neighbours.precede()
    else:
        memory.buffer.block[0][: memory.nbytes] = node.buffer.block[0][: memory.nbytes]


def bring_up_to_date(memory: Pending) -> None:
    """Store what the step has written so far, if any of that lies in `memory`."""
    if (taken := step.taken) and any(_overlap(memory, other) for _, other in taken):
        give_back(taken)


def _overlap(a: Pending, b: Pending) -> bool:
    start, other = a.buffer.address, b.buffer.address
    return a.device == b.device and bool(start < other + b.nbytes and other < start + a.nbytes)


def give_back(taken: list[tuple[Tensor, Pending]]) -> None:
    if not taken:
        return
    with turns.lock:
        try:
            run_at_once([*cells.written.pending(), *(x._node for x, _ in taken)])
            for owner, memory in taken:
                copy_back(memory, owner._node)
                note_write(memory)
        finally:
            for owner, memory in reversed(taken):
                owner._node = memory
            taken.clear()
