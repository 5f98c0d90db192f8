"""What joins a code generator to a runtime, for each kind of device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from aakaar.codegen.cpu import emitter, lowering
from aakaar.codegen.cpu.target import CpuTarget, describe
from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import Number
from aakaar.ir.kernel import Kernel
from aakaar.ir.loops import Program
from aakaar.ir.plan import Plan
from aakaar.ir.target import Target
from aakaar.runtime.bound import LoadedKernel, Signature
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.cpu import code, runner, toolchain
from aakaar.runtime.cpu.executable import Executable


class Generator(Protocol):
    """Makes code for a target, which need not be present."""

    comment: str  # what starts a comment in its source

    @property
    def target(self) -> Target: ...

    def lower(self, kernel: Kernel) -> Program: ...

    def emit(self, program: Program) -> str: ...

    def assemble(self, source: str) -> tuple[str, Mapping[str, int]]:
        """The assembly, and whatever the compiler says about the resources that it takes."""

    def reports_resources(self) -> bool: ...


class Runnable(Protocol):
    kernel_count: int
    bytes_moved: int

    @property
    def outputs(self) -> Sequence[tuple[int | None, int]]:
        """For each, the input that it overwrites, or else None and the capacity that it needs."""

    @property
    def allocate(self) -> Callable[[int], Any]:
        """Makes a buffer of a given capacity."""

    def early_outputs(self) -> set[int]:
        """Those whose memory may have been written by the time that a check fails."""

    def overwriting(self, outputs: set[int]) -> Runnable:
        """The same plan, for outputs that hold a tensor's values: once begun on, it finishes."""

    def resized(self, sizes: Mapping[str, int]) -> Runnable:
        """The same plan, for other values of its symbols."""

    def run(
        self, buffers: Sequence[Any], scalars: Sequence[Number], outcome: list[int]
    ) -> Callable[[], None] | None:
        """Run on the inputs and then the outputs, and put 0 in `outcome` once that cannot fail.

        A failed check raises CheckFailed, either here or from the function that is returned.
        Ctrl-C stops a CPU's plan, with KeyboardInterrupt, unless that has overwritten an input.
        """


def output_buffers(runnable: Runnable, inputs: Sequence[Any]) -> list[Any]:
    allocate = runnable.allocate
    return [allocate(size) if old is None else inputs[old] for old, size in runnable.outputs]


class Backend(Protocol):
    generator: Generator

    def __hash__(self) -> int: ...

    def prepare(self) -> None:
        """A plan is about to be built."""

    def load_soon(self, source: str, name: str) -> Callable[[], tuple[Any, bool]]:
        """What waits for runnable code, and says whether it was compiled. `name` labels it."""

    def bind(
        self, plan: Plan, functions: Mapping[str, LoadedKernel], signature: Signature, threads: int
    ) -> Runnable: ...

    def store(self, array: Array) -> Any:
        """A new buffer with a copy of the array, in row-major order."""

    def zeros(self, nbytes: int) -> Any:
        """A new buffer of zeros, which takes no kernel."""

    def fetch(self, buffer: Any, start: int, end: int) -> Array:
        """A range of a buffer's bytes. It may be a view, which lasts as long as the buffer."""


class CpuGenerator:
    comment = ";"

    def __init__(self, target: CpuTarget) -> None:
        self.target = target

    def lower(self, kernel: Kernel) -> Program:
        return lowering.lower(kernel, self.target)

    def emit(self, program: Program) -> str:
        return emitter.emit(program, self.target)

    def assemble(self, source: str) -> tuple[str, Mapping[str, int]]:
        machine = toolchain.Machine(self.target.triple, self.target.cpu, self.target.features)
        return toolchain.assembly(source, machine), {}

    def reports_resources(self) -> bool:
        return False


class CpuBackend:
    def __init__(self) -> None:
        self.generator: Generator = CpuGenerator(describe(*toolchain.host()))

    def prepare(self) -> None:
        runner.prepare()

    def load_soon(self, source: str, name: str) -> Callable[[], tuple[Any, bool]]:
        wait, is_new = code.fetch_soon(source, name, optimize=True)
        return lambda: (toolchain.Library(wait(), ["kernel"]), is_new)

    def bind(
        self, plan: Plan, functions: Mapping[str, LoadedKernel], signature: Signature, threads: int
    ) -> Runnable:
        return Executable(plan, functions, signature, threads)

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


@functools.cache
def backend_for(device: int) -> Backend:
    if not device:
        return CpuBackend()
    from aakaar.compiler.cuda_backend import CudaBackend  # not imported until a GPU is asked for

    return CudaBackend(device - 1)
