"""Leaves, their gradients, and `backward()`, which only records a request for the autodiff pass."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

from aakaar.engine import cells
from aakaar.engine.execution import compute
from aakaar.engine.pending import SAVED, Pending
from aakaar.frontend import arguments, views, writes
from aakaar.frontend.capture import current, publish
from aakaar.frontend.history import History, Leaf, enable_grad, no_grad
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor


class _Previous(threading.local):
    results: tuple[weakref.ref[Pending], ...] = ()


_previous = _Previous()
_serial = operator.attrgetter("serial")


def history_of(tensor: Tensor) -> History | None:
    if tensor._view is None or tensor._view.is_detached:
        return tensor._history
    with enable_grad():
        return current(tensor)[1]


def requires_grad(tensor: Tensor) -> bool:
    view = tensor._view
    return (tensor if view is None or view.is_detached else view.source)._history is not None


def grad_fn(tensor: Tensor) -> History | None:
    history = history_of(tensor)
    return None if isinstance(history, Leaf) and history is tensor._history else history


def is_leaf(tensor: Tensor) -> bool:
    return grad_fn(tensor) is None


def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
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
    input._history = _leaf(input)
    input._history.is_active = True
    return input


def _leaf(tensor: Tensor) -> Leaf:
    """The tensor's record of its gradient, which outlasts turning `requires_grad` off."""
    if not hasattr(tensor, "_leaf"):
        tensor._leaf = Leaf(tensor)
    return tensor._leaf


def get_grad(tensor: Tensor) -> Tensor | None:
    return tensor._leaf.grad if hasattr(tensor, "_leaf") else None


def set_grad(tensor: Tensor, grad: Tensor | None) -> None:
    if grad is not None:
        found = (arguments.tensor_argument("grad", grad).dtype.name, grad.shape)
        if found != (tensor.dtype.name, tensor.shape):
            raise RuntimeError(
                f"grad: a {tensor.dtype.name} tensor of {tensor.shape} cannot have a "
                f"{found[0]} gradient of {found[1]}"
            )
    _leaf(tensor).grad = grad


def _seed(input: Tensor, gradient: Tensor | None) -> Pending:
    if gradient is None:
        if input.numel() != 1:
            raise RuntimeError(
                f"backward: a tensor of {input.shape} is not a scalar; sum it, or pass a gradient"
            )
        return Pending(Op.CONSTANT, input.dtype, input.shape, attribute=1.0)
    if arguments.tensor_argument("backward", gradient).shape != input.shape:
        raise RuntimeError(f"backward: the gradient has shape {gradient.shape}, not {input.shape}")
    return current(gradient.detach().to(input.dtype))[0]


def _ancestry(root: History) -> list[History]:
    """The root first, each op before those that made its operands, and the leaves last."""
    found, seen = [root], {root}
    for history in found:
        if not history.values and history.op is not Op.INPUT:
            raise RuntimeError(
                "backward: this graph's history was freed by an earlier backward(); "
                "pass retain_graph=True to the first call to go through it a second time"
            )
        for parent in history.parents:
            if parent is not None and parent not in seen:
                seen.add(parent)
                found.append(parent)
    found.sort(key=_serial, reverse=True)
    return found


def _request(seed: Pending, ancestry: list[History]) -> Pending:
    entries: dict[History | None, int | None] = {h: n for n, h in enumerate(ancestry)}
    entries[None] = None
    values = {seed: 0}
    tape = [
        (
            history.op,
            history.attribute,
            tuple([values.setdefault(node, len(values)) for node in history.values]),
            tuple([entries[parent] for parent in history.parents]),
        )
        for history in ancestry
    ]
    depth = max([node.depth for node in values]) + 1
    return Pending(Op.BACKWARD, seed.dtype, (), tuple(values), tuple(tape), None, depth)


def _finish_previous_pass() -> None:
    """Cut a training loop that never reads anything at the same place in every step."""
    waiting = [node for ref in _previous.results if (node := ref()) and node.op is Op.RESULT]
    _previous.results = ()
    if waiting:
        compute([*cells.written.pending(), *waiting])


def backward(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Add the gradient of this tensor to `.grad` of every leaf that it was computed from."""
    arguments.refuse("backward", create_graph=create_graph)
    root = history_of(input)
    if root is None:
        raise RuntimeError("backward: this tensor does not require grad and has no grad_fn")
    seed, ancestry = _seed(input, gradient), _ancestry(root)
    _finish_previous_pass()
    request = _request(seed, ancestry)
    leaves = [history for history in ancestry if isinstance(history, Leaf)]
    results = [
        Pending(Op.RESULT, leaf.dtype, leaf.shape, (request,), number, None, request.depth)
        for number, leaf in enumerate(leaves)
    ]
    request.data = _previous.results = tuple(map(weakref.ref, results))
    if not retain_graph:
        for history in ancestry:
            if history.values:
                history.values[0].state &= ~SAVED
                history.values = history.parents = ()
    for leaf, result in zip(leaves, results, strict=True):
        if not leaf.is_active:
            continue
        if leaf.grad is None:
            leaf.grad = publish(result, None)
        else:
            with no_grad():
                writes.write("backward", leaf.grad, leaf.grad + publish(result, None))


def clear(tensors: Iterable[Tensor], set_to_none: bool = True) -> None:
    for tensor in tensors:
        if (grad := get_grad(tensor)) is not None:
            if set_to_none:
                tensor._leaf.grad = None
            else:
                views.detach(grad).zero_()
