"""Run a function once, and write the script that does the same without it.

The call is a real one, whose work is put off until it returns. At the first thing that a script
could not guard or repeat, the work so far is done, and the call goes on as if it were undecorated.
"""

from __future__ import annotations

import gc
import sys
import threading
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from aakaar.engine import cells, interrupts
from aakaar.engine.execution import compute, postponed
from aakaar.engine.pending import Pending
from aakaar.frontend.core import determinism, jit_hooks
from aakaar.frontend.core.default_type import get_default_dtype
from aakaar.frontend.core.handle import Step, View
from aakaar.frontend.core.history import History, Leaf, age, mode, now, parents_of
from aakaar.frontend.core.traced_scalar import all_pinned, any_traced
from aakaar.frontend.interop import transfers
from aakaar.frontend.ops import products
from aakaar.frontend.ops.randomness import Generator
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.replay import places, tensors
from aakaar.replay.bytecode import method_at, reading_of
from aakaar.replay.effects import Effects
from aakaar.replay.excerpts import CALL_SAVING, is_large
from aakaar.replay.known import Trust, trust_in
from aakaar.replay.script import Held, Script, Source, Unreplayable, listed
from aakaar.replay.sizes import Sizes, Variation
from aakaar.replay.subgraph import Lineage
from aakaar.replay.tracer import Tracer
from aakaar.replay.watch import Watch
from aakaar.replay.work import Work
from aakaar.runtime.turns import lock

if TYPE_CHECKING:
    from aakaar.replay.schedules import Schedules

_MODES = "grad mode, the default dtype, or a switch for TF32 or determinism"

_SIZE = vars(Tensor)["size"].fget.__code__


class Outcome(NamedTuple):
    result: Any
    source: Source | None
    obstacle: Unreplayable | None
    changes: list[tuple[str, object]]  # that the replay makes to Python's state, in brief
    to_compute: list[list[Pending]]  # in turn, as in a replay: the inputs, and then the results


def _modes() -> tuple[object, ...]:
    """The settings that capture reads."""
    switches = products._tf32, products.convolutions_allow_tf32, determinism.switches
    return mode.enabled, get_default_dtype(), switches


def _parameter_names(function: Any) -> tuple[str, ...]:
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if isinstance(code, types.CodeType) else ()
    return names[isinstance(function, types.MethodType) :]


def _is_only_looked_into(argument: Held, function: Any) -> bool:
    """A list that is short enough to guard is, so that its floats may vary."""
    function = function.__func__ if type(function) is types.MethodType else function
    if type(function) is not types.FunctionType or not is_large(argument.value):
        return False
    is_traced = trust_in(function.__globals__.get("__name__")) is Trust.NONE
    is_long = type(argument.value) is np.ndarray or len(argument.value) > CALL_SAVING
    return is_traced and is_long and argument.path in reading_of(function.__code__).looked_into


class Recorder:
    """Also the front end's `jit_hooks.Hooks`."""

    def __init__(
        self,
        name: str,
        on_obstacle: Callable[[Unreplayable], None],
        variation: Variation,
        traces_scalars: bool,
        is_strict: bool,
    ) -> None:
        """`on_obstacle` is called from the line at which the recording stops, and may raise."""
        self._name, self._on_obstacle = name, on_obstacle
        self._script = script = Script()
        self._sizes = sizes = Sizes(script, variation)
        self._watch = Watch(script, sys._getframe(1), sizes, traces_scalars, weighs=not is_strict)
        self._tracer = Tracer(self._watch, self._attempt)
        self._work = Work(script, self._watch.tensors.owners, self._watch.tensors.exposed, sizes)
        self._schedules: Schedules | None = None
        self._obstacle: Unreplayable | None = None
        self._modes = _modes()
        self._draws: dict[Generator, int] = {}
        self._start, self._collects = now(), gc.isenabled()

    def record(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Outcome:
        written = error = None
        try:
            cells.written_by_others[threading.get_ident()] = set()
            if self._collects:
                gc.disable()  # whose callbacks and finalizers would pass for parts of the call
            args = self._attempt(self._visit_call, function, args, kwargs) or args
            if self._obstacle:
                result = function(*args, **kwargs)
            else:
                postponed.defer = self._defer
                with jit_hooks.using(self):
                    result = self._tracer.run(function, args, kwargs)
                with lock:
                    written = self._attempt(self._write_script, result)
        except BaseException as raised:
            error = raised
            raise
        finally:
            try:
                self._end(error)
            except BaseException:  # from Ctrl-C, which must leave no stand-in in place
                self._end(error)
                raise
            error = None  # whose traceback holds this frame
        source, roots, changes = written or (None, [], [])
        result = places.without_traced(result, set(self._watch.known))
        source, obstacle = None if self._work.has_first_step else source, self._obstacle
        inputs = [node for node in self._work.inputs if node.op is not ops.INPUT] if roots else []
        # Let go of the old values, so that those that nothing else holds can be overwritten.
        watch = self._watch
        for part in (watch.names, watch.tensors, watch.excerpts, watch, self._work, self):
            vars(part).clear()
        return Outcome(result, source, obstacle, changes, [inputs, roots])

    def _end(self, error: BaseException | None) -> None:
        self._close()
        self._sizes.inventory.stop()
        places.without_traced(error, set(self._watch.known))

    def _close(self) -> None:
        postponed.defer = None
        cells.written_by_others.pop(threading.get_ident(), None)
        self._sizes.close()
        self._script.close()
        if self._schedules:
            self._schedules.close()
        self._watch.tensors.restore()
        self._watch.pin_traced_scalars()
        if self._collects:
            self._collects = False
            gc.enable()
        self._watch.tensors.exposed.give_back()

    def _attempt(self, part: Callable[..., Any], *arguments: Any) -> Any:
        """Do a part of the recording, unless that has stopped. None means that it has."""
        if self._obstacle:
            return None
        try:
            return part(*arguments)
        except Unreplayable as found:
            obstacle = found.with_traceback(None)
        except Exception as error:  # from a user's object, or from one that is nested too deeply
            obstacle = Unreplayable(f"looking at what it can reach raised {error!r}")
        self._stop(obstacle)
        return None

    def _report(self, part: Callable[..., Any], *arguments: Any) -> Any:
        """The same, from inside the call, where the tracer would take it for the call's own."""
        with self._tracer.muted():
            return self._attempt(part, *arguments)

    def _stop(self, obstacle: Unreplayable) -> None:
        if self._obstacle is None:
            self._obstacle, jit_hooks.current.hooks = obstacle, None
            self._tracer.stop()
            if not obstacle.may_pass:  # a stand-in that is part of an unfinished line would stray
                self._sizes.keep_ints()
            self._close()
            compute(self._work.abandon())
            self._on_obstacle(obstacle)

    def _defer(self, roots: Sequence[Pending]) -> bool:
        self._report(self._work.ask, roots)
        return self._obstacle is None

    def _visit_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        script, watch = self._script, self._watch
        callee, positional, keywords = script.unpack("r0", 3)
        script.require(f"len({positional}) == {len(args)}", "the number of arguments")
        names = dict(enumerate(_parameter_names(function)))
        traced = list(args)
        for n, register in enumerate(script.unpack(positional, len(args))):
            held = Held(args[n], register, names.get(n, f"args[{n}]"))
            if _is_only_looked_into(held, function):
                watch.excerpts.add(held, held.path)
            elif watch.has_varied(held.value, held.path):
                traced[n] = self._sizes.traced(held)
            else:
                traced[n] = watch.visit(held, traces_floats=True)
        watch.visit(Held(kwargs, keywords, "kwargs"), traces_floats=True)
        script.require(f"{script.call(_modes)} == {script.constant(self._modes)}", _MODES)
        watch.names.add_class(Tensor)
        watch.visit(Held(function, callee, self._name))
        return traced

    # What the front end reports

    def give_up(self, reason: str) -> None:
        self._stop(Unreplayable(reason))

    def uploaded(self, tensor: Tensor) -> None:
        self._work.uploads.add(tensor._node)

    def transfer(self, tensor: Tensor, device: int) -> Tensor:
        moved: Tensor | None = self._report(self._work.transfer, tensor, device)
        return transfers.copied(tensor, device) if moved is None else moved

    def reads_exposed(self, view: View, steps: Sequence[Step]) -> Pending | None:
        node: Pending | None = self._report(self._work.read_exposed, view, steps)
        return node

    def takes_exposed(self, owner: Tensor) -> bool:
        self._report(self._watch.tensors.exposed.take, owner)
        return self._obstacle is None

    def drew(self, generator: Generator, counter: int, key: int, count: int) -> tuple[Any, Any]:
        return self._report(self._traced_draw, generator, counter, key, count) or (counter, key)

    def _traced_draw(self, generator: Generator, counter: int, key: int, count: int) -> Any:
        if self._schedules and self._schedules.is_stepping:
            raise Unreplayable("its scheduler draws random numbers")
        script, stream = self._script, self._script.constant(generator)
        before = self._draws.get(generator, 0)
        start = f"{stream}.counter + {script.number(before)}"
        self._draws[generator] = before + count
        return (
            script.traced(self._watch.part(counter, start, "the generator")),
            script.traced(self._watch.part(key, f"{stream}.key", "the generator")),
        )

    def counted(self, shape: Any) -> Any:
        """`x.size(0)` makes no use of the count, and so does not depend on it."""
        if not any_traced(shape):
            return shape
        frame = sys._getframe()
        while frame.f_code is not _SIZE and frame.f_back:
            frame = frame.f_back
        with self._tracer.muted():
            user = frame.f_back
            is_called = user is not None and method_at(user.f_code, user.f_lasti) == "size"
        return shape if is_called else all_pinned(shape)

    def needs_gradient(self, tensor: Tensor) -> None:
        if held := self._watch.known.get(id(tensor)):
            self._report(self._watch.tensors.visit_gradient, held)

    def looked_up(self, find: Callable[[str], object], name: str) -> None:
        self._report(self._watch.names.require_result, find, f"what {name!r} names", name)

    def differentiates(self, ancestry: list[History]) -> None:
        for history in ancestry:
            if isinstance(history, Leaf) and id(history) in self._watch.known:
                self._report(self._watch.tensors.visit_leaf, history)
            elif not self._is_new(history):
                self.give_up("its backward pass goes through ops from before the call")

    def gathers_uses(self, view: Tensor) -> None:
        if held := self._watch.known.get(id(view)):
            self._report(self._watch.tensors.require_no_descendant, held)

    def schedule(self, scheduler: Any, step: Callable[[Any], None]) -> None:
        from aakaar.replay.schedules import Schedules  # which imports every scheduler

        self._schedules = self._schedules or Schedules(self._watch, self._work)
        if self._schedules.is_stepping:  # it is part of another
            return step(scheduler)
        self._report(self._schedules.before_step, scheduler, step)
        try:
            with self._tracer.muted():
                step(scheduler)
        except BaseException:
            self.give_up("its scheduler raises an error")
            raise
        self._report(self._schedules.after_step, scheduler)

    def _is_new(self, history: History) -> bool:
        return age(history) > self._start

    # The script's actions

    def _reserve_draws(self) -> None:
        """Before the plan, during which another thread may draw."""
        script = self._script
        for generator, count in self._draws.items():
            stream, drawn, end = script.constant(generator), script.number(count), script.register()
            script.do(f"{end} = {stream}.counter = {stream}.counter + {drawn}")
            script.on_failure.append(f"{stream}.counter -= {drawn} * ({stream}.counter == {end})")

    def _write_script(self, result: Any) -> tuple[Source, list[Pending], list[Any]]:
        """The script, the nodes that it would have computed, and its changes."""
        script = self._script
        self._watch.tensors.require_none_of(cells.written_by_others[threading.get_ident()])
        if _modes() != self._modes:
            raise Unreplayable(f"it changes {_MODES}, and does not change it back")
        if self._schedules:
            self._schedules.leave_to_the_steps()
        self._watch.finish()
        self._watch.tensors.exposed.finish()
        effects = Effects(self._watch, self._is_new)
        effects.repeat_changes()
        returned = effects.build(result)
        made = effects.ancestry(list(effects.histories))
        parents = dict.fromkeys(parent for history in made for parent in parents_of(history))
        given = [parent for parent in parents if not effects.is_made(parent)]
        registers = [effects.given_history(history) for history in given]
        copies = {history: f"made[{n}]" for n, history in enumerate(made, len(given))}
        effects.mark_uses(copies)
        changes = script.set_aside_actions()
        self._reserve_draws()

        # In the order of asking, which is the same whether an optimizer's state is new or old.
        kept = dict.fromkeys([*(new for _, _, new in effects.writes), *effects.values])
        held = list(dict.fromkeys([*filter(kept.__contains__, self._work.asked), *kept]))
        roots = [node for node in held if not self._work.is_input(node)]
        is_planned = not made and len({root.device for root in roots}) == 1
        if is_planned:
            self._work.run_as_plan(effects, held, [*changes, returned])
        else:
            numbers = self._work.run_as_graph(effects, held, made)
        self._watch.excerpts.require_saving(self._work.node_count)
        for register, expression in effects.leaves:
            script.do(f"{register} = {expression}")
        if made:
            lineage = Lineage(given, made, numbers)
            script.do(f"made = {script.call(lineage.copy, listed(registers), 'nodes')}")
            for history, register in effects.histories.items():
                script.do(f"{register} = {copies[history]}")
        for change in changes:
            script.do(change)
        if self._schedules:
            self._schedules.repeat()
        must_compute = bool(self._work.asked) or not made
        if not is_planned:
            for owner in effects.owners:
                script.do(script.call(cells.created.add, owner))
            script.do(f"launch.finish(nodes, {must_compute})")
        script.do(f"return ({returned},)")
        for tensor in effects.tensors:
            tensors.make_bare(tensor)
        self._watch.guard_floats(self._schedules is not None)
        context = interrupts.deferred if self._watch.tensors.exposed.taken else None
        return script.finished(context), roots if must_compute else [], effects.changes
