"""Guard the globals, cells and attributes that a call's lines name.

Each namespace is copied when the call first reaches it, so what is guarded is the state from before
the call. A name applies to every namespace that is found, sooner or later.
"""

from __future__ import annotations

import importlib.util
import sys
import types
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from aakaar.engine.pending import PACKAGE
from aakaar.frontend.namespaces import defining_module
from aakaar.replay import known
from aakaar.replay.bytecode import Line, Use
from aakaar.replay.known import Trust
from aakaar.replay.places import ABSENT, CELL, FIXED, ITEM, Namespace, Place, without_traced
from aakaar.replay.script import Held, Script, Unreplayable
from aakaar.replay.versions import Version

if TYPE_CHECKING:
    from aakaar.replay.watch import Watch

_IMPLICIT = {"__wrapped__": Use.READ, "__getattr__": Use.CALLED}  # of a jitted object, and a module
_BOOKKEEPING = ("__dict__", "__weakref__", "_abc_impl")


def _functions_in(member: Any) -> list[types.FunctionType] | None:
    """Those behind a method or a property. None for any other member of a class."""
    parts = [member]
    if type(member) in (property, staticmethod, classmethod):
        parts = [x for name in known.PARTS[type(member)] if (x := getattr(member, name))]
    return parts if all(type(part) is types.FunctionType for part in parts) else None


def _is_trusted(function: types.FunctionType) -> bool:
    is_in_package = function.__code__.co_filename.startswith(PACKAGE)  # which is quick to see
    return is_in_package or known.trust_in(function.__globals__.get("__name__")) is not Trust.NONE


def _warning_filters() -> list[Any]:
    return list(warnings.filters)


class Names:
    def __init__(self, watch: Watch, script: Script) -> None:
        self._watch, self._script = watch, script
        self.namespaces: list[Namespace] = []  # whose names are attributes
        self.probes = False  # whether the call may have gone on after finding a name missing
        self._attributes: dict[Trust, dict[str, Use]] = {Trust.NONE: {**_IMPLICIT}, Trust.LAYER: {}}
        self._holders: dict[str, list[Namespace]] = defaultdict(list)  # of each attribute
        self._reflects = self._reads_all_cells = False
        self._variables: dict[int, Namespace] = {}  # globals and builtins, by id
        self._cell_uses: dict[str, Use] = defaultdict(lambda: Use.NONE)
        self._closures: dict[str, list[Held]] = defaultdict(list)  # the cells of each name
        self._cells: dict[int, Place] = {}
        self._versions: list[tuple[Version, str]] = []
        self.classes: set[int] = set()  # by id
        self._methods: dict[int, list[types.FunctionType]] = defaultdict(list)  # by their code's id
        self._entered: dict[int, types.CodeType] = {}
        self._reached: dict[int, types.CodeType] = {}

    # Code

    def enter(self, code: types.CodeType) -> bool:
        """`code` is about to run. Returns whether it is of a function that is guarded."""
        self._entered[id(code)] = code
        for method in self._methods.pop(id(code), ()):
            self._watch.visit(self._watch.fixed(method, method.__qualname__))
        return id(code) in self._reached

    def run_line(self, line: Line, frame: types.FrameType) -> None:
        if line.unknown:
            raise Unreplayable(f"it {line.unknown}")
        self._script.line = known.own_line()
        for name, use in line.variables.items():
            own = self._variables_of(frame.f_globals)
            self.follow(own, name, use)
            if name not in own.before:
                self.follow(self._variables_of(frame.f_builtins), name, use)
        self._use_cells(line.cells)
        for name in line.imports:
            name = importlib.util.resolve_name(name, frame.f_globals.get("__package__"))
            for each in dict.fromkeys((name, name.partition(".")[0])):
                self.follow(self._variables_of(sys.modules), each, Use.READ)
        self.learn(line.attributes)

    def run_layer(self, code: types.CodeType, variables: dict[str, Any]) -> None:
        """A layer of `nn` computes no names but those of its members, and those that it prints."""
        own, names = self._variables_of(variables), set(code.co_names)
        for name in filter(own.before.__contains__, code.co_names):
            self._follow_for_layer(own, name)
        is_module = variables["__name__"].startswith("aakaar.nn")
        if "_shown" in names or (not is_module and names & {"getattr", "vars"}):
            self.reflect()
        if "warn" in names:
            self.require_result(_warning_filters, "the warning filters")
        if names & {"getattr", "hasattr", "vars"}:
            names |= {constant for constant in code.co_consts if type(constant) is str}
        self.learn(dict.fromkeys(sorted(names), Use.READ), Trust.LAYER)

    def require_result(self, function: Callable[..., object], path: str, *operands: Any) -> None:
        script = self._script
        found = script.call(function, *map(script.constant, operands))
        script.require(f"{found} == {script.constant(function(*operands))}", path)

    # Attributes

    def learn(self, uses: Mapping[str, Use], user: Trust = Trust.NONE) -> None:
        names = self._attributes[user]
        for name, use in uses.items():
            if not use & ~names.get(name, Use.NONE):
                continue
            names[name] = use | names.get(name, Use.NONE)
            if user is Trust.NONE and name in known.UNKNOWN_NAMES:
                raise Unreplayable(f"it uses {name}")
            if user is Trust.NONE and name in known.REFLECTIVE_NAMES and use != Use.EVIDENT:
                self.reflect()
            for namespace in self._holders[name][:]:
                self._follow_attribute(namespace, name)

    def read_all_cells(self) -> None:
        """As `locals()` does, and `vars()`."""
        self._reads_all_cells = True
        self._use_cells(dict.fromkeys(self._closures, Use.READ))

    def reflect(self) -> None:
        """The call may use any attribute of whatever it gets hold of."""
        if not self._reflects:
            self._reflects = self.probes = True
            for namespace in self.namespaces[:]:
                self._follow_attributes(namespace)

    def add(self, namespace: Namespace) -> None:
        self.namespaces.append(namespace)
        for name in namespace.before:
            self._holders[name].append(namespace)
        self._follow_attributes(namespace)

    def hand_over(self, namespace: Namespace) -> None:
        """The call holds the object itself, and does not only go through it to an attribute."""
        if not namespace.is_held:
            namespace.is_held = True
            self._follow_attributes(namespace)

    def _is_open(self, namespace: Namespace) -> bool:
        return namespace.is_held and (self._reflects or namespace.is_read_whole)

    def _follow_attributes(self, namespace: Namespace) -> None:
        names = self._attributes[Trust.NONE].keys() | self._attributes[Trust.LAYER].keys()
        is_open = self._is_open(namespace)
        for name in [x for x in namespace.before if is_open or x in names]:
            self._follow_attribute(namespace, name)

    def _follow_attribute(self, namespace: Namespace, name: str) -> None:
        use = self._attributes[Trust.NONE].get(name, Use.NONE)
        if self._is_open(namespace) and namespace.shows(name):
            use = Use.READ
        by_layers = self._attributes[Trust.LAYER].get(name) if namespace.has_layer_code else None
        if by_layers and namespace.is_module and not namespace.shows(name):
            self._follow_for_layer(namespace, name)
        elif by_layers:
            use |= Use.QUALIFIED if namespace.is_module else by_layers
        is_lazy_import = name == "__getattr__" and known.package_of(namespace.before) == "aakaar"
        if use and not is_lazy_import:
            self.follow(namespace, name, use)

    def follow(
        self, namespace: Namespace, name: str, use: Use, traces_floats: bool = False
    ) -> None:
        if name not in namespace.before:
            namespace.absent.add(name)
        elif namespace.access is not FIXED:
            self._watch.use(namespace.place(name), use, traces_floats)
        elif use != Use.CALLED or _functions_in(namespace.before[name]) is None:
            self._watch.use(namespace.place(name), use)

    def _follow_for_layer(self, namespace: Namespace, name: str) -> None:
        """Other layers, and what the program has put in their place. The rest is plumbing."""
        value = namespace.before[name]
        is_named = isinstance(value, type | types.FunctionType)
        module = value.__name__ if isinstance(value, types.ModuleType) else None
        module = module or defining_module(value if is_named else type(value))
        is_library = module in sys.modules and known.is_library(vars(sys.modules[module]))
        if known.trust_in(module) is Trust.LAYER or not is_library or module == "unittest.mock":
            self.follow(namespace, name, Use.QUALIFIED)

    # Functions, classes and modules

    def _variables_of(self, variables: dict[str, Any], path: str = "") -> Namespace:
        if id(variables) not in self._variables:
            holder, before = self._watch.fixed(variables, path), dict(variables)
            self._variables[id(variables)] = Namespace(holder, ITEM, before, is_module=True)
        return self._variables[id(variables)]

    def add_module(self, module: types.ModuleType) -> Namespace:
        namespace = self._variables_of(vars(module), module.__name__)
        namespace.has_layer_code = known.trust_in(module.__name__) is Trust.LAYER
        self.add(namespace)
        return namespace

    def add_function(self, held: Held) -> None:
        function, register, _ = held
        is_traced = known.trust_in(function.__globals__.get("__name__")) is Trust.NONE
        self._reach(function.__code__)
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for n, (name, cell) in enumerate(cells):
            holder = Held(cell, f"{register}.__closure__[{n}]", name)
            before = CELL.get(cell, "cell_contents")
            self._cells.setdefault(id(cell), Place(holder, CELL, "cell_contents", before, name))
            self._closures[name].append(holder)
            is_named = is_traced and not self._reads_all_cells
            self._use_cell(holder, self._cell_uses[name] if is_named else Use.READ)

    def _reach(self, code: types.CodeType) -> None:
        self._reached[id(code)] = code
        for inner in code.co_consts:  # the functions that it makes share its cells
            if isinstance(inner, types.CodeType):
                self._reach(inner)

    def _use_cells(self, uses: Mapping[str, Use]) -> None:
        for name, use in uses.items():
            self._cell_uses[name] |= use
            for cell in self._closures[name][:]:
                self._use_cell(cell, self._cell_uses[name])

    def _use_cell(self, cell: Held, use: Use) -> None:
        if use:
            place, holder = self._cells[id(cell.value)], self._watch.part(*cell)
            if self._watch.meet(holder):
                place.holder = holder
            self._watch.use(place, use)

    def add_class(self, kind: type) -> None:
        if id(kind) in self.classes or known.is_immutable(kind):
            return
        version, script, path = Version(kind), self._script, f"the class {kind.__name__}"
        tag, own = script.constant(version.tag), script.constant(version)
        script.require(f"{tag}.value == {own}.number or {own}.is_unchanged()", path)
        self._versions.append((version, path))
        bases = [x for x in kind.__mro__ if id(x) not in self.classes and not known.is_native(x)]
        self.classes.update(map(id, bases))
        has_layer_code = known.has_layer_code(kind)
        for base in bases:
            self._add_members(base, has_layer_code)
        self.add_class(type(kind))

    def _add_members(self, kind: type, has_layer_code: bool) -> None:
        """Python and our own code call methods that no line names: each is guarded if it runs."""
        is_ours, members = known.trust_of(kind) is not Trust.NONE, {}
        for name, member in vars(kind).items():
            if is_ours and type(member) is types.FunctionType and _is_trusted(member):
                continue
            functions = _functions_in(member)
            for function in functions or ():
                if not (is_ours and _is_trusted(function)):
                    self._add_method(function)
            if name not in _BOOKKEEPING and not (is_ours and functions):
                members[name] = member
        holder = self._watch.fixed(kind, kind.__name__)
        self.add(namespace := Namespace(holder, FIXED, members, has_layer_code, is_held=True))
        for name, member in members.items():
            is_special = name.startswith("__") and (callable(member) or hasattr(member, "__get__"))
            if is_special:
                self.follow(namespace, name, Use.CALLED)

    def _add_method(self, function: types.FunctionType) -> None:
        self._methods[id(function.__code__)].append(function)
        if id(function.__code__) in self._entered:
            self.enter(function.__code__)

    # The end of the call

    def finish(self) -> None:
        """Follow what the call has set or deleted, and guard against names that may appear."""
        for version, path in self._versions:
            if version.tag.value != version.number and not version.is_unchanged():
                raise Unreplayable(f"it changes {path}")
        for namespace in self.namespaces:  # which may grow meanwhile
            if namespace.access is ITEM:
                self._finish(namespace, self._missing_attributes(namespace))
        for namespace in self._variables.values():
            self._finish(namespace, namespace.absent)

    def pin_new_variables(self, seen: set[int]) -> None:
        """These have no place until `finish`, which a recording that stops does not reach."""
        for namespace in (*self.namespaces, *self._variables.values()):
            now = namespace.holder.value if namespace.access is ITEM else {}
            for name in now.keys() - namespace.before.keys():
                ITEM.put(now, name, without_traced(ITEM.get(now, name), seen))

    def _missing_attributes(self, namespace: Namespace) -> set[str]:
        """An instance's could come to hide its class's. A module's matter only to a probe."""
        now, names = namespace.holder.value, set(self._attributes[Trust.NONE])
        if namespace.has_layer_code:
            names |= self._attributes[Trust.LAYER].keys()
        is_probed = self.probes or "__getattr__" in now
        return names if is_probed or not namespace.is_module else names & now.keys()

    def _finish(self, namespace: Namespace, names: set[str]) -> None:
        (now, register, path), script = namespace.holder, self._script
        is_whole = self._is_open(namespace)
        for name in [*now, *namespace.before] if is_whole or not namespace.is_module else names:
            before = namespace.before.get(name, ABSENT)
            if now.get(name, ABSENT) is not before and not namespace.place(name).use:
                self._watch.use(namespace.place(name), Use.READ)
        present, path = list(namespace.before), f"the attributes of {path}" if path else "a global"
        if not present:
            script.require(f"not {register}", path)
        elif is_whole:
            script.require(f"[*{register}] == {script.constant(present)}", path)
        elif absent := frozenset(names.difference(namespace.before)):
            condition = f"{register}.keys().isdisjoint({script.constant(absent)})"
            if len(present) <= len(absent):  # each form goes through its argument
                condition = f"{script.constant(absent)}.isdisjoint({register})"
            script.require(condition, path)
