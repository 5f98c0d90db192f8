"""Adadelta, which scales each gradient by its recent steps over its recent gradients."""

from __future__ import annotations

from aakaar.frontend import arguments
from aakaar.frontend.handle import Tensor
from aakaar.ir.dtypes import computed_as
from aakaar.ir.ops import Op
from aakaar.optim.optimizer import Group, Optimizer, Params, advance, setting


class Adadelta(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        arguments.refuse("Adadelta", differentiable=differentiable)
        defaults = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"maximize": maximize})

    def check(self, group: Group) -> None:
        super().check(group)
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"Adadelta: rho must be between 0 and 1, not {group['rho']}")

    def state_names(self, group: Group) -> list[str]:
        return ["step", "square_avg", "acc_delta"]

    def update(self, group: Group, pairs: list[tuple[Tensor, Tensor]]) -> None:
        rate, decay, gain = map(setting, (group["lr"], group["rho"], 1 - group["rho"]))
        for parameter, grad in pairs:
            state = self.state_of(parameter, self.state_names(group))
            grad = -grad if group["maximize"] else grad
            if group["weight_decay"]:
                grad = grad + parameter * group["weight_decay"]
            advance(Op.INCREMENT, state["step"])
            advance(Op.AVERAGE, state["square_avg"], grad, decay, gain, attribute=2)
            steps, grads = (
                (state[name].to(computed_as(parameter.dtype)) + group["eps"]).sqrt()
                for name in ("acc_delta", "square_avg")
            )
            direction = steps / grads * grad
            advance(Op.AVERAGE, state["acc_delta"], direction, decay, gain, attribute=2)
            advance(Op.DESCEND, parameter, direction, rate)
