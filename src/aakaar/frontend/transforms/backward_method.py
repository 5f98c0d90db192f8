"""`Tensor.backward`, which in the usual case records one request for all the leaves."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from aakaar.engine import pending
from aakaar.engine.pending import Pending
from aakaar.frontend.core import arguments, devices, nesting
from aakaar.frontend.core.capture import current
from aakaar.frontend.core.gradients import history_of, retaining
from aakaar.frontend.core.history import History, Leaf
from aakaar.frontend.transforms.backpropagation import (
    deliver,
    differentiate,
    finish_previous_pass,
    free,
)

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


_serial = operator.attrgetter("serial")


def _seed(input: Tensor, gradient: Tensor | None) -> Pending:
    if gradient is None:
        if input.numel() != 1:
            raise RuntimeError(
                f"backward: a tensor of {input.shape} is not a scalar; sum it, or pass a gradient"
            )
        return pending.constant(1.0, input.dtype, input.shape, input._device)
    if arguments.tensor_argument("backward", gradient).shape != input.shape:
        raise RuntimeError(f"backward: the gradient has shape {gradient.shape}, not {input.shape}")
    if gradient._device != input._device:
        raise devices.mismatch("backward", input._device, gradient._device)
    return current(gradient.detach().to(input.dtype))[0]


def _ancestry(root: History) -> list[History] | None:
    """Each op before those that made its operands, and the leaves last.

    None if one request cannot cover it: there is a boundary on the way, or an op that was freed.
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
        from aakaar.frontend.transforms import requests  # not loaded by `import aakaar`

        return requests.backward(input, gradient, retain_graph, create_graph, inputs=inputs)
    seed = _seed(input, gradient)
    finish_previous_pass()
    gradients = differentiate(seed, ancestry)
    if not retain_graph:
        free(ancestry)
    deliver(gradients)
