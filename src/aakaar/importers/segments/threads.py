"""Run plans on PyTorch's own threads, which would otherwise spin on the cores that ours need."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

import torch

from aakaar.runtime.cpu.team import OpenMP, Team

_ENTRY_POINTS = ("GOMP_parallel", "omp_get_thread_num")  # LLVM's and Intel's runtimes have them too


@functools.cache
def team_of(threads: int) -> Team:
    """For what `torch.get_num_threads` gives. A team of any other size would resize its pool."""
    return Team(threads, _openmp())


def _openmp() -> OpenMP | None:
    """The runtime that PyTorch's ops call. As for them, a preloaded one comes first."""
    if sys.platform == "win32" or "backend: OpenMP" not in torch.__config__.parallel_info():
        return None
    for library in (ctypes.CDLL(None), ctypes.CDLL(torch._C.__file__, os.RTLD_NOLOAD)):
        if all(hasattr(library, name) for name in _ENTRY_POINTS):
            pointers = (ctypes.cast(library[name], ctypes.c_void_p) for name in _ENTRY_POINTS)
            return OpenMP(*(pointer.value or 0 for pointer in pointers))
    return None
