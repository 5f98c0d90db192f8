"""What schedulers share: the groups' rates, saved state, and a step that `jit` hears of."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aakaar.frontend.core import arguments, jit_hooks
from aakaar.frontend.tensor_class import Tensor
from aakaar.optim.optimizer import Optimizer
from aakaar.optim.options import Group

PerGroup = float | Sequence[float]
Rate = Any  # a number, or a tensor where the optimizer's is one
State = Mapping[str, Any]

_FLAGS = ("_is_initial", "_get_lr_called_within_step")  # False between steps, so a state needs none


def unshared(value: Any) -> Any:
    """The value as it is now, whatever is written into it later."""
    return value.clone() if isinstance(value, Tensor) else value


def set_rate(group: Group, rate: Rate) -> None:
    """A tensor is written into, so that whoever holds it sees the new rate."""
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(rate.reshape(()) if isinstance(rate, Tensor) else rate)
    else:
        group["lr"] = rate


def _announced(step: Callable[..., None]) -> Callable[..., None]:
    """Tell `jit` of a step, so that its replays take one too."""

    @functools.wraps(step)
    def method(self: _Scheduler, *args: Any, **kwargs: Any) -> None:
        hooks = jit_hooks.current.hooks
        if hooks is None or args or kwargs:
            return step(self, *args, **kwargs)
        return hooks.schedule(self, step)

    return method


class _Scheduler:
    _unsaved: tuple[str, ...] = ("optimizer",)
    _last_lr: list[Rate]

    def __init_subclass__(cls) -> None:
        if "step" in vars(cls):
            cls.step = _announced(vars(cls)["step"])  # type: ignore[attr-defined]

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            found = type(optimizer).__name__
            raise TypeError(f"{type(self).__name__}: expected an Optimizer, not {found}")
        self.optimizer = optimizer

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {what}")

    def _per_group(self, what: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"{what} has {len(values)} values for {count} groups")
        return values

    def _group_rates(self, key: str = "lr") -> list[Rate]:
        return [unshared(group[key]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: list[Rate]) -> None:
        rates = self._per_group("the schedule", list(rates))
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            set_rate(group, rate)
        self._last_lr = self._group_rates()

    def get_last_lr(self) -> list[Rate]:
        """The rate that this scheduler last gave each group."""
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """The schedule and its position. The current rates are in the optimizer's state."""
        return {k: v for k, v in vars(self).items() if k not in self._unsaved}

    def load_state_dict(self, state_dict: State) -> None:
        """Go on from where `state_dict` was taken. An error changes nothing."""
        self._check_state(state_dict)
        self._take_state(self._upgraded(state_dict))

    def __setstate__(self, state: State) -> None:
        vars(self).update(self._upgraded(state))

    def _upgraded(self, state: State) -> dict[str, Any]:
        """A state or a pickle, with what an earlier release did not keep."""
        upgraded = {"_step_count": state.get("last_epoch", 0) + 1, **state}
        upgraded.pop("_is_resuming", None)
        return upgraded

    def _check_state(self, state: State) -> None:
        if type(self).load_state_dict is not _Scheduler.load_state_dict:
            return  # a subclass may have taken out, or may yet fill in, any part
        state = self._upgraded(state)
        missing = [key for key in self.state_dict() if key not in state and key not in _FLAGS]
        self._require(not missing, f"the state is not this scheduler's: it lacks {missing}")
        if "_last_lr" in state:
            self._per_group("the state", state["_last_lr"])

    def _take_state(self, state: State) -> None:
        vars(self).update({k: v for k, v in state.items() if k not in self._unsaved})


class LRScheduler(_Scheduler):
    """A subclass defines `get_lr`: the rate of each group at step `last_epoch`.

    It may use and override the private names that PyTorch's has, such as `_step_count`.
    """

    _step_count = 0
    _is_initial = False  # during the step that the constructor takes
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        _Scheduler.__init__(self, optimizer)
        for group in optimizer.param_groups:
            self._require(
                last_epoch == -1 or "initial_lr" in group,
                "to start at last_epoch, load the optimizer's state first: it has no initial_lr",
            )
            group.setdefault("initial_lr", unshared(group["lr"]))
        self.base_lrs = self._group_rates("initial_lr")
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def get_lr(self) -> list[Rate]:
        """The rate of each group at step `last_epoch`. To read the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def step(self, epoch: None = None) -> None:
        """Move on a step, and set each group's rate. `epoch` is refused."""
        arguments.refuse(f"{type(self).__name__}.step", epoch=epoch)
        self._step_count += 1
        self._update_lr(None)

    def _update_lr(self, epoch: int | None = None) -> None:
        """Go to the next step, or to `epoch`: by a formula from `base_lrs`, if there is one."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        has_formula = epoch is not None and hasattr(self, "_get_closed_form_lr")
        self._get_lr_called_within_step = True
        try:
            rates = self._get_closed_form_lr() if has_formula else self.get_lr()  # type: ignore[attr-defined]
        finally:
            self._get_lr_called_within_step = False
        self._set_rates(rates)

    def _scaled_rates(self, factor: float) -> list[Rate]:
        return [group["lr"] * factor for group in self.optimizer.param_groups]

    def _scaled_bases(self, factor: float) -> list[Rate]:
        return [base * factor for base in self.base_lrs]
