"""Record one op. Every op of the front end ends here, so this is the hot path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from aakaar.engine import cells
from aakaar.engine.budget import LONG, cut_long_chain
from aakaar.engine.pending import CPU, EXPOSED, Pending
from aakaar.frontend import devices, handle
from aakaar.frontend.history import History, mode
from aakaar.frontend.live import Live, carrier, derive
from aakaar.ir import ops
from aakaar.ir.dtypes import DType, Number, coerce, int64
from aakaar.ir.ops import Kind, Op

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor

Dims = tuple[int, ...]
# A tensor, and a list that gets a stand-in for it if `x.data = y` gives it other memory.
Link = tuple["Tensor", list["Tensor"]]
_SCALAR = ops.SCALAR
_LIVE: type = Live
_new = object.__new__
_register = cells.created.add


class Step(NamedTuple):
    """One view op, to be replayed on whatever its base holds at the time."""

    op: Op
    shape: Dims
    attribute: Any = None
    argument: Pending | None = None  # a slice's start, or a gather's positions


# How a view was taken: the descent of the view before it, the step from there, and how many steps
# that makes. Its identity is the view's, which tells apart two views of the same elements.
Descent = tuple["Descent | None", Step, int]


class View(NamedTuple):
    """How a tensor aliases another. Strides and offset are in elements of the owner's memory.

    The source owns the memory, or is a detached alias of the owner. A detached alias shares values
    with its source but has a gradient history of its own. `steps` lead from the source, and are
    merged where they can be; `descent` has them as the user took them.
    """

    link: Link
    steps: tuple[Step, ...]
    shape: Dims
    strides: Dims
    offset: int
    descent: Descent | None = None
    is_detached: bool = False

    @property
    def source(self) -> Tensor:
        tensor, successor = self.link
        return successor[0] if successor else tensor


def link_to(tensor: Tensor) -> Link:
    try:
        return tensor, tensor._successor
    except AttributeError:
        tensor._successor = []
        return tensor, tensor._successor


def scalar(value: Number, dtype: DType = int64, device: int = CPU) -> Pending:
    """A number that reaches its kernel as an argument, so a new value compiles nothing.

    It suits any device, so `device` matters only to an op that has no other operand.
    """
    if type(value) is _LIVE:
        return carrier(
            Pending(_SCALAR, dtype, (), data=derive(coerce, value, dtype), device=device)
        )
    return Pending(_SCALAR, dtype, (), (), None, coerce(value, dtype), 0, device)


def wrap(node: Pending, history: History | None = None) -> Tensor:
    """A tensor that owns `node`."""
    tensor = _new(handle.Tensor)
    tensor._node = node
    tensor._history = history
    tensor._view = None
    return tensor


def alias(view: View) -> Tensor:
    tensor = _new(handle.Tensor)
    tensor._history = None
    tensor._view = view
    return tensor


def current(tensor: Tensor) -> tuple[Pending, History | None]:
    """The tensor's value now, and its history. A view derives both afresh from its source."""
    view = tensor._view
    if view is None:
        node = tensor._node
        return _exposed(tensor) if node.depth == EXPOSED else (node, tensor._history)
    source, successor = view.link  # as `view.source`, without the cost of a call
    if successor:
        source = successor[0]
    outer = source._view
    node = source._node if outer is None else outer.source._node
    if node.depth == EXPOSED:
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
    if view.descent is None:
        return replay(view.steps, node, history)
    node, use = replay(view.steps or (view.descent[1],), node, history)
    assert use is not None
    use.descent = view.descent
    return node, use


def owner_of(tensor: Tensor) -> Tensor:
    """The tensor that owns this one's memory."""
    while (view := tensor._view) is not None:
        tensor = view.source
    return tensor


def blank(tensor: Tensor) -> Pending:
    """What stands for a tensor in the history of a view or a write, which needs only its shape."""
    return Pending(ops.CONSTANT, tensor.dtype, tensor._shape, attribute=0.0, device=tensor._device)


def _exposed(tensor: Tensor) -> tuple[Pending, History | None]:
    from aakaar.frontend import exposure  # which is written in terms of this module

    if (node := exposure.snapshot(tensor)) is None:
        return current(tensor)
    view = tensor._view
    if view is None or view.is_detached:
        return node, tensor._history
    if (history := view.source._history) is None or not mode.enabled:
        return node, None
    return node, _use(view, blank(view.source), history)[1]


def replay(
    steps: Sequence[Step], node: Pending, history: History | None
) -> tuple[Pending, History | None]:
    for op, shape, attribute, argument in steps:
        operands = (node,) if argument is None else (node, argument)
        depth = node.depth if argument is None or argument.depth < node.depth else argument.depth
        node = Pending(op, node.dtype, shape, operands, attribute, None, depth, node.device)
        if history is not None:
            history = History(node, (history,) if argument is None else (history, None))
    return node, history


def build(
    op: Op,
    dtype: DType,
    shape: Dims,
    operands: Sequence[Tensor | Pending],
    attribute: Any = None,
    kind: type[Pending] = Pending,
) -> tuple[Pending, History | None]:
    """The node for an op, and its history if it needs one."""
    nodes, parents, depth, device, is_tracked = [], [], 0, CPU, False
    for operand in operands:
        if isinstance(operand, Pending):
            node, parent = operand, None
        elif operand._view is None:
            node, parent = operand._node, operand._history
        else:
            node, parent = current(operand)
        nodes.append(node)
        parents.append(parent)
        if parent is not None:
            is_tracked = True
        if node.depth > depth:
            depth = node.depth
        if node.device:
            device = node.device
    if device and any(node.device != device and node.op is not _SCALAR for node in nodes):
        return build(op, dtype, shape, [_beside(op, x, device) for x in operands], attribute, kind)
    if depth >= EXPOSED:
        if any(node.depth == EXPOSED for node in nodes):
            read = [
                wrap(*_exposed(cast("Tensor", x))) if node.depth == EXPOSED else x
                for x, node in zip(operands, nodes, strict=True)
            ]
            return build(op, dtype, shape, read, attribute, kind)
        kind = Pending  # an example of vmap's is never run
    node = kind(op, dtype, shape, tuple(nodes), attribute, None, depth + 1, device)
    if is_tracked and dtype.is_floating_point and mode.enabled:
        return node, History(node, tuple(parents))
    return node, None


def _beside(op: Op, operand: Tensor | Pending, device: int) -> Tensor | Pending:
    """As in PyTorch, a CPU tensor with no dimensions may join an elementwise op on a GPU."""
    if isinstance(operand, Pending) or operand._device == device:
        return operand
    is_elementwise = op.kind in (Kind.ELEMENTWISE, Kind.POINTWISE_COMPOSITE)
    if operand.shape or operand._device != CPU or not is_elementwise:
        raise devices.mismatch(op.label, operand._device, device)
    return operand.to(devices.named(device))


def record(
    op: Op,
    dtype: DType,
    shape: Dims,
    operands: Sequence[Tensor | Pending],
    attribute: Any = None,
    kind: type[Pending] = Pending,
) -> Tensor:
    """A new tensor: the result of `op`."""
    return publish(*build(op, dtype, shape, operands, attribute, kind))


def publish(node: Pending, history: History | None) -> Tensor:
    """A tensor for the user to hold."""
    tensor = wrap(node, history)
    _register(tensor)
    if node.depth >= LONG:
        cut_long_chain(node)
    return tensor


def through(tensor: Tensor, steps: Sequence[Step]) -> Tensor:
    """A new tensor, not an alias, with the elements of `tensor` that `steps` pick."""
    if steps and owner_of(tensor)._node.depth == EXPOSED:
        from aakaar.frontend import exposure

        if (picked := exposure.gathered(tensor, steps)) is not None:
            return picked
    node, history = current(tensor)
    node, history = replay(steps, node, history if mode.enabled else None)
    return record(ops.COPY, node.dtype, node.shape, (wrap(node, history),))
