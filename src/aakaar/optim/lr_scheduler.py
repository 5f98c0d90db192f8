"""Learning-rate schedules. A rate is a kernel's argument, so changing it compiles nothing.

As in PyTorch, most schedules derive each rate from the one before, so that several can be chained.
"""

from __future__ import annotations

import bisect
import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from aakaar.frontend import arguments, listening
from aakaar.optim.optimizer import Group, Optimizer

PerGroup = float | Sequence[float]


def _announced(step: Callable[..., None]) -> Callable[..., None]:
    """Tell `jit` of a step, so that its replays take one too."""

    @functools.wraps(step)
    def method(self: _Scheduler, *args: Any, **kwargs: Any) -> None:
        listener = listening.current.listener
        if listener is None or args or kwargs:
            return step(self, *args, **kwargs)
        return listener.schedule(self, step)

    return method


class _Scheduler:
    _unsaved: tuple[str, ...] = ("optimizer",)
    _last_lr: list[float]

    def __init_subclass__(cls) -> None:
        if "step" in vars(cls):
            cls.step = _announced(vars(cls)["step"])  # type: ignore[attr-defined]

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: expected an Optimizer, not {type(optimizer).__name__}"
            )
        self.optimizer = optimizer

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {what}")

    def _per_group(self, what: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"{what} has {len(values)} values for {count} groups")
        return values

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: list[float]) -> None:
        self._last_lr = self._per_group("the schedule", rates)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def get_last_lr(self) -> list[float]:
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """The schedule and its position. The current rates are in the optimizer's state."""
        return {k: copy.deepcopy(v) for k, v in vars(self).items() if k not in self._unsaved}

    def _check_state(self, state: Mapping[str, Any]) -> None:
        missing = [key for key in self.state_dict() if key not in state]
        self._require(not missing, f"the state is not this scheduler's: it lacks {missing}")
        self._per_group("the state", state["_last_lr"])

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._check_state(state_dict)
        kept = {k: v for k, v in state_dict.items() if k not in self._unsaved}
        vars(self).update(copy.deepcopy(kept))


class LRScheduler(_Scheduler):
    """A subclass defines `get_lr`: the rate of each group at step `last_epoch`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        for group in optimizer.param_groups:
            self._require(
                last_epoch == -1 or "initial_lr" in group,
                "to start at last_epoch, load the optimizer's state first: it has no initial_lr",
            )
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._is_resuming = last_epoch != -1
        self.step()
        self._is_resuming = False

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def step(self, epoch: None = None) -> None:
        arguments.refuse(f"{type(self).__name__}.step", epoch=epoch)
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def _scaled(self, factor: float) -> list[float]:
        return [rate * factor for rate in self._rates()]

    def _restart(self) -> None:
        """Go to step 0, from the initial rates."""
        self._set_rates(self.base_lrs)
        self.last_epoch = -1
        self.step()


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


class CosineAnnealingLR(LRScheduler):
    """Follows half a cosine down to `eta_min` in `T_max` steps, and then back up."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, f"T_max must be positive, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, step: int) -> float:
        return (1 + math.cos(math.pi * step / self.T_max)) / 2

    def get_lr(self) -> list[float]:
        step, floor = self.last_epoch, self.eta_min
        if step == 0 or self._is_resuming:
            return self._rates()
        if (step - 1 - self.T_max) % (2 * self.T_max) == 0:  # no ratio leads up from the floor
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [rate + (base - floor) * self._height(step) for rate, base in pairs]
        ratio = self._height(step) / self._height(step - 1)
        return [floor + (rate - floor) * ratio for rate in self._rates()]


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


class SequentialLR(LRScheduler):
    """One scheduler after another. Each starts from the initial rates, at its milestone."""

    _unsaved = ("optimizer", "_schedulers")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        arguments.refuse("SequentialLR", last_epoch=last_epoch != -1)
        self._require(
            all(isinstance(x, LRScheduler) and x.optimizer is optimizer for x in schedulers),
            "each scheduler must be of this optimizer, and none a ReduceLROnPlateau",
        )
        self._require(
            len(milestones) == len(schedulers) - 1 and list(milestones) == sorted(milestones),
            f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, in order",
        )
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            scheduler._restart()
        else:
            scheduler.step()
        return scheduler.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        count = len(state["_schedulers"])
        self._require(count == len(self._schedulers), f"the state is of {count} schedulers")
        for scheduler, inner in zip(self._schedulers, state["_schedulers"], strict=True):
            scheduler._check_state(inner)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for scheduler, inner in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(inner)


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
        self._require(
            not cycle_momentum or not {"momentum", "betas"}.isdisjoint(optimizer.defaults),
            "cycle_momentum needs an optimizer with momentum or betas",
        )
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
            for group, peak, low, high in zip(
                optimizer.param_groups, peaks, lows, highs, strict=True
            ):
                start = peak / div_factor
                group.update(initial_lr=start, max_lr=peak, min_lr=start / final_div_factor)
                group.update(base_momentum=low, max_momentum=high)
        super().__init__(optimizer, last_epoch)

    def _between(self, start: float, end: float, progress: float) -> float:
        if self.anneal_strategy == "linear":
            return start + (end - start) * progress
        return end + (start - end) / 2 * (math.cos(math.pi * progress) + 1)

    def get_lr(self) -> list[float]:
        step, corners = self.last_epoch, self._corners
        self._require(step <= self.total_steps, f"stepped past total_steps, {self.total_steps}")
        phase = next((n for n in range(1, len(corners)) if step <= corners[n][0]), len(corners) - 1)
        (start, rate0, momentum0), (end, rate1, momentum1) = corners[phase - 1 : phase + 1]
        progress = (step - start) / (end - start) if end != start else 1.0
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            _set_momentum(group, self._between(group[momentum0], group[momentum1], progress))
        return [self._between(group[rate0], group[rate1], progress) for group in groups]


def _set_momentum(group: Group, momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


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
