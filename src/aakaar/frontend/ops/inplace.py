"""Ops that change their first argument: its values, or as `x.unsqueeze_(0)` does, its shape."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, ParamSpec

from aakaar.engine import pending
from aakaar.engine.execution import compute
from aakaar.engine.pending import Pending
from aakaar.frontend.core import arguments, devices, eager_writes, gradients, handle, nesting, views
from aakaar.frontend.core.history import Leaf, mode, no_grad
from aakaar.frontend.core.writes import write
from aakaar.frontend.ops import promotion
from aakaar.ir.ops import Op
from aakaar.rules.creation import FULL

if TYPE_CHECKING:
    from aakaar.frontend.ops.promotion import Operand
    from aakaar.frontend.tensor_class import Tensor

P = ParamSpec("P")


def becoming(
    view: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The form of a view op that makes its first argument that view. Its aliases stay aliases."""
    name = view.__name__ + "_"

    @functools.wraps(view)
    def method(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if input.requires_grad or nesting.is_example(input):
            raise NotImplementedError(
                f"{name}: not supported for a tensor that requires grad or that vmap maps; "
                f"use {view.__name__}"
            )
        before, taken = input._view, view(input, *args, **kwargs)
        gradients.set_data(input, taken)
        if input._view is not before:  # it is detached, but a later write must reach all aliases
            input._view = views.relinked(handle.view_of(taken))
        return input

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"Become the view that `{view.__name__}` gives. It must not require grad."
    return method


def _is_leaf_alias(tensor: Tensor) -> bool:
    return isinstance(handle.view_of(tensor).source._history, Leaf)


def fitted(name: str, value: object, target: Tensor, shape: tuple[int, ...]) -> Tensor | Pending:
    """`value` in the type of `target`, and checked to broadcast to `shape`."""
    if type(value) is float and (dtype := target.dtype).is_floating_point:
        return pending.scalar(value, dtype)
    operand = promotion.operand(name, value)
    if isinstance(operand, int | float):
        return promotion.stored(name, operand, target.dtype)
    extra = operand.ndim - len(shape)
    if extra > 0 and operand.shape[:extra] == (1,) * extra:
        operand = operand.reshape(operand.shape[extra:])
    if arguments.broadcast(name, shape, operand._shape) != shape:
        raise RuntimeError(f"{name}: cannot write {operand.shape} into {shape}")
    if operand._device == target._device:
        return operand.to(target.dtype)
    return operand.to(target.device, target.dtype)


def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite with `src`. On a leaf that requires grad this is allowed, and is not recorded."""
    if mode.enabled and _is_leaf_alias(input):
        with no_grad():
            return copy_(input, src)
    return write("copy_", input, fitted("copy_", src, input, input.shape))


def fill_(input: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`, a number or a tensor with no dimensions."""
    if getattr(value, "shape", ()):
        raise RuntimeError("fill_: the value must be a number or have no dimensions")
    once = tuple(slice(0, 1 if stride == 0 else None) for stride in input.stride())
    write("fill_", input[once] if 0 in input.stride() else input, fitted("fill_", value, input, ()))
    return input


def zero_(input: Tensor) -> Tensor:
    """Set every element to 0."""
    return fill_(input, 0)


def in_place(
    function: Callable[Concatenate[Tensor, P], Tensor], op: Op | None = None
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The form of an op that stores its result in its first argument. `op` is an operator's."""
    name = function.__name__ + "_"

    @functools.wraps(function)
    def method(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if op and len(args) == 1 and not kwargs and eager_writes.operate(op, input, args[0]):
            return input
        if input._view is None and input._node.op is FULL and not nesting.current.vmaps:
            compute([input._node])  # or a loop that accumulates here would differ in its first turn
        result = function(input, *args, **kwargs)
        if result._device != input._device:
            raise devices.mismatch(name, input._device, result._device)
        if result.dtype.category > input.dtype.category:
            raise RuntimeError(
                f"{name}: cannot store a {result.dtype.name} result in {input.dtype.name}"
            )
        if result._shape != input._shape:
            raise RuntimeError(f"{name}: cannot store a result of {result.shape} in {input.shape}")
        return write(name, input, result.to(input.dtype))

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"As `{function.__name__}`, stored in this tensor."
    return method


class Methods:
    copy_ = copy_
    fill_ = fill_
    zero_ = zero_
