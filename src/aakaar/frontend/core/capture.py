"""Capture an op as a pending node, with its gradient history. This is the hot path.

A view op captures nothing: `current` replays its steps whenever the view is used.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from aakaar.engine import cells, pending
from aakaar.engine.budget import LONG, cut_long_chain
from aakaar.engine.pending import CPU, Pending
from aakaar.frontend.core import devices, exposure, layout
from aakaar.frontend.core.handle import Step, View, blank, owner_of, replay, wrap
from aakaar.frontend.core.history import History, mode
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.traced_scalar import TracedScalar, carrier, derive
from aakaar.ir import ops
from aakaar.ir.dtypes import DType, Number, coerce, int64
from aakaar.ir.ops import Op
from aakaar.rules.writes import ASSIGN

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

_SCALAR = ops.SCALAR
_TRACED: type = TracedScalar
_LIMIT = 1 << 63
_register = cells.created.add


def scalar(value: Number, dtype: DType = int64, device: int = CPU) -> Pending:
    """A number that reaches its kernel as an argument, so a new value compiles nothing.

    It suits any device, so `device` matters only to an op that has no other operand.
    """
    if type(value) is int and dtype is int64 and -_LIMIT <= value < _LIMIT:  # such as a position
        return pending.scalar(value, dtype, device)
    if type(value) is _TRACED:
        return carrier(pending.scalar(derive(coerce, value, dtype), dtype, device))
    return pending.scalar(coerce(value, dtype), dtype, device)


def current(tensor: Tensor) -> tuple[Pending, History | None]:
    """The tensor's value now, and its history. A view derives both afresh from its source."""
    view = tensor._view
    if view is None:
        node = tensor._node
        return _exposed(tensor) if node.exposure is not None else (node, tensor._history)
    source, successor = view.link  # as `view.source`, without the cost of a call
    if successor:
        source = successor[0]
    outer = source._view
    node = source._node if outer is None else outer.source._node
    if node.exposure is not None:
        return _exposed(tensor)
    if view.is_detached:
        return replay(view.steps, node, None)[0] if view.steps else node, tensor._history
    if outer is not None and outer.steps:
        node, _ = replay(outer.steps, node, None)
    if source._history is None or not mode.enabled:
        return replay(view.steps, node, None)
    return _use(view, node, source._history)


def _use(view: View, node: Pending, history: History) -> tuple[Pending, History | None]:
    """A view's value and history, given its source's."""
    if view.path is None:
        return replay(view.steps, node, history)
    node, use = replay(view.steps or (view.path[1],), node, history)
    assert use is not None
    use.path = view.path
    return node, use


def _exposed(tensor: Tensor) -> tuple[Pending, History | None]:
    if (node := exposure.snapshot(tensor)) is None:
        return current(tensor)
    view = tensor._view
    if view is None or view.is_detached:
        return node, tensor._history
    if (history := view.source._history) is None or not mode.enabled:
        return node, None
    return node, _use(view, blank(view.source), history)[1]


def build(
    op: Op,
    dtype: DType,
    shape: Dims,
    operands: Sequence[Tensor | Pending],
    attribute: Any = None,
) -> tuple[Pending, History | None]:
    """The node for an op, and its history if it needs one."""
    nodes, parents, is_tracked, is_exposed = [], [], False, False
    for operand in operands:
        if isinstance(operand, Pending):
            node, parent = operand, None
        elif (view := operand._view) is None:
            node, parent = operand._node, operand._history
        elif view.is_detached and not view.steps and not view.link[1]:  # as a parameter is
            node, parent = view.link[0]._node, operand._history
        else:
            node, parent = current(operand)
        nodes.append(node)
        parents.append(parent)
        if parent is not None:
            is_tracked = True
        if node.exposure is not None:
            is_exposed = True
    node = pending.apply(op, dtype, shape, tuple(nodes), attribute)
    if (device := node.device) and any(x.device != device and x.op is not _SCALAR for x in nodes):
        del node, nodes
        return build(op, dtype, shape, [_beside(op, x, device) for x in operands], attribute)
    if is_exposed:
        del node
        read = [
            x if node.exposure is None else wrap(*_exposed(cast("Tensor", x)))
            for x, node in zip(operands, nodes, strict=True)
        ]
        return build(op, dtype, shape, read, attribute)
    if is_tracked and dtype.is_floating_point and mode.enabled:
        return node, History(node, tuple(parents))
    return node, None


def _beside(op: Op, operand: Tensor | Pending, device: int) -> Tensor | Pending:
    """As in PyTorch, a CPU tensor with no dimensions may join an elementwise op on a GPU."""
    if isinstance(operand, Pending) or operand._device == device:
        return operand
    if operand.shape or operand._device != CPU or not op.is_pointwise:
        raise devices.mismatch(op.label, operand._device, device)
    return operand.to(devices.named(device))


def record(
    op: Op,
    dtype: DType,
    shape: Dims,
    operands: Sequence[Tensor | Pending],
    attribute: Any = None,
) -> Tensor:
    """A new tensor: the result of `op`."""
    return publish(*build(op, dtype, shape, operands, attribute))


def record_product(
    op: Op, dtype: DType, shape: Dims, operands: Sequence[Tensor | Pending], attribute: Any
) -> Tensor:
    """As `record`, for a product that `synchronize` warns of if it is dropped unrun."""
    node, history = build(op, dtype, shape, operands, attribute)
    pending.count_if_dropped(node)
    return publish(node, history)


def publish(node: Pending, history: History | None) -> Tensor:
    """A tensor for the user to hold."""
    tensor = wrap(node, history)
    _register(tensor)
    if node.depth >= LONG:
        cut_long_chain(node)
    return tensor


def through(tensor: Tensor, steps: Sequence[Step]) -> Tensor:
    """A new tensor, not an alias, with the elements of `tensor` that `steps` pick."""
    is_exposed = steps and owner_of(tensor)._node.exposure is not None
    if is_exposed and (picked := exposure.gathered(tensor, steps)) is not None:
        return picked
    node, history = current(tensor)
    node, history = replay(steps, node, history if mode.enabled else None)
    return record(ops.COPY, node.dtype, node.shape, (wrap(node, history),))


def updated(
    base: Tensor, steps: Sequence[Step], value: Tensor | Pending, add: bool = False
) -> tuple[Pending, History | None]:
    """`base` with `value` put in, or added to, the elements that `steps` pick."""
    shapes = [base._shape, *(step.shape for step in steps)]
    dtype, count = base.dtype, len(steps)
    # Trailing reshapes and permutations are undone on the value, which keeps the stores in order.
    while count and steps[count - 1].op in (ops.RESHAPE, ops.PERMUTE):
        count -= 1
    if count < len(steps) and value.shape:
        undo = [Step(ops.EXPAND, shapes[-1])]
        for step, shape in reversed(list(zip(steps[count:], shapes[count:], strict=False))):
            undo.append(Step(step.op, shape, step.attribute and layout.inverse(step.attribute)))
        assert not isinstance(value, Pending)
        node, history = current(value)
        value = wrap(*replay(undo, node, history if mode.enabled else None))
    if count == 0:
        return build(ASSIGN, dtype, shapes[0], (base, value))
    place, _ = replay(
        steps[:count], pending.placeholder(ops.PLACE, dtype, shapes[0], base._device), None
    )
    return build(ops.UPDATE, dtype, shapes[0], (base, place, value), add)
