"""What a name means outside a kernel's body: in its file, or round a decorated function."""

from __future__ import annotations

import ast
import inspect
import math
import types
from typing import Any, NamedTuple

import numpy as np

from aakaar import language
from aakaar.ir.dtypes import DType
from aakaar.language.source import KernelSyntaxError, Source
from aakaar.language.writer import Misuse, Typed, literal

_MODULES = {
    "aakaar.language": "language",
    "oven.language": "language",
    "aakaar": "aakaar",
    "oven": "aakaar",
    "math": "math",
}
_BUILTINS = ("abs", "bool", "float", "int", "len", "max", "min", "pow", "range", "round")


class Known(NamedTuple):
    """A module that kernels may use, or a function of one, by its full name."""

    path: str


class Definition(NamedTuple):
    """A kernel, or a function that one may call."""

    node: ast.FunctionDef
    scope: Scope


Global = Typed | DType | Known | Definition


def module(name: str) -> Known:
    if name not in _MODULES:
        raise Misuse(f"a kernel cannot use {name}, only aakaar.language and math")
    return Known(_MODULES[name])


def member(owner: Known, name: str) -> Global:
    if owner.path == "aakaar" and name in ("language", "kernel"):
        return Known(name)
    holder = {"language": language, "aakaar": language, "math": math}.get(owner.path)
    found = getattr(holder, name, None)
    if isinstance(found, DType):
        return found
    if isinstance(found, float):
        return literal(found)
    if (owner.path == "math" and found) or (owner.path == "language" and name in language.__all__):
        return Known(f"{owner.path}.{name}")
    spelled = "aakaar.language" if owner.path == "language" else owner.path
    raise Misuse(f"{spelled} has no {name} that a kernel can use")


class Scope:
    """The names of one file. `ol` needs no import."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.names: dict[str, Global] = {}

    def find(self, name: str) -> Global:
        if name in self.names:
            return self.names[name]
        if name == "ol":
            return Known("language")
        if name in _BUILTINS:
            return Known(f"builtins.{name}")
        raise Misuse(f"{name} is not defined, or is not something that a kernel can use")


class _LiveScope(Scope):
    """The names round a Python function. Each keeps the value that it had when first looked up."""

    def __init__(
        self, source: Source, function: types.FunctionType, seen: dict[object, Definition]
    ) -> None:
        super().__init__(source)
        self._function, self._seen = function, seen

    def find(self, name: str) -> Global:
        function = self._function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if name not in self.names and (name in cells or name in function.__globals__):
            try:
                found = cells[name].cell_contents if name in cells else function.__globals__[name]
            except ValueError:
                raise Misuse(f"{name} must be defined before the kernel that uses it") from None
            self.names[name] = self._meaning(name, found)
        return super().find(name)

    def _meaning(self, name: str, found: Any) -> Global:
        found = found.item() if isinstance(found, np.generic) else found
        if isinstance(found, int | float):
            return literal(found)
        if isinstance(found, DType):
            return found
        if isinstance(found, types.ModuleType):
            return module(found.__name__)
        if callable(found) and getattr(found, "__module__", "") in ("aakaar.language", "math"):
            return member(module(found.__module__), found.__name__)
        if isinstance(found, types.FunctionType):
            return self._seen.get(found) or definition_of(found, self._seen)
        if isinstance(definition := getattr(found, "_definition", None), Definition):
            return definition
        raise Misuse(f"{name} is a {type(found).__name__}, which a kernel cannot use")


def definition_of(
    function: types.FunctionType, seen: dict[object, Definition] | None = None
) -> Definition:
    try:
        lines, first = inspect.getsourcelines(function.__code__)
    except OSError:
        raise KernelSyntaxError(
            f"{function.__name__}: its source cannot be found, as happens at the interactive "
            "prompt; put it in a file, or use register_kernel_from_code"
        ) from None
    if function.__name__ == "<lambda>":
        raise KernelSyntaxError("a kernel, and any function that it calls, must be made by def")
    source = Source("".join(lines), function.__code__.co_filename, first)
    node = source.statements[0]
    if not isinstance(node, ast.FunctionDef) or node.name != function.__code__.co_name:
        raise source.locate(node).error(f"expected a plain `def {function.__code__.co_name}` here")
    if hasattr(function, "__wrapped__"):
        raise source.locate(node).error(f"a kernel cannot use {function.__name__}'s decorator")
    seen = {} if seen is None else seen
    seen[function] = Definition(node, _LiveScope(source, function, seen))
    return seen[function]
