"""What `jit` knows to be safe. A call that goes beyond these lists is not replayed.

Python code needs no entry, since its lines are traced. So the lists hold only what cannot be seen
into, or is too much work to: C, and aakaar's own code.
"""

from __future__ import annotations

import array
import collections
import functools
import itertools
import math
import operator
import os
import pathlib
import re
import sys
import types
import typing
import weakref
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import numpy as np

from aakaar.frontend.core.devices import device
from aakaar.frontend.core.sizes import ElementCount, Size
from aakaar.frontend.namespaces import defining_module
from aakaar.ir.dtypes import DType


class Trust(Enum):
    CORE = auto()  # it uses only what it is given, and tells the hooks of any other state
    LAYER = auto()  # it also uses the attributes that it names, of objects of its own classes
    NONE = auto()  # each line is traced


def _modules(package: str, names: str) -> tuple[str, ...]:
    return tuple(f"{package}.{name}." for name in names.split())


_CORE = (
    *_modules("aakaar", "frontend func autograd ir replay cuda accelerator"),
    *_modules("aakaar.language", "launch registry"),
    *_modules("aakaar.engine", "pending cells budget execution interrupts trace"),
    *_modules("aakaar.runtime", "signals"),
    *_modules("numpy", "linalg fft lib._nanfunctions_impl lib._index_tricks_impl"),
    "typing.",
    *_modules("numpy._core", "fromnumeric numeric numerictypes _methods _dtype multiarray"),
    *_modules("numpy._core", "function_base shape_base getlimits einsumfunc"),
    *_modules("numpy.lib", "_function_base_impl _twodim_base_impl _shape_base_impl"),
    *_modules("numpy.lib", "_arraypad_impl _arraysetops_impl _stride_tricks_impl _type_check_impl"),
)
_LAYERS = _modules("aakaar", "nn optim distributions")
_STANDARD_FOLDER = os.path.dirname(os.__file__)


def trust_in(module: object) -> Trust:
    """For the code of the module that has this name."""
    name = f"{module}."
    if name.startswith(_CORE):
        return Trust.CORE
    return Trust.LAYER if name.startswith(_LAYERS) else Trust.NONE


def trust_of(value: Any) -> Trust:
    """For a class or a function, by the module that defines it."""
    return trust_in(defining_module(value))


def has_layer_code(kind: type) -> bool:
    return any(trust_of(base) is Trust.LAYER for base in kind.__mro__)


def package_of(variables: Mapping[str, Any]) -> str:
    return str(variables.get("__name__")).partition(".")[0]


def is_library(variables: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a module of aakaar, NumPy or the standard library."""
    package, file = package_of(variables), variables.get("__file__") or _STANDARD_FOLDER
    is_standard = package in sys.stdlib_module_names and file.startswith(_STANDARD_FOLDER)
    return is_standard or package in ("aakaar", "numpy") or package.startswith("namedtuple_")


def own_line() -> str:
    """The innermost line that is running now in the program itself, and not in a library."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_library(frame.f_globals):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


# Values

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)}
_ATOMS |= {re.Pattern, type(sys.float_info), type(sys.version_info), type(sys.flags)}
_ATOMS |= {device, Size, DType, ElementCount, pathlib.PosixPath, pathlib.WindowsPath}
_ATOMS |= {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}

MAPPINGS = (collections.OrderedDict, dict, types.MappingProxyType)
COLLECTIONS: tuple[type, ...] = (*MAPPINGS, list, tuple, collections.deque, set, frozenset)
COLLECTIONS += tuple(type(getattr({}, view)()) for view in ("keys", "values", "items"))
BUFFERS = (np.ndarray, bytearray, array.array)
SCALAR_BASES = (int, float, complex, str, bytes)  # an instance of a subclass is known by identity

# All that these hold, which their users reach without naming it.
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    collections.defaultdict: ("default_factory",),
    collections.deque: ("maxlen",),
    slice: ("start", "stop", "step"),
}
# What these hold that matters only to code that names it.
NAMED_PARTS: dict[type, tuple[str, ...]] = {
    np.ndarray: ("base",),
    types.FunctionType: ("__name__", "__qualname__", "__module__", "__doc__"),
}
RECORDS = {object, types.SimpleNamespace, typing.Generic}
_TRANSPARENT = {*RECORDS, *COLLECTIONS, *SCALAR_BASES, *PARTS, types.FunctionType, weakref.ref}


def is_atom(value: Any) -> bool:
    """Whether it cannot change, and holds nothing that can."""
    kind = type(value)
    if kind is tuple:
        return all(map(is_atom, value))
    return kind in _ATOMS or issubclass(kind, np.dtype)


def is_transparent(kind: type) -> bool:
    """Whether all the state of an instance can be seen."""
    return kind in BUFFERS or all(x in _TRANSPARENT or not is_native(x) for x in kind.__mro__)


# Code that is written in C

_IMMUTABLE_TYPE = 1 << 8  # CPython's flag for a class whose attributes cannot be set
_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_DESCRIPTORS = (*_METHODS, types.ClassMethodDescriptorType, types.GetSetDescriptorType)
_FIELDS = (types.MemberDescriptorType, type(vars(collections.namedtuple("Pair", "x"))["x"]))
_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)

_PURE_MODULES = {"math", "cmath", "_operator", "_functools", "_bisect", "_heapq", "_collections"}
_PURE_FUNCTIONS = {
    *(abs, all, any, ascii, bin, callable, chr, divmod, format, hex, isinstance, issubclass, iter),
    *(len, locals, max, min, next, oct, ord, pow, repr, round, sorted, sum),
    *(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.arange, np.zeros, np.empty),
    *(np.frombuffer, np.fromiter, np.promote_types),
}
_PURE_CLASSES = {
    *_TRANSPARENT - {weakref.ref},
    *_ATOMS,
    *BUFFERS,
    *(enumerate, filter, map, reversed, zip, super, type, types.GenericAlias, types.ModuleType),
    *(kind for kind in vars(itertools).values() if isinstance(kind, type)),
    *(operator.itemgetter, np.dtype),
}
_ARRAY_FUNCTION = type(np.sum)

# These can tell a traced size from an int, or would refuse it.
TELL_INTS = (type, pow, collections.deque, itertools.permutations, math.ldexp)
# So can these modules, which make or run graphs, and the interpreter, of what these methods return.
_TAKING_INTS = (
    *_modules("aakaar", "engine.functions ir.function ir.graph language"),
    *_modules("aakaar.frontend", "transforms.apply_rule"),
)
_CONVERSIONS = ("__index__", "__int__", "__float__", "__complex__", "__hash__")


def takes_only_ints(code: types.CodeType, module: object) -> bool:
    is_conversion = code.co_name in _CONVERSIONS and trust_in(module) is Trust.NONE
    return is_conversion or f"{module}.".startswith(_TAKING_INTS)


# These read or write attributes by names that the code need not spell out.
REFLECTIVE: set[Any] = {getattr, hasattr, setattr, delattr, vars, dir}
REFLECTIVE |= {operator.attrgetter, operator.methodcaller}
REFLECTIVE_NAMES = {"format", "format_map", "__dict__", "__getattribute__", "__setattr__"}
REFLECTIVE_NAMES |= {"__delattr__", "__dir__", "__getstate__", "__reduce__", "__reduce_ex__"}

# These attributes of the types above lead to frames, code, other classes, files and addresses.
_INTROSPECTIVE = (type, types.FunctionType, types.GeneratorType, types.CoroutineType, BaseException)
UNKNOWN_NAMES = {name for kind in _INTROSPECTIVE for name in vars(kind)} - {
    *dir(object),
    *NAMED_PARTS[types.FunctionType],
    *("__call__", "__get__", "__dict__", "__iter__", "__next__", "__or__", "__ror__", "__mro__"),
    *("__bases__", "__setstate__", "mro", "send", "throw", "close", "args", "with_traceback"),
}
UNKNOWN_NAMES |= {"tofile", "fromfile", "dump", "ctypes", "__array_interface__", "grad_fn"}

_natives: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def is_immutable(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def is_native(kind: type) -> bool:
    """Whether the class itself, and not only a base, is written in C."""
    if is_immutable(kind):
        return True
    if kind not in _natives:
        _natives[kind] = any(
            member.__self__ is kind if type(member) in _BOUND else member.__objclass__ is kind
            for name, member in vars(kind).items()
            if type(member) in _DESCRIPTORS + _BOUND and name not in ("__dict__", "__weakref__")
        )
    return _natives[kind]


def is_pure_class(kind: type) -> bool:
    """For a class in C: whether making an instance, and its methods, touch nothing else."""
    is_error = issubclass(kind, BaseException) and kind.__module__ == "builtins"
    return is_error or kind in _PURE_CLASSES or kind in REFLECTIVE or issubclass(kind, np.generic)


def is_pure_function(value: Any) -> bool:
    """Whether it is a function or a descriptor in C that touches only what it is given."""
    kind = type(value)
    if kind is _ARRAY_FUNCTION:
        inner = value.__wrapped__
        variables = getattr(inner, "__globals__", None)
        return variables is None or trust_in(variables["__name__"]) is Trust.CORE
    if kind is types.BuiltinFunctionType and not is_bound(value):
        return value in _PURE_FUNCTIONS or value in REFLECTIVE or value.__module__ in _PURE_MODULES
    if kind is np.ufunc:  # but not one that `frompyfunc` made
        return getattr(np, value.__name__, None) is value
    return is_pure_class(value.__objclass__) if kind in _DESCRIPTORS else kind in _FIELDS


def is_bound(value: Any) -> bool:
    """Whether it is a method in C, which is as well known as the object that it belongs to."""
    return type(value) in _BOUND and not isinstance(value.__self__, types.ModuleType | None)


def attribute_name(value: Any) -> str | None:
    """The name under which code would otherwise have had to load this method."""
    return value.__name__ if type(value) in _DESCRIPTORS or is_bound(value) else None
