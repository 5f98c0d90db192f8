"""How many threads the process should use."""

from __future__ import annotations

import math
import os

_QUOTA_FILES = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)


def default_threads() -> int:
    """`AAKAAR_NUM_THREADS`, or else the cores that affinity and the cgroup's quota allow."""
    if asked := os.environ.get("AAKAAR_NUM_THREADS"):
        if not asked.strip().isdecimal() or int(asked) < 1:
            raise ValueError(f"AAKAAR_NUM_THREADS must be a positive integer, not {asked!r}")
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _quota() or cores or 1)


def _quota() -> int | None:
    for paths in _QUOTA_FILES:
        try:
            quota, period = map(int, " ".join(map(_read, paths)).split())
        except (OSError, ValueError):  # no such controller, or a quota of "max"
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()
