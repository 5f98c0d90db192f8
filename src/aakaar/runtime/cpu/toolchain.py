"""Turn LLVM IR into object code, and object code into a callable address, through llvmlite."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

THREAD_NAME = "aakaar compiler"


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str


@functools.cache
def host() -> Machine:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask every system; the baseline is always right
        features = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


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
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu,
        features=machine.features,
        opt=2 if optimize else 0,
        reloc="pic",
        codemodel="small",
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
        self.close = weakref.finalize(self, _close, self.module, context)
        self.close.atexit = False
        self.module.verify()


def _close(module: Any, context: Any) -> None:
    module.close()
    context.close()


def _unlocked_emitter() -> Callable[..., Any] | None:
    """The C function behind `emit_object`, which llvmlite calls under one lock for all threads.

    It is private, so it may be gone or changed. Kernels then compile one at a time.
    """
    with suppress(AttributeError):
        emit: Any = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
        if len(emit.argtypes) == 4:
            return cast("Callable[..., Any]", emit)
    return None


def _start_emitting(generator: Any, parsed: _Parsed) -> Callable[[], bytes]:
    """`generator.emit_object(parsed.module)`, on another thread if that is possible.

    LLVM compiles on several threads at once, provided that each has a context and a generator.
    The thread makes one call, since each return to Python would wait for the GIL.
    """
    thread, done, made = None, threading.Event(), list[Any]()

    def work(emit: Callable[..., Any], error: Any) -> None:
        try:
            made.append(emit(generator, parsed.module, 1, error))
        finally:
            done.set()

    if emit := _unlocked_emitter():
        with suppress(RuntimeError):  # no thread can be had
            arguments = emit, ffi.OutputString()
            thread = threading.Thread(target=work, args=arguments, name=THREAD_NAME, daemon=False)
            thread.start()

    def wait() -> bytes:
        if thread is not None and thread.is_alive():
            done.wait()  # after Ctrl-C in `join`, Python would exit without waiting for the thread
        if not made or not made[0]:  # there was no thread, or it failed
            return bytes(generator.emit_object(parsed.module))
        lib = ffi.lib
        code = ctypes.string_at(lib.LLVMPY_GetBufferStart(*made), lib.LLVMPY_GetBufferSize(*made))
        lib.LLVMPY_DisposeMemoryBuffer(made.pop())
        return code

    return wait


def _finish_compiling() -> None:
    """A fork's child must not inherit a module that is half compiled, or one of LLVM's locks."""
    for thread in threading.enumerate():
        if thread.name == THREAD_NAME and thread.is_alive():
            thread.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_compiling)


def object_code_soon(source: str, machine: Machine, optimize: bool = True) -> Callable[[], bytes]:
    """Start compiling, and return a function, to call once, that waits for the result."""
    parsed, idle = _Parsed(source), _idle[machine, optimize]
    generator = idle.pop() if idle else _new_generator(machine, optimize)
    emitted = _start_emitting(generator, parsed)

    def wait() -> bytes:
        code = emitted()  # if this is interrupted, the thread keeps what it uses alive
        idle.append(generator)
        parsed.close()
        return code

    return wait


def object_code(source: str, machine: Machine) -> bytes:
    return object_code_soon(source, machine)()


def assembly(source: str, machine: Machine) -> str:
    parsed = _Parsed(source)
    return str(_new_generator(machine, True).emit_assembly(parsed.module))


@functools.cache
def _linker() -> Any:
    # JITLink keeps code beside its constants. The older linker may put a large tensor between them,
    # and then aborts. llvmlite does not offer JITLink on Windows.
    use_jit_link = sys.platform != "win32"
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
        self._tracker = builder.link(_linker(), f"aakaar{next(self._numbers)}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])
