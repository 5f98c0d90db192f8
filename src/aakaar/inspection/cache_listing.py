"""What `aakaar cache` prints."""

from __future__ import annotations

import time
from collections.abc import Sequence

from aakaar.inspection.tables import format_table
from aakaar.runtime import disk_cache

UNUSABLE = "unusable"  # damaged, half written, or not private to this user


def _size(nbytes: int) -> str:
    return f"{nbytes / 1024:.1f} KiB" if nbytes < 1 << 20 else f"{nbytes / (1 << 20):.1f} MiB"


def _amount(count: int, nbytes: int) -> str:
    return f"{count} {'entry' if count == 1 else 'entries'}, {_size(nbytes)}"


def _total(entries: Sequence[disk_cache.Entry]) -> str:
    return _amount(len(entries), sum(entry.nbytes for entry in entries))


def listing() -> str:
    entries = disk_cache.entries()
    rows = [("name", "target", "size", "last used")]
    for entry in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used))
        rows.append((entry.name or f"({UNUSABLE})", entry.target, _size(entry.nbytes), used))
    total = f"{_total(entries)} in {disk_cache.folder()}"
    return f"{format_table(rows, right_aligned=[2], widest=60)}\n{total}" if entries else total


def summary() -> str:
    entries = disk_cache.entries()
    rows = [("folder", disk_cache.folder()), ("limit", _size(disk_cache.LARGEST_BYTES))]
    rows.append(("in all", _total(entries)))
    for target in sorted({entry.target for entry in entries}):
        rows.append((target or UNUSABLE, _total([e for e in entries if e.target == target])))
    width = max(len(label) for label, _ in rows)
    return "\n".join(f"{label:{width}}  {text}" for label, text in rows)


def clear() -> str:
    return f"removed {_amount(*disk_cache.clear())} from {disk_cache.folder()}"
