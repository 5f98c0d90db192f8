"""Our float32 transcendental functions, compiled and compared with float64."""

import ctypes
import functools
import math
import re

import numpy as np
import pytest

from aakaar.codegen.builder import Builder
from aakaar.codegen.cpu import emitter
from aakaar.codegen.cpu.target import NAMED, CpuTarget
from aakaar.codegen.cpu.vector_math import transcendental
from aakaar.ir import ops
from aakaar.ir.dtypes import float32
from aakaar.ir.loops import Space
from aakaar.ir.ops import TRANSCENDENTALS
from aakaar.runtime.cpu import toolchain

HOST = CpuTarget(*toolchain.host())
BASELINE = CpuTarget(HOST.triple, "x86-64", "")
if not HOST.triple.startswith("x86_64"):
    BASELINE = CpuTarget(*toolchain.host())
    BASELINE.has_fma = False

REFERENCES = {
    ops.EXP: np.exp,
    ops.LOG: np.log,
    ops.TANH: np.tanh,
    ops.ERF: np.vectorize(math.erf, otypes=[float]),
    ops.SIN: np.sin,
    ops.COS: np.cos,
    ops.POW: np.power,
}
ULP_BOUNDS = {ops.EXP: 3, ops.LOG: 2, ops.TANH: 3, ops.ERF: 3, ops.SIN: 3, ops.COS: 3, ops.POW: 1}
UNARY = [op for op in REFERENCES if op is not ops.POW]
KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


def floats(*values):
    return np.hstack(values, dtype=np.float32)


def both_signs(*values):
    return floats(*values, -floats(*values))


def bit_patterns(stride):
    return np.arange(0, 2**32, stride).astype(np.uint32).view(np.float32)


def around(values, steps):
    """Each value, and the floats up to `steps` away on both sides."""
    offsets = np.arange(-steps, steps + 1, dtype=np.int32)
    return (floats(values).view(np.int32)[:, None] + offsets).view(np.float32).ravel()


SPECIAL = both_signs(
    [0, 2.0**-149, 2.0**-140, 2.0**-126, 3e-20, 0.5, 1 - 2.0**-24, 1, 1 + 2.0**-23, 1.5, 2, 3, 100],
    [2**23 - 0.5, 2**23 + 1, 2**24 - 1, 2**24, 2**31, np.finfo(np.float32).max, np.inf, np.nan],
)


def source(op, target, lanes):
    """A kernel with an operand for each lane count. One with fewer lanes is spread over a task."""
    b = Builder()
    inputs = [b.memory(f"x{n}", Space.INPUT, float32) for n in range(len(lanes))]
    output = b.memory("y", Space.OUTPUT, float32)
    with b.loop(2**40, parallel=True) as task:
        operands = [b.load(x, b.index(task * n), n) for x, n in zip(inputs, lanes, strict=True)]
        b.store(output, b.index(task * max(lanes)), transcendental(b, target, op, *operands))
    return emitter.emit(b.finish(), target)


def machine(target):
    return toolchain.Machine(target.triple, target.cpu, target.features)


@functools.cache
def library(op, target, lanes):
    code = toolchain.object_code(source(op, target, lanes), machine(target))
    return toolchain.Library(code, ["kernel"])


def run(op, target, *operands, lanes=None):
    lanes = lanes or (16,) * len(operands)
    size = max(map(len, operands))
    tasks = -(-size // max(lanes))
    arrays = [np.pad(x, (0, tasks * n - len(x))) for x, n in zip(operands, lanes, strict=True)]
    arrays.append(np.empty(tasks * max(lanes), np.float32))
    arguments = np.array([array.ctypes.data for array in arrays], np.uint64)
    KERNEL(library(op, target, lanes).address("kernel"))(arguments.ctypes.data, 0, tasks, None)
    return arrays[-1][:size]


def assert_same_bits(got, wanted):
    """Any NaN stands for any other."""
    got, wanted = (np.where(np.isnan(x), np.float32("nan"), x) for x in (got, wanted))
    np.testing.assert_array_equal(got.view(np.uint32), wanted.view(np.uint32))


@np.errstate(all="ignore")
def assert_accurate(op, target, *operands):
    got = run(op, target, *operands)
    wanted = REFERENCES[op](*(x.astype(np.float64) for x in operands))
    rounded = wanted.astype(np.float32)
    special = ~np.isfinite(rounded) | (wanted == 0)
    assert_same_bits(got[special], rounded[special])
    assert (np.signbit(got) == np.signbit(wanted))[~special].all()
    ulp = np.ldexp(1.0, np.maximum(np.frexp(wanted)[1] - 24, -149))
    errors = np.where(special, 0, np.abs(got - wanted) / ulp)
    worst = errors.argmax()
    assert errors[worst] <= ULP_BOUNDS[op], f"at {[x[worst] for x in operands]}"


@pytest.fixture(params=[HOST, BASELINE], ids=["host", "baseline"])
def target(request):
    return request.param


def test_every_transcendental_has_a_reference():
    assert set(REFERENCES) == TRANSCENDENTALS


@pytest.mark.parametrize("op", UNARY, ids=repr)
def test_accurate_over_all_floats(op, target):
    assert_accurate(op, target, floats(SPECIAL, bit_patterns(8191), np.linspace(-10, 10, 200_001)))


def test_exp_overflows_and_underflows_where_it_should(target):
    edges = np.log([2.0**128, 2.0**-126, 2.0**-149, 2.0**-150, 2.0**-191])
    assert_accurate(ops.EXP, target, floats(around(edges, 100), np.linspace(-140, 95, 100_001)))


def test_log_is_accurate_near_one_and_at_every_exponent(target):
    assert_accurate(ops.LOG, target, around(2.0 ** np.arange(-140, 128, 0.5), 200))


@pytest.mark.parametrize("op", [ops.SIN, ops.COS], ids=repr)
def test_sin_and_cos_are_accurate_at_zeros_and_never_pass_one(op, target):
    quarter_turns = np.arange(1, 100_000) * (np.pi / 2)
    x = floats(around(quarter_turns, 1), around(quarter_turns[:8], 5000), np.linspace(0, 1e-3, 999))
    assert_accurate(op, target, x)
    assert np.abs(run(op, target, x)).max() == 1


@pytest.mark.parametrize(("op", "start"), [(ops.TANH, 10), (ops.ERF, 4)], ids=repr)
def test_saturates_at_exactly_one(op, start, target):
    assert np.abs(run(op, target, both_signs(np.linspace(2, start, 500_000)))).max() == 1
    x = both_signs(np.geomspace(start, 3e38, 1000), np.inf)
    assert_same_bits(run(op, target, x), np.sign(x))


@pytest.mark.parametrize(
    ("op", "x", "wanted"),
    [
        (ops.EXP, [0.0, -0.0, -np.inf, -1e9, -105, 90], [1, 1, 0, 0, 0, np.inf]),
        (ops.LOG, [1, 0.0, -0.0, -1e-45], [0, -np.inf, -np.inf, np.nan]),
        (ops.TANH, [3e-20, -1e-45, -0.0], [3e-20, -1e-45, -0.0]),
        (ops.SIN, [3e-20, -1e-45, -0.0, np.pi / 2], [3e-20, -1e-45, -0.0, 1]),
        (ops.COS, [0.0, -0.0, 3e-20, np.pi], [1, 1, 1, -1]),
    ],
)
def test_exact_values(op, x, wanted, target):
    assert_same_bits(run(op, target, floats(x)), floats(wanted))


@pytest.mark.parametrize("op", [ops.TANH, ops.ERF, ops.SIN, ops.COS], ids=repr)
def test_symmetry_is_exact(op, target):
    x = bit_patterns(65521)
    y = run(op, target, x)
    assert_same_bits(run(op, target, -x), y if op is ops.COS else -y)


def test_pow_has_the_special_cases_of_c(target):
    x, y = np.meshgrid(SPECIAL, SPECIAL)
    assert_accurate(ops.POW, target, x.ravel(), y.ravel())


def test_pow_is_accurate_for_results_of_every_size(target):
    x = floats(bit_patterns(16381), np.linspace(0.5, 2, 100_000), around(1, 1000))
    with np.errstate(all="ignore"):
        y = floats(np.random.default_rng(0).uniform(-155, 132, len(x)) / np.log2(np.abs(x)))
        x, y = floats(x, x), floats(y, np.rint(y))
        quiet = x * 1  # C lets a signalling NaN to the power 0 be either NaN or 1
    assert_accurate(ops.POW, target, quiet, y)


def test_representable_powers_are_exact(target):
    cases = [(x, y, x**y) for x in range(-300, 301) for y in range(25) if abs(x**y) <= 2**24]
    cases += [(2, y, 2.0**y) for y in range(-149, 128)]
    cases += [(x * x, 0.5, x) for x in range(4096)]
    x, y, wanted = map(floats, zip(*cases, strict=True))
    assert_same_bits(run(ops.POW, target, x, y), wanted)


@pytest.mark.parametrize("lanes", [1, 5, 32])
@pytest.mark.parametrize("op", REFERENCES, ids=repr)
def test_a_lane_depends_only_on_its_own_input(op, lanes, target):
    random = np.random.default_rng(0)
    x = floats(SPECIAL, np.linspace(-20, 20, 20_000), bit_patterns(262_139))
    operands = [x, random.permutation(x)] if op is ops.POW else [x]
    order = random.permutation(len(x))
    shuffled = run(op, target, *(x[order] for x in operands), lanes=(lanes,) * len(operands))
    assert_same_bits(shuffled, run(op, target, *operands)[order])


def test_pow_spreads_an_operand_of_one_lane(target):
    many, one, spread = np.resize(SPECIAL, 8 * len(SPECIAL)), SPECIAL, SPECIAL.repeat(8)
    power = functools.partial(run, ops.POW, target)
    assert_same_bits(power(many, one, lanes=(8, 1)), power(many, spread))
    assert_same_bits(power(one, many, lanes=(1, 8)), power(spread, many))


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("op", REFERENCES, ids=repr)
def test_only_sin_and_cos_call_libm(op, name):
    target = NAMED[name]
    lanes = (target.lanes(float32),) * (2 if op is ops.POW else 1)
    assembly = toolchain.assembly(source(op, target, lanes), machine(target))
    called = set(re.findall(r"^\s+(?:callq|bl)\s+(\w+)", assembly, re.MULTILINE))
    assert called == ({op.label + "f"} if op in (ops.SIN, ops.COS) else set())
