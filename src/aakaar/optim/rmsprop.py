"""RMSprop, which divides each gradient by its recent root mean square."""

from __future__ import annotations

from aakaar.frontend.core import arguments
from aakaar.frontend.core.writes import advance
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import computed_as
from aakaar.optim.optimizer import Optimizer, Params
from aakaar.optim.options import LATER_OPTIONS, Group, Option, in_type, is_on, setting
from aakaar.optim.updates import Rule, State, accelerated, direction_of
from aakaar.rules.optimizers import AVERAGE, DESCEND, INCREMENT


class RMSprop(Optimizer):
    """`p -= lr * grad / (sqrt(v) + eps)`, where `v` is a running mean of the gradient's square."""

    _later_options = LATER_OPTIONS | {"momentum": 0, "centered": False, "capturable": False}
    _listed_state = ("square_avg", "momentum_buffer", "grad_avg", "step")

    def __init__(
        self,
        params: Params,
        lr: Option = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        arguments.refuse("RMSprop", differentiable=differentiable)
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def state_names(self, group: Group) -> list[str]:
        wanted = {"momentum_buffer": is_on(group["momentum"]), "grad_avg": group["centered"]}
        return ["step", "square_avg", *(name for name, is_wanted in wanted.items() if is_wanted)]

    def _update_rule(self, group: Group) -> Rule:
        rate, decay, gain = map(setting, (group["lr"], group["alpha"], 1 - group["alpha"]))
        inertia = setting(group["momentum"])

        def rule(parameter: Tensor, grad: Tensor, state: State) -> None:
            grad, wide = direction_of(group, parameter, grad), computed_as(parameter.dtype)
            advance(INCREMENT, state["step"])
            advance(AVERAGE, state["square_avg"], grad, decay, gain, attribute=2)
            spread = state["square_avg"].to(wide)
            if group["centered"]:
                advance(AVERAGE, state["grad_avg"], grad, decay, gain, attribute=1)
                spread = spread - state["grad_avg"].to(wide).square()
                spread = spread.to(parameter.dtype).to(wide)  # negative if only one term underflows
            direction = grad / (spread.sqrt() + in_type(group["eps"], wide))
            if is_on(group["momentum"]):
                direction = accelerated(state["momentum_buffer"], direction, inertia, 1)
            advance(DESCEND, parameter, direction, rate)

        return rule
