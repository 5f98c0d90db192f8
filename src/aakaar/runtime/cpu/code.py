"""Machine code for a piece of LLVM IR, from the disk cache if it is there."""

from __future__ import annotations

import functools
from collections.abc import Callable

from aakaar.runtime import disk_cache
from aakaar.runtime.cpu import toolchain
from aakaar.runtime.timeline import phase


def _key(source: str) -> str:
    return toolchain.identity(toolchain.host()) + source


def _saved(source: str, name: str, code: bytes) -> bytes:
    disk_cache.save(_key(source), code, name, f"cpu:{toolchain.host().cpu}")
    return code


def fetch(source: str, name: str = "kernel") -> tuple[bytes, bool]:
    """The object code for the host, and whether it had to be compiled. `name` is for listings."""
    if code := disk_cache.load(_key(source)):
        return code, False
    with phase("LLVM"):
        return _saved(source, name, toolchain.object_code(source, toolchain.host())), True


def fetch_soon(source: str, name: str) -> Callable[[], bytes]:
    """As `fetch`, for code whose speed matters little, compiling in the background."""
    if code := disk_cache.load(_key(source)):
        return lambda: code
    wait = toolchain.object_code_soon(source, toolchain.host())
    return functools.cache(lambda: _saved(source, name, wait()))
