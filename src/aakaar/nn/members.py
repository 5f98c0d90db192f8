"""A module's members of one role as a dict, which is how PyTorch programs edit a model."""

from __future__ import annotations

import weakref
from collections.abc import ItemsView, Iterator, KeysView, Mapping, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any, Literal

from aakaar.frontend.core import jit_hooks

if TYPE_CHECKING:
    from aakaar.nn.module import Module

Role = Literal["parameter", "buffer", "module"]
ROLE_OF_TABLE: dict[str, Role] = {
    "_parameters": "parameter",
    "_buffers": "buffer",
    "_modules": "module",
}


# Members are attributes, so modules that share a table each hold its members, and are all edited.
_Sharers = weakref.WeakValueDictionary[int, "Module"]  # by id
_sharers: dict[tuple[int, Role], _Sharers] = {}  # by the id of each of them


def share(module: Module, twin: Module) -> None:
    """From now on, an edit of either's members is made to both."""
    for role in ROLE_OF_TABLE.values():
        sharers = _sharers.get((id(module), role), _Sharers())
        for each in (module, twin):
            if (key := (id(each), role)) not in _sharers:
                sharers[id(each)], _sharers[key] = each, sharers
                weakref.finalize(each, _sharers.pop, key, None).atexit = False


def _unshare(module: Module, role: Role) -> None:
    if sharers := _sharers.pop((id(module), role), None):
        del sharers[id(module)]


def _holders(module: Module, role: Role) -> list[Module]:
    """The modules whose table for a role is this module's."""
    sharers = _sharers.get((id(module), role))
    if sharers is None or len(sharers) < 2:
        return [module]
    jit_hooks.cannot_be_replayed("it edits a module that has a shallow copy")
    return list(sharers.values())


def put(module: Module, name: str, role: Role, value: object) -> None:
    if module._roles.get(name, role) != role:
        remove(module, name)
    for holder in _holders(module, role):
        holder._roles[name] = role
        vars(holder)[name] = value


def remove(module: Module, name: str) -> None:
    for holder in _holders(module, module._roles[name]):
        holder._roles.pop(name, None)
        vars(holder).pop(name, None)


class Members(MutableMapping[str, Any]):
    """A live view, so a change to it is a change to the module. It checks no types."""

    def __init__(self, module: Module, role: Role) -> None:
        self._module, self._role = module, role
        _views[id(self)] = self

    def __getitem__(self, name: str) -> Any:
        if self._module._roles.get(name) != self._role:
            raise KeyError(name)
        return vars(self._module)[name]

    def __setitem__(self, name: str, value: object) -> None:
        put(self._module, name, self._role, value)

    def __delitem__(self, name: str) -> None:
        """A buffer that is put back is as persistent as it was."""
        if name not in self:
            raise KeyError(name)
        remove(self._module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __repr__(self) -> str:
        return repr(self.copy())

    def _names(self) -> list[str]:
        return [name for name, role in self._module._roles.items() if role == self._role]

    def copy(self) -> dict[str, Any]:
        return {name: self[name] for name in self}

    __copy__ = copy

    def keys(self) -> KeysView[str]:
        """As `values` and `items`, this is a dict's, which `reversed` takes."""
        return self.copy().keys()

    def values(self) -> ValuesView[Any]:
        return self.copy().values()

    def items(self) -> ItemsView[str, Any]:
        return self.copy().items()

    def popitem(self) -> tuple[str, Any]:
        """The last member, as a dict gives."""
        name, _ = self.copy().popitem()
        return name, self.pop(name)

    def replace(self, members: Mapping[str, Any]) -> None:
        """Other views keep the old members, as the old dict would, so they can be put back."""
        kept, old = dict(members), object.__new__(type(self._module))
        vars(old).update(vars(self._module), _roles=dict(self._module._roles))
        for view in list(_views.values()):
            is_alike = view._module is self._module and view._role == self._role
            if is_alike and view is not self and view is not members:
                view._module = old
        _unshare(self._module, self._role)
        self.clear()
        self.update(kept)


_views: weakref.WeakValueDictionary[int, Members] = weakref.WeakValueDictionary()  # by id


class Table:
    """The class attribute that gives each module its `_modules`, `_parameters` or `_buffers`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._role = ROLE_OF_TABLE[name]

    def __get__(self, module: Module | None, owner: type | None = None) -> Any:
        return self if module is None else Members(module, self._role)
