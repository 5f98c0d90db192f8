"""Gradient clipping. It reads nothing, so for few tensors it joins the optimizer's plan.

Many are clipped from a table, whatever PyTorch's `foreach` says.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from aakaar.frontend.core import arguments
from aakaar.frontend.ops import arithmetic, creation
from aakaar.frontend.ops.foreach import Batch, total_of, update_each
from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.precision import widened


def _gradients(name: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    grads = (arguments.tensor_argument(name, parameter).grad for parameter in given)
    return [grad.detach() for grad in grads if grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns what it was."""
    name, power = "clip_grad_norm_", float(norm_type)
    if not power > 0:
        raise NotImplementedError(f"{name}: norm_type must be positive, not {norm_type}")
    grads = [grad for grad in _gradients(name, parameters) if grad.numel()]
    if not grads:
        return creation.zeros(())
    if power == math.inf:
        norm = total_of(lambda x: widened(name, x).abs().amax(), arithmetic.maximum, grads)
    else:
        norm = total_of(lambda x: widened(name, x).abs().pow(power).sum(), arithmetic.add, grads)
        norm = norm.pow(1 / power)
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(f"{name}: the gradients' norm is {norm.item()}, so it cannot be clipped")
    scale = (max_norm / (norm + 1e-6)).clamp(max=1.0).reshape(())

    def clip(grad: Tensor) -> None:
        wide = widened(name, grad)
        grad.copy_(wide * scale.to(wide))  # or a gradient with no dimensions could be promoted

    update_each([Batch(clip, [grads])])
    return norm.to(grads[0].dtype) if len({grad.dtype for grad in grads}) == 1 else norm


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Limit each element of the gradients to within `clip_value` of zero."""
    grads = _gradients("clip_grad_value_", parameters)
    limit = clip_value.reshape(()) if isinstance(clip_value, Tensor) else clip_value
    update_each([Batch(lambda x: x.clamp_(-limit, limit), [grads])])
