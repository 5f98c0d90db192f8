"""Put traced sizes where the ops will find them, and take every one out again afterwards.

The ops are written for ints, and know nothing of this. Three things make it safe to give them
stand-ins: other threads go on seeing ints, no cache keeps one, and none outlasts the recording.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import itertools
import operator
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

from aakaar.engine.pending import Pending
from aakaar.frontend.core.handle import View
from aakaar.frontend.core.history import History
from aakaar.frontend.core.traced_scalar import TracedScalar, bare

_MEMOIZING = ("aakaar.frontend.", "aakaar.ir.sizes")
_MEMOIZED = type(functools.cache(len))


class _Shown(threading.local):
    def __init__(self) -> None:
        self.fields: dict[tuple[int, str], Any] = {}  # by their holder's id


_shown = _Shown()


def are_in(value: Any) -> bool:
    """Whether it is a traced scalar, or a tuple with one at any depth."""
    kind = type(value)
    return kind is TracedScalar or (issubclass(kind, tuple) and any(map(are_in, value)))


@functools.cache
def _overlaid(kind: type, names: tuple[str, ...]) -> type:
    def field(name: str) -> property:
        slot = getattr(kind, name)
        return property(lambda x: _shown.fields.get((id(x), name)) or slot.__get__(x), slot.__set__)

    return type(kind.__name__, (kind,), {"__slots__": (), **{x: field(x) for x in names}})


def _bypassing(memoized: Any) -> Callable[..., Any]:
    """A cache would hash the sizes, and hide the comparisons that the answer rests on."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return (memoized.__wrapped__ if are_in(args) else memoized)(*args, **kwargs)

    return call


def _collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())


class Overlay:
    def __init__(self) -> None:
        self._fields: dict[tuple[int, str], Any] = {}
        self._holders: dict[int, tuple[Any, type]] = {}
        self._memoized: list[tuple[dict[str, Any], str, Any]] = []
        self._collections = 0

    def begin(self) -> None:
        self._collections, _shown.fields = _collections(), self._fields
        modules = [x for name, x in list(sys.modules.items()) if name.startswith(_MEMOIZING)]
        for variables in map(vars, modules):
            for name in [name for name, x in list(variables.items()) if type(x) is _MEMOIZED]:
                self._memoized.append((variables, name, variables[name]))
                variables[name] = _bypassing(variables[name])

    def add(self, holder: Any, fields: dict[str, Any]) -> None:
        _, kind = self._holders.setdefault(id(holder), (holder, type(holder)))
        holder.__class__ = _overlaid(kind, tuple(fields))
        self._fields.update({(id(holder), name): value for name, value in fields.items()})

    def set_shown(self, is_shown: bool) -> bool:
        was_shown = _shown.fields is self._fields
        _shown.fields = self._fields if is_shown else {}
        return was_shown

    def end(self, scalars: Iterable[TracedScalar]) -> None:
        for variables, name, memoized in self._memoized:
            variables[name] = memoized
        for holder, kind in self._holders.values():
            holder.__class__ = kind
        for part in (self._fields, self._holders, self._memoized):
            part.clear()
        # What holds one was made since `begin`, and so is young unless there has been a collection.
        numbers = {id(scalar): bare(scalar) for scalar in scalars}
        for holder in _holders(numbers, 0 if _collections() == self._collections else None):
            _replace_in(holder, numbers)


def _holders(ids: dict[int, Any], generation: int | None) -> list[Any]:
    """Another thread could not finish a tuple while it was listed here.

    So the list is made, used and dropped within one call of C code, during which no other runs.
    """
    objects, again = itertools.tee(itertools.chain.from_iterable(map(gc.get_objects, [generation])))
    held = map(functools.partial(map, id), map(gc.get_referents, again))
    found = [itertools.compress(objects, map(operator.not_, map(ids.keys().isdisjoint, held)))]
    del objects, again, held
    return list(found.pop())


def _replace_in(holder: Any, numbers: dict[int, Any]) -> None:
    """A shape is shared by nodes, views and history, so its tuple is changed where it lies.

    That cannot be told from its having held the number all along, which is equal and hashes alike.
    """
    kind = type(holder)
    if issubclass(kind, tuple):
        first = id(holder) + tuple.__basicsize__
        items = (ctypes.c_void_p * tuple.__len__(holder)).from_address(first)
        for n, address in enumerate(items):
            if address in numbers:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(numbers[address]))
                items[n] = id(numbers[address])
                ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(address))
    elif kind in (list, dict):
        for key, item in list(enumerate(holder) if kind is list else holder.items()):
            holder[key] = numbers.get(id(item), item)
    elif issubclass(kind, Pending | View | History | types.CellType):
        for name in ("attribute", "offset", "cell_contents"):
            if id(value := getattr(holder, name, None)) in numbers:
                setattr(holder, name, numbers[id(value)])
