"""Write the actions that rebuild what a call returned, and repeat what it changed.

They are found by comparing all that was watched with how it was. They refer to the graph's results
as `nodes[n]` and to new gradient history as `made[n]`; the recorder supplies both.
"""

from __future__ import annotations

import copy
import types
from collections.abc import Callable
from typing import Any

from aakaar.engine.pending import Pending, warn_user
from aakaar.frontend import views
from aakaar.frontend.capture import Descent, Step, View, link_to, scalar, wrap
from aakaar.frontend.handle import Tensor
from aakaar.frontend.history import Crossing, History, Leaf, age, parents_of
from aakaar.frontend.live import Live
from aakaar.ir.dtypes import float32
from aakaar.ir.ops import Op
from aakaar.replay import places
from aakaar.replay.places import ABSENT, Collection, Place
from aakaar.replay.script import Unreplayable, listed
from aakaar.replay.tensors import Found, is_gradient
from aakaar.replay.uses import Author, author_of_class
from aakaar.replay.watch import Watch


def _alias(kind: type[Tensor], view: View) -> Tensor:
    tensor = object.__new__(kind)
    tensor._view, tensor._history = view, None
    return tensor


def _kind(tensor: Tensor) -> tuple[Any, ...]:
    return tensor._shape, tensor.dtype, tensor._device


def _new_leaf(like: Tensor, is_active: bool) -> Leaf:
    leaf = Leaf(like)
    leaf.is_active = is_active
    return leaf


def _freed(history: History) -> History:
    """A stand-in that holds nothing, and refuses a backward pass."""
    freed = History(Pending(Op.COPY if history.op is Op.INPUT else history.op, float32, ()), ())
    freed.values = ()
    return freed


def _warner(message: str) -> Callable[[], None]:
    unsaid = [message]

    def warn_once() -> None:
        if unsaid:
            warn_user(message, UserWarning)
            unsaid.clear()

    return warn_once


class Effects:
    def __init__(self, watch: Watch, is_new: Callable[[History], bool]) -> None:
        self._watch, self._script, self._is_new = watch, watch.script, is_new
        self.values: dict[Pending, str] = {}  # the register that each needed node is to be put in
        self.histories: dict[History, str] = {}  # the same for history that is still of use
        self.writes: list[tuple[str, Pending, Pending]] = []  # a tensor, its old node and its new
        self.leaves: list[tuple[str, str]] = []  # a register for each new one, and how to make it
        self.tensors: list[Tensor] = []  # those that the call made and left behind
        self.owners: list[str] = []  # the registers of those among them that are not views
        self._tallies: list[str] = []  # the paths of the changes that a replay leaves out
        self._built: dict[int, tuple[Any, str]] = {}

    def repeat_changes(self) -> None:
        watch = self._watch
        for held, before in watch.buffers:
            if places.fingerprint(held.value) != before:
                raise Unreplayable(f"it changes the array {held.path}")
        for held, before in watch.context_variables:
            if held.value.get(ABSENT) is not before:
                raise Unreplayable(f"it sets the context variable {held.path}")
        for found in watch.tensors.found:
            self._repeat_on_tensor(found)
        for place in watch.places:
            self._repeat_on_place(place)
        for collection in watch.collections:
            self._repeat_on_collection(collection)
        guarded = {id(collection.held.value) for collection in watch.collections}
        for key, log in watch.logs.items():
            if key not in guarded:
                self._repeat_on_log(log)

    def warn_of_tallies(self, function_name: str) -> None:
        """They could be repeated, but such a tally is also how a program counts its recordings."""
        if self._tallies:
            message = (
                f"jit: a replay of {function_name} does not add to {' or '.join(self._tallies)}, "
                "since a tally of constants in a list or dict counts only the calls that run "
                "Python. To count every call, use an attribute or a variable, as in "
                "`self.calls += 1`, or count outside"
            )
            self._script.do(self._script.call(_warner(message)))

    def dropped_gradients(self, used: set[str]) -> dict[str, Pending | None]:
        """The registers of the leaves whose gradients are replaced, and are not among those `used`.

        Each comes with the node of its new gradient, if that could have the old one's memory.
        """
        dropped = {}
        for place in self._watch.places:
            old = place.before
            if not is_gradient(place) or old is None or old._view is not None:
                continue
            new = place.holder.value.grad
            if new is not old and self._watch.known[id(old)].register not in used:
                is_alike = new is not None and new._view is None and _kind(new) == _kind(old)
                dropped[place.holder.register] = new._node if is_alike else None
        return dropped

    def _repeat_on_tensor(self, found: Found) -> None:
        (tensor, register, path), script = found.held, self._script
        if found.successor:  # its `data` was assigned to
            if found.node or _kind(found.successor[0]) != _kind(tensor):
                raise Unreplayable(f"it gives {path} another type or memory")
            data = script.call(_alias, script.constant(Tensor), self._view(tensor._view))
            script.do(script.call(views.rebind, register, data))
        elif tensor._view is not found.view:
            script.do(f"{register}._view = {self._view(tensor._view)}")
        elif found.node and tensor._node is not found.node:
            self.writes.append((register, found.node, tensor._node))
        if tensor._history is not found.history:
            script.do(f"{register}._history = {self.history(tensor._history)}")

    def _repeat_on_place(self, place: Place) -> None:
        now, script = place.access.get(place.holder.value, place.name), self._script
        if now is place.before:
            return
        if place.counter:
            value = f"{place.counter} + {script.constant(now - place.before)}"
        else:
            value = self.build(now)
        if is_gradient(place):
            script.do(f"{place.holder.register}.grad = {value}")
        else:
            name = script.constant(place.name)
            script.do(script.call(place.access.put, place.holder.register, name, value))

    def _repeat_on_collection(self, collection: Collection) -> None:
        (value, register, path), base = collection.held, collection.base
        if not places.are_identical(now := places.contents(base, value), collection.before):
            if not hasattr(base, "clear"):
                raise Unreplayable(f"it changes what {path} shows")
            self._fill(base, register, now)

    def _repeat_on_log(self, log: Collection) -> None:
        """Tensors and live numbers are added again. A tally of constants is not."""
        value, register, path = log.held
        now, count = places.contents(log.base, value), len(log.before)
        if log.base is not dict and not places.is_atom(added := now[count:]):
            self._script.do(f"{register}.extend({listed(map(self.build, added))})")
        elif not places.are_identical(now, log.before):
            self._tallies.append(path)

    def _fill(self, base: type, register: str, items: tuple[Any, ...]) -> None:
        built = listed(map(self.build, items))
        self._script.do(
            self._script.call(places.refill, self._script.constant(base), register, built)
        )

    def build(self, value: Any) -> str:
        """An expression for a replay's own version of `value`."""
        script = self._script
        if type(value) is Live:
            return script.number(value)
        if known := self._watch.known.get(id(value)):
            return known.register
        if places.is_atom(value) or isinstance(value, type | types.ModuleType):
            return script.constant(value)
        if id(value) in self._built:
            return self._built[id(value)][1]
        base = places.collection_of(value)
        if type(value) is tuple:
            return f"({''.join(f'{self.build(item)}, ' for item in value)})"
        if isinstance(value, Tensor):
            return self._tensor(value)
        if base in (tuple, frozenset):
            items = listed(map(self.build, places.contents(base, value)))
            made = script.call(base.__new__, script.constant(type(value)), items)
        elif places.is_buffer(value):
            made = script.call(copy.copy, script.constant(copy.copy(value)))
        elif hasattr(base, "clear") or (not base and _is_record(type(value))):
            model = script.constant(places.emptied(base, value))
            made = script.call(places.emptied, script.constant(base), model)
        else:
            raise Unreplayable(f"it returns or stores a new {type(value).__name__}")
        register = self._remember(value, made)
        if base and hasattr(base, "clear"):
            self._fill(base, register, places.contents(base, value))
        self._copy_attributes(value, register)
        return register

    def _remember(self, value: Any, expression: str) -> str:
        self._built[id(value)] = value, (register := self._script.let(expression))
        return register

    def _copy_attributes(self, value: Any, register: str) -> None:
        script = self._script
        for name, item in getattr(value, "__dict__", {}).items():
            script.do(f"{register}.__dict__[{script.constant(name)}] = {self.build(item)}")
        for name in places.slots_of(type(value)):
            if (item := places.SLOT.get(value, name)) is not ABSENT:
                operands = register, script.constant(name), self.build(item)
                script.do(script.call(places.SLOT.put, *operands))

    def _tensor(self, tensor: Tensor) -> str:
        script = self._script
        if tensor._view is not None:
            made = script.call(_alias, script.constant(type(tensor)), self._view(tensor._view))
        else:
            node = self.values.setdefault(tensor._node, f"n{len(self.values)}")
            made = script.call(wrap, node)
        register = self._remember(tensor, made)
        self.tensors.append(tensor)
        if tensor._view is None:
            self.owners.append(register)
        if hasattr(tensor, "_successor"):  # which saves a view the exception that would make it
            script.do(f"{register}._successor = []")
        if tensor._history is not None:
            script.do(f"{register}._history = {self.history(tensor._history)}")
        if hasattr(tensor, "_leaf") and (
            tensor._leaf.grad is not None or tensor._leaf is tensor._history
        ):
            script.do(f"{register}._leaf = {self.history(tensor._leaf)}")
        self._copy_attributes(tensor, register)
        return register

    def _view(self, view: View) -> str:
        script = self._script
        return script.call(
            View,
            script.call(link_to, self.build(view.source)),
            f"({''.join(f'{self._step(step)}, ' for step in view.steps)})",
            script.constant(view.shape),
            script.constant(view.strides),
            script.number(view.offset),
            self._descent(view.descent),
            script.constant(view.is_detached),
        )

    def _made_part(self, descent: Descent | None) -> tuple[str | None, list[Descent]]:
        """The register of the nearest ancestor that has one, and the descents since then."""
        made: list[Descent] = []
        while descent is not None:
            if known := self._watch.known.get(id(descent)):
                return known.register, made
            if id(descent) in self._built:
                return self._built[id(descent)][1], made
            made.insert(0, descent)
            descent = descent[0]
        return None, made

    def _descent(self, descent: Descent | None) -> str:
        register, made = self._made_part(descent)
        for link in made:
            count = f"{register}[2] + 1" if register else "1"
            register = self._remember(link, f"({register}, {self._step(link[1])}, {count})")
        return register or "None"

    def mark_uses(self, made: dict[History, str]) -> None:
        """Say which ops are uses of a view that outlasts the call, for `autograd.grad` to find."""
        for history, register in made.items():
            if hasattr(history, "descent") and self._made_part(history.descent)[0]:
                self._script.do(f"{register}.descent = {self._descent(history.descent)}")

    def _step(self, step: Step) -> str:
        script, argument = self._script, step.argument
        if argument is not None and type(argument.data) is Live:
            own = script.call(scalar, script.number(argument.data))
        elif argument in self._watch.tensors.owners:
            own = f"{self._watch.tensors.owners[argument]}._node"
        else:
            return script.constant(step)
        return script.call(Step, *map(script.constant, step[:3]), own)

    def history(self, history: History | None) -> str:
        if history is not None and self._is_spent(history):
            return self._script.constant(_freed(history))
        if history is None or not self.is_made(history):
            return self.given_history(history)
        return self.histories.setdefault(history, f"h{len(self.histories)}")

    def is_made(self, history: History | None) -> bool:
        """Whether it is an op that the call recorded."""
        if history is None or isinstance(history, Leaf) or id(history) in self._watch.known:
            return False
        if not self._is_new(history):
            raise Unreplayable("it uses a tensor that is out of reach")
        if type(history) not in (History, Crossing):
            raise Unreplayable(f"a gradient is to flow back through {history.name()}, in Python")
        return True

    def given_history(self, history: History | None) -> str:
        """History from before the call, or a leaf."""
        script = self._script
        if history is None:
            return "None"
        if known := self._watch.known.get(id(history)):
            return known.register
        if id(history) not in self._built:
            if not isinstance(history, Leaf) or not self._is_new(history):
                raise Unreplayable("it uses a tensor that is out of reach")
            like = wrap(Pending(Op.INPUT, history.dtype, history.shape, device=history.device))
            register = f"leaf{len(self.leaves)}"
            self._built[id(history)] = history, register
            made = script.call(_new_leaf, script.constant(like), repr(history.is_active))
            self.leaves.append((register, made))
            if history.grad is not None:
                script.do(f"{register}.grad = {self.build(history.grad)}")
        return self._built[id(history)][1]

    def ancestry(self, histories: list[History]) -> list[History]:
        """These ops and the others that the call made on the way to them, oldest first."""
        found, seen = list(histories), set(histories)
        for history in found:
            for parent in parents_of(history):
                if parent is not None and parent not in seen and self.is_made(parent):
                    seen.add(parent)
                    found.append(parent)
        return sorted(found, key=age)

    def _is_spent(self, history: History) -> bool:
        """Whether a backward pass through it would meet an op that another has freed."""
        found, seen = [history], {None, history}
        for op in found:
            if self._is_new(op):
                if op.is_freed:
                    return True
                parents = set(parents_of(op)) - seen
                seen |= parents
                found += filter(None, parents)
        return False


def _is_record(kind: type) -> bool:
    return places.is_plain(kind) and kind is not object and author_of_class(kind) is not Author.CORE
