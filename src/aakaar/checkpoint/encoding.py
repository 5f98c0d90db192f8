"""Describe a state as a table of entries, and give each of its tensors a name."""

from __future__ import annotations

import functools
from collections import UserDict
from collections.abc import Callable, Generator, Iterable, Mapping
from enum import Enum, Flag
from typing import Any, cast

import numpy as np

from aakaar.checkpoint import classes, structure
from aakaar.checkpoint.structure import Entry, Value
from aakaar.frontend.core import arguments, handle, traced_scalar
from aakaar.frontend.core.sizes import ElementCount
from aakaar.frontend.tensor_class import Tensor

# It yields a label and a part, is sent that part's value, and returns its result. A label is one
# step of a dotted path, or None for no step.
Walk = Generator[tuple[object, Any], Value, Any]

_ITEM_OF = {"int": int.__int__, "float": float.__float__, "str": str.__str__}
_LABELS = (str, int, float, np.generic, Enum)  # the keys that name what they lead to


def encoded(state: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The structure, and the tensors by name."""
    encoder = _Encoder()
    value = encoder.run(state)
    if problem := structure.excess(encoder.entries):
        raise ValueError(f"save: the state {problem}")
    return {"state": value, "entries": encoder.entries}, encoder.tensors


def _atom(value: Any) -> Value:
    if type(value) is float:
        return {"float": repr(value)}  # JSON's own numbers lack infinities and NaN
    if type(value) is int and value.bit_length() > 64:
        return {"int": hex(value)}  # Python refuses to convert very long decimals
    return cast(Value, value)


class _Encoder:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.tensors: dict[str, Tensor] = {}
        self._labels: list[object] = []  # the way to the part in hand
        self._seen: dict[int, tuple[Any, int | None]] = {}  # by id; no number while it is open
        self._storages: dict[int, int] = {}  # by the id of the owner
        self._can_be_kept: Callable[[type], bool] = functools.cache(classes.can_be_kept)

    def run(self, state: Any) -> Value:
        """Drive the walks from a stack, where recursion would overflow."""
        walks = [self._value(state)]
        result: Value = None
        while True:
            try:
                label, part = walks[-1].send(result)
            except StopIteration as finished:
                result = cast(Value, finished.value)
                walks.pop()
                if not walks:
                    return result
                self._labels.pop()
            else:
                if len(walks) > structure.DEEPEST:
                    raise ValueError(f"save: the state {structure.TOO_DEEP}")
                self._labels.append(label)
                walks.append(self._value(part))
                result = None

    def _path(self) -> str:
        return ".".join(str(label) for label in self._labels if label is not None)

    def _refusal(self, value: Any, reason: str) -> TypeError:
        place = self._path() or "the state"
        return TypeError(f"save: {place} is a {arguments.type_name(value)}; {reason}")

    def _value(self, value: Any) -> Walk:
        value = int(value) if type(value) is ElementCount else traced_scalar.pinned(value)
        if value is None or type(value) in (bool, int, float, str):
            return _atom(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, None
            entry = yield from self._entry(value)
            self._seen[id(value)] = value, len(self.entries)
            self.entries.append(entry)
        if (number := self._seen[id(value)][1]) is None:
            place, kind = self._path(), arguments.type_name(value)
            raise ValueError(f"save: {place} is a {kind} that contains itself")
        if self.entries[number]["kind"] == "tensor":
            self.entries[number]["names"].append(self._name(value))
        return {"entry": number}

    def _name(self, tensor: Tensor) -> str:
        name = self._path() if self._labels else "tensor"
        name = name.encode(errors="backslashreplace").decode()
        while name in self.tensors or name == structure.METADATA:
            name += "_"
        self.tensors[name] = tensor
        return name

    def _each(self, parts: Iterable[tuple[object, Any]]) -> Walk:
        values = []
        for labelled in list(parts):
            values.append((yield labelled))
        return values

    def _entry(self, value: Any) -> Walk:
        cls = type(value)
        if classes.NUMPY_SCALARS.get(cls.__name__) is cls:
            return {"kind": "numpy", "type": cls.__name__, "value": _atom(value.item())}
        if isinstance(value, Enum):
            member = value.value if isinstance(value, Flag) else value.name
            return {"kind": "enum", "class": self._class_name(value), "value": _atom(member)}
        kind = classes.kind_of(cls)
        if kind == "object" and hasattr(cls, "state_dict"):
            raise self._refusal(value, "save its state_dict()")
        if not self._can_be_kept(cls):
            raise self._refusal(value, _cure(value))
        entry: Entry = {"kind": kind}
        if cls is not classes.KINDS[kind]:
            entry["class"] = self._class_name(value)
        entry |= yield from self._contents(kind, value)
        if (attributes := getattr(value, "__dict__", None)) is value:
            entry["attributes"] = "items"
        elif attributes:
            parts = [(_attribute_label(value, name), x) for name, x in attributes.items()]
            entry["attributes"] = dict(zip(attributes, (yield from self._each(parts)), strict=True))
        return entry

    def _class_name(self, value: Any) -> str:
        if classes.named(name := classes.name_of(type(value))) is not type(value):
            reason = f"load could not find its class as {name}, so define that in a module"
            raise self._refusal(value, reason)
        return name

    def _contents(self, kind: str, value: Any) -> Walk:
        base = classes.KINDS[kind]
        if kind == "tensor":
            return self._tensor(value)
        if kind in _ITEM_OF:
            return {"value": _atom(_ITEM_OF[kind](value))}
        if kind == "object":
            return {}
        if issubclass(base, Mapping):
            pairs = list(base.items(value))
            keys = [(f"keys.{n}", key) for n, (key, _) in enumerate(pairs)]
            items = [(k if isinstance(k, _LABELS) else n, x) for n, (k, x) in enumerate(pairs)]
            contents = {"keys": (yield from self._each(keys))}
        else:
            items, contents = list(enumerate(base.__iter__(value))), {}
        if kind == "deque":
            contents["maxlen"] = value.maxlen
        elif kind == "tuple" and hasattr(type(value), "_fields"):
            contents["fields"] = list(value._fields)
        elif kind == "defaultdict":
            contents["factory"] = self._factory_name(value)
        return contents | {"items": (yield from self._each(items))}

    def _factory_name(self, value: Any) -> str | None:
        name = getattr(factory := value.default_factory, "__name__", None)
        if classes.FACTORIES.get(name or "") is not factory:
            known = ", ".join(classes.FACTORIES)
            raise self._refusal(value, f"its factory is {name or factory}, and not one of {known}")
        return name

    def _tensor(self, tensor: Tensor) -> Entry:
        view = handle.rooted(tensor)
        return {
            "names": [],
            "storage": self._storages.setdefault(id(view.source), len(self._storages)),
            "strides": list(view.strides),
            "offset": int(view.offset),
            "device": str(tensor.device),
            "requires_grad": tensor.requires_grad,
        }


def _attribute_label(owner: Any, name: str) -> str | None:
    """Apart from any key's. What a wrapper keeps in a dict of its own is named as in that dict."""
    is_wrapper = isinstance(owner, Mapping) and not isinstance(owner, dict)
    is_contents = name == "data" if isinstance(owner, UserDict) else is_wrapper
    return None if is_contents and isinstance(vars(owner)[name], dict) else f"__dict__.{name}"


def _cure(value: Any) -> str:
    if isinstance(value, np.generic):
        return "of NumPy's scalars, only strings and real numbers of up to 64 bits can be saved"
    if isinstance(value, Mapping) or classes.kind_of(type(value)) != "object":
        return "its class has slots, a __del__ or state in C, so convert it to a built-in type"
    if hasattr(value, "__dlpack__"):
        return "convert it with aakaar.tensor()"
    return "only tensors, numbers, strings, None and containers of them can be saved"
