"""Find the back end for a device, or for a target's name. CUDA's is imported when asked for."""

from __future__ import annotations

import functools
import re

from aakaar.codegen.cpu.target import NAMED, CpuTarget
from aakaar.compiler.backend import Backend
from aakaar.compiler.cpu_backend import CpuBackend
from aakaar.runtime.cpu import toolchain


@functools.cache
def backend_for(device: int) -> Backend:
    """Device 0 is the CPU, and n + 1 is GPU n."""
    if not device:
        return CpuBackend(CpuTarget(*toolchain.host()))
    from aakaar.compiler.cuda_backend import CudaBackend

    return CudaBackend.of_gpu(device - 1)


def present_backend(target: str) -> Backend | None:
    """For "cpu", "cuda" or "cuda:1"."""
    if found := re.fullmatch(r"(?:cuda|gpu)(?::(\d+))?", target):
        return backend_for(1 + int(found[1] or 0))
    return backend_for(0) if target == "cpu" else None


def cross_backend(target: str) -> Backend | None:
    """For such as "cpu:neon" or "cuda:sm_90". It generates code, and can run none."""
    if found := re.fullmatch(r"(?:cuda|gpu):(sm_\d{2,3})", target):
        from aakaar.compiler.cuda_backend import CudaBackend

        return CudaBackend(found[1])
    return CpuBackend(NAMED[target[4:]]) if target[:4] == "cpu:" and target[4:] in NAMED else None
