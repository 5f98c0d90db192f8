"""Simplification removes work, and only where no bit changes."""

import numpy as np
import pytest

from aakaar.ir import build, ops
from aakaar.ir.dtypes import float16, float32, float64, int32
from aakaar.ir.graph import Node, constant
from aakaar.ir.interpreter import interpret
from aakaar.passes.simplify import simplify
from support.functions import function_of

# Signed zeros, a subnormal, values that overflow or round, infinities and NaN.
VALUES = np.array(
    [[0.0, -0.0, 1e-45, 0.1], [3e38, -1e-3, 2**24 - 1, 7], [np.inf, -np.inf, np.nan, 70000.5]],
    np.float32,
)


def through(x, dtype):
    return build.cast(build.cast(x, dtype), x.dtype)


# Each program, and the ops that are left of it.
REMOVABLE = {
    "times_one": (lambda x: 1 * (x * 1), []),
    "over_one": (lambda x: x / 1, []),
    "copy": (lambda x: build.like(ops.COPY, x), []),
    "transpose_and_back": (lambda x: build.transpose(build.transpose(x)), []),
    "reshape_and_back": (lambda x: build.reshape(build.reshape(x, (12,)), (3, 4)), []),
    "two_reshapes": (lambda x: build.reshape(build.reshape(x, (12,)), (2, 6)), [ops.RESHAPE]),
    "moving_a_unit_axis": (lambda x: build.transpose(build.reshape(x, (1, 12))), [ops.RESHAPE]),
    "repeated_work": (lambda x: build.exp(x) + build.exp(x), [ops.EXP, ops.ADD]),
}
# Identities of real numbers, each with what it would wrongly become.
TEMPTING = {
    "plus_zero": (lambda x: x + 0, lambda x: x),
    "times_zero": (lambda x: x * 0, build.zeros_like),
    "minus_itself": (lambda x: x - x, build.zeros_like),
    "over_itself": (lambda x: x / x, lambda x: constant(1, float32, x.shape)),
    "zero_minus": (lambda x: 0 - x, lambda x: -x),
    "one_over": (lambda x: 1 / x, lambda x: x),
    "over_a_constant": (lambda x: x / 3, lambda x: x * (1 / 3)),
    "folding_constants": (lambda x: (x + 1) - 1, lambda x: x + 0),
    "log_of_exp": (lambda x: build.log(build.exp(x)), lambda x: x),
    "through_a_half": (lambda x: through(x, float16), lambda x: x),
    "through_an_integer": (lambda x: through(x, int32), lambda x: x),
    "zeros_of_either_sign": (lambda x: x * -0.0 - x * 0.0, lambda x: x * 0.0 - x * 0.0),
}


def graph_of(program, dtype=float32):
    return function_of([program(Node(ops.INPUT, dtype, VALUES.shape, attribute=0))])


def bytes_of(graph):
    with np.errstate(all="ignore"):
        [result] = interpret(graph, [VALUES], [])
    return np.ascontiguousarray(result).tobytes()


def ops_of(graph):
    return [node.op for node in graph.nodes if node.operands]


@pytest.mark.parametrize("name", REMOVABLE)
def test_needless_work_goes_and_the_bits_stay(name):
    program, left = REMOVABLE[name]
    graph = graph_of(program)
    assert ops_of(simplify(graph)) == left
    assert bytes_of(simplify(graph)) == bytes_of(graph)


@pytest.mark.parametrize("name", TEMPTING)
def test_an_identity_of_real_numbers_is_not_used(name):
    graph, shortcut = map(graph_of, TEMPTING[name])
    assert bytes_of(simplify(graph)) == bytes_of(graph) != bytes_of(shortcut)


def test_a_cast_and_back_goes_only_if_the_first_widens():
    assert ops_of(simplify(graph_of(lambda x: through(x, float32), float16))) == []
    assert ops_of(simplify(graph_of(lambda x: through(x, float32), float64))) == [ops.CAST] * 2
