"""Record a backward request, and deliver its results. Autodiff runs when a plan is built."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from aakaar.engine import budget, cells, pending
from aakaar.engine.pending import SAVED, Pending
from aakaar.frontend.core import formats, jit_hooks, writes
from aakaar.frontend.core.gradients import gradient_of
from aakaar.frontend.core.handle import owner_of, wrap
from aakaar.frontend.core.history import End, GradientBoundary, History, Leaf, enable_grad, no_grad
from aakaar.ir import ops
from aakaar.runtime.turns import flights, lock, wait_for

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


class _Previous(threading.local):
    results: Sequence[weakref.ref[Pending]] = ()


# Each is called after a backward pass, with its owner and the ends that the pass reached.
observers: weakref.WeakKeyDictionary[Any, Callable[[Any, Collection[End]], None]]
observers = weakref.WeakKeyDictionary()
_previous = _Previous()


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
    return pending.apply(ops.BACKWARD, seed.dtype, (), tuple(values), tuple(tape))


def finish_previous_pass() -> None:
    """Cut a training loop that never reads anything at the same place in every step."""
    waiting = [node for ref in _previous.results if (node := ref()) and node.op is ops.RESULT]
    _previous.results = ()
    if waiting:
        budget.realize([*cells.written.pending(), *waiting])


def free(ancestry: Iterable[History]) -> None:
    for history in ancestry:
        if history.values:
            history.values[0].state &= ~SAVED
            history.values = history.parents = ()
        elif isinstance(history, GradientBoundary):
            history.free()


def _with_gradients(leaves: list[Leaf]) -> list[object]:
    """A replay claims a leaf to give it a new gradient, and the gradient itself to add to that."""
    return [*leaves, *(owner_of(leaf.grad) for leaf in leaves if leaf.grad is not None)]


def _wait_for_gradients(leaves: list[Leaf]) -> None:
    while flights and wait_for(_with_gradients(leaves)):
        pass


def deliver(gradients: dict[End, Tensor], is_tracked: bool = False) -> None:
    """Add to the leaves' gradients. Tracked ones replace them, so as to keep their history."""
    leaves = [leaf for leaf in gradients if isinstance(leaf, Leaf) and leaf.is_active]
    with lock:  # other threads may be adding to the same gradients
        _wait_for_gradients(leaves)
        for leaf in leaves:
            _accumulate(leaf, gradients[leaf], is_tracked)
    for owner, observe in list(observers.items()) if observers else ():
        observe(owner, gradients)


def differentiate(seed: Pending, ancestry: list[History]) -> dict[End, Tensor]:
    if hooks := jit_hooks.current.hooks:
        hooks.differentiates(ancestry)
    request = _request(seed, ancestry)
    ends = [history for history in ancestry if isinstance(history, End)]
    results = [pending.result(request, n, end.dtype, end.shape) for n, end in enumerate(ends)]
    _previous.results = request.results if ends else ()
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
