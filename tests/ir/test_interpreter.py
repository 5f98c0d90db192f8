import math

import numpy as np
import pytest

from aakaar.ir import Function, TensorType, build, ops
from aakaar.ir.arrays import from_storage, to_storage
from aakaar.ir.combiner import adding, greatest, least
from aakaar.ir.dtypes import bfloat16, bool_, float16, float32, float64, int8, int64, uint8
from aakaar.ir.graph import Node, ancestors, constant, elementwise
from aakaar.ir.interpreter import CheckFailed, interpret
from aakaar.ir.ops import Kind
from aakaar.ir.verify import verify_graph
from aakaar.rules.activations import RELU
from aakaar.rules.combining import REDUCE, SCAN, Reduction
from aakaar.rules.products import CONTRACT
from support.functions import function_of

pytestmark = pytest.mark.filterwarnings("error")
INF, NAN = math.inf, math.nan


class Inputs:
    """Makes input nodes from literals, and runs graphs over them."""

    def __init__(self):
        self.arrays, self.types = [], []

    def __call__(self, values, dtype=float32):
        array = to_storage(np.array(values), dtype)
        array.flags.writeable = False
        self.arrays.append(array)
        self.types.append(TensorType(dtype, array.shape))
        return Node(ops.INPUT, dtype, array.shape, attribute=len(self.arrays) - 1)

    def expect(self, node, expected, scalars=()):
        read = [x.dtype for x in ancestors([node]) if x.op is ops.SCALAR]
        graph = Function(self.types, read * len(scalars), [node])
        verify_graph(graph, primitive=True)
        [result] = interpret(graph, self.arrays, scalars)
        np.testing.assert_array_equal(result, to_storage(expected, node.dtype), strict=True)


@pytest.fixture
def given():
    return Inputs()


def at(position):
    return constant(position, int64)


ELEMENTWISE = [
    (ops.COPY, int8, [[3]], [3]),
    (ops.NEG, uint8, [[0, 1]], [0, 255]),
    (ops.ABS, int8, [[-128, -3]], [-128, 3]),
    (ops.NOT, bool_, [[True, False]], [False, True]),
    (ops.NOT, int8, [[5]], [-6]),
    (ops.FLOOR, float32, [[-0.5, 1.5]], [-1, 1]),
    (ops.ROUND, float32, [[0.5, 1.5, -2.5]], [0, 2, -2]),
    (ops.SQRT, float32, [[9, -1]], [3, NAN]),
    (ops.EXP, float32, [[1, 90, -INF]], [math.e, INF, 0]),
    (ops.LOG, float32, [[2, 0, -1]], [math.log(2), -INF, NAN]),
    (ops.TANH, float32, [[0.5, -INF]], [math.tanh(0.5), -1]),
    (ops.ERF, float32, [[0.5, INF]], [0.5204998778, 1]),
    (ops.SIN, float32, [[1, INF]], [math.sin(1), NAN]),
    (ops.COS, float32, [[1]], [math.cos(1)]),
    (ops.ADD, int8, [[127], [1]], [-128]),
    (ops.ADD, bool_, [[1, 1, 0], [1, 0, 0]], [1, 1, 0]),
    (ops.SUB, uint8, [[1], [2]], [255]),
    (ops.MUL, int64, [[2**62], [6]], [-(2**63)]),
    (ops.MUL, bool_, [[1, 1], [1, 0]], [1, 0]),
    (ops.DIV, float32, [[1, 1, 0], [4, 0, 0]], [0.25, INF, NAN]),
    (ops.DIV, int64, [[7, -7, 7, -(2**60) - 1], [2, 2, -2, 1]], [3, -3, -3, -(2**60) - 1]),
    (ops.FMOD, int64, [[7, -7, 7], [4, 4, -4]], [3, -3, 3]),
    (ops.FMOD, float32, [[-5.5, 1], [2, 0]], [-1.5, NAN]),
    (ops.POW, float32, [[2, -8], [-1, 0.5]], [0.5, NAN]),
    (ops.POW, int8, [[3, 2, 1, -1, -1, 0], [5, -1, -3, -3, -2, -2]], [-13, 0, 1, -1, 1, 0]),
    (ops.MAXIMUM, float32, [[NAN, 1, 2], [0, NAN, 3]], [NAN, NAN, 3]),
    (ops.MINIMUM, float32, [[NAN, 1, 2], [0, NAN, 3]], [NAN, NAN, 2]),
    (ops.MAXIMUM, bool_, [[1, 0], [0, 0]], [1, 0]),
    (ops.MINIMUM, bool_, [[1, 1], [0, 1]], [0, 1]),
    (ops.AND, int8, [[12], [10]], [8]),
    (ops.OR, int8, [[12], [10]], [14]),
    (ops.XOR, int8, [[12], [10]], [6]),
    (ops.SHIFT_LEFT, int8, [[3], [6]], [-64]),
    (ops.SHIFT_RIGHT, int64, [[-1, -2], [60, 0]], [15, -2]),
    (ops.EQ, float32, [[NAN, 0.0], [NAN, -0.0]], [0, 1]),
    (ops.NE, float32, [[NAN, 1], [NAN, 1]], [1, 0]),
    (ops.LT, uint8, [[1, 200, 2], [200, 1, 2]], [1, 0, 0]),
    (ops.LE, float32, [[1, 2, NAN], [1, 1, 1]], [1, 0, 0]),
    (ops.ORDINAL, float32, [[-0.0, 0.0, -NAN, -1]], [0, 0, 0x7FC00000, -0x3F800000]),
    (ops.SIGNBIT, float32, [[-0.0, 0.0, NAN, -NAN, -1]], [1, 0, 0, 1, 1]),
    (ops.FMA, float32, [[1 + 2**-12], [1 + 2**-12], [-1]], [2**-11 + 2**-24]),
]


@pytest.mark.parametrize(("op", "dtype", "operands", "expected"), ELEMENTWISE, ids=repr)
def test_elementwise_op(given, op, dtype, operands, expected):
    given.expect(elementwise(op, *(given(x, dtype) for x in operands)), expected)
    given.expect(elementwise(op, *(given(x[0], dtype) for x in operands)), expected[0])
    given.expect(elementwise(op, *(given([], dtype) for _ in operands)), [])


def test_every_elementwise_op_has_a_case():
    covered = {case[0] for case in ELEMENTWISE} | {ops.CAST, ops.WHERE, ops.PHILOX}
    assert covered == {op for op in ops.ALL if op.kind is Kind.ELEMENTWISE}


@pytest.mark.parametrize("op", [ops.DIV, ops.FMOD])
def test_a_zero_divisor_spoils_only_its_own_element(given, op):
    result = elementwise(op, given([5, 5], int64), given([0, 3], int64))
    given.expect(build.narrow(result, 0, at(1), 1), [1 if op is ops.DIV else 2])


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # Random123's known answers for philox2x32-10, as (c0, c1)
        ((0, 0), 0, (0xFF1DAE59, 0x6CD10DF2)),
        ((0xFFFFFFFF, 0xFFFFFFFF), 0xFFFFFFFF, (0x2C3F628B, 0xAB4FD7AD)),
        ((0x243F6A88, 0x85A308D3), 0x13198A2E, (0xDD7CE038, 0xF62A4C12)),
    ],
)
def test_philox(given, counter, key, expected):
    counter, expected = (np.uint64(low | high << 32) for low, high in (counter, expected))
    for ignored in (0, -1 << 32):
        given.expect(elementwise(ops.PHILOX, given(counter, int64), key | ignored), expected)


def test_where_broadcasts(given):
    given.expect(build.where(given([[1], [0]], bool_), given([1, 2]), 9), [[1, 2], [9, 9]])


def test_casts_truncate_and_wrap(given):
    x = given([-1.9, 2.9, 300.0, 0.0])
    given.expect(build.cast(x, uint8), [255, 2, 44, 0])
    given.expect(build.cast(given([0.5, NAN, -0.0]), bool_), [1, 1, 0])


@pytest.mark.parametrize(("dtype", "limit"), [(float16, 2048), (bfloat16, 256)], ids=repr)
def test_half_types_round_after_every_op(given, dtype, limit):
    given.expect(given([limit], dtype) + 1 + 1, [limit])


def test_a_float32_scalar_beside_a_half_tensor_is_not_rounded(given):
    scale = Node(ops.SCALAR, float32, (), attribute=0)
    given.expect(given([2**-10], float16) * scale, [1024], scalars=[2.0**20])


def test_a_scalar_takes_its_node_s_type(given):
    given.expect(Node(ops.SCALAR, uint8, (), attribute=1), 255, scalars=[0, -1])
    given.expect(Node(ops.SCALAR, int64, (), attribute=0), 2**53 + 1, scalars=[2**53 + 1])
    rounded = build.cast(Node(ops.SCALAR, float32, (), attribute=0), float64)
    given.expect(rounded, 2**24, scalars=[2**24 + 1])


def test_views(given):
    x = build.iota((2, 3))
    given.expect(build.reshape(build.transpose(x), (6,)), [0, 3, 1, 4, 2, 5])
    given.expect(build.expand(given([[7], [8]]), (1, 2, 2)), [[[7, 7], [8, 8]]])
    given.expect(build.narrow(x, 1, at(2), 2, -2), [[2, 0], [5, 3]])
    given.expect(build.narrow(x, 0, at(2), 0), np.zeros((0, 3)))
    given.expect(build.gather(x, 1, given([[2, 2, 0, 1]], int64)), [[2, 2, 0, 1]])


@pytest.mark.parametrize(
    ("start", "expected"),
    [(1, [0, 1, 2, 3, 0]), (-1, [2, 3, 0]), (1, [0, 1]), (-4, [0, 0]), (3, [0, 0])],
)
def test_pad_may_crop(given, start, expected):
    given.expect(build.pad(given([1, 2, 3]), 0, at(start), len(expected)), expected)


def test_reads_out_of_bounds_are_not_wrapped(given):
    x = given([1, 2, 3])
    for node in (build.narrow(x, 0, at(2), 2), build.gather(x, 0, given([-1], int64))):
        with pytest.raises(IndexError, match="of 3"):
            interpret(function_of([node]), given.arrays, [])


def reduced(x, shape, combiner, *where):
    return Node(REDUCE, x.dtype, shape, (x,), Reduction(combiner(x.dtype), *where))


def test_reductions(given):
    x = given([[1, 2, 3, 4, 5], [5, NAN, 3, 2, 1]])
    given.expect(reduced(x, (1, 5), least, 0), [[1, NAN, 3, 2, 1]])
    given.expect(reduced(x, (2, 3), adding, 1, 2), [[3, 7, 5], [NAN, 5, 1]])
    given.expect(reduced(given([100, 100], int8), (1,), adding, 0), [-56])
    given.expect(reduced(given([1, 1, 0], bool_), (1,), adding, 0), [1])
    given.expect(reduced(given([[], []]), (2, 1), greatest, 1), [[-INF], [-INF]])


def test_contraction(given):
    a, b = given([[[1, 2]], [[3, 4]]]), given([[[5], [6]], [[7], [8]]])
    given.expect(Node(CONTRACT, float32, (2, 1, 1), (a, b), False), [[[17]], [[53]]])


def test_scan_accumulates_in_float64(given):
    scan = build.like(SCAN, given([2**24, 1, 1]), attribute=Reduction(adding(float64), 0))
    given.expect(scan, [2**24, 2**24, 2**24 + 2])


def test_update_writes_through_views(given):
    base = given([[1, 2, 3], [4, 5, 6]], bfloat16)
    column = build.narrow(build.transpose(build.place(base)), 0, at(2), 2, -2)
    given.expect(build.update(base, column, given([[8], [9]], bfloat16)), [[9, 2, 8], [9, 5, 8]])


def test_a_place_is_not_rounded_to_its_base_s_type(given):
    base = constant(0, int8, (300,))
    target = build.narrow(build.place(base), 0, at(299), 1)
    given.expect(build.update(base, target, constant(1, int8)), [0] * 299 + [1])


@pytest.mark.parametrize(("add", "expected"), [(False, [20, 2, 30]), (True, [21, 2, 43])])
def test_update_with_repeated_positions(given, add, expected):
    base = given([1, 2, 3])
    target = build.gather(build.place(base), 0, given([2, 0, 2], int64))
    given.expect(build.update(base, target, given([10, 20, 30]), add), expected)


def test_check(given):
    x = given([1, 7, 9], int64)
    given.expect(build.like(ops.CHECK, x, x < 10, attribute=4), [1, 7, 9])
    with pytest.raises(CheckFailed) as failure:
        interpret(function_of([build.like(ops.CHECK, x, x < 5, attribute=4)]), given.arrays, [])
    assert (failure.value.label, failure.value.value) == (4, 7)


def test_outputs_share_no_memory_with_inputs(given):
    [result] = interpret(function_of([given([1, 2])]), given.arrays, [])
    result[0] = 5
    assert from_storage(given.arrays[0], float32).tolist() == [1, 2]


def test_composites_are_refused(given):
    with pytest.raises(ValueError, match="relu is a composite"):
        interpret(function_of([build.like(RELU, given([1]))]), given.arrays, [])
