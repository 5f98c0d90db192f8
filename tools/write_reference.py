"""Write docs/reference.md from the signatures and docstrings of all that is public.

python tools/write_reference.py
"""

import enum
import functools
import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import aakaar
from aakaar import compiler, ir
from aakaar.inspection.graphs import ModelReport
from aakaar.inspection.plans import KernelReport, Report
from aakaar.inspection.profiling import KernelProfile, Profile
from aakaar.nn.hooks import RemovableHandle
from aakaar.runtime.signals import Scope

PAGE = Path(__file__).parent.parent / "docs/reference.md"
# These are returned, and never imported.
RETURNED = (Report, ModelReport, KernelReport, Profile, KernelProfile, RemovableHandle)
PREFACE = """\
# Reference

Every public name, with its docstring. `python tools/write_reference.py` writes this page, so edit
the docstrings instead. [API](api.md) has the conventions, the differences from PyTorch and what is
missing. A method that a class inherits, or overrides to the same end, is listed under its base."""


class Entry(NamedTuple):
    names: list[str]  # its own, and then its aliases
    value: Any
    parameters: str
    doc: str | None
    members: list["Entry"]


class Section(NamedTuple):
    heading: str
    entries: list[Entry]
    constants: list[str]


class _Shown(str):
    __repr__ = str.__str__


def _parameters(function: Any, skipped: int = 0) -> str:
    found = list(inspect.signature(function).parameters.values())[skipped:]
    while hasattr(function, "__wrapped__"):  # a decorator may add some, such as `generator`
        own = inspect.signature(function, follow_wrapped=False).parameters.values()
        found += [x for x in own if x.kind is x.KEYWORD_ONLY]
        function = function.__wrapped__
    for number, parameter in enumerate(found):
        default = parameter.default
        if isinstance(default, FunctionType):
            default = _Shown(default.__name__)
        elif isinstance(default, enum.Enum):
            default = _Shown(f"{type(default).__name__}.{default.name}")
        found[number] = parameter.replace(annotation=parameter.empty, default=default)
    return str(inspect.Signature(found))


def _constructor(kind: type) -> str:
    """`inspect.signature` chooses between `__new__` and `__init__` by the version of Python."""
    if isinstance(call := vars(type(kind)).get("__call__"), FunctionType):
        return "" if issubclass(kind, enum.Enum) else _parameters(call, 1)
    for base in kind.__mro__:
        if base is aakaar.nn.Module:  # it takes arguments only to refuse them or pass them on
            return "()"
        for name in ("__init__", "__new__"):
            if name in vars(base) and isinstance(getattr(base, name), FunctionType):
                return _parameters(getattr(base, name), 1)
    return ""


def _members(kind: type, listed: list[type]) -> list[Entry]:
    """Its methods and properties, but for those that the entry of a base has."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("aakaar")]
    above = [base for base in bases[1:] if base in listed]
    entries: dict[int, Entry] = {}
    for name in sorted({name for base in bases for name in vars(base) if name[0] != "_"}):
        if issubclass(kind, Scope) and hasattr(Scope, name):  # what `with` calls
            continue
        member, *overridden = (vars(base)[name] for base in bases if name in vars(base))
        function = getattr(member, "__func__", member)
        if isinstance(function, FunctionType):
            parameters = _parameters(function, not isinstance(member, staticmethod))
        elif isinstance(member, property | functools.cached_property):
            parameters = ""
        else:
            continue
        doc = next(filter(None, (x.__doc__ for x in (function, *overridden))), None)
        inherited = [inspect.getattr_static(base, name) for base in above if hasattr(base, name)]
        if member not in inherited and (function.__doc__ or not inherited):
            _add(entries, name, Entry([], function, parameters, doc, []))
    return sorted(entries.values())


def _add(entries: dict[int, Entry], name: str, entry: Entry) -> None:
    names = entries.setdefault(id(entry.value), entry).names
    names.insert(0 if name == getattr(entry.value, "__name__", None) else len(names), name)


def _namespaces(path: str, module: ModuleType) -> Iterator[tuple[str, dict[str, Any]]]:
    values = {name: getattr(module, name) for name in dir(module) if name[0] != "_"}
    yield path, {name: x for name, x in values.items() if not isinstance(x, ModuleType)}
    for name, value in values.items():
        if isinstance(value, ModuleType):
            yield from _namespaces(f"{path}.{name}", value)


def sections() -> Iterator[Section]:
    exports = dict(_namespaces("aakaar", aakaar))
    exports |= {x.__name__: {n: getattr(x, n) for n in x.__all__} for x in (compiler, ir)}
    exports["Returned objects"] = {kind.__name__: kind for kind in RETURNED}
    listed = [x for values in exports.values() for x in values.values() if isinstance(x, type)]
    for heading, values in exports.items():
        entries: dict[int, Entry] = {}
        for name, x in values.items():
            if isinstance(x, type):
                parameters = "" if x in (*RETURNED, aakaar.dtype) else _constructor(x)
                _add(entries, name, Entry([], x, parameters, x.__doc__, _members(x, listed)))
            elif callable(x):
                _add(entries, name, Entry([], x, _parameters(x), x.__doc__, []))
        if values:
            constants = [name for name, x in values.items() if not callable(x)]
            yield Section(heading, sorted(entries.values()), constants)


def _quoted(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _item(entry: Entry, functions: list[Any]) -> str:
    """A method that is also one of the section's `functions` is only named."""
    name, *aliases = entry.names
    head = f"- `{name}{entry.parameters}`" + f", also {_quoted(aliases)}" * bool(aliases)
    summary, *rest = inspect.cleandoc(entry.doc or "").split("\n")
    if shared := sorted(n for x in entry.members if x.value in functions for n in x.names):
        rest.append(f"- Functions of this section that are methods too: {_quoted(shared)}")
    rest += [_item(x, functions) for x in entry.members if x.value not in functions]
    return "\n".join([f"{head}: {summary}", *(textwrap.indent(text, "  ") for text in rest)])


def page() -> str:
    found = list(sections())
    links = (
        f"[{x.heading}](#{x.heading.lower().replace('.', '').replace(' ', '-')})" for x in found
    )
    parts = [PREFACE, ", ".join(links)]
    for heading, entries, constants in found:
        parts.append(f"## {heading}")
        if constants:
            parts.append(f"Values: {_quoted(constants)}")
        if entries:
            parts.append("\n".join(_item(x, [e.value for e in entries]) for x in entries))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
