"""What happens to pending work when a check in it fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from aakaar.engine import cells, pending
from aakaar.engine.binding import Binding
from aakaar.engine.pending import FAILED, RETURNED, WRITE, Pending
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.ops import Kind
from aakaar.ir.plan import CheckFailed
from aakaar.rules.creation import FULL
from aakaar.runtime.turns import land


def fail(check: Pending, failure: CheckFailed, roots: Iterable[Pending]) -> Exception:
    """Undo what depends on the check, and return the error to raise."""
    undo({check}, roots)
    return check.error.exception(failure.value)


def undo(causes: set[Pending], roots: Iterable[Pending]) -> None:
    """Undo each pending write that depends on the causes.

    An optimizer's step is undone whole, and a backward pass adds to no gradient. Any other tensor
    that depends on them raises again if it is read.
    """
    spoiled = _spoiled(causes, roots := [*roots])
    while land(spoiled):  # another thread's plan has computed some of them, or has failed too
        spoiled = _spoiled(causes, roots)
    for node, can_be_undone in spoiled.items():
        if can_be_undone:
            if node.undo is not None:
                node.undo()
            node.op, node.operands = ops.COPY, node.operands[:1]
            node.attribute = node.undo = None
            continue
        node.state |= FAILED
        if node.is_gradient and not node.state & RETURNED:
            zero = pending.scalar(0.0, node.dtype)
            node.op, node.operands, node.attribute = FULL, (zero,), None


def _spoiled(causes: set[Pending], roots: list[Pending]) -> dict[Pending, bool]:
    trace = Trace([*roots, *cells.all_pending()])
    nodes = [trace.nodes[number] for number in trace.order]
    spoiled = _dependents(causes, nodes)
    if any(node.op.kind is Kind.OPTIMIZER for node in spoiled):
        spoiled = _dependents(causes | {n for n in nodes if n.op.kind is Kind.OPTIMIZER}, nodes)
    return spoiled


def _dependents(causes: set[Pending], nodes: list[Pending]) -> dict[Pending, bool]:
    """The nodes that depend on `causes`, and for each whether it is a write that can be undone."""
    spoiled: dict[Pending, bool] = {}
    for node in nodes:
        # A write over an undone one lands on the older value, so its base does not spoil it.
        has_base = bool(node.state & WRITE) and spoiled.get(node.operands[0], True)
        if node in causes or any(x in spoiled for x in node.operands[has_base:]):
            spoiled[node] = has_base
    return spoiled


class Unconfirmed:
    """A plan that a GPU is running, whose checks have not been looked at.

    Kernels do nothing once a check has failed, so every input is then intact, and the results can
    simply become pending again.
    """

    def __init__(
        self, resume: Callable[[CheckFailed], CheckFailed], nodes: list[Pending], binding: Binding
    ) -> None:
        """`resume` lets the GPU run kernels again."""
        self._resume, self._nodes, self._checks = resume, nodes, binding.checks
        self._before: list[tuple[Any, ...]] = [
            (node, node.op, node.operands, node.attribute, node.undo, node.depth, node.state)
            for node in map(nodes.__getitem__, binding.retention.outputs)
        ]

    def recover(self, failure: CheckFailed) -> Exception:
        failure = self._resume(failure)
        for node, *fields in self._before:
            node.op, node.operands, node.attribute, node.undo, node.depth, node.state = fields
            node.buffer = None
        check = self._nodes[self._checks[failure.label]]
        return fail(check, failure, (x[0] for x in self._before))
