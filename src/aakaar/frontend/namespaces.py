"""The public modules: what each exports, what it leaves until it is named, and what pickles say.

A pickle or a checkpoint names a class or a function by its `__module__`. That is set to the public
module, so that stored data does not depend on which file defines it.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any, ForwardRef

_defined_in: dict[int, tuple[str, object]] = {}  # by id, which the object itself keeps taken


def defining_module(value: Any) -> str:
    """What the `__module__` of a class or a function was before it was published."""
    entry = _defined_in.get(id(value))
    return entry[0] if entry else value.__module__


def _anchor_annotations(kind: type) -> None:
    """`typing.get_type_hints` would look for their names in the public module."""
    hints = vars(kind).get("__annotations__", {})
    for name, hint in hints.items():
        if isinstance(hint, str):
            hints[name] = ForwardRef(hint, module=kind.__module__, is_class=True)


def rename(value: Any, module: str, name: str) -> None:
    """Have pickles say `module.name`. Of several public names, the first to be given stays."""
    if id(value) not in _defined_in:
        _defined_in[id(value)] = value.__module__, value
        if isinstance(value, type):
            _anchor_annotations(value)
        value.__module__, value.__qualname__ = module, name


def publish(module: str, *submodules: str, deferred: Sequence[str] = (), **pickled: object) -> None:
    """End a public module. Unless it has an `__all__`, it exports all but the modules it imports.

    `deferred` has submodules that few programs use, and as in "func.grad" names to be taken from
    them. `pickled` has what is not public and yet is named by pickles, under names that must last.
    """
    variables = vars(sys.modules[module])
    names = [n for n, x in variables.items() if n[0] != "_" and not isinstance(x, ModuleType)]
    exported = variables.setdefault("__all__", sorted([*names, *submodules]))
    for name in exported:
        value = variables[name]
        if type(value) is functools.partial:
            value.__module__ = module
            pickled[f"_{value.func.__name__}"] = value.func
        elif isinstance(value, type | FunctionType) and value.__module__.startswith("aakaar."):
            has_own_name = variables.get(value.__name__) is value
            rename(value, module, value.__name__ if has_own_name else name)
    for name, value in pickled.items():
        variables[name] = value
        rename(value, module, name)
    paths = {path.rpartition(".")[2]: path for path in deferred}
    variables["__dir__"] = lambda: [*exported, *paths, *variables.keys() & {"__version__"}]
    if paths:
        variables["__getattr__"] = _importer(module, paths)


def publish_definitions(module: str) -> None:
    """End a public module that exports what it defines, and nothing that it imports."""
    variables = vars(sys.modules[module])
    own = [n for n, x in variables.items() if getattr(x, "__module__", None) == module]
    variables["__all__"] = sorted(name for name in own if name[0] != "_")
    publish(module)


def _importer(package: str, paths: dict[str, str]) -> Callable[[str], object]:
    def find(name: str) -> object:
        if name not in paths:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        submodule, _, member = paths[name].partition(".")
        found = importlib.import_module(f"{package}.{submodule}")
        return getattr(found, member) if member else found

    return find
