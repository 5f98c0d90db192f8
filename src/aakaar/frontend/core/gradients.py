"""Which tensors require grad, and the gradients that leaves hold."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

from aakaar.engine.pending import FAILED
from aakaar.frontend.core import arguments, formats, handle, jit_hooks, nesting, views
from aakaar.frontend.core.capture import current
from aakaar.frontend.core.handle import owner_of
from aakaar.frontend.core.history import History, Leaf, enable_grad
from aakaar.frontend.core.layout import Dims
from aakaar.ir import ops
from aakaar.rules.creation import FULL

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


retaining: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()  # by id


def history_of(tensor: Tensor) -> History | None:
    if tensor._view is None or tensor._view.is_detached:
        return tensor._history
    with enable_grad():
        return current(tensor)[1]


def grad_fn(tensor: Tensor) -> History | None:
    history = history_of(tensor)
    return None if isinstance(history, Leaf) and history is tensor._history else history


def is_leaf(tensor: Tensor) -> bool:
    return grad_fn(tensor) is None


def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    """Turn the recording of ops on this tensor on, or for a leaf off, and return the tensor."""
    if requires_grad == input.requires_grad:
        return input
    if not requires_grad:
        if not isinstance(input._history, Leaf):
            raise RuntimeError("requires_grad_: only a leaf's can be turned off; use detach()")
        input._history.is_active, input._history = False, None
        return input
    arguments.floating("requires_grad_", input)
    if input._view is not None:
        input._view = views.detach(input)._view
    input._history = keeper_of_gradient(input)
    input._history.is_active, input._history.strides = True, _gradient_strides(input)
    return input


def _gradient_strides(leaf: Tensor) -> Dims | None:
    """As in PyTorch, a gradient is laid out like its leaf, unless that has gaps or overlaps."""
    strides = formats.kept_strides(leaf)
    return strides if strides == views.stride(leaf) else None


def keeper_of_gradient(tensor: Tensor) -> Leaf:
    """As `leaf_of`, for a caller that goes on to read or change the gradient."""
    if hooks := jit_hooks.current.hooks:
        hooks.needs_gradient(tensor)
    return leaf_of(tensor)


def leaf_of(tensor: Tensor) -> Leaf:
    """The tensor's record of its gradient, which outlasts turning `requires_grad` off."""
    try:
        return tensor._leaf
    except AttributeError:
        tensor._leaf = Leaf(tensor)
        return tensor._leaf


def detach_(input: Tensor) -> Tensor:
    """Make this tensor a leaf that needs no gradient. Its earlier views keep their history."""
    if input.is_leaf:
        return requires_grad_(input, False)
    views.rebind(input, input)
    input._history = None
    return input


def retain_grad(input: Tensor) -> None:
    """Have `backward()` fill in this tensor's `.grad`, though it is not a leaf."""
    if not input.requires_grad:
        raise RuntimeError("retain_grad: this tensor does not require grad")
    if not input.is_leaf:
        jit_hooks.cannot_be_replayed("it calls retain_grad()")
        retaining[id(input)] = input


def retained() -> list[Tensor]:
    return [tensor for tensor in list(retaining.values()) if not tensor.is_leaf]


def set_data(tensor: Tensor, data: Tensor) -> None:
    if tensor.requires_grad:
        arguments.floating("data", data)
    history, grad = history_of(tensor), get_grad(tensor)
    is_alike = _kind(arguments.tensor_argument("data", data)) == _kind(tensor)
    if not is_alike and not tensor.is_leaf:
        raise RuntimeError(f"data: only a leaf that is {_kind(tensor)} can become {_kind(data)}")
    if _is_own_memory(tensor, data):  # as in `p.data -= step`
        return
    for vmap in nesting.current.vmaps:
        vmap.check_write(handle.rooted(tensor).source._node, handle.rooted(data).source._node)
    views.rebind(tensor, data)
    if not is_alike:
        tensor._leaf = Leaf(tensor)
        tensor._leaf.grad, history = grad, history and tensor._leaf
    tensor._history = history
    if isinstance(history, Leaf):
        history.strides = _gradient_strides(tensor)


def _is_own_memory(tensor: Tensor, data: Tensor) -> bool:
    own, given = handle.rooted(tensor), handle.rooted(data)
    is_whole = tensor._view is None or tensor._view.is_detached
    return is_whole and own.source is given.source and not own.steps and not given.steps


def _kind(tensor: Tensor) -> str:
    return f"{tensor.dtype.name} of {tensor.shape} on {tensor.device}"


def get_grad(tensor: Tensor) -> Tensor | None:
    if hooks := jit_hooks.current.hooks:
        hooks.needs_gradient(tensor)
    return gradient_of(tensor._leaf) if hasattr(tensor, "_leaf") else None


def gradient_of(leaf: Leaf) -> Tensor | None:
    grad = leaf.grad
    if grad is not None and (grad._view is None or leaf.strides):
        owner, made_by = (grad, FULL) if grad._view is None else (owner_of(grad), ops.COPY)
        if owner._node.op is made_by and owner._node.state & FAILED:
            grad = leaf.grad = None  # all that it held came from a backward pass that failed
    return grad


def set_grad(tensor: Tensor, grad: Tensor | None) -> None:
    if grad is not None and _kind(arguments.tensor_argument("grad", grad)) != _kind(tensor):
        raise RuntimeError(f"grad: expected {_kind(tensor)}, not {_kind(grad)}")
    keeper_of_gradient(tensor).grad = grad


def clear(tensors: Iterable[Tensor], set_to_none: bool = True) -> None:
    for tensor in tensors:
        if (grad := get_grad(tensor)) is not None:
            if set_to_none:
                tensor._leaf.grad = None
            else:
                views.detach(grad).zero_()
