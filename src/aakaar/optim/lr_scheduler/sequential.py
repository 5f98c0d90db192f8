"""A schedule that is made of others."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from aakaar.frontend.core import arguments
from aakaar.optim.lr_scheduler.base import LRScheduler, State, _Scheduler
from aakaar.optim.lr_scheduler.plateau import ReduceLROnPlateau
from aakaar.optim.optimizer import Optimizer


class SequentialLR(LRScheduler):
    """One scheduler after another. Each goes to its step 0 at its milestone."""

    _unsaved = ("optimizer", "_schedulers")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        arguments.refuse("SequentialLR", last_epoch=last_epoch != -1)
        for x in schedulers:
            is_timed = isinstance(x, LRScheduler) and not isinstance(x, ReduceLROnPlateau)
            rule = "each scheduler must be of this optimizer, and none a ReduceLROnPlateau"
            self._require(is_timed and x.optimizer is optimizer, rule)
        count = len(schedulers)
        fits = len(milestones) == count - 1 and list(milestones) == sorted(milestones)
        self._require(fits, f"{count} schedulers need {count - 1} milestones, in order")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        _Scheduler.__init__(self, optimizer)
        self.base_lrs, self.last_epoch, self._step_count = self._group_rates("initial_lr"), 0, 1
        self._set_rates(self.base_lrs)  # each scheduler took a step when it was made
        self.recursive_undo()
        first = self._schedulers[bisect.bisect_right(self._milestones, 0)]
        first._initial_step()
        self._last_lr = first.get_last_lr()

    def recursive_undo(self, sched: Any = None) -> None:
        """Put the position of each scheduler in `sched`, or in this one, back by a step."""
        if sched is None or hasattr(sched, "_schedulers"):
            for inner in (self if sched is None else sched)._schedulers:
                self.recursive_undo(inner)
        else:
            sched.last_epoch -= 1

    def _initial_step(self) -> None:
        """Start as the first part of another sequence."""
        self._schedulers[bisect.bisect_right(self._milestones, 0)]._initial_step()
        self._last_lr = self._group_rates()

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        scheduler = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            scheduler._update_lr(0)
        else:
            scheduler.step()
        self._last_lr = scheduler.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def _check_state(self, state: State) -> None:
        super()._check_state(state)
        count = len(state["_schedulers"])
        self._require(count == len(self._schedulers), f"the state is of {count} schedulers")
        for scheduler, inner in zip(self._schedulers, state["_schedulers"], strict=True):
            scheduler._check_state(inner)

    def _take_state(self, state: State) -> None:
        super()._take_state(state)
        for scheduler, inner in zip(self._schedulers, state["_schedulers"], strict=True):
            scheduler.load_state_dict(inner)
