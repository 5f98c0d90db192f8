"""Write the actions that rebuild what a call returned, and repeat what it changed.

They are found by comparing all that was watched with how it was. They refer to the graph's results
as `nodes[n]` and to new gradient history as `made[n]`; the recorder supplies both.
"""

from __future__ import annotations

import copy
import types
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from aakaar.engine import pending
from aakaar.engine.pending import Pending
from aakaar.engine.trace import Trace
from aakaar.frontend.core import exposure, views
from aakaar.frontend.core.capture import scalar
from aakaar.frontend.core.handle import Step, View, ViewPath, link_to, wrap
from aakaar.frontend.core.history import History, Leaf, TransferBackward, age, parents_of
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.sizes import Size
from aakaar.frontend.core.traced_scalar import TracedScalar, all_pinned, any_traced
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.ir.dtypes import float32
from aakaar.replay import known, places
from aakaar.replay.bytecode import Use
from aakaar.replay.exposed import store_back
from aakaar.replay.known import Trust
from aakaar.replay.places import ABSENT, Collection, Place
from aakaar.replay.script import Unreplayable, listed
from aakaar.replay.tensors import Found, is_gradient
from aakaar.replay.watch import Watch


def _alias(kind: type[Tensor], view: View) -> Tensor:
    tensor = object.__new__(kind)
    tensor._successor = None
    tensor._view, tensor._history = view, None
    return tensor


def _kind(tensor: Tensor) -> tuple[Any, ...]:
    return tensor._shape, tensor.dtype, tensor._device


def _new_leaf(like: Tensor, is_active: bool, strides: Dims | None) -> Leaf:
    leaf = Leaf(like)
    leaf.is_active, leaf.strides = is_active, strides
    return leaf


def _pin_graph_of(positions: Pending | None) -> None:
    """Those of a long step are made from its start and its length, and every replay shares them."""
    for node in Trace([positions]).nodes if positions else ():
        all_pinned((node.shape, getattr(node, "number", None)))


def _freed(history: History) -> History:
    """A stand-in that holds nothing, and refuses a backward pass."""
    op = ops.COPY if history.op is ops.INPUT else history.op
    freed = History(pending.placeholder(op, float32), ())
    freed.values = ()
    return freed


class Effects:
    def __init__(self, watch: Watch, is_new: Callable[[History], bool]) -> None:
        self._watch, self._script, self._is_new = watch, watch.script, is_new
        self.values: dict[Pending, str] = {}  # the register that each needed node is to be put in
        self.histories: dict[History, str] = {}  # the same for history that is still of use
        self.writes: list[tuple[str, Pending, Pending]] = []  # a tensor, its old node and its new
        self.leaves: list[tuple[str, str]] = []  # a register for each new one, and how to make it
        self.tensors: list[Tensor] = []  # those that the call made and left behind
        self.owners: list[str] = []  # the registers of those among them that are not views
        self.changes: list[tuple[str, object]] = []  # to Python's state, in brief
        self._built: dict[int, tuple[Any, str]] = {}

    def repeat_changes(self) -> None:
        watch = self._watch
        for held, before, line in watch.buffers:
            if not before.matches(held.value):
                raise Unreplayable(f"it changes the array {held.path}", line)
        for found in watch.tensors.found:
            self._repeat_on_tensor(found)
        for place in watch.places:
            self._repeat_on_place(place)
        for collection in watch.collections:
            self._repeat_on_collection(collection)
        guarded = {id(collection.held.value) for collection in watch.collections}
        for key, (log, use) in watch.logs.items():
            if key not in guarded:
                self._repeat_on_log(log) if use == Use.APPENDED else self._repeat_on_tally(log)

    def replaced_gradients(self, used: set[str]) -> dict[str, Pending]:
        """The new gradients that could have the memory of old ones, by their leaves' registers.

        The old ones must not be among the registers that are `used`.
        """
        replaced = {}
        for place in filter(is_gradient, self._watch.places):
            old, new = place.before, place.holder.value.grad
            if old is None or new is None or new is old or old._view or new._view:
                continue
            if _kind(new) == _kind(old) and self._watch.known[id(old)].register not in used:
                replaced[place.holder.register] = new._node
        return replaced

    def _repeat_on_tensor(self, found: Found) -> None:
        (tensor, register, path), script = found.held, self._script
        counts = len(script.actions), len(self.writes)
        if taken := self._watch.tensors.exposed.taken.get(tensor):
            self.writes.append((taken.register, taken.snapshot, tensor._node))
            script.do(script.call(store_back, register, taken.register))
            found = found._replace(node=tensor._node)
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
        if counts != (len(script.actions), len(self.writes)):
            script.changed[register] = None

    def _repeat_on_place(self, place: Place) -> None:
        now, script = place.now, self._script
        if now is place.before:
            return
        script.changed[place.holder.register] = None
        if place.counter:
            value = f"{place.counter} + {script.constant(now - place.before)}"
        else:
            value = self.build(now)
        if is_gradient(place):
            script.do(f"{place.holder.register}.grad = {value}")
        else:
            brief = now - place.before if place.counter else now if type(now) is str else None
            self.changes.append((place.path, brief))
            name = script.constant(place.name)
            script.do(script.call(place.access.put, place.holder.register, name, value))

    def _repeat_on_collection(self, collection: Collection) -> None:
        (value, register, path), base = collection.held, collection.base
        now, before = places.contents(base, value), collection.before
        if places.are_identical(now, before):
            return
        if not hasattr(base, "clear"):
            raise Unreplayable(f"it changes what {path} shows")
        self.changes.append((path, len(now) - len(before)))
        self._script.changed[register] = None
        self._fill(base, register, now, places.filler(base, before, now))

    def _repeat_on_log(self, log: Collection) -> None:
        if added := places.contents(log.base, log.held.value)[len(log.before) :]:
            self.changes.append((log.held.path, len(added)))
            self._script.do(f"{log.held.register}.extend({listed(map(self.build, added))})")

    def _repeat_on_tally(self, tally: Collection) -> None:
        (value, register, path), script = tally.held, self._script
        now = places.contents(tally.base, value)
        if len(now) != len(tally.before):
            raise Unreplayable(f"it adds a key to {path}", may_pass=True)
        keys = list(value) if tally.base is dict else list(range(len(now)))
        counts = f"{register}.values()" if tally.base is dict else register
        script.require(f"[*map(type, {counts})] == {script.constant([int] * len(keys))}", path)
        if tally.base is dict:
            script.require(f"[*{register}] == {script.constant(keys)}", path)
        first = len(now) - len(keys)
        for key, old, new in zip(keys, tally.before[first:], now[first:], strict=True):
            if new != old:
                self.changes.append((path, new - old))
                script.do(f"{register}[{script.constant(key)}] += {script.constant(new - old)}")

    def _fill(self, base: type, register: str, items: tuple[Any, ...], how: Any) -> None:
        built = listed(map(self.build, items))
        self._script.do(self._script.call(how, self._script.constant(base), register, built))

    def build(self, value: Any) -> str:
        """An expression for a replay's own version of `value`."""
        script = self._script
        if type(value) is TracedScalar:
            return script.number(value)
        if type(value) is Size and any_traced(value):
            return script.call(Size, script.number(tuple(value)))
        if held := self._watch.known.get(id(value)):
            return held.register
        if type(value) is str and " at 0x" in value:  # guards let a like object stand in for one
            raise Unreplayable("it returns or stores the address of an object")
        if value is ABSENT or known.is_atom(value) or self._is_old_class(value):
            return script.constant(value)
        if id(value) in self._built:
            return self._built[id(value)][1]
        base = places.collection_of(value)
        if type(value) is tuple:
            return f"({''.join(f'{self.build(item)}, ' for item in value)})"
        if isinstance(value, Tensor):
            return self._tensor(value)
        kind = type(value)
        if base in (tuple, frozenset):
            items = listed(map(self.build, places.contents(base, value)))
            made = script.call(base.__new__, self.build(kind), items)
        elif kind in known.BUFFERS and _is_self_contained(value):
            made = script.call(copy.copy, script.constant(copy.copy(value)))
        elif places.is_record(kind) and (base is None or hasattr(base, "clear")):
            names = [known.PARTS[x][0] for x in (deque, defaultdict) if issubclass(kind, x)]
            parts = [self.build(getattr(value, name)) for name in names]
            made = script.call(places.emptied, self.build(kind), script.constant(base), *parts)
        else:
            is_import = kind is types.ModuleType
            raise Unreplayable(f"it returns or stores a new {kind.__name__}", may_pass=is_import)
        register = self._remember(value, made)
        if base and hasattr(base, "clear"):
            self._fill(base, register, places.contents(base, value), places.refill)
        self._copy_attributes(value, register)
        return register

    def _is_old_class(self, value: Any) -> bool:
        if not issubclass(type(value), type):
            return False
        is_ours = known.trust_of(value) is not Trust.NONE
        return is_ours or known.is_immutable(value) or id(value) in self._watch.names.classes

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
        elif exposure.is_exposed(tensor):
            raise Unreplayable("it returns or stores a new tensor over another library's memory")
        else:
            node = self.values.setdefault(tensor._node, f"n{len(self.values)}")
            made = script.call(wrap, node)
        register = self._remember(tensor, made)
        self.tensors.append(tensor)
        if tensor._view is None:
            self.owners.append(register)
        if tensor._history is not None:
            script.do(f"{register}._history = {self.history(tensor._history)}")
        leaf = getattr(tensor, "_leaf", None)
        if leaf is not None and (leaf.grad is not None or leaf is tensor._history):
            script.do(f"{register}._leaf = {self.history(leaf)}")
        self._copy_attributes(tensor, register)
        return register

    def _view(self, view: View) -> str:
        script = self._script
        return script.call(
            View,
            script.call(link_to, self.build(view.source)),
            f"({''.join(f'{self._step(step)}, ' for step in view.steps)})",
            script.number(view.shape),
            script.number(view.strides),
            script.number(view.offset),
            self._view_path(view.path),
            script.constant(view.is_detached),
        )

    def _made_part(self, path: ViewPath | None) -> tuple[str | None, list[ViewPath]]:
        """The register of the nearest ancestor that has one, and the links made since then."""
        made: list[ViewPath] = []
        while path is not None:
            if held := self._watch.known.get(id(path)):
                return held.register, made
            if id(path) in self._built:
                return self._built[id(path)][1], made
            made.insert(0, path)
            path = path[0]
        return None, made

    def _view_path(self, path: ViewPath | None) -> str:
        register, made = self._made_part(path)
        for link in made:
            count = f"{register}[2] + 1" if register else "1"
            register = self._remember(link, f"[{register}, {self._step(link[1])}, {count}]")
        return register or "None"

    def mark_uses(self, made: dict[History, str]) -> None:
        """Say which ops are uses of a view that outlasts the call, for `autograd.grad` to find."""
        for history, register in made.items():
            if hasattr(history, "path") and self._made_part(history.path)[0]:
                self._script.do(f"{register}.path = {self._view_path(history.path)}")

    def _step(self, step: Step) -> str:
        script, argument = self._script, step.argument
        if argument and argument.op is ops.SCALAR and type(argument.number) is TracedScalar:
            own = script.call(scalar, script.number(argument.number))
        elif argument in self._watch.tensors.owners:
            own = f"{self._watch.tensors.owners[argument]}._node"
        elif any_traced(step.shape) and (argument is None or argument.op is ops.SCALAR):
            own = script.constant(argument)
        else:
            _pin_graph_of(argument)
            return script.constant(step)
        op, attribute = script.constant(step.op), script.constant(step.attribute)
        return script.call(Step, op, script.number(step.shape), attribute, own)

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
        if type(history) not in (History, TransferBackward):
            raise Unreplayable(f"a gradient is to flow back through {history.name()}, in Python")
        return True

    def given_history(self, history: History | None) -> str:
        """History from before the call, or a leaf."""
        script = self._script
        if history is None:
            return "None"
        if held := self._watch.known.get(id(history)):
            return held.register
        if id(history) not in self._built:
            if not isinstance(history, Leaf) or not self._is_new(history):
                raise Unreplayable("it uses a tensor that is out of reach")
            shape = all_pinned(history.shape)
            like = wrap(pending.computed(None, history.dtype, shape, history.device))
            register = f"leaf{len(self.leaves)}"
            self._built[id(history)] = history, register
            fields = like, history.is_active, history.strides
            made = script.call(_new_leaf, *map(script.constant, fields))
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


def _is_self_contained(buffer: Any) -> bool:
    """Whether a copy would do as well: it is no view of other memory, and holds no objects."""
    if type(buffer) is not np.ndarray:
        return True
    return buffer.base is None and buffer.flags.writeable and not buffer.dtype.hasobject
