"""Adam, and AdamW, which decays the weights apart from the gradient."""

from __future__ import annotations

from aakaar.frontend import arguments, creation
from aakaar.frontend.handle import Tensor
from aakaar.ir.dtypes import float64
from aakaar.ir.ops import Op
from aakaar.optim.optimizer import Group, Optimizer, Params, advance, setting


class Adam(Optimizer):
    _decouples_decay = False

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
    ) -> None:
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
        arguments.refuse(name, amsgrad=group["amsgrad"])
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"{name}: betas must be two numbers in [0, 1), not {betas}")

    def state_names(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq"]

    def update(self, group: Group, pairs: list[tuple[Tensor, Tensor]]) -> None:
        rate, epsilon, decay = setting(group["lr"]), setting(group["eps"]), group["weight_decay"]
        beta1, beta2 = map(setting, group["betas"])
        gain1, gain2 = (setting(1 - beta) for beta in group["betas"])
        shrinkage = setting(group["lr"] * decay)
        for parameter, grad in pairs:
            state = self.state[parameter]
            if not state:
                state["step"] = creation.zeros((), dtype=float64, device=parameter.device)
                state["exp_avg"] = creation.zeros_like(parameter)
                state["exp_avg_sq"] = creation.zeros_like(parameter)
            step, mean, square = state["step"], state["exp_avg"], state["exp_avg_sq"]
            grad = -grad if group["maximize"] else grad
            if decay and self._decouples_decay:
                advance(Op.DESCEND, parameter, parameter, shrinkage)
            elif decay:
                grad = grad + parameter * decay
            advance(Op.INCREMENT, step)
            advance(Op.AVERAGE, mean, grad, beta1, gain1, attribute=1)
            advance(Op.AVERAGE, square, grad, beta2, gain2, attribute=2)
            advance(Op.ADAM, parameter, mean, square, step, rate, beta1, beta2, epsilon)


class AdamW(Adam):
    _decouples_decay = True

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
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)
