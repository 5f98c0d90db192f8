"""Guard each value that a call can get hold of, or refuse it if not all of it can be seen.

The walk starts from the function and its arguments, and `names` leads it on as lines run. Guards
are on structure, so a new list of new tensors passes if it is like the old.
"""

from __future__ import annotations

import sys
import types
import weakref
from collections import Counter, defaultdict, deque
from typing import Any

import numpy as np

from aakaar.frontend.core.sizes import Size
from aakaar.frontend.core.traced_scalar import TracedScalar
from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.module import Module
from aakaar.optim.optimizer import Optimizer
from aakaar.replay import identity, known, places
from aakaar.replay.bytecode import LOOKUPS, Use
from aakaar.replay.excerpts import FEW_ITEMS, Excerpts, cost_of, is_large
from aakaar.replay.known import MAPPINGS, Trust
from aakaar.replay.names import Names
from aakaar.replay.places import ABSENT, CELL, FIXED, ITEM, SLOT, Collection, Namespace, Place
from aakaar.replay.script import Held, Script, Unreplayable, is_constant
from aakaar.replay.sizes import Sizes
from aakaar.replay.tensors import Tensors

_INTEGERS, _TUPLES = (int, np.int32, np.int64), (tuple, Size)
_FLOATS = (float, np.floating)
_UNTRACED = ("types", "numpy")  # whose classes' methods read attributes unseen


def _log_type(value: Any, use: Use) -> type | None:
    """The type of a log: a collection that is only added to, and so cannot affect the call."""
    kind, base = type(value), places.collection_of(value)
    if use == Use.APPENDED and kind in (list, deque):
        return kind if getattr(value, "maxlen", None) is None else None
    if use == Use.TALLIED and kind in (list, dict, defaultdict, Counter):
        counts = value if kind is list else value.values()
        is_plain = kind is list or known.is_atom(tuple(value))
        return base if is_plain and all(type(count) is int for count in counts) else None
    return None


class Watch:
    def __init__(
        self,
        script: Script,
        caller: types.FrameType,
        sizes: Sizes,
        traces_scalars: bool,
        weighs: bool,
    ) -> None:
        self.script, self._caller, self.traces_scalars = script, caller, traces_scalars
        self.sizes = sizes
        self.tensors = Tensors(self, script)
        self.names = Names(self, script)
        self.excerpts = Excerpts(self, weighs)
        self.known: dict[int, Held] = {}  # whatever can change, by id
        self.places: list[Place] = []
        self.collections: list[Collection] = []
        self.logs: dict[int, tuple[Collection, Use]] = {}  # those that are only added to
        self.buffers: list[tuple[Held, Any, str]] = []  # with a fingerprint, and the line
        self._floats: list[Held] = []  # that could have been traced
        self._sees_types = False  # so a traced scalar could not pass for a float
        self._distinct: list[tuple[type, Any, str]] = []  # each object's type, marks and register
        self._attributes: dict[int, Namespace] = {}  # by their object's id

    def fixed(self, value: Any, path: str) -> Held:
        return Held(value, self.script.constant(value), path)

    def part(self, value: Any, expression: str, path: str) -> Held:
        return Held(value, self.script.load(expression), path)

    def meet(self, held: Held, is_unique: bool = False, is_marked: bool = True) -> bool:
        """Whether the object is new to the walk. If not, a replay must meet it twice too."""
        own = self.fixed(held.value, held.path) if is_unique else held
        first = self.known.setdefault(id(held.value), own)
        if first.register != held.register:
            self.script.require(f"{held.register} is {first.register}", held.path)
        if first is own and not is_unique:
            marks = identity.marks(held.value) if is_marked else None
            self._distinct.append((type(held.value), marks, held.register))
        return first is own

    def require_type(self, held: Held) -> None:
        if not is_constant(held.register):
            kind = self.script.constant(type(held.value))
            self.script.require(f"type({held.register}) is {kind}", held.path)

    def visit(self, held: Held, traces_floats: bool = False, is_held: bool = True) -> Any:
        """Guard a value. With `traces_floats`, return it with its floats traced instead.

        Without `is_held`, the call only goes through it to attributes that it names.
        """
        (value, register, path), kind = held, type(held.value)
        if kind is TracedScalar:  # another recording's
            self.meet(held, is_unique=True)
        elif traces_floats and known.is_atom(value) and issubclass(kind, _FLOATS):
            self.require_type(held)
            if self.traces_scalars:
                return self.script.traced(held)
            self._floats.append(held)
        elif value is ABSENT or (known.is_atom(value) and not (traces_floats and kind in _TUPLES)):
            if not is_constant(register):
                self.script.require_same(register, value, path)
        elif issubclass(kind, tuple):
            return self._visit_tuple(held, traces_floats)
        elif self.meet(held, is_unique := identity.is_unique(value)):
            self._visit_new(self.known[id(value)] if is_unique else held, traces_floats)
        if is_held and (namespace := self._attributes.get(id(value))):
            self.names.hand_over(namespace)
        return value

    def _visit_tuple(self, held: Held, traces_floats: bool) -> Any:
        self._require_transparent(held)
        self.require_type(held)
        self.excerpts.spend(cost_of(held.value, tuple), held.path)
        items = self._visit_items(held, tuple, traces_floats, traces_floats)
        if type(held.value) is not tuple:
            self._visit_attributes(held, is_held=True)
        if places.are_identical(items, places.contents(tuple, held.value)):
            return held.value
        return tuple.__new__(type(held.value), items)

    def _require_transparent(self, held: Held) -> None:
        kind = type(held.value)
        if not known.is_transparent(kind) or (kind is np.ndarray and held.value.dtype.hasobject):
            raise Unreplayable(f"it uses {held.path}, a {kind.__name__}, whose state is hidden")

    def _visit_new(self, held: Held, traces_floats: bool) -> None:
        (value, register, path), kind = held, type(held.value)
        if kind.__module__ == "numpy":  # an array, or a function of them
            self.names.require_result(np.geterr, "NumPy's handling of errors")
        if name := known.attribute_name(value):
            self.names.learn({name: Use.READ})
        if issubclass(kind, types.ModuleType):
            self._attributes[id(value)] = self.names.add_module(value)
            return self.names.add_class(kind)
        if issubclass(kind, type) or known.is_pure_function(value):
            return self._visit_constant(held)
        if kind is types.BuiltinFunctionType and not known.is_bound(value):
            raise Unreplayable(f"it uses {value.__name__}(), whose effects are not known")
        self._require_transparent(held)
        self.require_type(held)
        if issubclass(kind, Tensor):
            self.tensors.visit(held)
        elif base := places.collection_of(value):
            self._visit_collection(held, base, traces_floats)
        elif kind in known.BUFFERS:
            self.tensors.exposed.add_array(held)
            self.excerpts.spend(cost_of(value, kind), path)
            self.buffers.append((held, before := places.Fingerprint.of(value), self.script.line))
            self.script.require(self.script.call(before.matches, register), path)
        elif kind is types.FunctionType:
            self._visit_function(held)
        elif issubclass(kind, weakref.ref):
            referent = self.script.call(weakref.ref.__call__, register)
            self.visit(self.part(weakref.ref.__call__(value), referent, path))
        for base in kind.__mro__:
            for name in known.PARTS.get(base, ()):
                access = SLOT._replace(text=f"{{0}}.{name}")
                self.use(Place(held, access, name, SLOT.get(value, name), path), Use.READ)
        if known.is_bound(value) and not is_constant(register):
            self.visit(self.part(value.__name__, f"{register}.__name__", path))
        if kind is not types.FunctionType or not identity.is_unique(value):
            self._visit_attributes(held, is_held=kind is not types.SimpleNamespace)

    def _visit_constant(self, held: Held) -> None:
        """A class, or a function in C."""
        value, _, path = held
        if issubclass(type(value), type):
            if not all(map(known.is_pure_class, filter(known.is_native, value.__mro__))):
                raise Unreplayable(f"it uses {path}, a class whose effects are not known")
            self.names.add_class(value)
        if any(value is each for each in known.REFLECTIVE):
            self.names.reflect()
        if value is locals or value is vars:
            self.names.read_all_cells()
            self.excerpts.guard_whole()
        if value is type and self.traces_scalars:
            raise Unreplayable("it looks at types on a new branch", may_pass=True)
        self._sees_types |= value is type
        if any(value is each for each in known.TELL_INTS):
            self.sizes.require_ints(f"it uses {value.__name__} on a new branch")

    def _visit_collection(self, held: Held, base: type, traces_floats: bool) -> None:
        self.excerpts.spend(cost_of(held.value, base), held.path)
        before = places.contents(base, held.value)
        log = self.logs.get(id(held.value))
        if log and not places.are_identical(log[0].before, before):
            raise Unreplayable(f"it both reads and adds to {held.path}")
        is_plain = base in (list, dict)
        items = self._visit_items(held, base, traces_floats and is_plain, is_plain and not log)
        if not places.are_identical(items, before):
            places.replace_values(base, held.value, items)
        self.collections.append(Collection(held, base, tuple(items)))

    def _visit_items(
        self, held: Held, base: type, traces_floats: bool, traces_ints: bool
    ) -> list[Any]:
        (value, register, path), script = held, self.script
        items = list(places.contents(base, value))
        labels: list[Any] = list(range(len(items)))
        source = script.call(places.contents, script.constant(base), register)
        if type(value) in (list, tuple):
            source = register
        elif type(value) in (defaultdict, Counter):
            source = script.load(f"(*{register}, *{register}.values())")
        elif type(value) is not dict:
            source = script.load(source)
        count = len(items) // 2 if base in MAPPINGS else len(items)
        if type(value) is dict and all(type(key) is str for key in value):
            keys = f"[*{register}] == {script.constant(items[:count])}"
            script.require(keys if count else f"not {register}", path)
            first, source = count, f"{register}.values()"
        else:
            first = 0
            size = f"len({register if type(value) is base else source})"
            script.require(f"{size} == {count if type(value) is base else len(items)}", path)
        if base in MAPPINGS:
            labels[count:] = [repr(k) if type(k) in (str, int) else "..." for k in items[:count]]
        has_floats = traces_floats and any(isinstance(x, (tuple, *_FLOATS)) for x in items)
        values = range(len(items) - count, len(items)) if traces_ints and count <= FEW_ITEMS else ()
        sizes = [n for n in values if self.has_varied(items[n], f"{path}[{labels[n]}]")]
        if not (has_floats or sizes) and (rest := tuple(items[first:])) and known.is_atom(rest):
            script.require_same(script.load(f"(*{source},)"), rest, path)
            return items
        for n, item in enumerate(script.unpack(source, len(items) - first), first):
            traces = traces_floats and (n >= count or base not in MAPPINGS)
            part = Held(items[n], item, f"{path}[{labels[n]}]")
            items[n] = self.sizes.traced(part) if n in sizes else self.visit(part, traces)
        return items

    def has_varied(self, value: Any, path: str) -> bool:
        """Whether it is an int that is to be traced. Ask once in a recording."""
        return type(value) in _INTEGERS and bool(self.sizes.varying((int(value),), path))

    def _visit_function(self, held: Held) -> None:
        function, register, path = held
        is_traced = known.trust_in(function.__globals__.get("__name__")) is Trust.NONE
        if not is_traced and identity.is_ours(function):
            return
        for name in ("__code__",) if is_constant(register) else ("__code__", "__globals__"):
            fixed = self.script.constant(getattr(function, name))
            self.script.require(f"{register}.{name} is {fixed}", path)
        for name in ("__defaults__", "__kwdefaults__") if is_traced else ():
            self.visit(Held(getattr(function, name), f"{register}.{name}", path))
        self.names.add_function(held)

    def _visit_attributes(self, held: Held, is_held: bool) -> None:
        (value, register, path), kind = held, type(held.value)
        self.names.add_class(kind)
        if known.trust_of(kind) is Trust.CORE and not issubclass(kind, Tensor):
            if (wrapped := getattr(value, "__dict__", {}).get("__wrapped__")) is not None:
                self.visit(self.fixed(wrapped, path))
            return
        for name in places.slots_of(kind):
            self.use(Place(held, SLOT, name, SLOT.get(value, name), f"{path}.{name}"), Use.READ)
        if parts := {name: SLOT.get(value, name) for name in known.NAMED_PARTS.get(kind, ())}:
            self.names.add(Namespace(held, SLOT, parts, is_held=True))
        attributes = SLOT.get(value, "__dict__")
        if attributes is ABSENT or kind is types.MethodType:
            return
        holder = Held(attributes, f"{register}.__dict__", path)
        self._attributes[id(value)] = namespace = Namespace(
            self.part(*holder) if attributes else holder,
            ITEM,
            dict(attributes),
            known.has_layer_code(kind),
            is_held=is_held,
            is_read_whole=any(x.__module__.partition(".")[0] in _UNTRACED for x in kind.__mro__),
        )
        if issubclass(kind, Optimizer):
            self.names.follow(namespace, "param_groups", Use.READ, traces_floats=True)
        self.names.add(namespace)
        for name in attributes.get("_roles", ()) if issubclass(kind, Module) else ():
            self.names.follow(namespace, name, Use.READ)  # containers reach these by computed names

    def use(self, place: Place, use: Use, traces_floats: bool = False) -> None:
        """Guard a place, as closely as the uses of its name call for."""
        value, script = place.before, self.script
        if not callable(value) and not hasattr(type(value), "__get__"):
            use &= ~(Use.CALLED | Use.EVIDENT)  # the method is some other object's
        if use & Use.QUALIFIED and (value is int or value is float):  # as in `int.bit_length(n)`
            self._sees_types = True
            self.sizes.require_ints(f"it uses a method of {value.__name__} on a new branch")
        if place.is_guarded or not use & ~place.use:
            return
        if not place.use and place.access is not FIXED:
            self.places.append(place)
        place.use |= use
        held = self._read(place)
        if place.use == Use.COUNTED and type(value) is int:
            self.require_type(held)
            place.counter = held.register
        elif not place.use & ~LOOKUPS and is_large(value):
            self.excerpts.add(held, place.variable)
        elif base := _log_type(value, place.use & ~LOOKUPS):
            self._visit_log(held, base, place.use & ~LOOKUPS)
            if place.use & LOOKUPS:
                self.excerpts.add(held, place.variable)
        elif place.use == Use.EVIDENT and any(value is x for x in (getattr, hasattr, type)):
            script.require(f"{held.register} is {script.constant(value)}", place.path)
            self.names.probes |= value is not type
        elif place.use & Use.READ and self._may_trace(place) and self.has_varied(value, place.path):
            now, traced = place.now, self.sizes.traced(held)
            place.put(traced if now is value else traced + (now - value))
            place.is_guarded, place.counter, place.before = True, None, traced
        else:
            is_held = bool(place.use & (Use.READ | Use.INDEXED))
            place.is_guarded, place.counter = is_held, None
            self.visit(held, traces_floats, is_held)

    def _may_trace(self, place: Place) -> bool:
        """Whether a stand-in can be put there, as the call has at most counted with it so far."""
        is_variable = type(place.before) in _INTEGERS and place.access in (ITEM, SLOT, CELL)
        return is_variable and (bool(place.counter) or place.now is place.before)

    def _visit_log(self, held: Held, base: type, use: Use) -> None:
        self.require_type(held)
        self.names.add_class(type(held.value))
        if use == Use.TALLIED:
            self.excerpts.spend(cost_of(held.value, base), held.path)
        log = Collection(held, base, places.contents(base, held.value))
        log, first_use = self.logs.setdefault(id(held.value), (log, use))
        if log.held.register != held.register:
            self.script.require(f"{held.register} is {log.held.register}", held.path)
        if first_use != use:
            self.visit(held)

    def _read(self, place: Place) -> Held:
        value, script = place.before, self.script
        if place.access is FIXED:
            return self.fixed(value, place.path)
        operands = place.holder.register, script.constant(place.name)
        text = place.access.text if value is not ABSENT else ""
        read = text.format(*operands) if text else script.call(place.access.get, *operands)
        if known.is_atom(value) or value is ABSENT:
            is_used_once = value is None or type(value) is bool
        else:
            is_met = id(value) in self.known and issubclass(type(value), Tensor)
            is_used_once = is_met or identity.is_unique(value)
        return Held(value, read, place.path) if is_used_once else self.part(value, read, place.path)

    def finish(self) -> None:
        """Add the guards that depend on all that was found."""
        self.names.finish()
        self.tensors.tables.finish()
        unread = [*(log.held for log, _ in self.logs.values()), *self.excerpts.containers.values()]
        unread = [held for held in unread if type(held.value) is not tuple]  # which cannot change
        unmarked = {type(held.value) for held in unread}  # as their items are unguarded
        for held in unread:
            if self.known.get(id(held.value)) is not held:
                self.meet(held, is_marked=False)
        lookalikes = defaultdict(list)
        for kind, marks, register in self._distinct:
            lookalikes[kind, None if kind in unmarked else marks].append(register)
        for (kind, _), registers in lookalikes.items():
            self.script.require_distinct(registers, kind, "which objects are the same")

    def guard_floats(self, steps_schedule: bool) -> None:
        """Last of all, so that a call that fails here is known to take the recorded path.

        Only such a call is recorded with traced scalars, which some code in C would refuse.
        """
        self.script.guards_floats = not self._sees_types
        for value, register, path in self._floats:
            self.script.require_same(register, value, path)
        if steps_schedule and not self.traces_scalars:  # only tracing shows if rates are used
            self.script.require("False", "the rate")

    def pin_traced_scalars(self) -> None:
        """Take them out of all that was found, and out of the frames of the running call."""
        seen = set(self.known)
        seen.update(self.excerpts.containers, self.logs)
        for collection in self.collections:
            seen.discard(id(collection.held.value))
            places.without_traced(collection.held.value, seen)
        for log, use in self.logs.values():
            for n in range(len(log.before), len(log.held.value)) if use == Use.APPENDED else ():
                log.held.value[n] = places.without_traced(log.held.value[n], seen)
        for place in self.places:
            is_new = (now := place.now) is not place.before or type(now) is TracedScalar
            if is_new and (bare := places.without_traced(now, seen)) is not now:
                place.put(bare)
        if self.traces_scalars or self.sizes.were_traced:
            self.names.pin_new_variables(seen)
            places.pin_variables(sys._getframe(1), self._caller, seen)
