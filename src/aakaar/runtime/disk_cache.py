"""Compiled code on disk, so that a second process compiles nothing.

An entry is named by the hash of all that decides its contents, starts with a checksum, and appears
by rename. The cache is disposable: whatever goes wrong with it, the code is compiled again.
"""

from __future__ import annotations

import contextlib
import os
import sys

try:  # hashlib would load OpenSSL too, which takes several milliseconds
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

LARGEST_BYTES = 256 << 20
SUFFIX = ".kernel"
_CHECKSUM_BYTES = 16
_PRUNED_ON = "00"  # one write in 256, told by the name, measures the folder


def folder() -> str:
    if chosen := os.environ.get("AAKAAR_CACHE_DIR"):
        return os.path.expanduser(chosen)
    if sys.platform == "win32":
        parent = os.environ.get("LOCALAPPDATA", "~")
    elif sys.platform == "darwin":
        parent = "~/Library/Caches"
    else:
        parent = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.join(os.path.expanduser(parent), "aakaar")


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=_CHECKSUM_BYTES).digest()


def _name(key: str) -> str:
    return _digest(key.encode()).hex()


def load(key: str) -> bytes | None:
    name = _name(key)
    try:
        with open(os.path.join(folder(), name + SUFFIX), "rb") as file:
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return code if checksum == _digest(name.encode() + code) else None


def save(key: str, code: bytes) -> None:
    name = _name(key)
    draft = os.path.join(folder(), f"{name}.{os.getpid()}{SUFFIX}")
    try:
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(_digest(name.encode() + code) + code)
        os.replace(draft, os.path.join(folder(), name + SUFFIX))
        if name.startswith(_PRUNED_ON):
            prune(LARGEST_BYTES)
    except OSError:
        with contextlib.suppress(OSError):
            os.remove(draft)


def prune(largest_bytes: int) -> None:
    """Delete the oldest entries beyond a total size."""
    with os.scandir(folder()) as found:
        entries = [(entry.stat(), entry.path) for entry in found if entry.name.endswith(SUFFIX)]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        largest_bytes -= status.st_size
        if largest_bytes < 0:
            os.remove(path)
