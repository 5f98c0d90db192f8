"""Change a tensor's values. A write gives the owner a new node; no memory changes until it runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Concatenate, ParamSpec

from aakaar.engine import cells
from aakaar.engine.budget import LONG, cut_long_chain
from aakaar.engine.execution import compute, lock
from aakaar.engine.pending import EXPOSED, LEVEL, WRITE, Pending
from aakaar.frontend import arguments, devices, layout, nesting, promotion, views, write_through
from aakaar.frontend.capture import Step, View, build, current, replay, wrap
from aakaar.frontend.history import History, Leaf, mode, no_grad
from aakaar.ir import ops
from aakaar.rules.creation import FULL
from aakaar.rules.writes import ASSIGN

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor
    from aakaar.frontend.promotion import Operand

P = ParamSpec("P")


def _is_leaf_alias(tensor: Tensor) -> bool:
    return isinstance(views.view_of(tensor).source._history, Leaf)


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
        steps[:count], Pending(ops.PLACE, dtype, shapes[0], device=base._device), None
    )
    return build(ops.UPDATE, dtype, shapes[0], (base, place, value), add)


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
    view = views.view_of(target)
    if mode.enabled and isinstance(view.source._history, Leaf):
        raise RuntimeError(
            f"{name}: cannot change in place a leaf that requires grad, or a view of one; "
            "do it under no_grad()"
        )
    if layout.overlaps(view.shape, view.strides):
        _check_overlapping(name, view, is_defined=bool(steps) or math.prod(value.shape) == 1)
    with lock:  # or of two threads that write to different parts, one could undo the other's
        _store(target, view, value, steps, add)
    return target


def _store(
    target: Tensor, view: View, value: Tensor | Pending, steps: Sequence[Step], add: bool
) -> None:
    root = view.source
    outer = root._view
    owner = root if outer is None else outer.source
    if owner._node.depth == EXPOSED:
        is_partial = bool(steps) or target.numel() < owner.numel()
        if write_through.is_needed(owner, is_partial):
            return write_through.write(target, value, steps, add)
    node, history = updated(root, (*view.steps, *steps), value, add)
    if outer is not None and layout.overlaps(outer.shape, outer.strides):
        # Stored whole, this alias's other elements would put old values back over the new.
        with no_grad():
            node, _ = updated(outer.source, (*outer.steps, *view.steps, *steps), value, add)
        install(outer.source, node)
    else:
        install(root, node)
    if history is not None:
        root._history = history


def install(root: Tensor, node: Pending) -> None:
    """Give an owner or a detached alias the value `node`, whose first operand is the old one."""
    view = root._view
    owner = root if view is None else view.source
    if owner._node.depth == EXPOSED and write_through.is_needed(owner):
        return write_through.install(root, node)
    node.state |= WRITE
    if view is not None and view.steps:
        with no_grad():
            node, _ = updated(owner, view.steps, wrap(node))
        node.state |= WRITE
    if node.depth >= LEVEL:
        for vmap in nesting.current.vmaps:
            vmap.check_write(owner._node, node)
    owner._node = node
    cells.written.add(owner)
    if node.depth >= LONG:
        cut_long_chain(node)


def fitted(name: str, value: object, target: Tensor, shape: tuple[int, ...]) -> Tensor | Pending:
    """`value` in the type of `target`, and checked to broadcast to `shape`."""
    operand = promotion.operand(name, value)
    if isinstance(operand, int | float):
        return promotion.stored(name, operand, target.dtype)
    extra = operand.ndim - len(shape)
    if extra > 0 and operand.shape[:extra] == (1,) * extra:
        operand = operand.reshape(operand.shape[extra:])
    if arguments.broadcast(name, shape, operand._shape) != shape:
        raise RuntimeError(f"{name}: cannot write {operand.shape} into {shape}")
    return operand.to(None if operand._device == target._device else target.device, target.dtype)


def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite with `src`. On a leaf that requires grad this is allowed, and is not recorded."""
    if mode.enabled and _is_leaf_alias(input):
        with no_grad():
            return copy_(input, src)
    return write("copy_", input, fitted("copy_", src, input, input.shape))


def fill_(input: Tensor, value: Operand) -> Tensor:
    if getattr(value, "shape", ()):
        raise RuntimeError("fill_: the value must be a number or have no dimensions")
    once = tuple(slice(0, 1 if stride == 0 else None) for stride in input.stride())
    write("fill_", input[once] if 0 in input.stride() else input, fitted("fill_", value, input, ()))
    return input


def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)


def in_place(
    function: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The form of an op that stores its result in its first argument."""
    name = function.__name__ + "_"

    @functools.wraps(function)
    def method(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if input._view is None and input._node.op is FULL and not nesting.current.vmaps:
            compute([input._node])  # or a loop that accumulates here would differ in its first turn
        result = function(input, *args, **kwargs)
        if result._device != input._device:
            raise devices.mismatch(name, input._device, result._device)
        if result.dtype.category > input.dtype.category:
            raise RuntimeError(
                f"{name}: cannot store a {result.dtype.name} result in {input.dtype.name}"
            )
        if result.shape != input.shape:
            raise RuntimeError(f"{name}: cannot store a result of {result.shape} in {input.shape}")
        return write(name, input, result.to(input.dtype))

    method.__name__ = method.__qualname__ = name
    return method
