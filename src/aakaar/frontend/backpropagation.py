"""`backward()`, which only records a request. The autodiff pass runs when a plan is built."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from aakaar.engine import budget, cells
from aakaar.engine.execution import lock
from aakaar.engine.pending import SAVED, Pending
from aakaar.frontend import arguments, devices, formats, listening, nesting, writes
from aakaar.frontend.capture import current, wrap
from aakaar.frontend.gradients import gradient_of, history_of, retaining
from aakaar.frontend.history import End, History, Junction, Leaf, enable_grad, no_grad
from aakaar.ir import ops

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor


class _Previous(threading.local):
    results: tuple[weakref.ref[Pending], ...] = ()


# Each is called after a backward pass, with its owner and the ends that the pass reached.
observers: weakref.WeakKeyDictionary[Any, Callable[[Any, Collection[End]], None]]
observers = weakref.WeakKeyDictionary()
_previous = _Previous()
_serial = operator.attrgetter("serial")


def _seed(input: Tensor, gradient: Tensor | None) -> Pending:
    if gradient is None:
        if input.numel() != 1:
            raise RuntimeError(
                f"backward: a tensor of {input.shape} is not a scalar; sum it, or pass a gradient"
            )
        return Pending(ops.CONSTANT, input.dtype, input.shape, attribute=1.0, device=input._device)
    if arguments.tensor_argument("backward", gradient).shape != input.shape:
        raise RuntimeError(f"backward: the gradient has shape {gradient.shape}, not {input.shape}")
    if gradient._device != input._device:
        raise devices.mismatch("backward", input._device, gradient._device)
    return current(gradient.detach().to(input.dtype))[0]


def _ancestry(root: History) -> list[History] | None:
    """Each op before those that made its operands, and the leaves last.

    None if one request cannot cover it: there is a junction on the way, or an op that was freed.
    """
    found, seen = [root], {root}
    for history in found:
        if not history.values and not isinstance(history, Leaf):
            return None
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
    return Pending(
        ops.BACKWARD, seed.dtype, (), tuple(values), tuple(tape), None, depth, seed.device
    )


def finish_previous_pass() -> None:
    """Cut a training loop that never reads anything at the same place in every step."""
    waiting = [node for ref in _previous.results if (node := ref()) and node.op is ops.RESULT]
    _previous.results = ()
    if waiting:
        budget.realize([*cells.written.pending(), *waiting])


def backward(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add this tensor's gradient to `.grad` of every leaf that it came from, or of `inputs`."""
    root = history_of(input)
    if root is None:
        raise RuntimeError("backward: this tensor does not require grad and has no grad_fn")
    is_plain = not (create_graph or retaining or nesting.current.transforms) and inputs is None
    ancestry = _ancestry(root) if is_plain else None
    if ancestry is None:
        from aakaar.frontend import requests

        return requests.backward(input, gradient, retain_graph, create_graph, inputs=inputs)
    seed = _seed(input, gradient)
    finish_previous_pass()
    gradients = differentiate(seed, ancestry)
    if not retain_graph:
        free(ancestry)
    deliver(gradients)


def free(ancestry: Iterable[History]) -> None:
    for history in ancestry:
        if history.values:
            history.values[0].state &= ~SAVED
            history.values = history.parents = ()
        elif isinstance(history, Junction):
            history.free()


def deliver(gradients: dict[End, Tensor], is_tracked: bool = False) -> None:
    """Add to the leaves' gradients. Tracked ones replace them, so as to keep their history."""
    leaves = [leaf for leaf in gradients if isinstance(leaf, Leaf) and leaf.is_active]
    with lock:  # other threads may be adding to the same gradients
        for leaf in leaves:
            _accumulate(leaf, gradients[leaf], is_tracked)
    for owner, observe in list(observers.items()) if observers else ():
        observe(owner, gradients)


def differentiate(seed: Pending, ancestry: list[History]) -> dict[End, Tensor]:
    if listener := listening.current.listener:
        listener.differentiates(ancestry)
    request = _request(seed, ancestry)
    ends = [history for history in ancestry if isinstance(history, End)]
    results = [
        Pending(ops.RESULT, end.dtype, end.shape, (request,), n, None, request.depth, end.device)
        for n, end in enumerate(ends)
    ]
    request.data = _previous.results = tuple(map(weakref.ref, results))
    tensors = {end: wrap(result) for end, result in zip(ends, results, strict=True)}
    for tensor in tensors.values():
        cells.created.add(tensor)
    return tensors


def _accumulate(leaf: Leaf, grad: Tensor, is_tracked: bool) -> None:
    so_far = gradient_of(leaf)
    if so_far is None and leaf.strides is None:
        leaf.grad = grad
    elif so_far is None:
        with enable_grad() if is_tracked else no_grad():
            leaf.grad = formats.laid_out(grad, leaf.strides)
    elif is_tracked:
        with enable_grad():
            leaf.grad = so_far + grad
    else:
        with no_grad():
            writes.write("backward", so_far, so_far + grad)
