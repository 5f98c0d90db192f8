"""Machine code for a piece of LLVM IR, from the disk cache if it is there."""

from __future__ import annotations

import functools
from collections.abc import Callable

from aakaar.runtime import disk_cache
from aakaar.runtime.cpu import toolchain
from aakaar.runtime.timeline import phase


def _key(source: str) -> str:
    return toolchain.identity(toolchain.host()) + source


def fetch_soon(source: str, name: str, optimize: bool = False) -> tuple[Callable[[], bytes], bool]:
    """What waits for the host's object code, and whether that is being compiled, on another thread.

    `name` is for listings of the cache.
    """
    key = _key(source)
    if saved := disk_cache.load(key):
        return lambda: saved, False
    with phase("LLVM"):
        wait = toolchain.object_code_soon(source, toolchain.host(), optimize)

    @functools.cache
    def finish() -> bytes:
        with phase("LLVM"):
            code = wait()
        disk_cache.save(key, code, name, f"cpu:{toolchain.host().cpu}")
        return code

    return finish, True
