"""The schedule that follows a metric."""

from __future__ import annotations

import math
from typing import Any

from aakaar.optim.lr_scheduler.base import PerGroup, _Scheduler
from aakaar.optim.optimizer import Optimizer


class ReduceLROnPlateau(_Scheduler):
    """Multiplies by `factor` once a metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: PerGroup = 0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        self._require(factor < 1, f"factor must be less than 1, not {factor}")
        self._require(mode in ("min", "max"), f"mode is 'min' or 'max', not {mode!r}")
        self._require(threshold_mode in ("rel", "abs"), "threshold_mode is 'rel' or 'abs'")
        self._per_group("min_lr", min_lr)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lr, self.eps = min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        goal = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < goal if self.mode == "min" else value > goal

    def step(self, metrics: Any) -> None:
        value, rates = float(metrics), self._rates()
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for n, floor in enumerate(self._per_group("min_lr", self.min_lr)):
                if rates[n] - (lowered := max(rates[n] * self.factor, floor)) > self.eps:
                    rates[n] = lowered
        self._set_rates(rates)
