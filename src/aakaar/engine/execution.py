"""Compute pending nodes. One lock covers all of it: kernels, not Python threads, use the cores."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable

from aakaar.engine import cells, settings
from aakaar.engine.counters import counters
from aakaar.engine.pending import FAILED, SEEN, WRITE, Complaint, Pending
from aakaar.engine.plans import Binding, bind
from aakaar.engine.trace import Trace
from aakaar.ir.ops import Kind, Op
from aakaar.ir.plan import CheckFailed
from aakaar.runtime.buffers import Buffer

lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


def compute(roots: Iterable[Pending], keep_all: bool = False) -> None:
    """Give each root its buffer. With `keep_all`, do so too for whatever is held on the way."""
    with lock:
        waiting = [root for root in roots if root.op is not Op.INPUT]
        if not waiting:
            return
        trace = Trace(waiting)
        binding = bind(trace, keep_all, settings.current.options, settings.get_num_threads())
        runnable, nodes = binding.runnable, trace.nodes
        inputs = [nodes[number].data for number in binding.inputs]
        outputs = runnable.allocate(inputs)
        outcome: list[int] = []
        try:
            runnable.run(inputs + outputs, [nodes[n].data for n in binding.scalars], outcome)
            _settle(nodes, binding, outputs)
        except CheckFailed as failure:
            raise _fail(nodes[failure.label], failure, waiting) from None
        except BaseException:
            if outcome == [0]:  # interrupted, but inputs may have been overwritten already
                _settle(nodes, binding, outputs)
            raise
        counters.kernels_run += runnable.kernel_count
        counters.bytes_moved += runnable.bytes_moved


def _settle(nodes: list[Pending], binding: Binding, outputs: list[Buffer]) -> None:
    for number in binding.retention.passed:
        nodes[number].state |= SEEN
    for number, buffer in zip(binding.retention.outputs, outputs, strict=True):
        nodes[number].settle(buffer)


def _fail(check: Pending, failure: CheckFailed, roots: list[Pending]) -> Exception:
    """Undo every pending write that depends on the check, and all of an optimizer's step."""
    trace = Trace([*roots, *cells.written.pending()])
    spoiled = {check}
    for node in map(trace.nodes.__getitem__, trace.order()):
        if node.op.kind is Kind.OPTIMIZER or not spoiled.isdisjoint(node.operands):
            spoiled.add(node)
    for node in spoiled:
        if node.state & WRITE:
            node.op, node.operands, node.attribute = Op.COPY, node.operands[:1], None
        elif node.op is Op.RESULT:  # a failed backward pass adds nothing to any gradient
            zero = Pending(Op.SCALAR, node.dtype, (), data=0.0)
            node.op, node.operands, node.attribute = Op.FULL, (zero,), None
        else:
            node.state |= FAILED
    complaint: Complaint = check.data
    return complaint.error(
        f"{complaint.message.format(failure.value)} (built at {complaint.origin})"
    )
