"""What the process has compiled, run and allocated."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from aakaar.runtime.buffers import pool

if TYPE_CHECKING:
    from aakaar.runtime.cuda.gpu import Gpu


class _Counters:
    kernels_compiled = 0
    kernels_run = 0
    plans_built = 0
    plans_linked = 0  # from plans of one op each
    bytes_moved = 0


counters = _Counters()
gpus: list[Gpu] = []  # those that have been used


class Stats(NamedTuple):
    kernels_compiled: int  # by LLVM or NVRTC; those loaded from disk do not count
    kernels_run: int
    plans_built: int
    bytes_moved: int  # read and written by the kernels that ran, each element counted once a kernel
    bytes_in_use: int  # on all devices
    peak_bytes: int  # the sum of each device's peak


def bytes_in_use() -> int:
    return pool.bytes_in_use + (sum(gpu.pool.bytes_in_use for gpu in gpus) if gpus else 0)


def stats() -> Stats:
    """A snapshot of the counters, which run from the start of the process."""
    return Stats(
        counters.kernels_compiled,
        counters.kernels_run,
        counters.plans_built,
        counters.bytes_moved,
        bytes_in_use(),
        pool.peak_bytes + sum(gpu.pool.peak_bytes for gpu in gpus),
    )
