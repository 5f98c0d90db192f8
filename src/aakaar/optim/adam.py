"""Adam, and AdamW, which decays the weights apart from the gradient."""

from __future__ import annotations

from aakaar.frontend import arguments
from aakaar.frontend.handle import Tensor
from aakaar.ir.ops import Op
from aakaar.optim.optimizer import Group, Optimizer, Params, advance, setting


class Adam(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        arguments.refuse("Adam", differentiable=differentiable)
        self._decouples_decay = decoupled_weight_decay
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def check(self, group: Group) -> None:
        super().check(group)
        name, betas = type(self).__name__, group["betas"]
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"{name}: betas must be two numbers in [0, 1), not {betas}")

    def state_names(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if group["amsgrad"] else [])]

    def update(self, group: Group, pairs: list[tuple[Tensor, Tensor]]) -> None:
        rate, epsilon, decay = setting(group["lr"]), setting(group["eps"]), group["weight_decay"]
        beta1, beta2 = map(setting, group["betas"])
        gain1, gain2 = (setting(1 - beta) for beta in group["betas"])
        shrinkage, names = setting(group["lr"] * decay), self.state_names(group)
        decouples = group.get("decoupled_weight_decay", self._decouples_decay)
        for parameter, grad in pairs:
            state = self.state_of(parameter, names)
            step, mean, square = state["step"], state["exp_avg"], state["exp_avg_sq"]
            grad = -grad if group["maximize"] else grad
            if decay and decouples:
                advance(Op.DESCEND, parameter, parameter, shrinkage)
            elif decay:
                grad = grad + parameter * decay
            advance(Op.INCREMENT, step)
            advance(Op.AVERAGE, mean, grad, beta1, gain1, attribute=1)
            advance(Op.AVERAGE, square, grad, beta2, gain2, attribute=2)
            if group["amsgrad"]:
                square = state["max_exp_avg_sq"].copy_(state["max_exp_avg_sq"].maximum(square))
            advance(Op.ADAM, parameter, mean, square, step, rate, beta1, beta2, epsilon)


class AdamW(Adam):
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        arguments.refuse("AdamW", differentiable=differentiable)
        options = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *options, maximize=maximize, decoupled_weight_decay=True)
