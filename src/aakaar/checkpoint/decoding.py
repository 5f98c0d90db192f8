"""Make a state from its table of entries. Nothing in the table is trusted."""

from __future__ import annotations

import functools
import json
import operator
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, Flag
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from aakaar.checkpoint import classes, structure, version_1
from aakaar.checkpoint.container import Stored
from aakaar.checkpoint.structure import Entry, Value
from aakaar.engine.pending import CPU
from aakaar.frontend.core import arguments, devices, handle, layout
from aakaar.frontend.core.limits import MOST_ELEMENTS
from aakaar.frontend.interop import strided
from aakaar.frontend.ops import copying
from aakaar.frontend.tensor_class import Extremes, Tensor
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from aakaar.checkpoint import Location

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class _Storage(NamedTuple):
    dtype: DType
    device: str  # where it was saved from
    parts: dict[int, strided.Part]  # by the number of the entry


def decoded(
    path: str, metadata: dict[str, str], arrays: dict[str, Stored], location: Location
) -> Any:
    """The state that a file holds. Its tensors are taken out of `arrays`."""
    with _blamed_on(path):
        table = _table(path, metadata, arrays)
        if problem := structure.excess(table["entries"]):
            raise RuntimeError(f"load: the state in {path} {problem}")
        storages = _storages(table["entries"], arrays)
    tensors: dict[int, Tensor] = {}
    while storages:  # the file's copy of each goes as soon as it has been placed
        storage = storages.popleft()
        try:
            tensors.update(zip(storage.parts, _placed(path, storage, location), strict=True))
        except MemoryError as error:
            raise MemoryError(f"load: the tensors in {path} do not fit: {error}") from None
    with _blamed_on(path):
        decoder = _Decoder(path, tensors)
        for entry in table["entries"]:
            decoder.add(entry)
        return decoder.value(table["state"])


@contextmanager
def _blamed_on(path: str) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        reason = "it is too deep" if isinstance(error, RecursionError) else repr(error)
        raise RuntimeError(
            f"load: {path} is damaged: its nesting cannot be read ({reason})"
        ) from None


def _table(path: str, metadata: dict[str, str], arrays: dict[str, Stored]) -> Any:
    version = metadata.get(structure.VERSION_KEY)
    if version is None:
        entries: list[Entry] = [{"kind": "tensor", "names": [name]} for name in arrays]
        items = [{"entry": number} for number in range(len(entries))]
        entries.append({"kind": "dict", "keys": list(arrays), "items": items})
        return {"state": {"entry": len(items)}, "entries": entries}
    if version not in ("1", "2"):
        raise RuntimeError(
            f"load: {path} has checkpoint format version {version}, and this release reads "
            f"versions up to {structure.VERSION}; upgrade aakaar"
        )
    return (version_1.table if version == "1" else json.loads)(metadata[structure.STRUCTURE_KEY])


# Tensors


def _storages(entries: list[Entry], arrays: dict[str, Stored]) -> deque[_Storage]:
    storages: dict[object, _Storage] = {}
    for number, entry in enumerate(entries):
        if entry["kind"] != "tensor":
            continue
        (values, dtype), *_ = [arrays.pop(name) for name in entry["names"]]
        given = entry.get("strides", layout.dense_strides(values.shape))
        strides = tuple(map(operator.index, given))
        part = strided.Part(values, values.shape, strides, operator.index(entry.get("offset", 0)))
        start, end = part.bounds
        farthest = max(end, part.offset, *map(abs, strides))
        if len(strides) != values.ndim or min(start, part.offset) < 0 or farthest > MOST_ELEMENTS:
            raise ValueError(f"{entry['names'][0]} lies outside its storage")
        fresh = _Storage(dtype, str(entry.get("device", "cpu")), {})
        storage = storages.setdefault(entry.get("storage", ("own", number)), fresh)
        if storage[:2] != fresh[:2]:
            raise ValueError(f"{entry['names'][0]} has another type or device than its storage")
        if entry.get("requires_grad") and not dtype.is_floating_point:
            raise ValueError(f"{entry['names'][0]} cannot require grad")
        storage.parts[number] = part
    if arrays:
        raise ValueError(f"it leaves out {', '.join(arrays)}")
    return deque(storages.values())


def _placed(path: str, storage: _Storage, location: Location) -> list[Tensor]:
    """A storage's tensors, on the device that `location` gives it."""
    parts, dtype, saved = list(storage.parts.values()), storage.dtype, storage.device
    if callable(location):  # it is shown the storage on the CPU, and gives one on some device
        tensors = strided.rebuilt(parts, dtype, CPU)
        chosen = location(handle.rooted(tensors[0]).source.view(-1), saved)
        location = None if chosen is None else arguments.tensor_argument("load", chosen).device
        if location == "cpu":
            return tensors
    wanted = location.get(saved) if isinstance(location, Mapping) else location
    if wanted is not None:
        return strided.rebuilt(parts, dtype, devices.resolve(wanted))
    try:
        number = devices.resolve(saved)
    except RuntimeError as error:
        raise RuntimeError(
            f"load: {path} has tensors that were saved from {saved}; pass map_location='cpu' to "
            f"load them on the CPU ({error})"
        ) from None
    return strided.rebuilt(parts, dtype, number)


# Everything else


class _Decoder:
    def __init__(self, path: str, tensors: dict[int, Tensor]) -> None:
        self._path, self._tensors = path, tensors
        self._made: list[Any] = []
        self._can_be_kept = functools.cache(classes.can_be_kept)

    def value(self, value: Value) -> Any:
        match value:
            case None | int() | str():
                return value
            case {"float": str(text)}:
                return float(text)
            case {"int": str(text)}:
                return int(text, 16)
            case {"entry": int(number)}:
                return self._made[number]
        raise ValueError("a value has an unknown form")

    def add(self, entry: Entry) -> None:
        match entry["kind"]:
            case "numpy":
                made = classes.NUMPY_SCALARS[entry["type"]](self._plain(entry))
            case "enum":
                made = self._member(entry)
            case kind:
                made = self._contents(kind, self._class(kind, entry), entry)
                if (attributes := entry.get("attributes")) == "items":
                    object.__setattr__(made, "__dict__", made)
                elif attributes:
                    vars(made).update({name: self.value(x) for name, x in attributes.items()})
        self._made.append(made)

    def _plain(self, entry: Entry) -> Any:
        if not isinstance(value := self.value(entry["value"]), int | float | str):
            raise ValueError("expected a number or a string")
        return value

    def _named(self, name: str) -> Any:
        if (cls := classes.named(name)) is None:
            raise RuntimeError(
                f"load: {self._path} holds an object of the class {name}, and loading imports "
                "nothing; import or define that class first"
            )
        return cls

    def _changed(self, name: str, how: str) -> RuntimeError:
        return RuntimeError(f"load: the class {name} is not the one in {self._path}: {how}")

    def _member(self, entry: Entry) -> Any:
        cls, value = self._named(name := entry["class"]), self._plain(entry)
        if issubclass(cls, Flag) and isinstance(value, int):
            return cls(value)
        if not issubclass(cls, Enum) or value not in cls.__members__:
            raise self._changed(name, f"it has no member {value}")
        return cls.__members__[value]

    def _class(self, kind: str, entry: Entry) -> Any:
        if "class" not in entry:
            return classes.KINDS[kind]
        cls = self._named(name := entry["class"])
        if issubclass(cls, Enum) or classes.kind_of(cls) != kind or not self._can_be_kept(cls):
            raise self._changed(name, f"a checkpoint cannot keep it as a {kind}")
        if kind == "tuple" and list(getattr(cls, "_fields", ())) != entry.get("fields", []):
            raise self._changed(name, f"its fields were {entry.get('fields')}")
        return cls

    def _contents(self, kind: str, cls: Any, entry: Entry) -> Any:
        base = classes.KINDS[kind]
        items, keys = ([*map(self.value, entry.get(field, ()))] for field in ("items", "keys"))
        match kind:
            case "tensor":
                tensor = self._tensors[len(self._made)]
                return copying.as_kind(cls, tensor, bool(entry.get("requires_grad")))
            case "extremes":
                return Extremes(*(arguments.tensor_argument("load", x) for x in items))
            case "int" | "float" | "str":
                return base.__new__(cls, self._plain(entry))
            case "tuple" | "frozenset":
                return base.__new__(cls, items)
            case "mappingproxy":
                return MappingProxyType(dict(zip(keys, items, strict=True)))
        made = base.__new__(cls)
        match kind:
            case "list" | "set":
                base.__init__(made, items)
            case "deque":
                deque.__init__(made, items, entry["maxlen"])
            case "defaultdict":
                defaultdict.__init__(made, entry["factory"] and classes.FACTORIES[entry["factory"]])
        if issubclass(base, dict):
            for key, item in zip(keys, items, strict=True):
                base.__setitem__(made, key, item)
        return made
