"""The CUDA generator joined to the CUDA runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from aakaar.codegen.cuda import emitter, horizontal, lowering
from aakaar.codegen.cuda.target import CudaTarget
from aakaar.compiler.backend import Backend
from aakaar.compiler.layouts import Strided
from aakaar.ir.arrays import Array
from aakaar.ir.kernel import Kernel
from aakaar.ir.loops import Program
from aakaar.ir.plan import Plan
from aakaar.ir.sizes import hint
from aakaar.runtime.bound import LoadedKernel, Signature
from aakaar.runtime.buffers import capacity_for
from aakaar.runtime.counters import gpus
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.cuda import nvrtc
from aakaar.runtime.cuda.executable import CudaExecutable
from aakaar.runtime.cuda.gpu import DeviceBuffer, Gpu, gpu


class CudaBackend(Backend):
    target: CudaTarget
    gpu: Gpu
    comment = "//"

    def __init__(self, architecture: str) -> None:
        self.target = CudaTarget(architecture)
        self.target.footprint = lambda kernel: horizontal.footprint(self.lower(kernel))

    @classmethod
    def of_gpu(cls, index: int) -> CudaBackend:
        backend = cls(gpu(index).architecture)
        backend.gpu, backend.device = gpu(index), index + 1
        backend.target.multiprocessors = backend.gpu.multiprocessors
        gpus.append(backend.gpu)
        return backend

    def lower(self, kernel: Kernel) -> Program:
        return lowering.lower(kernel, self.target)

    def tuning(self, kernel: Kernel) -> object:
        """Each class of sizes ends on a power of two, as do the guards on choices that fix bits."""
        first = kernel.stages[0]
        return tuple((hint(size) - 1).bit_length() for size in (first.rows, *first.extents))

    def emit(self, program: Program) -> str:
        return emitter.emit(program)

    def assemble(self, source: str) -> tuple[str, Mapping[str, int]]:
        compiled = nvrtc.compile_source(source, self.target.architecture)
        return compiled.ptx, {"registers": compiled.registers, "spill_bytes": compiled.spill_bytes}

    def reports_resources(self) -> bool:
        return nvrtc.is_available()

    def prepare(self) -> None:
        pass

    def load_soon(self, source: str, name: str) -> Callable[[], tuple[Any, bool]]:
        wait, is_new = nvrtc.fetch_soon(source, self.gpu.architecture, name)
        return lambda: (self.gpu.load(wait()), is_new)

    def bind(
        self, plan: Plan, kernels: Mapping[str, LoadedKernel], signature: Signature, team: Team
    ) -> CudaExecutable:
        return CudaExecutable(plan, kernels, signature, self.gpu)

    def run_on(self, stream: int, run: Callable[[], list[Strided]]) -> list[Strided]:
        neighbours = self.gpu.neighbours
        with self.gpu.current():
            neighbours.follow(stream)
            try:
                return [Strided(neighbours.lend(x.buffer, stream), *x[1:]) for x in run()]
            finally:
                neighbours.precede(stream)

    def allocate(self, nbytes: int) -> DeviceBuffer:
        return self.gpu.allocate(capacity_for(nbytes))

    def store(self, array: Array) -> DeviceBuffer:
        buffer = self.gpu.allocate(capacity_for(array.nbytes))
        self.gpu.upload(buffer.address, np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return buffer

    def zeros(self, nbytes: int) -> DeviceBuffer:
        buffer = self.gpu.allocate(capacity_for(nbytes))
        self.gpu.clear(buffer.address, nbytes)
        return buffer

    def fetch(self, buffer: DeviceBuffer, start: int, end: int) -> Array:
        array = np.empty(end - start, np.uint8)
        self.gpu.download(array, buffer.address + start)
        return array
