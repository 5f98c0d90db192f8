"""Which objects a replay must have the very same of, and which it could take for each other."""

from __future__ import annotations

import sys
import types
from typing import Any

from aakaar.frontend.namespaces import defining_module
from aakaar.frontend.tensor_class import Tensor
from aakaar.replay import known, places
from aakaar.replay.known import Trust

MOST_MARKS = 1024  # beyond which a list is known by its length, as it may never be guarded


def marks(value: Any) -> object:
    """What sets an object apart from others of its type, given the guards on it."""
    if type(value) not in (list, dict):
        return id(value.__code__) if type(value) is types.FunctionType else None
    if len(value) > MOST_MARKS:
        return len(value)
    items = places.contents(type(value), value)
    return tuple([x if type(x) is str else isinstance(x, Tensor) and id(x) for x in items])


def is_ours(function: types.FunctionType) -> bool:
    """Whether one of our modules defines it, so that a closure holds nothing of the program's."""
    module = sys.modules.get(defining_module(function))
    is_defined = module is not None and vars(module).get(function.__name__) is function
    return is_defined and known.trust_of(function) is not Trust.NONE


def is_unique(value: Any) -> bool:
    """Whether there is more to it than its guards show, so that only the same one will do."""
    kind = type(value)
    if kind is types.FunctionType:
        return known.is_library(value.__globals__) and (not value.__closure__ or is_ours(value))
    if kind is types.BuiltinFunctionType:
        return not known.is_bound(value)
    is_transparent = kind in known.PARTS or kind in known.BUFFERS or issubclass(kind, Tensor)
    return not is_transparent and not places.is_record(kind)
