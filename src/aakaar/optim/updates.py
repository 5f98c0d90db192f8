"""What the update of one parameter is written with."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from aakaar.engine.pending import Pending
from aakaar.frontend.core.writes import advance
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import float64
from aakaar.optim.options import Group, Option, is_on, scaled, setting
from aakaar.rules.optimizers import AVERAGE

State = Mapping[str, Tensor]
Rule = Callable[[Tensor, Tensor, State], None]  # from a parameter and its gradient. Elementwise


def direction_of(group: Group, parameter: Tensor, grad: Tensor) -> Tensor:
    """The gradient after `maximize` and weight decay."""
    grad = -grad if group["maximize"] else grad
    return grad + scaled(parameter, decay) if is_on(decay := group["weight_decay"]) else grad


def accelerated(
    velocity: Tensor, direction: Tensor, momentum: Tensor | Pending, gain: Option
) -> Tensor:
    """Add a direction to the momentum buffer, and give the direction to descend in."""
    if not isinstance(momentum, Tensor):
        advance(AVERAGE, velocity, direction, momentum, setting(gain), attribute=1)
        return velocity
    is_on = momentum != 0  # while it is 0, the buffer is neither used nor changed
    decay, share = momentum.where(is_on, 1), is_on.to(float64) * gain
    advance(AVERAGE, velocity, direction, decay, share, attribute=1)
    return velocity.where(is_on, direction)
