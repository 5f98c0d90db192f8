"""A scheduler that is stepped inside the function. Its position differs on every call, so it
cannot be guarded. A replay steps it for real instead, after everything else.

That is the same only if the rest of the call uses nothing that the step produced.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from aakaar.engine.pending import Pending
from aakaar.frontend.live import Live
from aakaar.optim.lr_scheduler.base import _Scheduler
from aakaar.replay import places
from aakaar.replay.places import Collection
from aakaar.replay.script import Unreplayable
from aakaar.replay.watch import Watch

_USED = "it reads a scheduler's state or rates as well as stepping it"


class Schedules:
    """Also the ledger of the new rates, which notes only that one was used."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._steps: list[str] = []
        self._was_used = False
        self.is_open = True
        self.carriers: list[Pending] = []

    def derived(self, function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> Any:
        self._was_used = True
        return value

    def decided(self, function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> None:
        self._was_used = True

    def _groups(self, scheduler: Any) -> list[Collection]:
        self._watch.learn_library_name("optimizer")
        groups = set(map(id, scheduler.optimizer.param_groups))
        return [x for x in self._watch.collections if id(x.held.value) in groups]

    def before_step(self, scheduler: Any, step: Callable[[Any], None]) -> None:
        held, script = self._watch.known.get(id(scheduler)), self._watch.script
        if held is None:
            raise Unreplayable("it steps a scheduler that is new, or out of reach")
        for group in self._groups(scheduler):
            if not places.are_identical(places.contents(dict, group.held.value), group.before):
                raise Unreplayable("it changes param_groups and then steps a scheduler")
            places.without_live(group.held.value, set())
        self._steps.append(script.call(step, held.register))

    def after_step(self, scheduler: Any) -> None:
        for group in self._groups(scheduler):
            entries = group.held.value
            entries.update({name: self._marked(value) for name, value in entries.items()})
            group.before = places.contents(dict, entries)

    def _marked(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._marked, value))
        return (
            Live(value, "", self) if places.is_atom(value) and isinstance(value, float) else value
        )

    def leave_to_the_steps(self) -> None:
        """What the steps changed in their schedulers is not to be repeated as assignments."""
        known = self._watch.known.values()
        states = {id(vars(x.value)) for x in known if isinstance(x.value, _Scheduler)}
        for namespace in self._watch.objects if self._steps else ():
            if id(now := namespace.holder.value) in states:
                watched = [place for place in namespace.places.values() if place.use]
                if any(now.get(place.name) is not place.before for place in watched):
                    raise Unreplayable(_USED)
                namespace.before = dict(now)

    def repeat(self) -> None:
        if self._was_used:
            raise Unreplayable(_USED)
        for step in self._steps:
            self._watch.script.do(step)
