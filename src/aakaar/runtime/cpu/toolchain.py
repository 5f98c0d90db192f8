"""Turn LLVM IR into object code, and object code into a callable address, through llvmlite."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm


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


@functools.lru_cache(maxsize=8)
def _code_generator(machine: Machine, optimize: bool) -> Any:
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


def _parse(source: str, context: Any) -> Any:
    module = llvm.parse_assembly(source, context)
    module.verify()
    return module


def object_code(source: str, machine: Machine) -> bytes:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, _parse(source, context) as module:
        return bytes(_code_generator(machine, True).emit_object(module))


def object_code_soon(source: str, machine: Machine) -> Callable[[], bytes]:
    """Start compiling, unoptimized, on another thread, and return a function that waits for it.

    LLVM runs without the GIL, so the caller's Python goes on meanwhile.
    """
    generator, context = _code_generator(machine, False), llvm.create_context()
    module, made = _parse(source, context), list[bytes]()
    thread = threading.Thread(target=lambda: made.append(generator.emit_object(module)))
    thread.start()

    def wait() -> bytes:
        thread.join()
        with context, module:
            return made[0] if made else bytes(generator.emit_object(module))  # lost in a fork

    return wait


def assembly(source: str, machine: Machine) -> str:
    with llvm.create_context() as context, _parse(source, context) as module:
        return str(_code_generator(machine, True).emit_assembly(module))


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(_code_generator(host(), True))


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
