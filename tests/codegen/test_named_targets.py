"""Code for each named target compiles here, and calls nothing but libm."""

import re
import struct

import pytest
from codegen.forms import FORMS
from engine.harness import given

import aakaar
from aakaar import ir
from aakaar.codegen.cpu.target import NAMED
from aakaar.compiler import settings
from aakaar.inspection.plans import Report
from aakaar.ir.dtypes import float32
from aakaar.ir.kernel import Form
from aakaar.rules.products import matmul
from aakaar.runtime.cpu import toolchain

# Float64 has no vector math of ours, and in float32 huge angles take a slow path.
LIBM = {"exp", "log", "tanh", "erf", "sin", "cos", "pow", "fmod", "fmodf", "sinf", "cosf"}
# The baseline has no instruction that rounds.
ROUNDING = {"floor", "floorf", "rint", "rintf", "nearbyint", "nearbyintf"}


def undefined_symbols(elf):
    (start,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
    sections = list(struct.iter_unpack("<4xI16xQQI20x", elf[start : start + 64 * count]))
    [(offset, size, link)] = [section[1:] for section in sections if section[0] == 2]  # symbols
    names = elf[sections[link][1] :]
    return {
        names[name : names.index(0, name)].decode()
        for name, section in struct.iter_unpack("<I2xH16x", elf[offset : offset + size])
        if name and not section
    }


def test_the_programs_cover_every_form_of_kernel():
    names = {k.name for program, _ in FORMS.values() for k in aakaar.explain(program()).kernels}
    on_a_cpu = set(Form) - {Form.HORIZONTAL}
    assert {name.rstrip("0123456789") for name in names} == {form.value for form in on_a_cpu}


@pytest.mark.parametrize("target", NAMED)
def test_every_form_compiles_and_calls_only_libm(target):
    machine = toolchain.Machine(NAMED[target].triple, NAMED[target].cpu, NAMED[target].features)
    allowed = LIBM | ROUNDING if target == "x86-64" else LIBM
    called = set()
    for name, (program, _) in FORMS.items():
        for kernel in aakaar.explain(program(), target=f"cpu:{target}").kernels:
            called |= undefined_symbols(toolchain.object_code(kernel.source, machine))
            assert called <= allowed, name
    assert "pow" in called


# A fused multiply-add on whole registers.
VECTOR_FMA = {"avx2": r"vfmadd\d+ps\s.*%ymm", "avx512": r"vfmadd\d+ps\s.*%zmm", "neon": r"fmla.*4s"}


def inner_loop(target, product):
    return inner_loop_in(aakaar.explain(product, target=f"cpu:{target}"), target)


def inner_loop_in(report, target):
    """A block ends at a label or at a jump, as what follows a loop may have no label."""
    blocks = re.split(r"^\.LBB\w+:|^\t(?:j|b\.|cb)\w+\t.*", report.dump("asm"), flags=re.M)
    return max(blocks, key=lambda block: len(re.findall(VECTOR_FMA[target], block)))


def inner_loop_of_matmul(target, size):
    x, y = (aakaar.ones(size, size).realize() for _ in range(2))
    return inner_loop(target, x @ y)


@pytest.mark.parametrize("target", VECTOR_FMA)
def test_the_inner_loop_of_matmul_is_vector_fmas(target):
    loop = inner_loop_of_matmul(target, 1001)
    instructions = re.findall(r"^\t[a-z]", loop, flags=re.M)
    assert len(re.findall(VECTOR_FMA[target], loop)) >= max(12, len(instructions) / 2)


@pytest.mark.parametrize("size", [256, 1001, 1024])
@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_the_inner_loop_of_matmul_does_not_touch_the_stack(target, size):
    assert "%rsp" not in inner_loop_of_matmul(target, size)


@pytest.mark.parametrize("rows", [16, 24, 64, 128])
@pytest.mark.parametrize("outputs", [512, 1536, 1537])
@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_a_few_rows_times_weights_keep_their_sums_in_registers(target, outputs, rows):
    x, weight = aakaar.ones(rows, 384).realize(), aakaar.ones(outputs, 384).realize()
    loop = inner_loop(target, x @ weight.T)
    assert re.search(VECTOR_FMA[target], loop)
    assert not re.search(r"^(?=.*%[yz]mm).*%rsp", loop, flags=re.M)


@pytest.mark.parametrize("frozen", [(), (1,)])
@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_a_varying_count_of_rows_keeps_its_sums_in_registers(target, frozen):
    shapes = (ir.symbol("rows", 200), 2048), (2048, 768)
    function = ir.Function.trace(matmul, [ir.TensorType(float32, x) for x in shapes], frozen=frozen)
    report = Report(function, f"cpu:{target}", 0, settings.options_for(on_gpu=False))
    loop = inner_loop_in(report, target)
    assert re.search(VECTOR_FMA[target], loop)
    assert not re.search(r"^(?=.*%[yz]mm).*%rsp", loop, flags=re.M)


@pytest.mark.parametrize("target", VECTOR_FMA)
def test_a_users_multiply_and_add_are_not_fused(target):
    x, y = given(256), given(256, seed=1)
    asm = aakaar.explain(x * y + x, target=f"cpu:{target}").dump("asm")
    assert re.search(r"vmulps|fmul", asm)
    assert not re.search(r"fmadd|fmla", asm)
