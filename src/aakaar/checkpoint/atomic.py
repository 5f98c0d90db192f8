"""Replace a file atomically, and leave no temporary file for good if the process is killed.

Where the system allows, the new contents have no name until they are complete. Any temporary file
that a killed process does leave is removed by a later save in that folder. A living writer holds a
lock on its own; on a disk that does not honour locks, one that loses its file writes another.
"""

from __future__ import annotations

import errno
import os
import re
import sys
from contextlib import suppress
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_TEMPORARY = re.compile(r"\.aakaar-[0-9a-f]{16}\.tmp")
_ATTEMPTS = 8
_NAMES_A_SAVE = 1000  # that are listed on average, so that filling a folder takes linear time
_saves_until_sweep: dict[str, int] = {}  # for the large folders


def replace(path: str, data: bytes) -> None:
    if os.path.isdir(path):
        raise IsADirectoryError(f"save: {path} is a folder")
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
        with open(path, "wb") as file:
            file.write(data)
        return
    path = os.path.realpath(path)  # write through a link, as open() would
    if not os.path.isdir(folder := os.path.dirname(path)):
        raise FileNotFoundError(f"save: the folder {folder} does not exist")
    _sweep(folder)
    for attempts_left in reversed(range(_ATTEMPTS)):
        temporary = os.path.join(folder, f".aakaar-{os.urandom(8).hex()}.tmp")
        try:
            if not _write_unnamed(temporary, path, data):
                _write_named(temporary, path, data)
            return
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE) or not attempts_left:
                raise
        finally:
            with suppress(FileNotFoundError):
                os.remove(temporary)


def _write_unnamed(temporary: str, path: str, data: bytes) -> bool:
    """False if the system or the disk has no files without names."""
    try:
        descriptor = os.open(os.path.dirname(path), os.O_TMPFILE | os.O_WRONLY, 0o666)
    except (AttributeError, OSError):
        return False
    with open(descriptor, "wb") as file:
        _fill(file, path, data)
        try:  # Python follows the link only if it is given a `src_dir_fd`, which goes unused
            os.link(f"/proc/self/fd/{descriptor}", temporary, src_dir_fd=descriptor)
        except OSError:
            return False
        os.replace(temporary, path)
    return True


def _write_named(temporary: str, path: str, data: bytes) -> None:
    with open(temporary, "xb") as file:
        _fill(file, path, data)
    os.replace(temporary, path)  # Windows cannot rename a file that is open


def _fill(file: BinaryIO, path: str, data: bytes) -> None:
    _lock(file)
    with suppress(OSError):  # a new file, or a disk without permissions
        os.chmod(file.name, os.stat(path).st_mode & 0o777)
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def _lock(file: BinaryIO) -> bool:
    """False if another holds it. Windows needs none, since it removes no file that is open."""
    if sys.platform != "win32":
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


def _sweep(folder: str) -> None:
    if not (wait := _saves_until_sweep.pop(folder, 0)):
        names = []
        with suppress(OSError):  # a folder may be writable and not readable
            names = os.listdir(folder)
        for name in filter(_TEMPORARY.fullmatch, names):
            _remove_if_abandoned(os.path.join(folder, name))
        wait = len(names) // _NAMES_A_SAVE + 1
    if wait > 1:
        _saves_until_sweep[folder] = wait - 1


def _remove_if_abandoned(temporary: str) -> None:
    with suppress(OSError):  # it has gone, or is another user's
        # NFS locks only what is open for writing, and a file takes on the old one's permissions.
        with open(temporary, "r+b" if os.access(temporary, os.W_OK) else "rb") as file:
            is_abandoned = _lock(file)
        if is_abandoned:
            os.remove(temporary)
