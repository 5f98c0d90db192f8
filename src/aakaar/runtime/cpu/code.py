"""Machine code for a piece of LLVM IR, from the disk cache if it is there."""

from __future__ import annotations

from aakaar.runtime import disk_cache
from aakaar.runtime.cpu import toolchain


def fetch(source: str, optimize: bool = True) -> tuple[bytes, bool]:
    """The object code for the host, and whether it had to be compiled."""
    key = toolchain.identity(toolchain.host()) + source
    if code := disk_cache.load(key):
        return code, False
    code = toolchain.object_code(source, toolchain.host(), optimize)
    disk_cache.save(key, code)
    return code, True
