"""Adadelta, which scales each gradient by its recent steps over its recent gradients."""

from __future__ import annotations

from aakaar.frontend.core import arguments
from aakaar.frontend.core.writes import advance
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import computed_as
from aakaar.optim.optimizer import Optimizer, Params
from aakaar.optim.options import LATER_OPTIONS, Group, Option, in_type, setting
from aakaar.optim.updates import Rule, State, direction_of
from aakaar.rules.optimizers import AVERAGE, DESCEND, INCREMENT


class Adadelta(Optimizer):
    """`p -= lr * grad * sqrt(u + eps) / sqrt(v + eps)`.

    `u` and `v` are running means of the squares of the steps and of the gradients.
    """

    _later_options = LATER_OPTIONS | {"capturable": False}
    _listed_state = ("square_avg", "acc_delta", "step")

    def __init__(
        self,
        params: Params,
        lr: Option = 1.0,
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
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"Adadelta: rho must be between 0 and 1, not {group['rho']}")

    def state_names(self, group: Group) -> list[str]:
        return ["step", "square_avg", "acc_delta"]

    def _update_rule(self, group: Group) -> Rule:
        rate, decay, gain = map(setting, (group["lr"], group["rho"], 1 - group["rho"]))

        def rule(parameter: Tensor, grad: Tensor, state: State) -> None:
            grad, wide = direction_of(group, parameter, grad), computed_as(parameter.dtype)
            advance(INCREMENT, state["step"])
            advance(AVERAGE, state["square_avg"], grad, decay, gain, attribute=2)
            steps, grads = (
                (state[name].to(wide) + in_type(group["eps"], wide)).sqrt()
                for name in ("acc_delta", "square_avg")
            )
            direction = steps / grads * grad
            advance(AVERAGE, state["acc_delta"], direction, decay, gain, attribute=2)
            advance(DESCEND, parameter, direction, rate)

        return rule
