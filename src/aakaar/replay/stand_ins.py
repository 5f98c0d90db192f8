"""Put traced sizes where the ops will find them, and take them out again afterwards.

The ops are written for ints, and copy what they find into the nodes, views and history that they
make. Those are listed as they are made, and get ints when the tracing ends. Other threads see ints
throughout. The ops' caches keep out of it themselves: see `layout.remembered`.
"""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

from aakaar.engine import pending
from aakaar.engine.pending import Pending
from aakaar.frontend.core import jit_hooks
from aakaar.frontend.core.handle import View, ViewPath
from aakaar.frontend.core.history import End
from aakaar.frontend.core.traced_scalar import Ledger, all_bare, all_pinned, any_traced

_FIELDS = ("shape", "strides", "offset", "steps", "error")  # that may hold a size


class _Shown(threading.local):
    def __init__(self) -> None:
        self.fields: dict[tuple[int, str], Any] = {}  # by their holder's id


_shown = _Shown()


@functools.cache
def _overlaid(kind: type, names: tuple[str, ...]) -> type:
    """A subclass in which these slots can differ between threads, so `kind` pays nothing for it."""

    def field(name: str) -> property:
        slot = getattr(kind, name)
        return property(lambda x: _shown.fields.get((id(x), name)) or slot.__get__(x), slot.__set__)

    return type(kind.__name__, (kind,), {"__slots__": (), **{x: field(x) for x in names}})


class Overlay:
    """The traced sizes of what is older than the call, which only its thread sees."""

    def __init__(self) -> None:
        self._fields: dict[tuple[int, str], Any] = {}
        self._holders: dict[int, tuple[Any, type]] = {}

    def add(self, holder: Any, fields: dict[str, Any]) -> None:
        _, kind = self._holders.setdefault(id(holder), (holder, type(holder)))
        holder.__class__ = _overlaid(kind, tuple(fields))
        self._fields.update({(id(holder), name): value for name, value in fields.items()})

    def set_shown(self, is_shown: bool) -> bool:
        was_shown = _shown.fields is self._fields
        _shown.fields = self._fields if is_shown else {}
        return was_shown

    def remove(self) -> None:
        self._fields.clear()
        for holder, kind in self._holders.values():
            holder.__class__ = kind
        self._holders.clear()


class Inventory:
    """What the call has made that has a shape.

    A recording may stop in the middle of an op, which goes on with the stand-ins that it has in
    hand. So from then until the call returns, each new thing is given ints at once.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._made: list[weakref.ref[Pending | View | End]] = []
        self._paths: list[ViewPath] = []  # which history keeps after their views have gone

    def start(self) -> None:
        pending.observers.append(self._add)
        jit_hooks.size_observers.append(self._add)

    def stop(self) -> None:
        if self._add in jit_hooks.size_observers:
            jit_hooks.size_observers.remove(self._add)
        if self._add in pending.observers:
            pending.observers.remove(self._add)

    def _add(self, made: Pending | View | End) -> None:
        path = made.path if isinstance(made, View) else None
        if isinstance(made, Pending) and any_traced(made.attribute):
            made.attribute = all_pinned(made.attribute)  # a number that is part of an op is fixed
        if self._ledger.is_open and self._ledger.traces_sizes:
            self._made.append(weakref.ref(made))
            self._paths += [path] if path else []
        else:
            self._give_ints([made], [path] if path else [])

    def give_ints(self) -> None:
        self._give_ints([reference() for reference in self._made], self._paths)
        self._made, self._paths = [], []

    def _give_ints(self, holders: list[Any], paths: list[ViewPath]) -> None:
        for holder in holders:
            for name in _FIELDS:
                if any_traced(value := getattr(holder, name, None)):
                    setattr(holder, name, all_bare(value, self._ledger))
        for path in paths:
            path[1] = all_bare(path[1], self._ledger)
