"""Our float64 transcendental functions, compiled with and without FMA, against exact values."""

import math

import mpmath
import numpy as np
import pytest
from codegen.test_vector_math import BASELINE, HOST, KERNEL, machine

from aakaar.codegen.builder import Builder
from aakaar.codegen.cpu import emitter
from aakaar.codegen.cpu.double_math import transcendental
from aakaar.ir import ops
from aakaar.ir.dtypes import float64
from aakaar.ir.loops import Space
from aakaar.runtime.cpu import toolchain

LANES = 4
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan]
AT_SPECIAL = {
    ops.EXP: [1, 1, math.inf, 0, math.nan],
    ops.LOG: [-math.inf, -math.inf, math.inf, math.nan, math.nan],
    ops.TANH: [0.0, -0.0, 1, -1, math.nan],
    ops.ERF: [0.0, -0.0, 1, -1, math.nan],
    ops.SIN: [0.0, -0.0, math.nan, math.nan, math.nan],
    ops.COS: [1, 1, math.nan, math.nan, math.nan],
}


def run(op, target, x):
    b = Builder()
    source, result = b.memory("x", Space.INPUT, float64), b.memory("y", Space.OUTPUT, float64)
    with b.loop(2**40, parallel=True) as task:
        at = b.index(task * LANES)
        b.store(result, at, transcendental(b, target, op, b.load(source, at, LANES)))
    code = toolchain.object_code(emitter.emit(b.finish(), target), machine(target))
    library = toolchain.Library(code, ["kernel"])
    arrays = [np.pad(x, (0, -len(x) % LANES)) for _ in range(2)]
    arguments = np.array([array.ctypes.data for array in arrays], np.uint64)
    KERNEL(library.address("kernel"))(arguments.ctypes.data, 0, len(arrays[0]) // LANES, None)
    return arrays[1][: len(x)]


def arguments_of(op, count):
    random = np.random.default_rng(0)
    x = [random.uniform(0, high, count) for high in (1, 3, 25)]
    x += [np.geomspace(5e-324, 1e308 if op in (ops.LOG, ops.SIN, ops.COS) else 760, count), [1.0]]
    if op is ops.EXP:
        x += [np.linspace(700, 750, count), [709.782712893384, 709.7827128933841, 1100, 1e300]]
    if op in (ops.SIN, ops.COS):
        x += [np.round(np.geomspace(1, 1e8, count)) * (math.pi / 2)]
    x = np.concatenate(x)
    return x if op is ops.LOG else np.concatenate([x[::2], -x[1::2]])


@pytest.mark.parametrize("target", [HOST, BASELINE], ids=["host", "baseline"])
@pytest.mark.parametrize("op", AT_SPECIAL, ids=repr)
def test_is_within_three_places_and_has_the_special_values_of_c(op, target, count=200):
    x = arguments_of(op, count)
    special, found = np.split(run(op, target, np.concatenate([SPECIAL, x])), [len(SPECIAL)])
    assert list(map(repr, special.tolist())) == [repr(float(y)) for y in AT_SPECIAL[op]]
    with mpmath.workdps(30):
        for argument, value in zip(x.tolist(), found.tolist(), strict=True):
            exact = getattr(mpmath, op.label)(argument)
            nearest = float(exact)
            assert value == nearest or abs(value - exact) <= 3 * math.ulp(nearest), argument
