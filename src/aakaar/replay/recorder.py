"""Run a function once, and write the script that does the same without it.

The call is a real one. Whatever stands in the way of a script, its result and effects are those
of the undecorated function, but for all its work running at the end.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from aakaar.engine import cells
from aakaar.engine.execution import lock, postponed
from aakaar.engine.pending import Pending
from aakaar.frontend import listening, products
from aakaar.frontend.default_type import get_default_dtype
from aakaar.frontend.handle import Tensor
from aakaar.frontend.history import History, Leaf, age, mode, parents_of
from aakaar.frontend.randomness import Generator
from aakaar.ir.dtypes import float32
from aakaar.ir.ops import Op
from aakaar.replay import hook, places, tensors
from aakaar.replay.effects import Effects
from aakaar.replay.schedules import Schedules
from aakaar.replay.script import Held, Replay, Script, Unreplayable, listed
from aakaar.replay.stencil import Lineage
from aakaar.replay.watch import Watch
from aakaar.replay.work import Work

_MODES = "grad mode, set_tf32 or the default dtype"


class Outcome(NamedTuple):
    result: Any
    replay: Replay | None
    obstacle: str | None  # why there is no replay, unless the next call is sure to differ anyway
    to_compute: list[list[Pending]]  # in turn, as in a replay: the inputs, and then the results


def _modes() -> tuple[object, ...]:
    """The settings that capture reads."""
    return mode.enabled, products._tf32, get_default_dtype()


def _parameter_names(function: Any) -> tuple[str, ...]:
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if isinstance(code, types.CodeType) else ()
    return names[isinstance(function, types.MethodType) :]


class Recorder(listening.Listener):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._script = Script()
        self._watch = Watch(self._script)
        self._schedules = Schedules(self._watch)
        self._obstacle: str | None = None
        self._is_watching = True
        self._modes = _modes()
        self._draws: dict[Generator, int] = {}
        self._first_serial = History(Pending(Op.COPY, float32, ()), ()).serial
        self._work = Work(self._script, self._watch.tensors.owners)

    def record(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Outcome:
        replay, result = None, None
        roots: list[Pending] = []
        postponed.roots = self._work.asked
        try:
            with self._attempt():
                args = self._visit_call(function, args, kwargs)
            with listening.heard_by(self), hook.following(self._enter, self.give_up):
                result = function(*args, **kwargs)
            with lock, self._attempt():
                replay, roots = self._write_script(result)
        finally:
            postponed.roots = None
            self._script.close()
            self._schedules.is_open = False
            self._watch.restore()
        roots = self._work.asked if replay is None else roots
        result = places.without_live(result, set(self._watch.known))
        obstacle = self._obstacle
        replay = None if self._work.has_first_step else replay
        inputs = [node for node in self._work.inputs if node.op is not Op.INPUT] if roots else []
        # Let go of the old values, so that those that nothing else holds can be overwritten.
        vars(self._watch).clear()
        vars(self._work).clear()
        vars(self).clear()
        return Outcome(result, replay, obstacle, [inputs, roots])

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Do a part of the recording. It may give up, but the call goes on."""
        was_watching, self._is_watching = self._is_watching, False
        try:
            yield
        except Unreplayable as reason:
            self.give_up(str(reason))
        except Exception as error:  # from a user's object, or from one that is nested too deeply
            self.give_up(f"looking at what it can reach raised {error!r}")
        finally:
            self._is_watching = was_watching and self._obstacle is None

    def _visit_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        script, watch = self._script, self._watch
        callee, positional, keywords = script.unpack("r0", 3)
        script.require(f"len({positional}) == {len(args)}", "the number of arguments")
        names = dict(enumerate(_parameter_names(function)))
        live = [
            watch.visit(Held(args[n], register, names.get(n, f"args[{n}]")), is_live=True)
            for n, register in enumerate(script.unpack(positional, len(args)))
        ]
        watch.visit(Held(kwargs, keywords, "kwargs"), is_live=True)
        script.require(f"{script.call(_modes)} == {script.constant(self._modes)}", _MODES)
        watch.visit(Held(function, callee, self.name))
        return live

    def _enter(self, frame: types.FrameType) -> bool:
        if was_watching := self._is_watching:
            with self._attempt():
                self._watch.enter(frame.f_code, frame.f_globals)
        return was_watching

    # What the front end reports

    def give_up(self, reason: str) -> None:
        self._obstacle, self._is_watching = self._obstacle or reason, False

    def uploaded(self, tensor: Tensor) -> None:
        self._work.uploads.add(tensor._node)

    def transfer(self, tensor: Tensor, device: int) -> Tensor:
        return self._work.transfer(tensor, device)

    def drew(self, generator: Generator, counter: int, key: int, count: int) -> tuple[Any, Any]:
        if self._obstacle is None:
            with self._attempt():
                script, stream = self._script, self._script.constant(generator)
                before = self._draws.get(generator, 0)
                start = f"{stream}.counter + {script.constant(before)}"
                self._draws[generator] = before + count
                return (
                    script.live(self._watch.part(counter, start, "the generator")),
                    script.live(self._watch.part(key, f"{stream}.key", "the generator")),
                )
        return counter, key

    def needs_gradient(self, tensor: Tensor) -> None:
        if self._is_watching and (held := self._watch.known.get(id(tensor))):
            with self._attempt():
                self._watch.tensors.visit_gradient(held)

    def looked_up(self, find: Callable[[str], object], name: str) -> None:
        script = self._script
        with self._attempt():
            found = script.call(find, script.constant(name))
            script.require(f"{found} is {script.constant(find(name))}", f"what {name!r} names")

    def differentiates(self, ancestry: list[History]) -> None:
        for history in ancestry:
            if isinstance(history, Leaf) and id(history) in self._watch.known:
                with self._attempt():
                    self._watch.tensors.visit_leaf(history)
            elif not self._is_new(history):
                self.give_up("its backward pass goes through ops from before the call")

    def gathers_uses(self, view: Tensor) -> None:
        if self._is_watching and (held := self._watch.known.get(id(view))):
            with self._attempt():
                self._watch.tensors.require_no_descendant(held)

    def schedule(self, scheduler: Any, step: Callable[[Any], None]) -> None:
        if self._is_watching:
            with self._attempt():
                self._schedules.before_step(scheduler, step)
        was_watching, self._is_watching = self._is_watching, False
        try:
            step(scheduler)
        finally:
            self._is_watching = was_watching and self._obstacle is None
        if self._is_watching:
            with self._attempt():
                self._schedules.after_step(scheduler)

    def _is_new(self, history: History) -> bool:
        return age(history) > self._first_serial

    # The script's actions

    def _write_script(self, result: Any) -> tuple[Replay | None, list[Pending]]:
        """The replay, and the nodes that it would have computed."""
        script = self._script
        if _modes() != self._modes:
            self.give_up(f"it changes {_MODES}, and does not change it back")
        if self._obstacle is not None:
            return None, []
        self._schedules.leave_to_the_steps()
        self._watch.finish()
        effects = Effects(self._watch, self._is_new)
        effects.repeat_changes()
        returned = effects.build(result)
        made = effects.ancestry(list(effects.histories))
        given = list(
            dict.fromkeys(x for h in made for x in parents_of(h) if not effects.is_made(x))
        )
        registers = [effects.given_history(history) for history in given]
        copies = {history: f"made[{n}]" for n, history in enumerate(made, len(given))}
        effects.mark_uses(copies)
        changes = script.set_aside_actions()
        effects.warn_of_tallies(self.name)

        # In the order of asking, which is the same whether an optimizer's state is new or old.
        kept = dict.fromkeys([*(new for _, _, new in effects.writes), *effects.values])
        held = list(dict.fromkeys([*filter(kept.__contains__, self._work.asked), *kept]))
        roots = [node for node in held if not self._work.is_input(node)]
        is_planned = not made and len({root.device for root in roots}) == 1
        if is_planned:
            self._work.run_as_plan(effects, held, [*changes, returned])
        else:
            numbers = self._work.run_as_graph(effects, held, made, [*changes, returned])
        for register, expression in effects.leaves:
            script.do(f"{register} = {expression}")
        if made:
            lineage = Lineage(given, made, numbers)
            script.do(f"made = {script.call(lineage.copy, listed(registers), 'nodes')}")
            for history, register in effects.histories.items():
                script.do(f"{register} = {copies[history]}")
        for generator, count in self._draws.items():
            script.do(f"{script.constant(generator)}.counter += {script.constant(count)}")
        for change in changes:
            script.do(change)
        self._schedules.repeat()
        must_compute = bool(self._work.asked) or not made
        if not is_planned:
            for owner in effects.owners:
                script.do(script.call(cells.created.add, owner))
            script.do(f"launch.finish(nodes, {must_compute})")
        script.do(f"return ({returned},)")
        for tensor in effects.tensors:
            tensors.make_bare(tensor)
        return script.finished(), roots if must_compute else []
