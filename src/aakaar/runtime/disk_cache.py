"""Compiled code on disk, so that a second process compiles nothing.

    entry = checksum, name, newline, target, newline, code

A file is named by the hash of all that decides its code, and appears by rename. The cache is
disposable: whatever goes wrong with it, the code is compiled again. As entries are executed, one is
used only if it is this user's and nobody else can write to it.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
import time
from typing import NamedTuple

try:  # hashlib would load OpenSSL too, which takes several milliseconds
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

LARGEST_BYTES = 256 << 20
SUFFIX = ".kernel"
_CHECKSUM_BYTES = 16
_FORMAT = b"2"
_OWN_FILE = r"[0-9a-f]{32}(\.[0-9a-f]+)?\.kernel"  # a draft has the middle part
_BLOCK_BYTES = 4096  # what the smallest file takes on most disks
_PRUNINGS = 64  # on average, in the course of writing LARGEST_BYTES
_STALE_SECONDS = 3600  # a draft this old was abandoned, and a use this long ago is noted afresh
_BINARY = getattr(os, "O_BINARY", 0)


class Entry(NamedTuple):
    name: str
    target: str  # both are empty if the entry cannot be used
    nbytes: int
    used: float  # when, to within an hour
    path: str


def folder() -> str:
    if chosen := os.environ.get("AAKAAR_CACHE_DIR"):
        return os.path.expanduser(chosen)
    if sys.platform == "win32":
        parent = _absolute("LOCALAPPDATA") or "~"
    elif sys.platform == "darwin":
        parent = "~/Library/Caches"
    else:
        parent = _absolute("XDG_CACHE_HOME") or "~/.cache"
    return os.path.join(os.path.expanduser(parent), "aakaar")


def _absolute(variable: str) -> str | None:
    """A relative path would put code to be run in each working directory."""
    return path if os.path.isabs(path := os.environ.get(variable, "")) else None


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=_CHECKSUM_BYTES).digest()


def _path(key: str) -> str:
    return os.path.join(folder(), _digest(key.encode()).hex() + SUFFIX)


def _checksum(path: str, contents: bytes) -> bytes:
    return _digest(_FORMAT + os.path.basename(path).encode() + contents)


def _is_trusted(status: os.stat_result) -> bool:
    if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_BYTES:
        return False
    if not hasattr(os, "geteuid"):  # Windows keeps the user's own folders private
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _read(path: str) -> list[bytes] | None:
    """The name, target and code of a sound entry."""
    flags = os.O_RDONLY | _BINARY | getattr(os, "O_NONBLOCK", 0)  # a pipe would block
    try:
        with open(path, "rb", opener=lambda path, _: os.open(path, flags)) as file:
            if not _is_trusted(os.fstat(file.fileno())):
                return None
            checksum, contents = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return contents.split(b"\n", 2) if checksum == _checksum(path, contents) else None


def load(key: str) -> bytes | None:
    path = _path(key)
    if (parts := _read(path)) is None:
        return None
    with contextlib.suppress(OSError):
        if os.path.getmtime(path) < time.time() - _STALE_SECONDS:
            os.utime(path)
    return parts[-1]


def save(key: str, code: bytes, name: str = "kernel", target: str = "cpu") -> None:
    path = _path(key)
    draft = f"{path.removesuffix(SUFFIX)}.{os.urandom(8).hex()}{SUFFIX}"
    contents = b"\n".join([*(" ".join(x.split()).encode() for x in (name, target)), code])
    checksum = _checksum(path, contents)
    try:
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(checksum + contents)
        os.replace(draft, path)
        # Measuring the folder is slow, so a checksum draws lots for it, weighted by the size.
        lot = int.from_bytes(checksum) % (LARGEST_BYTES // _PRUNINGS)
        if lot < _on_disk(len(contents)):
            prune(LARGEST_BYTES - LARGEST_BYTES // 8)
    except OSError:
        pass
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def _on_disk(nbytes: int) -> int:
    return (nbytes // _BLOCK_BYTES + 1) * _BLOCK_BYTES


def _files() -> list[tuple[str, os.stat_result]]:
    """The cache's own files, drafts included, with the last used first."""
    found = []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder()) as listing:
        for file in listing:
            with contextlib.suppress(FileNotFoundError):  # other processes come and go
                if re.fullmatch(_OWN_FILE, file.name) and file.is_file(follow_symlinks=False):
                    found.append((file.path, file.stat()))
    return sorted(found, key=lambda file: -file[1].st_mtime)


def prune(largest_bytes: int) -> None:
    """Delete abandoned drafts, and the least recently used entries beyond a total size."""
    for path, status in _files():
        is_draft = os.path.basename(path).count(".") > 1
        is_abandoned = is_draft and status.st_mtime < time.time() - _STALE_SECONDS
        largest_bytes -= 0 if is_abandoned else _on_disk(status.st_size)
        if is_abandoned or largest_bytes < 0:
            with contextlib.suppress(OSError):
                os.remove(path)


def entries() -> list[Entry]:
    """What is in the cache, with the last used first. Raises OSError if it cannot be listed."""
    found = []
    for path, status in _files():
        name, target = (part.decode() for part in (_read(path) or [b"", b""])[:2])
        found.append(Entry(name, target, status.st_size, status.st_mtime, path))
    return found


def clear() -> tuple[int, int]:
    """Delete the cache's own files, and give their number and bytes. Loaded code stays loaded.

    If one cannot be deleted, the rest still are, and then its OSError is raised.
    """
    sizes, errors = [], []
    for path, status in _files():
        try:
            os.remove(path)
            sizes.append(status.st_size)
        except FileNotFoundError:
            pass
        except OSError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return len(sizes), sum(sizes)
