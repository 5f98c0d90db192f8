"""The runner's table can call other plans' tables."""

import array
import struct

import numpy as np
import pytest

from aakaar import ir
from aakaar.compiler import compile
from aakaar.ir import build, ops
from aakaar.ir.dtypes import int64
from aakaar.rules.loops import scan
from aakaar.runtime.bound import ARENA_SLOT, CONTEXT_SLOTS, ZERO_SLOT
from aakaar.runtime.buffers import capacity_for
from aakaar.runtime.cpu.runner import runner
from aakaar.runtime.cpu.team import Team
from aakaar.runtime.turns import lock

TEAM = Team(2)
SIZE = 200_000  # so that kernels are shared


def bound(body, scalars=()):
    function = compile(ir.Function.trace(body, [ir.TensorType(int64, (SIZE,))], scalars))
    with lock:
        return function.bind({}, TEAM)


@pytest.fixture(scope="module")
def plans():
    return {
        "add": bound(lambda x, amount: x + amount, [int64]),
        "loop": bound(lambda x: scan(lambda h: build.flip(h, 0) * 2, [x], count=3)),
        "check": bound(lambda x: build.like(ops.CHECK, x, x < 10**7, attribute=7) + 1),
    }


def chain(plans, calls, values):
    """Each call reads what the last one wrote in the arena. Returns where each ends, too."""
    callees = [plans[name].subroutine() for name, *_ in calls]
    start, nbytes = max(x.arena_bytes for x in callees), values.nbytes
    result = np.zeros_like(values)
    between = [(ARENA_SLOT, start + n * nbytes) for n in range(len(calls) - 1)]
    places = [(CONTEXT_SLOTS, 0), *between, (CONTEXT_SLOTS + 1, 0)]
    table, ends = array.array("q"), []
    for number, (callee, (_, *scalars)) in enumerate(zip(callees, calls, strict=True)):
        table.extend((*callee.head, *places[number], *places[number + 1]))
        table.extend(word for scalar in scalars for word in (ZERO_SLOT, scalar))
        ends.append(len(table))
    table.extend((0, 0))
    room_slot, room = CONTEXT_SLOTS + 2, max(x.room_words for x in callees)
    with lock:
        failure = runner(TEAM).run(
            table.buffer_info()[0],
            struct.Struct(f"{room_slot}q{8 * room}x").pack,
            (room_slot, values.ctypes.data, result.ctypes.data),
            capacity_for(start + len(calls) * nbytes),
            any(x.is_shared for x in callees),
            [],
        )
    return result, failure, ends


def test_calls_pass_buffers_and_scalars_and_start_their_loops_afresh(plans):
    values = np.arange(SIZE)
    calls = [("add", 5), ("loop",), ("add", -2), ("check",), ("loop",)]
    result, failure, _ = chain(plans, calls, values)
    assert failure is None
    np.testing.assert_array_equal(result, ((values + 5) * 8 - 1) * 8)


def test_a_failure_tells_the_call_and_its_check_and_stops_the_rest(plans):
    calls = [("check",), ("add", 10**7), ("check",), ("add", 1)]
    result, failure, ends = chain(plans, calls, np.zeros(SIZE, np.int64))
    error = plans["check"].error(failure.inner_step, failure.value)
    assert (failure.step, error.label, error.value) == (ends[2], 7, 10**7 + 1)
    assert not result.any()
