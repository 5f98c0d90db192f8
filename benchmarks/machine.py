"""Describe the hardware and the software that a figure was measured on, and how busy it was."""

import ctypes
import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

_CLEAR_REFS = Path("/proc/self/clear_refs")


def describe(packages: Iterable[str] = ()) -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    names = dict.fromkeys(["aakaar", "llvmlite", "numpy", *packages])
    versions = ", ".join(f"{name} {version(name)}" for name in names)
    limits = sorted(f"{k}={v}" for k, v in os.environ.items() if k.endswith("_NUM_THREADS"))
    hardware = ", ".join([_processor(), f"{cores} logical cores", *limits])
    return (
        f"Hardware: {hardware}; {platform.system()} {platform.machine()}.\n"
        f"Versions: Python {platform.python_version()}, {versions}."
    )


def busy_seconds() -> float:
    """CPU time spent by all processes on the cores that we may use; 0 where that is not known."""
    if not hasattr(os, "sched_getaffinity"):
        return 0.0
    cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    with suppress(OSError):
        rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
        # The first three figures are user, nice and system time.
        ticks = sum(sum(map(int, figures[:3])) for name, *figures in rows if name in cores)
        return ticks / os.sysconf("SC_CLK_TCK")
    return 0.0


def can_watch_memory() -> bool:
    return os.access(_CLEAR_REFS, os.W_OK)


def peak_memory() -> int:
    """The most bytes that this process has had resident since the last reset."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].removesuffix("kB")) * 1024


def reset_peak_memory() -> int:
    """Bring the peak down to what is resident now, and return that."""
    _CLEAR_REFS.write_text("5")
    return peak_memory()


def return_freed_memory() -> None:
    """Give the system what glibc has kept, as a worker's settings tell it to."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Or else a library that allocates its results would mostly be timed taking page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mapped_blocks = -1, -4  # as malloc.h numbers them
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(most_mapped_blocks, 0)


def _processor() -> str:
    with suppress(OSError, KeyError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        fields = {key.strip(): value.strip() for key, _, value in lines}
        flags = fields.get("flags", "").split()
        vectors = [flag for flag in ("avx512f", "avx2") if flag in flags]
        return ", ".join([fields["model name"], *vectors[:1]])
    return platform.processor() or platform.machine()
