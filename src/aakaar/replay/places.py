"""The parts of Python's objects: how to take each kind apart, and how to put one together."""

from __future__ import annotations

import array
import contextvars
import copy
import ctypes
import enum
import functools
import gc
import io
import operator
import queue
import random
import sys
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from aakaar.frontend.devices import device
from aakaar.frontend.handle import Tensor
from aakaar.frontend.live import Live, bare
from aakaar.frontend.sizes import ElementCount, Size
from aakaar.ir.dtypes import DType
from aakaar.replay.script import Held
from aakaar.replay.uses import Author, Use, author_of, author_of_class, is_built_in


class _Absent(enum.Enum):
    ABSENT = enum.auto()


ABSENT = _Absent.ABSENT

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...), device, Size}
_ATOM_BASES = (enum.Enum, np.number, np.bool_, np.str_, np.dtype, DType, ElementCount)
_MAPPINGS = (OrderedDict, dict, types.MappingProxyType)
_DICT_VIEWS = tuple(type(getattr({}, view)()) for view in ("keys", "values", "items"))
_COLLECTIONS: tuple[type, ...] = (*_MAPPINGS, list, tuple, deque, set, frozenset, *_DICT_VIEWS)
_TRANSPARENT = (types.MethodType, slice, functools.partial, defaultdict)
_C_DATA = ctypes.Array.__mro__[1]  # what every value of ctypes is
_BUFFERS = (np.ndarray, bytearray, array.array, memoryview, _C_DATA)
UNPREDICTABLE_MODULES = {"random", "secrets", "time", "datetime", "uuid", "numpy.random"}

# What objects that are written in C hold, under names that their callers do not use.
HIDDEN_PARTS: dict[type, tuple[str, ...]] = {
    types.FunctionType: ("__defaults__", "__kwdefaults__"),
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    defaultdict: ("default_factory",),
    deque: ("maxlen",),
    slice: ("start", "stop", "step"),
    BaseException: ("args",),
}


def _cached(function: Any) -> tuple[Any, ...]:
    """All that an `lru_cache` holds, and its count of misses, so that a miss is never replayed."""
    info, held = function.cache_info(), gc.get_referents(function)
    if info.maxsize is None:
        [table] = (x for x in held if type(x) is dict and x is not vars(function))
        return info.misses, *contents(dict, table)
    return info.misses, *(x for x in held if isinstance(x, tuple | Tensor) or is_atom(x))


REFERENTS: dict[type, Callable[[Any], Any]] = {
    type(functools.cache(len)): _cached,
    weakref.ref: operator.call,
    contextvars.ContextVar: operator.methodcaller("get", ABSENT),
}


def is_atom(value: Any) -> bool:
    """Whether it cannot change, and holds nothing that can."""
    kind = type(value)
    if kind is tuple:
        return all(map(is_atom, value))
    return kind in _ATOMS or issubclass(kind, _ATOM_BASES)


def is_buffer(value: Any) -> bool:
    return isinstance(value, _BUFFERS)


def fingerprint(buffer: Any) -> tuple[Any, ...]:
    values, mask = np.asarray(buffer), getattr(buffer, "mask", np.False_)
    return type(buffer), values.dtype, values.shape, values.tobytes(), mask.tobytes()


def _generators() -> tuple[type, ...]:
    """NumPy's are slow to import, and a program that has one has imported them."""
    theirs = sys.modules.get("numpy.random")
    return (random.Random, theirs.Generator, theirs.RandomState) if theirs else (random.Random,)


def is_unpredictable(value: Any) -> bool:
    """Whether using it changes state that cannot be seen. Files are for logging."""
    if isinstance(value, (*_generators(), queue.SimpleQueue)):
        return True
    is_opaque = author_of_class(type(value)) is Author.LIBRARY and not collection_of(value)
    return is_opaque and isinstance(value, Iterator) and not isinstance(value, io.IOBase)


def collection_of(value: Any) -> type | None:
    """The built-in collection that its class is or extends."""
    return next((base for base in _COLLECTIONS if issubclass(type(value), base)), None)


def is_mapping(base: type) -> bool:
    return base in _MAPPINGS


def contents(base: Any, collection: Any) -> tuple[Any, ...]:
    """The items, whatever a subclass overrides. A mapping's are its keys and then its values."""
    if base in _MAPPINGS:
        return (*base.keys(collection), *base.values(collection))
    return tuple(base.__iter__(collection))


def refill(base: Any, collection: Any, items: list[Any]) -> Any:
    """Give a mutable collection the contents `items`."""
    base.clear(collection)
    if base in _MAPPINGS:
        half = len(items) // 2
        for key, value in zip(items[:half], items[half:], strict=True):
            base.__setitem__(collection, key, value)
    else:
        (base.update if base is set else base.extend)(collection, items)
    return collection


def are_identical(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def slots_of(kind: type) -> list[str]:
    """The attributes that live outside `__dict__`, but for a tensor's own."""
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base) and base not in Tensor.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


def is_plain(kind: type) -> bool:
    """Whether an instance is no more than its attributes and items."""
    return all(
        base in (object, types.SimpleNamespace, *_COLLECTIONS) or not is_built_in(base)
        for base in kind.__mro__
    )


def is_opaque(value: Any) -> bool:
    """Whether there may be more to it than can be seen, so that only the same one will do."""
    kind = type(value)
    if kind is types.FunctionType:
        return not value.__closure__ and author_of(value.__globals__) is not Author.USER
    if kind in _TRANSPARENT or is_buffer(value):
        return False
    is_core = author_of_class(kind) is Author.CORE and not isinstance(value, Tensor)
    return kind is object or is_core or not is_plain(kind)


def log_type(value: Any, use: Use) -> type | None:
    """The type of a log: a collection that is only added to, and so cannot affect the call."""
    base = collection_of(value)
    if base in (list, deque) and use == Use.APPENDED and type(value) is base:
        return base if getattr(value, "maxlen", None) is None else None
    if (
        base in (list, dict)
        and use == Use.BUMPED
        and author_of_class(type(value)) is not Author.USER
    ):
        return base if is_atom(tuple(map(bare, contents(base, value)))) else None
    return None


def emptied(base: type | None, model: Any) -> Any:
    """An object of the same class with nothing in it. Only a built-in one is copied."""
    kind: Any = type(model)
    if is_plain(kind) and base is not deque:
        maker: Any = base or (types.SimpleNamespace if kind is types.SimpleNamespace else object)
        return maker.__new__(kind)
    return refill(base, copy.copy(model), [])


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


@dataclass
class Namespace:
    """An object's attributes or a module's globals, as they were when it was found."""

    holder: Held
    access: Access
    before: dict[str, Any]
    has_library_code: bool = False
    is_instance: bool = False
    is_bare_tensor: bool = False  # so an attribute that it gains matters only to code that probes
    places: dict[str, Place] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)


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
    base: Any = type if isinstance(holder, type) else object
    if value is ABSENT:
        base.__delattr__(holder, name)
    else:
        base.__setattr__(holder, name, value)


ITEM = Access("{0}[{1}]", lambda namespace, name: dict.get(namespace, name, ABSENT), _put_item)
SLOT = Access("", _get_attribute, _put_attribute)
CELL = SLOT._replace(text="{0}.cell_contents")
OF_CLASS = Access(
    "{0}.__dict__[{1}]", lambda kind, name: vars(kind).get(name, ABSENT), _put_attribute
)


def without_live(value: Any, seen: set[int]) -> Any:
    """`value` with bare numbers for live ones. What is mutable and not `seen` changes in place."""
    if type(value) is Live:
        return value.value
    if is_atom(value) or id(value) in seen or isinstance(value, Tensor | type | types.ModuleType):
        return value
    if (base := collection_of(value)) is not tuple:
        seen.add(id(value))
    if base in (tuple, list, deque, dict, OrderedDict):
        items = contents(base, value)
        cleaned = [without_live(item, seen) for item in items]
        if not are_identical(items, cleaned):
            is_tuple = base is tuple
            value = (
                tuple.__new__(type(value), cleaned) if is_tuple else refill(base, value, cleaned)
            )
    if is_plain(type(value)) and author_of_class(type(value)) is not Author.CORE:
        without_live(getattr(value, "__dict__", None), seen)
        for name in slots_of(type(value)):
            if (cleaned := without_live(old := SLOT.get(value, name), seen)) is not old:
                SLOT.put(value, name, cleaned)
    return value
