"""Which classes a checkpoint keeps, and how one is found again without running anything.

An object is stored as the contents of the built-in class that it derives from, and its attributes.
It is made again by that class's own methods, so none of the subclass's is called.
"""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, UserList, defaultdict, deque
from collections.abc import Mapping
from types import MappingProxyType, MemberDescriptorType
from typing import Any

import numpy as np

from aakaar.frontend.tensor_class import Extremes, Tensor

# The class that each kind of entry stands for. A subclass takes the kind of its nearest base.
KINDS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": deque,
    "dict": dict,
    "OrderedDict": OrderedDict,
    "defaultdict": defaultdict,
    "mappingproxy": MappingProxyType,
    "int": int,
    "float": float,
    "str": str,
    "tensor": Tensor,
    "extremes": Extremes,
    "object": object,  # a container that is written in Python, and is only its attributes
}
_KIND_OF = {base: kind for kind, base in KINDS.items()}

# A defaultdict calls its factory, so a file can name only these.
FACTORIES: dict[str, Any] = {
    factory.__name__: factory
    for factory in (bool, int, float, str, list, tuple, set, dict, deque, OrderedDict, Counter)
}
# Those whose `item()` loses nothing.
NUMPY_SCALARS = {np.dtype(code).type.__name__: np.dtype(code).type for code in "?bBhHiIlLqQefdU"}


def kind_of(cls: type) -> str:
    return next(_KIND_OF[base] for base in cls.__mro__ if base in _KIND_OF)


def can_be_kept(cls: type) -> bool:
    """Whether contents and attributes are all that an object has, and dropping one does nothing."""
    if cls in _KIND_OF:
        return cls is not object
    base = KINDS[kind_of(cls)]
    if base is Extremes or (base is object and not issubclass(cls, Mapping | UserList)):
        return False
    added = [vars(ancestor) for ancestor in cls.__mro__ if ancestor not in base.__mro__]
    members = (member for names in added for member in names.values())
    if hasattr(cls, "__del__") or any(type(x) is MemberDescriptorType for x in members):
        return False
    try:
        base.__new__(cls)
    except TypeError:  # it is abstract, or is written in C
        return False
    return True


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def named(name: str) -> type | None:
    """The class, if the program has imported it already."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for number, part in enumerate(path.split(".")):
        if not number and module.startswith("aakaar."):  # which may be one of its former paths
            found = getattr(found, part, None)
        else:  # a module's `__getattr__` could import another
            found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None
