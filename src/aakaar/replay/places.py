"""The parts of Python's objects: how to take each kind apart, and how to put one together."""

from __future__ import annotations

import ctypes
import enum
import operator
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from aakaar.frontend.core.traced_scalar import TracedScalar, any_traced, pinned
from aakaar.frontend.tensor_class import Tensor
from aakaar.replay import known
from aakaar.replay.bytecode import Use
from aakaar.replay.known import COLLECTIONS, MAPPINGS, Trust
from aakaar.replay.script import Held


class _Absent(enum.Enum):
    ABSENT = enum.auto()


ABSENT = _Absent.ABSENT


class Fingerprint(NamedTuple):
    """All that there is to an array."""

    layout: tuple[Any, ...]
    data: bytes

    @classmethod
    def of(cls, buffer: Any) -> Fingerprint:
        values = np.asarray(buffer)
        layout = values.dtype, values.shape, values.strides, values.flags.writeable
        return cls(layout, values.tobytes())

    def matches(self, buffer: Any) -> bool:
        """This copies nothing that is dense, and stops at the first byte that differs."""
        values = np.asarray(buffer)
        flags = values.flags
        if (values.dtype, values.shape, values.strides, flags.writeable) != self.layout:
            return False
        is_dense = flags.c_contiguous and values.dtype.kind not in "mM"  # dates are no buffers
        return self.data.startswith(values.data if is_dense else values.tobytes())


def collection_of(value: Any) -> type | None:
    """The built-in collection that its class is or extends."""
    return next((base for base in COLLECTIONS if issubclass(type(value), base)), None)


def contents(base: Any, collection: Any) -> tuple[Any, ...]:
    """The items, whatever a subclass overrides. A mapping's are its keys and then its values."""
    if base in MAPPINGS:
        return (*base.keys(collection), *base.values(collection))
    return tuple(base.__iter__(collection))


def refill(base: Any, collection: Any, items: list[Any]) -> Any:
    """Give a mutable collection the contents `items`."""
    base.clear(collection)
    if base in MAPPINGS:
        half = len(items) // 2
        for key, value in zip(items[:half], items[half:], strict=True):
            base.__setitem__(collection, key, value)
    else:
        (base.update if base is set else base.extend)(collection, items)
    return collection


def filler(base: Any, before: Any, items: Any) -> Callable[[Any, Any, list[Any]], Any]:
    """What changes a collection's contents from `before` to `items`."""
    keys = len(items) // 2 if base in MAPPINGS else 0
    has_same_keys = len(before) == len(items) and are_identical(before[:keys], items[:keys])
    return replace_values if has_same_keys and base is not set else refill


def replace_values(base: Any, collection: Any, items: list[Any]) -> None:
    """As `refill`, for the same keys or length, and safe while the collection is iterated over."""
    half = len(items) // 2
    pairs = zip(items[:half], items[half:], strict=True) if base in MAPPINGS else enumerate(items)
    for key, value in pairs:
        base.__setitem__(collection, key, value)


def are_identical(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def slots_of(kind: type) -> list[str]:
    """The attributes that lie outside `__dict__`, but for a tensor's own."""
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base) and base not in Tensor.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def is_record(kind: type) -> bool:
    """Whether an instance is no more than its attributes and items, and is the program's own."""
    natives = {base for base in kind.__mro__ if known.is_native(base)}
    is_plain = natives <= {*known.RECORDS, *COLLECTIONS, defaultdict} and kind is not object
    is_singleton = issubclass(kind, enum.Enum)
    return is_plain and not is_singleton and known.trust_of(kind) is not Trust.CORE


def emptied(kind: Any, base: Any, *parts: Any) -> Any:
    """A record with nothing in it. `parts` has a deque's bound or a defaultdict's factory."""
    maker = base or (types.SimpleNamespace if issubclass(kind, types.SimpleNamespace) else object)
    made = maker.__new__(kind)
    if base is deque:
        deque.__init__(made, (), *parts)
    elif parts:
        defaultdict.__init__(made, *parts)
    return made


class Access(NamedTuple):
    """One way for an object to hold a value. `get` gives ABSENT if it holds none."""

    text: str  # `get` written out, which is quicker, for a value that is there
    get: Callable[[Any, Any], Any]
    put: Callable[[Any, Any, Any], None]


@dataclass
class Place:
    """A variable or an attribute."""

    holder: Held
    access: Access
    name: str
    before: Any
    path: str
    use: Use = Use.NONE
    is_guarded: bool = False
    counter: str | None = None  # its register, if all that the call does with it is count

    @property
    def now(self) -> Any:
        return self.access.get(self.holder.value, self.name)

    def put(self, value: Any) -> None:
        self.access.put(self.holder.value, self.name, value)

    @property
    def variable(self) -> str:
        """The name by which code loads it."""
        return self.path if self.access is CELL else self.name


@dataclass(eq=False)
class Namespace:
    """An object's attributes or a module's globals, as they were when it was found."""

    holder: Held
    access: Access
    before: dict[str, Any]
    has_layer_code: bool = False
    is_module: bool = False
    is_held: bool = False  # by the call, which may so pass it to a function
    is_read_whole: bool = False  # as a SimpleNamespace is by `==` and `repr`
    places: dict[str, Place] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)

    def place(self, name: str) -> Place:
        if name not in self.places:
            before, path = self.before.get(name, ABSENT), f"{self.holder.path}.{name}".lstrip(".")
            self.places[name] = Place(self.holder, self.access, name, before, path)
        return self.places[name]

    def shows(self, name: str) -> bool:
        """Whether code that computes names is taken to use this one."""
        if self.is_module and known.package_of(self.before) == "aakaar":
            return name in self.before.get("__all__", ())
        return not (self.is_module or self.access is FIXED) or not name.startswith("__")


@dataclass
class Collection:
    held: Held
    base: type
    before: tuple[Any, ...]


def _put_item(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _get_attribute(holder: Any, name: str) -> Any:
    try:
        return object.__getattribute__(holder, name)
    except (AttributeError, ValueError):  # the second is an empty cell's
        return ABSENT


def _put_attribute(holder: Any, name: str, value: Any) -> None:
    if value is ABSENT:
        object.__delattr__(holder, name)
    else:
        object.__setattr__(holder, name, value)


ITEM = Access("{0}[{1}]", lambda namespace, name: dict.get(namespace, name, ABSENT), _put_item)
SLOT = Access("", _get_attribute, _put_attribute)
CELL = SLOT._replace(text="{0}.cell_contents")
# A member of a class, which the class's version guards.
FIXED = Access("", lambda kind, name: vars(kind).get(name, ABSENT), _put_attribute)


def without_traced(value: Any, seen: set[int]) -> Any:
    """`value` with traced scalars pinned. What is mutable and not `seen` changes in place."""
    kind = type(value)
    if kind is TracedScalar:
        return pinned(value)
    if (known.is_atom(value) and not any_traced(value)) or id(value) in seen:
        return value
    if kind is slice and any_traced(bounds := (value.start, value.stop, value.step)):
        return slice(*without_traced(bounds, seen))
    if (base := collection_of(value)) is not tuple:
        seen.add(id(value))
    if base in (tuple, list, deque, dict, OrderedDict, set):
        items = contents(base, value)
        cleaned = [without_traced(item, seen) for item in items]
        if base is tuple and not are_identical(items, cleaned):
            value = tuple.__new__(kind, cleaned)
        elif not are_identical(items, cleaned):
            filler(base, items, cleaned)(base, value, cleaned)
    for holder, name in _attributes_of(value):
        if (cleaned := without_traced(old := SLOT.get(holder, name), seen)) is not old:
            SLOT.put(holder, name, cleaned)
    return value


def _attributes_of(value: Any) -> list[tuple[Any, str]]:
    """Those in which a call may have put a number, each with its holder."""
    kind = type(value)
    if kind is types.FunctionType:
        cells = [(cell, "cell_contents") for cell in value.__closure__ or ()]
        return [(value, "__defaults__"), (value, "__kwdefaults__"), *cells]
    if issubclass(kind, BaseException):
        return [(value, "args"), (value, "__dict__")]
    if issubclass(kind, Tensor) or (kind not in COLLECTIONS and is_record(kind)):
        return [(value, name) for name in ("__dict__", *slots_of(kind))]
    return []


def pin_variables(frame: types.FrameType | None, last: types.FrameType, seen: set[int]) -> None:
    """Take the traced scalars out of the running frames, from this one up to `last`."""
    while frame is not None and frame is not last:
        variables = frame.f_locals
        is_recorder = frame.f_globals.get("__package__") == __package__
        for name, value in list(variables.items()):
            cleaned = pinned(value) if is_recorder else without_traced(value, seen)
            if cleaned is not value:
                variables[name] = cleaned
        if sys.version_info < (3, 13):  # where `f_locals` is a copy
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        frame = frame.f_back
