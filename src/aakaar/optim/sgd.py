"""Stochastic gradient descent."""

from __future__ import annotations

from aakaar.frontend.core import arguments
from aakaar.optim.optimizer import Optimizer, Params, accelerated, advance, directions
from aakaar.optim.options import LATER_OPTIONS, Group, Option, Pairs, is_on, scaled, setting
from aakaar.rules.optimizers import DESCEND


class SGD(Optimizer):
    """`p -= lr * v`, where `v = momentum * v + (1 - dampening) * (grad + weight_decay * p)`.

    Dampening applies only with a momentum, and not to the first step.
    """

    _later_options = LATER_OPTIONS | {"nesterov": False, "fused": None}
    _listed_state = ("momentum_buffer",)

    def __init__(
        self,
        params: Params,
        lr: Option = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Option = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        arguments.refuse("SGD", differentiable=differentiable)
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
            raise ValueError("SGD: nesterov needs a momentum and no dampening")

    def state_names(self, group: Group) -> list[str]:
        return ["momentum_buffer"] if is_on(group["momentum"]) else []

    def _record_updates(self, group: Group, pairs: Pairs) -> None:
        rate, momentum, nesterov = setting(group["lr"]), group["momentum"], group["nesterov"]
        accelerates, inertia = is_on(momentum), setting(momentum)
        for parameter, direction in directions(group, pairs):
            if accelerates:
                is_first = "momentum_buffer" not in self.state[parameter]
                gain = 1 if is_first else 1 - group["dampening"]  # the first is taken whole
                velocity = self.state_of(parameter, ["momentum_buffer"])["momentum_buffer"]
                velocity = accelerated(velocity, direction, inertia, gain)
                direction = direction + scaled(velocity, momentum) if nesterov else velocity
            advance(DESCEND, parameter, direction, rate)
