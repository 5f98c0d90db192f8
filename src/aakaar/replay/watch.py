"""Guard the Python state that a call can read, as it was before the call changed it.

The walk starts from the function and its arguments. Just before a piece of code first runs, the
walk follows the names that it uses: globals from its module, and attributes from every object
found so far. Guards are on structure, so a new list of new tensors passes if it is like the old.
"""

from __future__ import annotations

import operator
import os
import sys
import types
from collections import defaultdict
from contextvars import ContextVar
from typing import Any

import numpy as np

from aakaar.frontend.handle import Tensor
from aakaar.frontend.live import Live
from aakaar.nn.module import Module
from aakaar.nn.parameter import Parameter
from aakaar.optim.optimizer import Optimizer
from aakaar.replay import places
from aakaar.replay.places import ABSENT, CELL, ITEM, OF_CLASS, SLOT, Collection, Namespace, Place
from aakaar.replay.script import Held, Script, Unreplayable
from aakaar.replay.tensors import Tensors
from aakaar.replay.uses import Author, Use, author_of, author_of_class, uses_of

_ALWAYS = {"__call__": Use.CALLED, "__wrapped__": Use.READ}
_REFLECTIVE_MODULES = ("dataclasses", "copy", "copyreg", "string", "argparse", "pprint")
_THREADING_MODULES = ("threading", "concurrent", "multiprocessing", "asyncio")
_FLOATS = (float, np.floating)


def _marks(value: Any) -> tuple[Any, ...]:
    """What sets a list or dict apart from others, given that its items are guarded."""
    if type(value) not in (list, dict):
        return ()
    items = places.contents(type(value), value)
    return tuple([x if type(x) is str else isinstance(x, Tensor) and id(x) for x in items])


class Watch:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.tensors = Tensors(self, script)
        self.known: dict[int, Held] = {}  # whatever can change, by id
        self.places: list[Place] = []
        self.collections: list[Collection] = []
        self.logs: dict[int, Collection] = {}  # those that are only added to
        self.buffers: list[tuple[Held, Any]] = []
        self.context_variables: list[tuple[Held, Any]] = []
        self._distinct: list[tuple[type, Any, str]] = []  # each object's type, marks and register
        self.objects: list[Namespace] = []
        self._globals: dict[int, Namespace] = {}
        self._cells: dict[int, Place] = {}
        self._names: dict[Author, dict[str, Use]] = {Author.USER: {**_ALWAYS}, Author.LIBRARY: {}}
        self._reads_any_name = self._probes = False
        self._accounted: set[types.CodeType] = set()  # code whose cells are guarded

    # Code

    def enter(self, code: types.CodeType, variables: dict[str, Any]) -> None:
        """`code` is about to run for the first time."""
        author = author_of(variables)
        if author is Author.CORE:
            return
        uses, module = uses_of(code), str(variables.get("__name__")).partition(".")[0]
        if module in _THREADING_MODULES and code.co_name in ("start", "submit", "map"):
            raise Unreplayable("it hands work to another thread or process")
        if module == "os" and code.co_qualname.startswith("_Environ."):
            table = vars(os.environ)["_data"]  # which is quick to compare
            now, before = self.script.constant(table), self.script.constant(dict(table))
            self.script.require(f"{now} == {before}", "os.environ")
        if uses.computes_names and (author is Author.USER or module in _REFLECTIVE_MODULES):
            self._read_any_name()
        self._learn(author, {code.co_name: Use.CALLED, **uses.attributes})
        if author is not Author.USER:
            return
        self._probes |= uses.probes
        if hidden := {"eval", "exec", "globals"} & uses.variables.keys() - variables.keys():
            raise Unreplayable(f"{code.co_qualname} uses {min(hidden)}()")
        if set(code.co_freevars) - {"__class__"} and code not in self._accounted:
            raise Unreplayable(f"the closure of {code.co_qualname} is out of reach")
        self._account_for(code)
        for name, use in uses.variables.items():
            self._follow(self._globals_of(variables), name, use)
        for name in uses.imports:
            for imported in (
                name,
                name.partition(".")[0],
                f"{variables.get('__package__')}.{name}",
            ):
                if found := sys.modules.get(imported.rstrip(".")):
                    self.visit(self._fixed(found, imported))

    def _account_for(self, code: types.CodeType) -> None:
        self._accounted.add(code)
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._account_for(inner)

    def _learn(self, author: Author, uses: dict[str, Use]) -> None:
        names = self._names[author]
        news = {x: use for x, use in uses.items() if use & ~names.get(x, Use.NONE)}
        names.update({x: use | names.get(x, Use.NONE) for x, use in news.items()})
        for namespace in self.objects[:] if news else ():
            if author is Author.USER or namespace.has_library_code:
                for name in news.keys() & namespace.before.keys():
                    self._follow(namespace, name, news[name])

    def learn_library_name(self, name: str) -> None:
        self._learn(Author.LIBRARY, {name: Use.READ})

    def _read_any_name(self) -> None:
        if not self._reads_any_name:
            self._reads_any_name = True
            for namespace in self.objects[:]:
                self._follow_names(namespace)

    # Values

    def _fixed(self, value: Any, path: str) -> Held:
        return Held(value, self.script.constant(value), path)

    def part(self, value: Any, expression: str, path: str) -> Held:
        return Held(value, self.script.load(expression), path)

    def meet(self, held: Held, is_fixed: bool = False) -> bool:
        """Whether the object is new to the walk. If not, a replay must meet it twice too."""
        first = self.known.setdefault(id(held.value), held)
        if first is held and is_fixed:
            if (constant := self.script.constant(held.value)) != held.register:
                self.script.require(f"{held.register} is {constant}", held.path)
        elif first is held:
            self._distinct.append((type(held.value), _marks(held.value), held.register))
        elif first.register != held.register:
            self.script.require(f"{held.register} is {first.register}", held.path)
        return first is held

    def require_type(self, held: Held) -> None:
        kind = self.script.constant(type(held.value))
        self.script.require(f"type({held.register}) is {kind}", held.path)

    def visit(self, held: Held, is_live: bool = False) -> Any:
        """Guard a value. With `is_live`, return it with its floats made live instead."""
        value, register, path = held
        if type(value) is Live:  # another recording's
            self.meet(held, is_fixed=True)
        elif is_live and isinstance(value, _FLOATS):
            self.require_type(held)
            return self.script.live(held)
        elif places.is_atom(value) and not (is_live and type(value) is tuple):
            self.script.require_same(register, value, path)
        elif (base := places.collection_of(value)) is tuple:
            self.require_type(held)
            items = self._visit_items(held, base, is_live)
            if type(value) is not tuple:
                self._visit_object(held)
            if not places.are_identical(items, value):
                return tuple.__new__(type(value), items)
        elif isinstance(value, type | types.ModuleType):
            if self.meet(held, is_fixed=True):
                self._visit_namespace(held)
        elif self.meet(held, is_fixed=places.is_opaque(value)):
            self.require_type(held)
            self._visit_mutable(held, base, is_live)
        return value

    def _visit_mutable(self, held: Held, base: type | None, is_live: bool) -> None:
        value, register, path = held
        if places.is_unpredictable(value):
            raise Unreplayable(f"it uses {path}, a {type(value).__name__}")
        if isinstance(value, Tensor):
            self.tensors.visit(held)
        elif base is not None:
            self._visit_collection(held, base, is_live)
        elif places.is_buffer(value):
            self.buffers.append((held, before := places.fingerprint(value)))
            now = self.script.call(places.fingerprint, register)
            self.script.require(f"{now} == {self.script.constant(before)}", path)
            if getattr(value, "dtype", None) == np.object_:
                self.visit(self.part(tuple(value.flat), f"(*{register}.flat,)", path))
        elif type(value) is ContextVar:
            self.context_variables.append((held, value.get(ABSENT)))
        elif type(value) is types.FunctionType:
            if places.is_opaque(value):
                return
            self._visit_function(held)
        elif type(value) in (operator.attrgetter, operator.methodcaller):
            self._read_any_name()
        for kind in type(value).__mro__:
            for name in places.HIDDEN_PARTS.get(kind, ()):
                self.visit(self.part(getattr(value, name), f"{register}.{name}", path))
            if get := places.REFERENTS.get(kind):
                self.visit(self.part(get(value), self.script.call(get, register), path))
        if type(value) is not types.MethodType:
            self._visit_object(held)

    def _visit_collection(self, held: Held, base: type, is_live: bool) -> None:
        before = places.contents(base, held.value)
        log = self.logs.get(id(held.value))
        if log and not places.are_identical(log.before, before):
            raise Unreplayable(f"it both reads and adds to {held.path}")
        items = self._visit_items(held, base, is_live and base in (list, dict))
        if not places.are_identical(items, before):
            places.refill(base, held.value, items)
        self.collections.append(Collection(held, base, tuple(items)))

    def _visit_items(self, held: Held, base: type, is_live: bool) -> list[Any]:
        (value, register, path), script = held, self.script
        items = list(places.contents(base, value))
        labels: list[Any] = list(range(len(items)))
        source = script.call(places.contents, script.constant(base), register)
        if type(value) in (list, tuple):
            source = register
        elif type(value) is not dict:
            source = script.load(source)
        count = len(items) // 2 if places.is_mapping(base) else len(items)
        if type(value) is dict and all(type(key) is str for key in value):
            script.require(f"[*{register}] == {script.constant(items[:count])}", path)
            first, source = count, f"{register}.values()"
        else:
            first = 0
            size = f"len({register if type(value) is base else source})"
            script.require(f"{size} == {count if type(value) is base else len(items)}", path)
        if places.is_mapping(base):
            labels[count:] = [repr(k) if isinstance(k, str | int) else "..." for k in items[:count]]
        has_floats = is_live and any(isinstance(x, (tuple, *_FLOATS)) for x in items)
        if not has_floats and len(items) > first and places.is_atom(rest := tuple(items[first:])):
            script.require_same(script.load(f"(*{source},)"), rest, path)
            return items
        for n, item in enumerate(script.unpack(source, len(items) - first), first):
            is_value = n >= count or not places.is_mapping(base)
            part = Held(items[n], item, f"{path}[{labels[n]}]")
            items[n] = self.visit(part, is_live and is_value)
        return items

    def _visit_function(self, held: Held) -> None:
        function, register, path = held
        code = function.__code__
        for name in ("__code__", "__globals__"):
            fixed = self.script.constant(getattr(function, name))
            self.script.require(f"{register}.{name} is {fixed}", path)
        self._account_for(code)
        for n, (name, cell) in enumerate(
            zip(code.co_freevars, function.__closure__ or (), strict=True)
        ):
            holder = self.part(cell, f"{register}.__closure__[{n}]", name)
            if self.meet(holder):
                before = CELL.get(cell, "cell_contents")
                self._cells[id(cell)] = Place(holder, CELL, "cell_contents", before, name)
            self.use(self._cells[id(cell)], uses_of(code).cells.get(name, Use.READ))

    # Attributes and globals

    def _visit_object(self, held: Held) -> None:
        value, register, path = held
        authors = [author_of_class(kind) for kind in type(value).__mro__[:-1]]
        if authors[:1] == [Author.CORE] and not isinstance(value, Tensor):
            if (wrapped := getattr(value, "__dict__", {}).get("__wrapped__")) is not None:
                self.visit(self._fixed(wrapped, path))
            return
        if Author.USER in authors:
            self.visit(self._fixed(type(value), type(value).__name__))
        for name in places.slots_of(type(value)):
            self.use(Place(held, SLOT, name, SLOT.get(value, name), f"{path}.{name}"), Use.READ)
        if not isinstance(attributes := SLOT.get(value, "__dict__"), dict):
            attributes = getattr(value, "__dict__", None)  # a thread's own, of a threading.local
        if attributes is None:
            return
        holder = Held(attributes, f"{register}.__dict__", path)
        holder = self.part(*holder) if attributes else holder
        namespace = Namespace(holder, ITEM, dict(attributes), Author.LIBRARY in authors, True)
        namespace.is_bare_tensor = type(value) in (Tensor, Parameter) and not attributes
        if isinstance(value, Optimizer):
            self._follow(namespace, "param_groups", Use.READ, is_live=True)
        self._add_object(namespace)
        for name in attributes.get("_roles", ()) if isinstance(value, Module) else ():
            self._follow(namespace, name, Use.READ)  # containers reach these by computed names

    def _visit_namespace(self, held: Held) -> None:
        """A class or a module."""
        value, _, path = held
        if isinstance(value, type):
            if value.__module__ in places.UNPREDICTABLE_MODULES:
                raise Unreplayable(f"it uses {path}")
            if author_of_class(value) is Author.USER:
                self._add_object(Namespace(held, OF_CLASS, dict(vars(value)), True))
                for base in value.__bases__:
                    self.visit(self._fixed(base, base.__name__))
        elif value.__name__ in places.UNPREDICTABLE_MODULES:
            raise Unreplayable(f"it uses the module {value.__name__}")
        elif author_of(vars(value)) is Author.USER:
            self._add_object(self._globals_of(vars(value)))
        elif value is np:
            self._add_object(
                Namespace(self._fixed(vars(value), path), ITEM, {"random": value.random})
            )

    def _globals_of(self, variables: dict[str, Any]) -> Namespace:
        if id(variables) not in self._globals:
            namespace = Namespace(self._fixed(variables, ""), ITEM, dict(variables))
            self._globals[id(variables)] = namespace
        return self._globals[id(variables)]

    def _add_object(self, namespace: Namespace) -> None:
        self.objects.append(namespace)
        self._follow_names(namespace)

    def _follow_names(self, namespace: Namespace) -> None:
        theirs = self._names[Author.LIBRARY] if namespace.has_library_code else {}
        is_library = namespace.holder.value is vars(np)
        for name in namespace.before:
            use = self._names[Author.USER].get(name, Use.NONE) | theirs.get(name, Use.NONE)
            if self._reads_any_name and not is_library and not str(name).startswith("__"):
                use = Use.READ
            if use:
                self._follow(namespace, name, use)

    def _follow(self, namespace: Namespace, name: str, use: Use, is_live: bool = False) -> None:
        if name not in namespace.before:
            namespace.absent.add(name)
            return
        if name not in namespace.places:
            path = f"{namespace.holder.path}.{name}".lstrip(".")
            before = namespace.before[name]
            namespace.places[name] = Place(namespace.holder, namespace.access, name, before, path)
        self.use(namespace.places[name], use, is_live)

    def use(self, place: Place, use: Use, is_live: bool = False) -> None:
        """Guard a place, as closely as the uses of its name call for."""
        value, script = place.before, self.script
        if not callable(value) and not hasattr(type(value), "__get__"):
            use &= ~Use.CALLED  # the method is some other object's
        if place.is_guarded or not use & ~place.use:
            return
        if not place.use:
            self.places.append(place)
        place.use |= use
        operands = place.holder.register, script.constant(place.name)
        text = place.access.text if value is not ABSENT else ""
        read = text.format(*operands) if text else script.call(place.access.get, *operands)
        held = self.part(value, read, place.path)
        if place.use == Use.COUNTED and type(value) is int:
            self.require_type(held)
            place.counter = held.register
        elif base := places.log_type(value, place.use):
            self.require_type(held)
            log = self.logs.setdefault(
                id(value), Collection(held, base, places.contents(base, value))
            )
            script.require(f"{held.register} is {log.held.register}", place.path)
        else:
            place.is_guarded, place.counter = True, None
            self.visit(held, is_live)

    def finish(self) -> None:
        """Add the guards that depend on all that was found."""
        for namespace in self.objects:  # which may grow meanwhile
            self._finish_namespace(namespace, is_object=True)
        for namespace in self._globals.values():
            self._finish_namespace(namespace, is_object=False)
        for key, log in self.logs.items():
            if key not in self.known or self.known[key].register != log.held.register:
                self.require_type(log.held)
                self.meet(log.held)
        unmarked = {
            type(log.held.value) for log in self.logs.values()
        }  # their items are not guarded
        lookalikes = defaultdict(list)
        for kind, marks, register in self._distinct:
            lookalikes[kind, None if kind in unmarked else marks].append(register)
        for (kind, _), registers in lookalikes.items():
            self.script.require_distinct(registers, kind, "which objects are the same")

    def _finish_namespace(self, namespace: Namespace, is_object: bool) -> None:
        (value, register, path), script = namespace.holder, self.script
        now = vars(value) if namespace.access is OF_CLASS else value
        if value is vars(np) or (namespace.is_bare_tensor and not now and not self._probes):
            return
        names = set(namespace.absent)
        if is_object:
            names |= self._names[Author.USER].keys()
            names |= self._names[Author.LIBRARY].keys() if namespace.has_library_code else set()
        for name in [*now, *namespace.before]:  # what the call has set or deleted
            before = namespace.before.get(name, ABSENT)
            if now.get(name, ABSENT) is not before and (namespace.is_instance or name in names):
                if before is ABSENT:
                    namespace.before[name] = ABSENT
                place = namespace.places.get(name)
                self._follow(namespace, name, Use.NONE if place and place.use else Use.READ)
        keys = f"{register}.__dict__" if namespace.access is OF_CLASS else register
        present = [name for name, before in namespace.before.items() if before is not ABSENT]
        if not present:
            script.require(f"not {keys}", f"the attributes of {path}")
        elif self._reads_any_name and namespace.is_instance:
            script.require(f"[*{keys}] == {script.constant(present)}", f"the attributes of {path}")
        elif absent := frozenset(names.difference(present)):
            condition = f"{keys}.keys().isdisjoint({script.constant(absent)})"
            if len(present) <= len(absent):  # each form goes through its argument
                condition = f"{script.constant(absent)}.isdisjoint({keys})"
            script.require(condition, f"the attributes of {path}" if path else "a new global")

    def restore(self) -> None:
        """Take the live numbers out of all that was found."""
        self.tensors.restore()
        seen = set(self.known)
        for collection in (*self.collections, *self.logs.values()):
            seen.discard(id(collection.held.value))
            places.without_live(collection.held.value, seen)
        for place in self.places:
            now = place.access.get(place.holder.value, place.name)
            if now is not place.before and (bared := places.without_live(now, seen)) is not now:
                place.access.put(place.holder.value, place.name, bared)
