"""Compute pending nodes, by finding their plan and executing it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial

from aakaar.compiler import settings
from aakaar.engine import cells, interrupts
from aakaar.engine.binding import Binding
from aakaar.engine.failures import Unconfirmed, fail, undo
from aakaar.engine.pending import CPU, SEEN, WRITE, Pending
from aakaar.engine.plans import bind
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.ops import Kind
from aakaar.ir.plan import CheckFailed
from aakaar.runtime.counters import gpus
from aakaar.runtime.turns import Checks, confirm, confirm_all, flights, lock, unconfirmed, wait_for


class _Postponed(threading.local):
    """While `jit` records a call, its graph is kept whole, and runs when the call returns."""

    defer: Callable[[Sequence[Pending]], bool] | None = None  # says whether they may wait


postponed = _Postponed()


def _leave_gpus_to_the_parent() -> None:
    gpus.clear()
    cells.created.keep_only(CPU)
    cells.written.keep_only(CPU)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_gpus_to_the_parent)


def compute(roots: Sequence[Pending], keep_all: bool = False, holds_lock: bool = False) -> None:
    """Give each root its buffer. With `keep_all`, do so too for whatever is held on the way.

    A caller that `holds_lock` lends it to other threads while the kernels run.
    """
    if postponed.defer is not None and postponed.defer(roots):
        return
    work = _compute if holds_lock else _lock_and_compute
    if interrupts.has_own_handler():  # which could ask for these nodes while they are half made
        interrupts.call_before_own_handlers(work, roots, keep_all)
    else:
        work(roots, keep_all)


def _lock_and_compute(roots: Sequence[Pending], keep_all: bool) -> None:
    with lock:
        _compute(roots, keep_all)


def _compute(roots: Sequence[Pending], keep_all: bool) -> None:
    for device in sorted({root.device for root in roots}):
        while not _compute_on(device, roots, keep_all):
            pass


def _compute_on(device: int, roots: Sequence[Pending], keep_all: bool) -> bool:
    """False if it has had to wait for another thread, which may have computed any of them."""
    if device:
        confirm(device)
    waiting = [x for x in roots if x.device == device and x.op is not ops.INPUT and not x.level]
    try:
        return not waiting or _run(waiting, keep_all)
    except MemoryError as error:
        error.__traceback__ = error.__context__ = None  # whose frames hold the buffers
        with lock:
            give_up_any_step(waiting)
        raise


def give_up_any_step(roots: list[Pending], is_of_step: bool = False) -> None:
    """Undo an optimizer's step that does not fit in memory, or its parameters could never be read.

    Other writes that were to run with it, such as a running mean, are undone if they do not fit
    alone. Without a step, everything stays pending and can be asked for again. `is_of_step` says
    that the roots are the gradients for a step that is yet to be recorded.
    """
    trace = Trace(roots)
    nodes = [trace.nodes[number] for number in trace.order]
    step = {node for node in nodes if node.op.kind is Kind.OPTIMIZER}
    if not (step or is_of_step):
        return
    undo(step | {node for node in nodes if node.op is ops.BACKWARD}, roots)
    writes = [node for node in reversed(nodes) if node.state & WRITE and node.op is not ops.COPY]
    del trace, nodes, step  # what is held would be kept
    while writes:
        write = writes.pop()
        try:
            while write.op is not ops.INPUT:
                _run([write], keep_all=False)
        except MemoryError:
            undo({write}, roots)


def wait_for_gpus() -> None:
    with lock:
        confirm_all()
        for gpu in gpus:
            gpu.wait()


def _run(roots: list[Pending], keep_all: bool, unpin: bool = True) -> bool:
    trace = Trace(roots)
    if flights and wait_for(trace.nodes):
        return False
    binding = bind(trace, keep_all)
    nodes = trace.nodes
    if unpin and binding.retention.pinned and (readers := _small_readers(nodes, binding)):
        del trace, nodes
        return _run([*roots, *readers], keep_all, unpin=False)
    if settings.current.options.check_nan:
        from aakaar.engine.nans import rehearse

        with lock:
            rehearse(roots, nodes, binding)

    plan = binding.plan
    inputs = [nodes[number].buffer for number in binding.inputs]
    scalars = [nodes[number].number for number in binding.scalars]
    outputs = plan.output_buffers(inputs)
    settle = partial(_settle, nodes, binding, outputs)
    claims = partial(map, nodes.__getitem__, binding.retention.outputs)
    try:
        if nodes[0].device:
            later = partial(_confirm_later, nodes, binding)
            plan.execute(inputs + outputs, scalars, settle, claims, later)
        else:
            plan.execute(inputs + outputs, scalars, settle, claims)
    except CheckFailed as failure:
        raise fail(nodes[binding.checks[failure.label]], failure, roots) from None
    return True


def _confirm_later(nodes: list[Pending], binding: Binding, checks: Checks) -> None:
    checks.recover = Unconfirmed(checks.recover, nodes, binding).recover
    unconfirmed[checks.device] = checks


def _settle(nodes: list[Pending], binding: Binding, outputs: list[object]) -> None:
    for number in binding.retention.passed:
        node = nodes[number]
        node.state |= SEEN
        node.unrun = None
    for number, buffer in zip(binding.retention.outputs, outputs, strict=True):
        nodes[number].settle(buffer)


def _small_readers(nodes: list[Pending], binding: Binding) -> list[Pending]:
    """The pending tensors that are quicker to compute than their input would be to copy."""
    pinned = {nodes[number] for number in binding.retention.pinned}
    held = Trace(cells.all_pending())
    reached = held.totals({n: node.nbytes for n, node in enumerate(held.nodes) if node in pinned})
    pairs = zip(held.nodes[: held.root_count], reached, strict=False)
    return [node for node, nbytes in pairs if 2 * node.nbytes < nbytes]
