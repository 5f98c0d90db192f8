"""Change a tensor's values. A write gives the owner a new node; no memory changes until it runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from aakaar.engine import cells, interrupts, pending
from aakaar.engine.budget import LONG, cut_long_chain
from aakaar.engine.pending import WRITE, Pending
from aakaar.frontend.core import eager_writes, handle, layout, nesting, write_through
from aakaar.frontend.core.capture import build, current, updated
from aakaar.frontend.core.handle import Step, View, wrap
from aakaar.frontend.core.history import Leaf, mode, no_grad
from aakaar.ir.ops import Op
from aakaar.runtime.turns import flights, lock, wait_for

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


def _check_overlapping(name: str, view: View, is_defined: bool) -> None:
    """Windows that overlap take one value for all, or writes by index, which happen in turn."""
    if layout.is_expanded(view.shape, view.strides):
        raise RuntimeError(
            f"{name}: several elements of this expanded tensor share one location; clone() it first"
        )
    if not is_defined:
        raise RuntimeError(
            f"{name}: these windows overlap, so elements that share one location could be given "
            "different values; clone() them first, or write to one window at a time"
        )


def write(
    name: str,
    target: Tensor,
    value: Tensor | Pending,
    steps: Sequence[Step] = (),
    add: bool = False,
) -> Tensor:
    """Store `value`, of the right type and shape, in `target` or in the part that `steps` pick."""
    for vmap in nesting.current.vmaps:
        vmap.check_target(handle.owner_of(target)._node)
    view = handle.view_of(target)
    if not steps and not add and eager_writes.store(view, value):
        return target
    if mode.enabled and isinstance(view.source._history, Leaf):
        raise RuntimeError(
            f"{name}: cannot change in place a leaf that requires grad, or a view of one; "
            "do it under no_grad()"
        )
    if layout.overlaps(view.shape, view.strides):
        _check_overlapping(name, view, is_defined=bool(steps) or math.prod(value.shape) == 1)
    with lock:  # or of two threads that write to different parts, one could undo the other's
        _store(target, view, value, steps, add)
    _cut_if_long(handle.owner_of(target)._node)
    if not steps:
        eager_writes.note_captured(view)
    return target


def _store(
    target: Tensor, view: View, value: Tensor | Pending, steps: Sequence[Step], add: bool
) -> None:
    root = view.source
    outer = root._view
    owner = root if outer is None else outer.source
    if flights:
        wait_for([owner])
    if owner._node.exposure is not None:
        is_partial = bool(steps) or target.numel() < owner.numel()
        if write_through.is_needed(owner, is_partial):
            return write_through.write(target, value, steps, add)
    node, history = updated(root, (*view.steps, *steps), value, add)
    if outer is not None and layout.overlaps(outer.shape, outer.strides):
        # Stored whole, this alias's other elements would put old values back over the new.
        with no_grad():
            node, _ = updated(outer.source, (*outer.steps, *view.steps, *steps), value, add)
        _install(outer.source, node)
    else:
        _install(root, node)
    if history is not None:
        root._history = history


def install(root: Tensor, node: Pending) -> None:
    """Give an owner or a detached alias the value `node`, whose first operand is the old one."""
    _install(root, node)
    _cut_if_long(handle.owner_of(root)._node)


def advance(op: Op, target: Tensor, *operands: Tensor | Pending, attribute: Any = None) -> None:
    """Replace `target` by one of the optimizer ops applied to it, with no gradient history."""
    if (nodes := _plain_nodes((target, *operands))) is None:
        node, _ = build(op, target.dtype, target._shape, (target, *operands), attribute)
        return install(target, node)
    owner = target if target._view is None else target._view.link[0]
    node = pending.apply(op, nodes[0].dtype, nodes[0].shape, nodes, attribute)
    node.state = WRITE
    cells.write(owner, node)
    _cut_if_long(node)


def _plain_nodes(operands: Sequence[Tensor | Pending]) -> tuple[Pending, ...] | None:
    """Their nodes, if each is all of an ordinary tensor on the CPU. A small step is mostly such."""
    nodes = []
    for x in operands:
        if isinstance(x, Pending):
            node = x
        elif (view := x._view) is None:
            node = x._node
        elif view.is_detached and not view.steps and not view.link[1]:
            node = view.link[0]._node
        else:
            return None
        if node.exposure is not None or node.device or node.level:
            return None
        nodes.append(node)
    return tuple(nodes)


def _cut_if_long(node: Pending) -> None:
    if node.depth >= LONG:
        cut_long_chain(node)


def _install(root: Tensor, node: Pending) -> None:
    view = root._view
    owner = root if view is None else view.source
    if owner._node.exposure is not None and write_through.is_needed(owner):
        with interrupts.deferred(), write_through.one_step():
            write_through.take(owner)
            node.operands = (current(root)[0], *node.operands[1:])
            return _install(root, node)
    node.state |= WRITE
    if view is not None and view.steps:
        with no_grad():
            node, _ = updated(owner, view.steps, wrap(node))
        node.state |= WRITE
    if node.level:
        for vmap in nesting.current.vmaps:
            vmap.check_write(owner._node, node)
    cells.write(owner, node)
