"""What schedulers share: the groups' rates, saved state, and a step that `jit` hears of."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aakaar.frontend import arguments, listening
from aakaar.optim.optimizer import Optimizer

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
