"""How many threads the process should use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator

_PROCESS = "/proc/self"
_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def default_threads() -> int:
    """`AAKAAR_NUM_THREADS`, or else one for each core."""
    if asked := os.environ.get("AAKAAR_NUM_THREADS"):
        if not asked.strip().isdecimal() or int(asked) < 1:
            raise ValueError(f"AAKAAR_NUM_THREADS must be a positive integer, not {asked!r}")
        return int(asked)
    return available()


def available() -> int:
    """The cores that affinity and the cgroups' quotas allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _quota() or cores or 1)


def _quota() -> int | None:
    """The least that any cgroup allows, from the process's own upwards."""
    quotas = []
    for folder, version in _cgroups():
        words = " ".join(_read(folder, name) for name in _QUOTA_FILES[version]).split()
        if len(words) == 2 and words[0].isdecimal():  # no limit is "max", or -1
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def _cgroups() -> Iterator[tuple[str, str]]:
    """The folders of the process's cgroups and their ancestors, each with its file system."""
    paths = {}
    for line in _read(_PROCESS, "cgroup").split("\n")[:-1]:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    for line in _read(_PROCESS, "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        version, options = system.partition(" ")[0], system.rpartition(" ")[2]
        if version in paths and (version == "cgroup2" or "cpu" in options.split(",")):
            root, folder = (path.replace(r"\040", " ") for path in mount.split(" ")[3:5])
            yield folder, version
            names = os.path.relpath(paths[version], root).split("/")
            if names[0] not in (".", ".."):  # a container may mount only a part of the tree
                for name in names:
                    yield (folder := os.path.join(folder, name)), version


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:  # not Linux, or no such controller there
        return ""
