"""Gradient clipping. It reads nothing, so it joins the plan of the optimizer's step.

PyTorch's `foreach` therefore changes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from aakaar.frontend.core import arguments
from aakaar.frontend.ops import arithmetic, creation
from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.precision import widened


def _gradients(name: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    grads = (arguments.tensor_argument(name, parameter).grad for parameter in given)
    return [grad.detach() for grad in grads if grad is not None]


def _folded(combine: Callable[[Tensor, Tensor], Tensor], terms: list[Tensor]) -> Tensor:
    """In pairs: a chain over hundreds of parameters would be long enough to be cut and run."""
    if len(terms) == 1:
        return terms[0]
    middle = len(terms) // 2
    return combine(_folded(combine, terms[:middle]), _folded(combine, terms[middle:]))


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
    sizes, home = [widened(name, grad).abs() for grad in grads], grads[0].device
    if power == math.inf:
        norm = _folded(arithmetic.maximum, [x.amax().to(home) for x in sizes])
    else:
        norm = _folded(arithmetic.add, [x.pow(power).sum().to(home) for x in sizes]).pow(1 / power)
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(f"{name}: the gradients' norm is {norm.item()}, so it cannot be clipped")
    scale = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    for grad in grads:
        grad.copy_(widened(name, grad) * scale.to(grad.device))
    return norm.to(grads[0].dtype) if len({grad.dtype for grad in grads}) == 1 else norm


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Limit each element of the gradients to within `clip_value` of zero."""
    for grad in _gradients("clip_grad_value_", parameters):
        grad.clamp_(-clip_value, clip_value)
