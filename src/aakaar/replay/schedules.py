"""A scheduler that is stepped inside the function. Its position differs on every call, so it
cannot be guarded. A replay steps it for real instead, after everything else.

That is the same only if the rest of the call uses nothing that the step produced, and changes
nothing that the step reads.
"""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable
from typing import Any

from aakaar.engine.pending import Pending
from aakaar.frontend.core import handle
from aakaar.frontend.core.traced_scalar import TracedScalar, bare
from aakaar.frontend.tensor_class import Tensor
from aakaar.optim.lr_scheduler.base import _Scheduler
from aakaar.optim.optimizer import Optimizer
from aakaar.replay import known, places
from aakaar.replay.bytecode import Use
from aakaar.replay.known import Trust
from aakaar.replay.places import ITEM, Collection
from aakaar.replay.script import Unreplayable
from aakaar.replay.watch import Watch
from aakaar.replay.work import Work

_USED = "it reads a scheduler's state or rates as well as stepping it"
_SHARED = "its scheduler runs code of the program's, and it uses other state after the step"
_LINKS = dict.fromkeys(("optimizer", "_schedulers", "step"), Use.READ)


def _is_built_in(value: Any) -> bool:
    """Whether a scheduler, or a part of one, runs none of the program's code."""
    if isinstance(value, _Scheduler):
        parts = [part for name, part in vars(value).items() if name != "optimizer"]
        return known.trust_of(type(value)) is Trust.LAYER and _is_built_in(parts)
    return all(map(_is_built_in, value)) if isinstance(value, list | tuple) else not callable(value)


class Schedules:
    """Also the ledger of the new rates, which notes only that one was used."""

    def __init__(self, watch: Watch, work: Work) -> None:
        self._watch, self._work = watch, work
        self._steps: list[str] = []
        self._was_used = False
        self._written: dict[Tensor, Pending] = {}  # options that are tensors, with their new values
        self._state: list[Any] | None = None  # when the program's code first ran in a step
        self.is_open, self.is_stepping, self.traces_sizes = True, False, False
        self.carriers: list[Pending] = []

    def close(self) -> None:
        """Let go of everything, since a rate that has strayed still refers to this."""
        vars(self).clear()
        self.is_open = self.is_stepping = False

    def derived(self, function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> Any:
        self._was_used = True
        return value

    def decided(self, function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> None:
        self._was_used = True

    def _groups(self, optimizer: Optimizer) -> list[Collection]:
        groups = set(map(id, optimizer.param_groups))
        return [x for x in self._watch.collections if id(x.held.value) in groups]

    def _tensor_options(self, optimizer: Optimizer) -> set[int]:
        options = [value for group in optimizer.param_groups for value in group.values()]
        options += [part for option in options if type(option) is tuple for part in option]
        return {id(handle.rooted(x).source) for x in options if isinstance(x, Tensor)}

    def before_step(self, scheduler: Any, step: Callable[[Any], None]) -> None:
        watch, script = self._watch, self._watch.script
        if (held := watch.known.get(id(scheduler))) is None:
            raise Unreplayable("it steps a scheduler that it has made")
        script.require(f"{held.register} is {script.call(weakref.ref(scheduler))}", held.path)
        watch.names.learn(_LINKS, Trust.LAYER)
        options = self._tensor_options(scheduler.optimizer)
        is_changed = any(
            id(x.held.value) in options and x.held.value._node is not x.node
            for x in watch.tensors.found
        )
        for group in self._groups(scheduler.optimizer):
            now = places.contents(dict, group.held.value)
            if is_changed or not places.are_identical(now, group.before):
                raise Unreplayable("it changes param_groups and then steps a scheduler")
            self._replace_floats(group, bare)
        if self._state is None and not _is_built_in(scheduler):
            self._state = self._other_state()
        self._steps.append(script.call(step, held.register))
        self.is_stepping = True

    def after_step(self, scheduler: Any) -> None:
        self.is_stepping, tensors = False, self._watch.tensors
        for group in self._groups(scheduler.optimizer):
            self._replace_floats(group, self._marked)
        options = self._tensor_options(scheduler.optimizer)
        for n, found in enumerate(tensors.found):
            if id(tensor := found.held.value) in options and tensor._node is not found.node:
                tensors.found[n] = found._replace(node=tensor._node)
                self._written[tensor] = tensor._node
                self._work.older.add(tensor._node)  # so that no graph can have it as an input

    def _marked(self, rate: Any) -> Any:
        return TracedScalar(bare(rate), "", self) if self._watch.traces_scalars else rate

    def _replace_floats(self, group: Collection, change: Callable[[Any], Any]) -> None:
        def changed(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(changed, value))
            return change(value) if isinstance(value, float) else value

        entries = group.held.value
        entries.update({name: changed(value) for name, value in entries.items()})
        group.before = places.contents(dict, entries)

    def _other_state(self) -> list[Any]:
        """All that the call has used so far, but for schedulers and options."""
        watch, state = self._watch, list[Any]()
        known = [held.value for held in watch.known.values()]
        optimizers = [x for x in known if isinstance(x, Optimizer)]
        own = {id(vars(x)) for x in known if isinstance(x, _Scheduler)}
        own |= {id(x) for each in optimizers for x in (each.param_groups, *each.param_groups)}
        own |= {id(vars(x).get("_schedulers")) for x in known if isinstance(x, _Scheduler)}
        own = own.union(*map(self._tensor_options, optimizers))
        for place in watch.places:
            now = place.now
            is_code = callable(now) or isinstance(now, types.ModuleType | _Scheduler)
            state += [] if is_code or id(place.holder.value) in own else [now]
        for each in watch.names.namespaces:
            if each.access is ITEM and not each.is_module and id(each.holder.value) not in own:
                state += each.holder.value.values()
        for x in (*watch.collections, *(log for log, _ in watch.logs.values())):
            state += [] if id(x.held.value) in own else places.contents(x.base, x.held.value)
        tensors = [x.held.value for x in watch.tensors.found if x.node]
        return state + [tensor._node for tensor in tensors if id(tensor) not in own]

    def leave_to_the_steps(self) -> None:
        """What the steps changed in their schedulers is not to be repeated as assignments."""
        if self._state is not None and not places.are_identical(self._state, self._other_state()):
            raise Unreplayable(_SHARED)
        self._was_used |= any(tensor._node is not node for tensor, node in self._written.items())
        known = self._watch.known.values()
        states = {id(vars(x.value)) for x in known if isinstance(x.value, _Scheduler)}
        for namespace in self._watch.names.namespaces if self._steps else ():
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
