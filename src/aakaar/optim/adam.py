"""Adam, and AdamW, which decays the weights apart from the gradient."""

from __future__ import annotations

from typing import Any

from aakaar.frontend.core import arguments
from aakaar.frontend.core.writes import advance
from aakaar.frontend.tensor_class import Tensor
from aakaar.optim.optimizer import Optimizer, Params
from aakaar.optim.options import LATER_OPTIONS, Group, Option, is_on, scaled, setting
from aakaar.optim.updates import Rule, State
from aakaar.rules.optimizers import ADAM, AVERAGE, DESCEND, INCREMENT


class Adam(Optimizer):
    """`p -= lr * m / (sqrt(v) + eps)`, for running means of the gradient and of its square.

    Both means are corrected for starting at zero. Weight decay is added to the gradient, unless it
    is decoupled.
    """

    _later_options = LATER_OPTIONS | {"amsgrad": False, "capturable": False, "fused": None}
    _listed_state = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "step")

    def __init__(
        self,
        params: Params,
        lr: Option = 1e-3,
        betas: tuple[Option, Option] = (0.9, 0.999),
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
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An earlier release kept `decoupled_weight_decay` in an attribute, and not in groups."""
        super().__setstate__(state)
        pickled = vars(self).pop("_decouples_decay", False)
        decouples = self.defaults.setdefault("decoupled_weight_decay", pickled)
        for group in self.param_groups:
            group.setdefault("decoupled_weight_decay", decouples)

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        name, betas = type(self).__name__, group["betas"]
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"{name}: betas must be two numbers in [0, 1), not {betas}")

    def state_names(self, group: Group) -> list[str]:
        return ["step", "exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if group["amsgrad"] else [])]

    def _update_rule(self, group: Group) -> Rule:
        rate, epsilon, decay = setting(group["lr"]), setting(group["eps"]), group["weight_decay"]
        beta1, beta2 = map(setting, group["betas"])
        gain1, gain2 = (setting(1 - beta) for beta in group["betas"])
        shrinkage = setting(group["lr"] * decay)
        decays, decouples = is_on(decay), group["decoupled_weight_decay"]

        def rule(parameter: Tensor, grad: Tensor, state: State) -> None:
            step, mean, square = state["step"], state["exp_avg"], state["exp_avg_sq"]
            grad = -grad if group["maximize"] else grad
            if decays and decouples:
                advance(DESCEND, parameter, parameter, shrinkage)
            elif decays:
                grad = grad + scaled(parameter, decay)
            advance(INCREMENT, step)
            advance(AVERAGE, mean, grad, beta1, gain1, attribute=1)
            advance(AVERAGE, square, grad, beta2, gain2, attribute=2)
            if group["amsgrad"]:
                square = state["max_exp_avg_sq"].copy_(state["max_exp_avg_sq"].maximum(square))
            advance(ADAM, parameter, mean, square, step, rate, beta1, beta2, epsilon)

        return rule


class AdamW(Adam):
    """`Adam` that decays the weights by `p -= lr * weight_decay * p`, apart from the gradient."""

    def __init__(
        self,
        params: Params,
        lr: Option = 1e-3,
        betas: tuple[Option, Option] = (0.9, 0.999),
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
        super().__init__(
            params,
            *options,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """It stays AdamW, though the state be Adam's."""
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True
