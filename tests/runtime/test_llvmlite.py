"""What toolchain.py assumes of llvmlite beyond its stable API, and the code that Windows gets."""

import ctypes
import gc
import re
import struct
import sys
import threading
import tomllib

import llvmlite
import llvmlite.binding as llvm
import pytest
from codegen.forms import FORMS
from codegen.test_named_targets import LIBM, undefined_symbols
from engine.harness import TESTS
from llvmlite.binding import ffi

import aakaar
from aakaar.codegen.cpu.target import NAMED
from aakaar.runtime import background
from aakaar.runtime.cpu import toolchain

SCALED = "define double @scaled(double %x) { %y = fmul double %x, 1.25 ret double %y }"


def linked(source, **imports):
    """The library, and its function `scaled`."""
    code = toolchain.object_code(source, toolchain.host())
    library = toolchain.Library(code, ["scaled"], imports)
    return library, ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.address("scaled"))


def test_the_bound_admits_only_the_series_that_these_tests_ran_on():
    project = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["project"]
    major, minor = map(int, llvmlite.__version__.split(".")[:2])
    assert f"llvmlite>={major}.{minor},<{major}.{minor + 1}" in project["dependencies"]


def test_the_private_emitter_gives_what_emit_object_does():
    generator = toolchain._new_generator(toolchain.host(), True)
    expected = generator.emit_object(llvm.parse_assembly(SCALED))
    assert toolchain.object_code(SCALED, toolchain.host()) == expected


def test_the_private_emitter_needs_neither_llvmlites_lock_nor_the_gil():
    emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
    assert not emit._flags_ & ctypes._FUNCFLAG_PYTHONAPI
    with ffi.lib._lock:
        wait = toolchain.object_code_soon(SCALED, toolchain.host())
        for thread in threading.enumerate():
            if thread.name == background.THREAD_NAME:
                thread.join(60)
                assert not thread.is_alive()
    assert b"scaled" in wait()


def test_kernels_that_compile_at_once_get_the_code_that_each_would_alone():
    sources = [SCALED.replace("1.25", f"{n}.5") for n in range(12)]
    waits = [toolchain.object_code_soon(source, toolchain.host()) for source in sources]
    together = [wait() for wait in waits]
    assert together == [toolchain.object_code(source, toolchain.host()) for source in sources]


def test_it_compiles_when_no_thread_can_be_had(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    _library, scaled = linked(SCALED)
    assert scaled(4) == 5


def test_libraries_may_export_the_same_name_and_outlive_each_other():
    (first, _), (_second, doubled) = linked(SCALED), linked(SCALED.replace("1.25", "2.0"))
    del first
    gc.collect()
    assert doubled(4) == 8


CALLING = """
declare double @NAME(double)
define double @scaled(double %x) { %y = call double @NAME(double %x) ret double %y }
"""


def test_the_linker_finds_imports_and_the_c_library_and_reports_what_is_missing():
    triple = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: 3 * x)
    address = ctypes.cast(triple, ctypes.c_void_p).value
    _first, tripled = linked(CALLING.replace("NAME", "triple"), triple=address)
    _second, erf = linked(CALLING.replace("NAME", "erf"))
    assert (tripled(2), erf(30)) == (6, 1)
    with pytest.raises(RuntimeError):
        linked(CALLING.replace("NAME", "no_such_function"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_dropping_a_library_unmaps_its_code():
    def is_executable(address):
        with open("/proc/self/maps") as maps:
            ranges = re.findall(r"^(\w+)-(\w+) r.x", maps.read(), re.M)
        return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)

    library, _ = linked(SCALED)
    address = library.address("scaled")
    assert is_executable(address)
    del library
    assert not is_executable(address)


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "x86_64-pc-windows-msvc")
    return toolchain.host.__wrapped__()._replace(cpu="x86-64-v3", features=NAMED["avx2"].features)


def relocations(elf):
    """The types of those that apply to code."""
    (start,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
    sections = list(struct.iter_unpack("<4xIQ8xQQ4xI16x", elf[start : start + 64 * count]))
    return {
        kind
        for section_type, _, offset, size, target in sections
        if section_type == 4 and sections[target][1] & 4  # SHT_RELA, for SHF_EXECINSTR
        for (kind,) in struct.iter_unpack("<8xI12x", elf[offset : offset + size])
    }


def test_code_for_windows_is_elf_and_reaches_any_address(windows):
    x = aakaar.randn(100).realize()
    programs = [x.argmax(), x % 2, aakaar.randn(100), *(make() for make, _ in FORMS.values())]
    kinds = set()
    for kernel in aakaar.explain(*programs, target="cpu:avx2").kernels:
        code = toolchain.object_code(
            kernel.source.replace(NAMED["avx2"].triple, windows.triple), windows
        )
        assert code.startswith(b"\x7fELF")
        assert undefined_symbols(code) <= LIBM | {"__chkstk"}
        kinds |= relocations(code)
    assert kinds == {1}  # R_X86_64_64


def test_code_for_windows_keeps_its_calling_convention_and_probes_the_stack(windows):
    source = """
    declare void @use(ptr)
    define i64 @first(i64 %x) { ret i64 %x }
    define void @deep() { %pages = alloca [65536 x i8] call void @use(ptr %pages) ret void }
    """
    assembly = toolchain.assembly(f'target triple = "{windows.triple}"{source}', windows)
    assert re.search(r"movq\s+%rcx, %rax", assembly)
    assert re.search(r"movabsq\s+\$__chkstk", assembly)


def test_no_kernel_may_mix_sse4a_with_avx():
    assert "+sse4a" not in toolchain.host().features
