"""Turn LLVM IR into object code, and object code into a callable address, through llvmlite.

Signals wait while llvmlite is called: Ctrl-C at the wrong moment would leave its lock held.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

from aakaar.runtime.background import Background
from aakaar.runtime.signals import deferred


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    def is_windows(self) -> bool:
        return "-windows-" in self.triple


@functools.cache
def host() -> Machine:
    with deferred():
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot ask every system; the baseline is always right
            features = ""
        # SSE4a's shuffles have no AVX form, and among AVX code each stalls for hundreds of cycles.
        features = features.replace("+sse4a", "-sse4a")
        machine = Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    # The linker overflows a relocation in COFF objects. The suffix changes only the format, and
    # not the calling convention or the stack probes.
    return machine._replace(triple=f"{machine.triple}-elf") if machine.is_windows else machine


def identity(machine: Machine) -> str:
    """All that decides the object code, apart from the source."""
    return f"llvmlite {llvmlite.__version__} {llvm.llvm_version_info} {' '.join(machine)}"


def _new_generator(machine: Machine, optimize: bool) -> Any:
    if machine == host():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # The linker for Windows may put code, constants and the C library any distance apart.
    reloc, codemodel = ("static", "large") if machine.is_windows else ("pic", "small")
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu,
        features=machine.features,
        opt=2 if optimize else 0,
        reloc=reloc,
        codemodel=codemodel,
        jit=True,
    )


# Code generators that no thread is using. Each takes milliseconds to warm up.
_idle: dict[tuple[Machine, bool], list[Any]] = defaultdict(list)


class _Parsed:
    """A module, in a context of its own: one keeps every type and constant that it has seen."""

    def __init__(self, source: str) -> None:
        context = llvm.create_context()
        self.module = llvm.parse_assembly(source, context)
        # The module must be closed first. The collector, left to itself, might take either.
        weakref.finalize(self, _close, self.module, context).atexit = False
        self.module.verify()


def _close(module: Any, context: Any) -> None:
    module.close()
    context.close()


class _Compilation:
    """A generator's `emit_object`, on another thread.

    LLVM compiles on several threads at once, provided that each has a context and a generator.
    llvmlite calls it under one lock, so the thread calls the C function itself. It makes just that
    call, since each return to Python would wait for the GIL.
    """

    def __init__(self, source: str, machine: Machine, optimize: bool) -> None:
        self._parsed, self._idle = _Parsed(source), _idle[machine, optimize]
        self._generator = self._idle.pop() if self._idle else _new_generator(machine, optimize)
        self._error = ffi.OutputString()
        self._work = Background(self._emit)

    def _emit(self) -> None:
        emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        self._buffer = emit(self._generator, self._parsed.module, 1, self._error)

    def wait(self) -> bytes:
        self._work.wait()
        with deferred():
            lib, buffer = ffi.lib, self._buffer
            if not buffer:
                raise RuntimeError(str(self._error))
            start, size = lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer)
            code = ctypes.string_at(start, size)
            lib.LLVMPY_DisposeMemoryBuffer(buffer)
            self._idle.append(self._generator)
            del self._parsed, self._error  # whose finalizers call llvmlite too
        return code


def object_code_soon(source: str, machine: Machine, optimize: bool = True) -> Callable[[], bytes]:
    """Start compiling, and return a function, to call once, that waits for the result."""
    with deferred():
        return _Compilation(source, machine, optimize).wait


def object_code(source: str, machine: Machine) -> bytes:
    return object_code_soon(source, machine)()


def assembly(source: str, machine: Machine) -> str:
    with deferred():
        parsed = _Parsed(source)
        text = str(_new_generator(machine, True).emit_assembly(parsed.module))
        del parsed
    return text


@functools.cache
def _linker() -> Any:
    # JITLink keeps code beside its constants. The older linker may put a large tensor between them,
    # and then aborts. llvmlite does not offer JITLink on Windows.
    use_jit_link = not host().is_windows
    return llvm.create_lljit_compiler(_new_generator(host(), True), use_jit_link=use_jit_link)


class Library:
    """Linked code. It is unloaded when this object is dropped."""

    _numbers = itertools.count()

    def __init__(
        self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        with deferred():
            self._tracker = builder.link(_linker(), f"aakaar{next(self._numbers)}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])
