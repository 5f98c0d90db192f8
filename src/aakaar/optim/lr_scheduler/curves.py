"""Schedules that depend on the step alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from aakaar.optim.lr_scheduler.base import LRScheduler, _Scheduler
from aakaar.optim.optimizer import Optimizer


class StepLR(LRScheduler):
    """Multiplies by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size > 0, f"step_size must be positive, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._scaled(self.gamma if is_due else 1)


class MultiStepLR(LRScheduler):
    """Multiplies by `gamma` at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma ** self.milestones.count(self.last_epoch))


class ExponentialLR(LRScheduler):
    """Multiplies by `gamma` every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(1 if self.last_epoch == 0 or self._is_resuming else self.gamma)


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

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._scaled(self.factor)
        return self._scaled(1 / self.factor if self.last_epoch == self.total_iters else 1)


class PolynomialLR(LRScheduler):
    """Scales by a power of the share of `total_iters` that is left."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        left = self.total_iters - self.last_epoch
        if self.last_epoch == 0 or left < 0 or self._is_resuming:
            return self._rates()
        return self._scaled((left / (left + 1)) ** self.power)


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

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._scaled(self.start_factor)
        if self.last_epoch > self.total_iters or self._is_resuming:
            return self._rates()
        rise = self.end_factor - self.start_factor
        before = self.total_iters * self.start_factor + (self.last_epoch - 1) * rise
        return self._scaled(1 + rise / before)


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

    def get_lr(self) -> list[float]:
        step, floor = self.last_epoch, self.eta_min
        if step == 0 or self._is_resuming:
            return self._rates()
        if (step - 1 - self.T_max) % (2 * self.T_max) == 0:  # no ratio leads up from the floor
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [
                rate + (base - floor) * _cosine_height(step, self.T_max) for rate, base in pairs
            ]
        ratio = _cosine_height(step, self.T_max) / _cosine_height(step - 1, self.T_max)
        return [floor + (rate - floor) * ratio for rate in self._rates()]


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
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, period = self.last_epoch, self.T_0
        while step >= period and self.T_mult > 1:
            step, period = step - period, period * self.T_mult
        height = _cosine_height(step % period, period)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class LambdaLR(LRScheduler):
    """The initial rate times a function of the step. The function is not part of the state."""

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

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]
