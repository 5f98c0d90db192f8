"""The LLVM code generator joined to the CPU's runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from aakaar.codegen.cpu import emitter, lowering
from aakaar.codegen.cpu.target import CpuTarget
from aakaar.compiler.backend import Backend
from aakaar.compiler.settings import get_num_threads
from aakaar.ir.arrays import Array
from aakaar.ir.kernel import Kernel
from aakaar.ir.loops import Program
from aakaar.ir.plan import Plan
from aakaar.runtime.bound import BoundPlan, LoadedKernel, Signature
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.cpu import code, runner, toolchain
from aakaar.runtime.cpu.executable import Executable
from aakaar.runtime.cpu.linked import LinkedExecutable
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.linked import Linkage


class CpuBackend(Backend):
    target: CpuTarget
    comment = ";"

    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self._machine = toolchain.Machine(target.triple, target.cpu, target.features)

    def lower(self, kernel: Kernel) -> Program:
        return lowering.lower(kernel, self.target)

    def emit(self, program: Program) -> str:
        return emitter.emit(program, self.target)

    def assemble(self, source: str) -> tuple[str, Mapping[str, int]]:
        return toolchain.assembly(source, self._machine), {}

    def prepare(self) -> None:
        runner.prepare()

    def load_soon(self, source: str, name: str) -> Callable[[], tuple[Any, bool]]:
        wait, is_new = code.fetch_soon(source, name, optimize=True)

        def finish() -> tuple[Any, bool]:
            runner.library()  # a process's first kernel is still compiling, so this costs no time
            return toolchain.Library(wait(), ["kernel"]), is_new

        return finish

    def bind(
        self, plan: Plan, kernels: Mapping[str, LoadedKernel], signature: Signature, team: Team
    ) -> BoundPlan:
        return Executable(plan, kernels, signature, team)

    def allocate(self, nbytes: int) -> Buffer:
        return Buffer(capacity_for(nbytes))

    def link(self, linkage: Linkage) -> BoundPlan:
        return LinkedExecutable(linkage, Team(get_num_threads()))

    def store(self, array: Array) -> Buffer:
        buffer = Buffer(capacity_for(array.nbytes))
        buffer.array(array.dtype, array.shape)[...] = array
        return buffer

    def zeros(self, nbytes: int) -> Buffer:
        buffer = Buffer(capacity_for(nbytes))
        buffer.block[0][:nbytes] = 0
        return buffer

    def fetch(self, buffer: Buffer, start: int, end: int) -> Array:
        return buffer.block[0][start:end]
