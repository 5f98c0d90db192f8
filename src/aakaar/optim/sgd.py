"""Stochastic gradient descent."""

from __future__ import annotations

from aakaar.frontend.core import arguments
from aakaar.frontend.core.writes import advance
from aakaar.frontend.tensor_class import Tensor
from aakaar.optim.optimizer import Optimizer, Params
from aakaar.optim.options import LATER_OPTIONS, Group, Option, is_on, scaled, setting
from aakaar.optim.updates import Rule, State, accelerated, direction_of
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

    def _first_options(self, group: Group) -> Group:
        """The first direction is taken whole."""
        is_damped = is_on(group["momentum"]) and is_on(group["dampening"])
        return group | {"dampening": 0} if is_damped else group

    def _update_rule(self, group: Group) -> Rule:
        rate, momentum, nesterov = setting(group["lr"]), group["momentum"], group["nesterov"]
        accelerates, inertia, gain = is_on(momentum), setting(momentum), 1 - group["dampening"]

        def rule(parameter: Tensor, grad: Tensor, state: State) -> None:
            direction = direction_of(group, parameter, grad)
            if accelerates:
                velocity = accelerated(state["momentum_buffer"], direction, inertia, gain)
                direction = direction + scaled(velocity, momentum) if nesterov else velocity
            advance(DESCEND, parameter, direction, rate)

        return rule
