"""Custom kernels by name. The translator is imported only when one is first needed."""

from __future__ import annotations

import os
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from aakaar.engine import plans
from aakaar.frontend.core import jit_hooks
from aakaar.runtime import disk_cache, turns
from aakaar.runtime.signals import Lock

if TYPE_CHECKING:
    from aakaar.language.launch import Kernel

_lock = Lock()
_registered: dict[str, Kernel] = {}  # these hide any of the same name in a folder
_found: dict[str, Kernel] | None = None  # in the folders, once they have been scanned


def _parse(text: str, filename: str, wanted: Iterable[str] | None = None) -> dict[str, Kernel]:
    from aakaar.language.launch import Kernel
    from aakaar.language.modules import kernels_in
    from aakaar.language.source import Source

    definitions = kernels_in(Source(text, filename))
    names = [wanted] if isinstance(wanted, str) else list(definitions if wanted is None else wanted)
    for name in names:
        if name not in definitions:
            present = ", ".join(definitions) or "none"
            raise ValueError(f"{filename} has no kernel called {name!r}; it has {present}")
    return {name: Kernel(definitions[name]) for name in names}


def _parse_file(path: str | os.PathLike[str], wanted: Iterable[str] | None) -> dict[str, Kernel]:
    from aakaar.language.source import read

    return _parse(read(os.fspath(path)), os.fspath(path), wanted)


def _register(origin: str, kernels: dict[str, Kernel]) -> list[str]:
    if not kernels:
        raise ValueError(
            f"{origin}: there is no kernel to register; "
            "a function that returns a value, or whose name starts with _, is only a helper"
        )
    jit_hooks.cannot_be_replayed("it registers a kernel")
    with _lock:
        _registered.update(kernels)
    return list(kernels)


def register_kernel_from_code(
    code: str, module_name: str = "kernels", function_names: Iterable[str] | None = None
) -> list[str]:
    """Register the kernels in `code`, or those named, and return their names.

    The code is parsed and never run. If any of them has an error, none is registered.
    """
    if not isinstance(code, str):
        raise TypeError(f"register_kernel_from_code: expected a str, not {type(code).__name__}")
    return _register(f"<{module_name}>", _parse(code, f"<{module_name}>", function_names))


def register_kernel_from_file(
    path: str | os.PathLike[str], function_names: Iterable[str] | None = None
) -> list[str]:
    """As `register_kernel_from_code`, for the code in a file."""
    return _register(os.fspath(path), _parse_file(path, function_names))


def kernel(function: Callable[..., None]) -> Kernel:
    """Make a function into a kernel, which a call launches. It is also registered by its name."""
    from aakaar.language.launch import Kernel
    from aakaar.language.scopes import definition_of

    if not isinstance(function, types.FunctionType):
        raise TypeError(f"kernel: expected a function, not {type(function).__name__}")
    made = Kernel(definition_of(function))
    for attribute in ("__doc__", "__module__", "__qualname__"):
        setattr(made, attribute, getattr(function, attribute))
    _register(made.__name__, {made.__name__: made})
    return made


def _files() -> Iterator[str]:
    """Those that take precedence come last."""
    users = filter(None, os.environ.get("AAKAAR_KERNEL_PATH", "").split(os.pathsep))
    for folder in reversed([*users, os.path.join(os.path.dirname(__file__), "kernels")]):
        try:
            names = sorted(os.listdir(folder := os.path.expanduser(folder)))
        except OSError as error:
            warnings.warn(f"AAKAAR_KERNEL_PATH: {error}", stacklevel=5)
            continue
        yield from (
            os.path.join(folder, x) for x in names if x.endswith(".py") and x[0] not in "._"
        )


def _scan() -> dict[str, Kernel]:
    found: dict[str, Kernel] = {}
    for path in _files():
        try:
            found |= _parse_file(path, None)
        except (SyntaxError, OSError) as error:
            warnings.warn(f"the kernels in {path} are left out: {error}", stacklevel=4)
    return found


def _in_folders() -> dict[str, Kernel]:
    global _found
    with _lock:
        if _found is None:
            _found = _scan()
        return _found


def reload_kernels() -> None:
    """Scan the package's folder and those in AAKAAR_KERNEL_PATH again. Registered kernels stay."""
    global _found
    jit_hooks.cannot_be_replayed("it reloads the kernels")
    with _lock:
        _found = None
        _in_folders()


def list_available_functions() -> list[str]:
    """The names that `execute_kernel` accepts, sorted."""
    with _lock:
        return sorted({*_in_folders(), *_registered})


def _find(name: str) -> Kernel | None:
    return _registered.get(name) or _in_folders().get(name)


def _unknown(asker: str, name: object) -> ValueError:
    known = ", ".join(list_available_functions()) or "none"
    return ValueError(f"{asker}: no kernel is called {name!r}; there are {known}")


def unregister_kernel(name: str) -> None:
    """Forget a kernel. Launches that are pending still run."""
    jit_hooks.cannot_be_replayed("it unregisters a kernel")
    with _lock:
        if not (_registered.pop(name, None) or _in_folders().pop(name, None)):
            raise _unknown("unregister_kernel", name)


def execute_kernel(
    name: str,
    /,
    *tensors: Any,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    **scalars: Any,
) -> None:
    """Launch a kernel. Without a grid, it has one thread for each element of the first tensor."""
    if (found := _find(name)) is None:
        raise _unknown("execute_kernel", name)
    if hooks := jit_hooks.current.hooks:
        hooks.looked_up(_find, name)
    found(*tensors, grid=grid, block=block, **scalars)


def clear_kernel_cache() -> None:
    """Forget all compiled code, in memory and on disk. Kernels stay registered."""
    with turns.lock:
        plans.forget_code()
        disk_cache.clear()
