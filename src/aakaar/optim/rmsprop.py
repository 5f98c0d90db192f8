"""RMSprop, which divides each gradient by its recent root mean square."""

from __future__ import annotations

from aakaar.frontend import arguments
from aakaar.frontend.handle import Tensor
from aakaar.ir.dtypes import computed_as
from aakaar.ir.ops import Op
from aakaar.optim.optimizer import Group, Optimizer, Params, advance, setting


class RMSprop(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        arguments.refuse("RMSprop", differentiable=differentiable)
        defaults = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def state_names(self, group: Group) -> list[str]:
        wanted = {"momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return ["step", "square_avg", *(name for name, is_wanted in wanted.items() if is_wanted)]

    def update(self, group: Group, pairs: list[tuple[Tensor, Tensor]]) -> None:
        rate, decay, gain = map(setting, (group["lr"], group["alpha"], 1 - group["alpha"]))
        names = self.state_names(group)
        for parameter, grad in pairs:
            state, wide = self.state_of(parameter, names), computed_as(parameter.dtype)
            grad = -grad if group["maximize"] else grad
            if group["weight_decay"]:
                grad = grad + parameter * group["weight_decay"]
            advance(Op.INCREMENT, state["step"])
            advance(Op.AVERAGE, state["square_avg"], grad, decay, gain, attribute=2)
            spread = state["square_avg"].to(wide)
            if group["centered"]:
                advance(Op.AVERAGE, state["grad_avg"], grad, decay, gain, attribute=1)
                spread = spread - state["grad_avg"].to(wide).square()
                spread = spread.to(parameter.dtype).to(wide)  # negative if only one term underflows
            direction = grad / (spread.sqrt() + group["eps"])
            if group["momentum"]:
                velocity, kept = state["momentum_buffer"], setting(group["momentum"])
                advance(Op.AVERAGE, velocity, direction, kept, setting(1), attribute=1)
                direction = velocity
            advance(Op.DESCEND, parameter, direction, rate)
