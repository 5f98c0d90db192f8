"""Stochastic gradient descent."""

from __future__ import annotations

from aakaar.frontend import arguments
from aakaar.frontend.handle import Tensor
from aakaar.ir.ops import Op
from aakaar.optim.optimizer import Group, Optimizer, Params, advance, setting


class SGD(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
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
        }
        super().__init__(params, defaults)

    def check(self, group: Group) -> None:
        super().check(group)
        if group["nesterov"] and (group["momentum"] <= 0 or group["dampening"] != 0):
            raise ValueError("SGD: nesterov needs a momentum and no dampening")

    def state_names(self, group: Group) -> list[str]:
        return ["momentum_buffer"]

    def update(self, group: Group, pairs: list[tuple[Tensor, Tensor]]) -> None:
        rate, momentum = setting(group["lr"]), group["momentum"]
        for parameter, grad in pairs:
            direction = -grad if group["maximize"] else grad
            if group["weight_decay"]:
                direction = direction + parameter * group["weight_decay"]
            if momentum:
                is_first = "momentum_buffer" not in self.state[parameter]
                gain = 1 if is_first else 1 - group["dampening"]  # the first is taken whole
                velocity = self.state_of(parameter, ["momentum_buffer"])["momentum_buffer"]
                advance(
                    Op.AVERAGE, velocity, direction, setting(momentum), setting(gain), attribute=1
                )
                direction = direction + velocity * momentum if group["nesterov"] else velocity
            advance(Op.DESCEND, parameter, direction, rate)
