"""Schedules that depend on the step alone."""

from __future__ import annotations

import math
import types
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from aakaar.frontend.core import arguments
from aakaar.optim.lr_scheduler.base import LRScheduler, Rate, State, _Scheduler
from aakaar.optim.optimizer import Optimizer


class StepLR(LRScheduler):
    """Multiplies by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size > 0, f"step_size must be positive, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._scaled_rates(self.gamma if is_due else 1)

    def _get_closed_form_lr(self) -> list[Rate]:
        return self._scaled_bases(self.gamma ** (self.last_epoch // self.step_size))


class MultiStepLR(LRScheduler):
    """Multiplies by `gamma` at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        return self._scaled_rates(self.gamma ** Counter(self.milestones)[self.last_epoch])

    def _get_closed_form_lr(self) -> list[Rate]:
        passed = sum(x <= self.last_epoch for x in Counter(self.milestones).elements())
        return self._scaled_bases(self.gamma**passed)


class ExponentialLR(LRScheduler):
    """Multiplies by `gamma` every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        return self._scaled_rates(1 if self._is_initial else self.gamma)

    def _get_closed_form_lr(self) -> list[Rate]:
        return self._scaled_bases(self.gamma**self.last_epoch)


class ConstantLR(LRScheduler):
    """Scales by `factor` for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < factor <= 1, f"factor {factor} is not in (0, 1]")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        if self.last_epoch == 0:
            return self._scaled_rates(self.factor)
        return self._scaled_rates(1 / self.factor if self.last_epoch == self.total_iters else 1)

    def _get_closed_form_lr(self) -> list[Rate]:
        return self._scaled_bases(self.factor if self.last_epoch < self.total_iters else 1)


class PolynomialLR(LRScheduler):
    """Scales by a power of the share of `total_iters` that is left."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        left = self.total_iters - self.last_epoch
        if self._is_initial or left < 0:
            return self._group_rates()
        return self._scaled_rates((left / (left + 1)) ** self.power)

    def _get_closed_form_lr(self) -> list[Rate]:
        return self._scaled_bases(max(1 - self.last_epoch / self.total_iters, 0) ** self.power)


class LinearLR(LRScheduler):
    """Scales by a factor that moves in a straight line, and then stays."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor {start_factor} is not in (0, 1]")
        self._require(0 <= end_factor <= 1, f"end_factor {end_factor} is not in [0, 1]")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        if self.last_epoch == 0:
            return self._scaled_rates(self.start_factor)
        if self.last_epoch > self.total_iters or self._is_initial:
            return self._group_rates()
        rise = self.end_factor - self.start_factor
        before = self.total_iters * self.start_factor + (self.last_epoch - 1) * rise
        return self._scaled_rates(1 + rise / before)

    def _get_closed_form_lr(self) -> list[Rate]:
        rise, share = self.end_factor - self.start_factor, self.last_epoch / self.total_iters
        return self._scaled_bases(self.start_factor + rise * min(share, 1))


def _cosine_height(step: int, period: int) -> float:
    return (1 + math.cos(math.pi * step / period)) / 2


class CosineAnnealingLR(LRScheduler):
    """Follows half a cosine down to `eta_min` in `T_max` steps, and then back up."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, f"T_max must be positive, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        step, floor = self.last_epoch, self.eta_min
        if self._is_initial:
            return self._group_rates()
        if self._step_count == 1 and step > 0:  # the program has set the position itself
            return self._get_closed_form_lr()
        height = _cosine_height(step, self.T_max)
        if (step - 1 - self.T_max) % (2 * self.T_max) == 0:  # no ratio leads up from the floor
            pairs = zip(self._group_rates(), self.base_lrs, strict=True)
            return [rate + (base - floor) * height for rate, base in pairs]
        ratio = height / _cosine_height(step - 1, self.T_max)
        return [floor + (rate - floor) * ratio for rate in self._group_rates()]

    def _get_closed_form_lr(self) -> list[Rate]:
        height = _cosine_height(self.last_epoch, self.T_max)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half a cosine in `T_0` steps, again and again, each `T_mult` times as long as the last."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self._require(T_0 > 0 and T_mult >= 1, f"T_0 {T_0} and T_mult {T_mult} must be 1 or more")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_cur, self.T_i = last_epoch, T_0  # the step within this period, and its length
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        height = _cosine_height(self.T_cur, self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def step(self, epoch: None = None) -> None:
        arguments.refuse(f"{type(self).__name__}.step", epoch=epoch)
        if self.last_epoch < 0:
            self.T_cur, self.T_i = 0, self.T_0
        elif self.T_cur + 1 < self.T_i:
            self.T_cur += 1
        else:
            self.T_cur, self.T_i = (self.T_cur + 1) % self.T_i, self.T_i * self.T_mult
        self._update_lr(None)

    def _upgraded(self, state: State) -> dict[str, Any]:
        if "T_0" in state and "T_cur" not in state:
            step, period = state["last_epoch"], state["T_0"]
            while step >= period and state["T_mult"] > 1:
                step, period = step - period, period * state["T_mult"]
            state = {**state, "T_cur": step % period, "T_i": period}
        return super()._upgraded(state)


class LambdaLR(LRScheduler):
    """The initial rate times a function of the step.

    Of a callable object, the saved state has the attributes; of a function, nothing.
    """

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        _Scheduler.__init__(self, optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": list(map(_attributes, self.lr_lambdas))}

    def _upgraded(self, state: State) -> dict[str, Any]:
        return {"lr_lambdas": [], **super()._upgraded(state)}

    def _take_state(self, state: State) -> None:
        super()._take_state(state)
        for function, attributes in zip(self.lr_lambdas, state["lr_lambdas"], strict=False):
            if attributes:
                vars(function).update(attributes)


def _attributes(function: object) -> dict[str, Any] | None:
    is_function = isinstance(function, types.FunctionType)
    return None if is_function else dict(getattr(function, "__dict__", {}))
