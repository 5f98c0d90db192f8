"""A masked load or store touches its live lanes and nothing else, however many lanes it has."""

import numpy as np
import pytest
from codegen.guards import sandbox_for

import aakaar
from aakaar.codegen.builder import Builder
from aakaar.codegen.cpu import emitter
from aakaar.codegen.cpu.target import NAMED
from aakaar.ir import ops
from aakaar.ir.loops import Space
from aakaar.runtime.cpu import toolchain

pytestmark = pytest.mark.slow

# Lanes, and how many of them a mask that is known when compiling leaves.
WIDTHS = [(n, n) for n in (1, 2, 3, 5, 8, 9, 13, 17, 21, 24, 25, 32, 35, 47, 49, 64)]
WIDTHS += [(16, 5), (32, 21), (40, 19), (64, 49)]


def copying(dtype, lanes, usable, gathers):
    """Lanes `first..end` go from `source` to `copy`, and all that was loaded goes to `seen`."""
    b = Builder()
    source = b.memory("source", Space.INPUT, dtype)
    copy, seen = (b.memory(name, Space.OUTPUT, dtype) for name in ("copy", "seen"))
    first, end = b.scalar(aakaar.int64), b.scalar(aakaar.int64)
    with b.loop(1, parallel=True):
        lane, start = b.lane_numbers(lanes), b.sub(0, first)
        mask = b.apply(ops.AND, b.apply(ops.LE, first, lane), b.less(lane, end))
        if usable < lanes:
            mask = b.apply(ops.AND, mask, b.less(lane, usable))
        loaded = b.load(source, b.add(start, lane) if gathers else start, lanes, mask)
        b.store(seen, b.index(0), loaded)
        b.store(copy, start, loaded, mask)
    return b.finish()


@pytest.mark.parametrize(
    ("dtype", "gathers"),
    [("int16", False), ("float32", False), ("float64", False), ("float32", True)],
)
@pytest.mark.parametrize("target", NAMED)
def test_only_live_lanes_are_read_and_written(target, dtype, gathers):
    sandbox = sandbox_for(target)
    machine = sandbox.machine
    if gathers and target == "avx2":  # LLVM uses the instruction only where it is quick
        machine = machine._replace(features=machine.features + ",+fast-gather")
    for lanes, usable in WIDTHS:
        program = copying(getattr(aakaar, dtype), lanes, usable, gathers)
        code = toolchain.object_code(emitter.emit(program, NAMED[target]), machine)
        kernel = sandbox.kernel(code)
        for first, end in [(0, lanes), (0, 1), (1, lanes - 1), (usable - 1, lanes), (1, 1)]:
            values = np.arange(first, min(end, usable), dtype=dtype) + 1
            expected = np.zeros(lanes, dtype)
            expected[first : first + len(values)] = values
            for at_end in (False, True):
                sizes = enumerate([values.nbytes, values.nbytes, expected.nbytes], 1)
                areas, addresses = zip(*(sandbox.place(*x, at_end) for x in sizes), strict=True)
                given, copy, seen = (area.view(dtype) for area in areas)
                given[:], copy[:], seen[:] = values, -1, -1
                arguments = sandbox.put(0, np.array([*addresses, first, end], np.int64).tobytes())
                sandbox.call(kernel, arguments, 0, 1)
                assert copy.tolist() == values.tolist(), (lanes, usable, first, end)
                assert seen.tolist() == expected.tolist(), (lanes, usable, first, end)
