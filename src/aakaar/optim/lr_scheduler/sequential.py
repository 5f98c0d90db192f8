"""A schedule that is made of others."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from aakaar.frontend import arguments
from aakaar.optim.lr_scheduler.base import LRScheduler
from aakaar.optim.optimizer import Optimizer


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
