"""The schedule that moves the momentum too."""

from __future__ import annotations

import math

from aakaar.optim.lr_scheduler.base import LRScheduler, PerGroup, Rate, _Scheduler, unshared
from aakaar.optim.optimizer import Optimizer
from aakaar.optim.options import Group


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` and falls far below the start, while the momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        _Scheduler.__init__(self, optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total > 0, "give a positive total_steps, or epochs and steps_per_epoch")
        self._require(0 <= pct_start <= 1, f"pct_start {pct_start} is not in [0, 1]")
        self._require(anneal_strategy in ("cos", "linear"), "anneal_strategy is 'cos' or 'linear'")
        can_cycle = not cycle_momentum or not {"momentum", "betas"}.isdisjoint(optimizer.defaults)
        self._require(can_cycle, "cycle_momentum needs an optimizer with momentum or betas")
        self.total_steps, self.anneal_strategy = total, anneal_strategy
        self.cycle_momentum = cycle_momentum
        # Each corner of the schedule: its step, and the groups' options that hold there.
        self._corners = [
            (0.0, "initial_lr", "max_momentum"),
            (pct_start * total - 1, "max_lr", "base_momentum"),
            *[(2 * pct_start * total - 2, "initial_lr", "max_momentum")] * three_phase,
            (total - 1, "min_lr", "max_momentum"),
        ]
        peaks = self._per_group("max_lr", max_lr)
        lows = self._per_group("base_momentum", base_momentum)
        highs = self._per_group("max_momentum", max_momentum)
        if last_epoch == -1:
            for n, group in enumerate(optimizer.param_groups):
                group.update(initial_lr=peaks[n] / div_factor, max_lr=unshared(peaks[n]))
                group.update(min_lr=group["initial_lr"] / final_div_factor)
                if cycle_momentum:
                    group.update(base_momentum=unshared(lows[n]), max_momentum=unshared(highs[n]))
        super().__init__(optimizer, last_epoch)

    def _anneal_func(self, start: Rate, end: Rate, pct: float) -> Rate:
        anneal = self._annealing_cos if self.anneal_strategy == "cos" else self._annealing_linear
        return anneal(start, end, pct)

    @staticmethod
    def _annealing_cos(start: Rate, end: Rate, pct: float) -> Rate:
        return end + (start - end) / 2 * (math.cos(math.pi * pct) + 1)

    @staticmethod
    def _annealing_linear(start: Rate, end: Rate, pct: float) -> Rate:
        return start + (end - start) * pct

    def get_lr(self) -> list[Rate]:
        step, corners = self.last_epoch, self._corners
        self._require(step <= self.total_steps, f"stepped past total_steps, {self.total_steps}")
        phase = next((n for n in range(1, len(corners)) if step <= corners[n][0]), len(corners) - 1)
        (start, rate0, momentum0), (end, rate1, momentum1) = corners[phase - 1 : phase + 1]
        progress = (step - start) / (end - start) if end != start else 1.0
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            _set_momentum(group, self._anneal_func(group[momentum0], group[momentum1], progress))
        return [self._anneal_func(group[rate0], group[rate1], progress) for group in groups]


def _set_momentum(group: Group, momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum
