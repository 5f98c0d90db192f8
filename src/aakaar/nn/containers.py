"""Modules that only hold other modules, or parameters."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.members import Role
from aakaar.nn.module import Module
from aakaar.nn.parameter import Parameter

T = TypeVar("T")


class _Listed(Module, Generic[T]):
    """Members that are also the items of a list. One that is there twice counts twice."""

    _item_role: ClassVar[Role] = "module"

    def _accepted(self, item: object) -> Any:
        if item is not None and not isinstance(item, Module):
            raise TypeError(f"{type(self).__name__}: expected modules, not {type(item).__name__}")
        return item

    def _item_names(self) -> list[str]:
        return [name for name, role in self._roles.items() if role == self._item_role]

    def _all_items(self) -> list[T]:
        """All of them, though a subclass's `__iter__` may skip some, as in LayerDrop."""
        return [getattr(self, name) for name in self._item_names()]

    def _name_at(self, index: int) -> str:
        names = self._item_names()
        if not -len(names) <= operator.index(index) < len(names):
            kind = type(self).__name__
            raise IndexError(f"{kind}: index {index} is out of range for {len(names)} items")
        return names[index]

    def _renumber(self, items: list[T]) -> None:
        accepted = [self._accepted(item) for item in items]
        for name in self._item_names():
            delattr(self, name)
        for number, item in enumerate(accepted):
            self._put_member(str(number), self._item_role, item)

    def _with_items(self, names: list[str]) -> Self:
        return type(self)().extend(getattr(self, name) for name in names)

    def __len__(self) -> int:
        return len(self._item_names())

    def __iter__(self) -> Iterator[T]:
        return iter(self._all_items())

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._with_items(self._item_names()[index])
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, item: T) -> None:
        setattr(self, self._name_at(index), self._accepted(item))

    def __delitem__(self, index: int | slice) -> None:
        items = self._all_items()
        del items[index]
        self._renumber(items)

    def _add_item(self, item: T) -> None:
        number = len(self)
        while str(number) in self._roles:  # a slice of a Sequential keeps its numbers
            number += 1
        self._store_item(str(number), self._accepted(item))

    def _store_item(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def append(self, item: T) -> Self:
        """Add an item at the end, and return this container."""
        self._add_item(item)
        return self

    def extend(self, items: Iterable[T]) -> Self:
        """`append` each item, and return this container."""
        for item in list(items):
            self.append(item)
        return self

    def __iadd__(self, items: Iterable[T]) -> Self:
        return self.extend(items)

    def insert(self, index: int, item: T) -> Self:
        """Put an item before `index`, and name all the items by their new positions."""
        items = self._all_items()
        items.insert(index, item)
        self._renumber(items)
        return self

    def pop(self, index: int = -1) -> T:
        """Remove the item at `index` and return it. The others are named by their positions."""
        item = self[index]
        del self[index]
        return item


class Sequential(_Listed[Module]):
    """Modules that are applied in order."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        named: Mapping[Any, Any] = dict(enumerate(modules))
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            named = modules[0]
        for name, module in named.items():
            self.add_module(str(name), self._accepted(module))

    def _with_items(self, names: list[str]) -> Self:
        return type(self)(OrderedDict((name, getattr(self, name)) for name in names))

    def __iadd__(self, items: Iterable[Module]) -> Self:
        for item in list(items):
            self._add_item(item)
        return self

    def __add__(self, other: Iterable[Module]) -> Sequential:
        return Sequential(*self, *other)

    def forward(self, input: Any) -> Any:
        """Give `input` to the first module, and each one's result to the next."""
        for module in self:
            input = module(input)
        return input


class ModuleList(_Listed[Module]):
    """A list whose modules belong to the model that holds it. It cannot be called."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        if modules is not None:
            self.extend(modules)

    def extend(self, items: Iterable[Module]) -> Self:
        """Add the modules at the end. As in PyTorch, this does not go through `append`."""
        for item in list(items):
            self._add_item(item)
        return self

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _with_items(self, names: list[str]) -> Self:
        return type(self)([getattr(self, name) for name in names])


class ParameterList(_Listed[Tensor]):
    """A list of parameters. A plain tensor that is put in becomes one."""

    _item_role = "parameter"

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        if values is not None:
            self.extend(values)

    def _item_names(self) -> list[str]:
        """A subclass's other parameters are not items."""
        return [name for name in super()._item_names() if name.isdecimal()]

    def _store_item(self, name: str, item: Any) -> None:
        self._put_member(name, "parameter", item)
        self[len(self) - 1] = item

    def __iter__(self) -> Iterator[Tensor]:
        return iter([self[n] for n in range(len(self))])

    def __add__(self, other: Iterable[Tensor]) -> ParameterList:
        return ParameterList([*self, *other])

    def _accepted(self, item: object) -> Parameter:
        if not isinstance(item, Tensor):
            raise TypeError(f"ParameterList: expected tensors, not {type(item).__name__}")
        return item if isinstance(item, Parameter) else Parameter(item)


class _Keyed(Module, Generic[T]):
    """Members that are also the values of a dict."""

    _item_role: ClassVar[Role]

    def _all_entries(self) -> dict[str, T]:
        return {k: vars(self)[k] for k, role in self._roles.items() if role == self._item_role}

    def __getitem__(self, key: str) -> T:
        return self._all_entries()[key]

    def __setitem__(self, key: str, value: T) -> None:
        raise NotImplementedError

    def __delitem__(self, key: str) -> None:
        if key not in self._all_entries():
            raise KeyError(key)
        delattr(self, key)

    def __len__(self) -> int:
        return len(self._all_entries())

    def __iter__(self) -> Iterator[str]:
        return iter(self._all_entries())

    def __contains__(self, key: str) -> bool:
        return self._roles.get(key) == self._item_role

    def keys(self) -> KeysView[str]:
        """The names, in the order in which they were added."""
        return self._all_entries().keys()

    def values(self) -> ValuesView[T]:
        """The members, in the order of `keys`."""
        return self._all_entries().values()

    def items(self) -> ItemsView[str, T]:
        """Each name with its member."""
        return self._all_entries().items()

    def pop(self, key: str) -> T:
        """Remove the member of this name, and return it."""
        value = self[key]
        del self[key]
        return value

    def clear(self) -> None:
        """Remove every entry."""
        for key in self._all_entries():
            delattr(self, key)

    def update(self, entries: Entries[T]) -> None:
        """Add or replace entries, from a mapping or from pairs."""
        for key, value in dict(entries).items():
            self[key] = value


Entries = Mapping[str, T] | Iterable[tuple[str, T]] | _Keyed[T]


class ModuleDict(_Keyed[Module]):
    """A dict whose modules belong to the model that holds it. It cannot be called."""

    _item_role = "module"

    def __init__(self, modules: Entries[Module] | None = None) -> None:
        if modules is not None:
            self.update(modules)

    def __setitem__(self, key: str, value: Module) -> None:
        self.add_module(key, value)


class ParameterDict(_Keyed[Tensor]):
    """A dict of parameters. A plain tensor that is put in becomes one."""

    _item_role = "parameter"

    def __init__(self, parameters: Entries[Tensor] | None = None) -> None:
        if parameters is not None:
            self.update(parameters)

    def __setitem__(self, key: str, value: Tensor) -> None:
        is_plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
        self.register_parameter(key, Parameter(value) if is_plain else value)  # type: ignore[arg-type]

    def values(self) -> ValuesView[Tensor]:
        return {key: self[key] for key in self._all_entries()}.values()

    def items(self) -> ItemsView[str, Tensor]:
        return {key: self[key] for key in self._all_entries()}.items()

    def update(self, entries: Entries[Tensor]) -> None:
        """Add or replace entries. As in PyTorch, those of a plain dict go in sorted by key."""
        super().update(sorted(entries.items()) if type(entries) is dict else entries)
