"""The schedule that follows a metric."""

from __future__ import annotations

import math
from typing import Any

from aakaar.frontend.core import arguments
from aakaar.optim.lr_scheduler.base import LRScheduler, PerGroup, State, _Scheduler, set_rate
from aakaar.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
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
        _Scheduler.__init__(self, optimizer)
        self._require(factor < 1, f"factor must be less than 1, not {factor}")
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = _single(min_lr)  # for groups that are added later
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.last_epoch, self._last_lr = 0, self._group_rates()
        self._init_is_better(mode=mode, threshold=threshold, threshold_mode=threshold_mode)
        self._reset()

    def _init_is_better(self, mode: str, threshold: float, threshold_mode: str) -> None:
        self._require(mode in ("min", "max"), f"mode is 'min' or 'max', not {mode!r}")
        self._require(threshold_mode in ("rel", "abs"), "threshold_mode is 'rel' or 'abs'")
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.mode_worse = _worst(mode)

    def _reset(self) -> None:
        self.best, self.num_bad_epochs, self.cooldown_counter = self.mode_worse, 0, 0

    @property
    def in_cooldown(self) -> bool:
        """Whether the rate was lowered so recently that bad steps are not being counted."""
        return self.cooldown_counter > 0

    def _is_better(self, a: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        goal = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return a < goal if self.mode == "min" else a > goal

    def step(self, metrics: Any, epoch: None = None) -> None:  # type: ignore[override]
        """Read the metric now, and lower the rates if it has stalled. `epoch` is refused."""
        arguments.refuse(f"{type(self).__name__}.step", epoch=epoch)
        value = float(metrics)
        self.last_epoch += 1
        if self._is_better(value, self.best):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._group_rates()

    def _reduce_lr(self, epoch: int) -> None:
        groups = self.optimizer.param_groups
        if len(groups) != len(self.min_lrs) and self.default_min_lr is not None:
            self.min_lrs = [self.default_min_lr] * len(groups)
        for group, floor in zip(groups, self._per_group("min_lr", self.min_lrs), strict=True):
            rate = float(group["lr"])
            if rate - (lowered := max(rate * self.factor, floor)) > self.eps:
                set_rate(group, lowered)

    def _upgraded(self, state: State) -> dict[str, Any]:
        upgraded = dict(state)
        if "min_lr" in state and "min_lrs" not in state:
            given = upgraded.pop("min_lr")
            floors = [given] * len(state["_last_lr"]) if _single(given) is not None else list(given)
            upgraded.update(min_lrs=floors, default_min_lr=_single(given))
            upgraded.update(mode_worse=_worst(state["mode"]))
        return upgraded


def _single(value: Any) -> Any:
    return None if isinstance(value, list | tuple) else value


def _worst(mode: str) -> float:
    return math.inf if mode == "min" else -math.inf
