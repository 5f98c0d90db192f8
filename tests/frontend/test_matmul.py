"""Matrix products.

Most operands hold small integers, so any order of summation is exact and results compare equal.
"""

import numpy as np
import pytest

import aakaar
from support.reference import (
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    TOLERANCE,
    assert_close,
    assert_equal,
    make,
    sample,
)


def whole(shape, seed):
    return sample(shape, "int64", seed, low=-8, high=9).astype(np.float64)


SIZES = [
    (1, 1, 1),
    (1, 9, 1),
    (1, 33, 47),
    (47, 33, 1),
    (13, 1, 19),
    (2, 3, 4),
    (5, 7, 15),
    (6, 8, 16),
    (7, 5, 17),
    (12, 4, 32),
    (13, 31, 33),
    (64, 1, 16),
    (64, 16, 1),
    (64, 64, 64),
    (3, 257, 5),
    (19, 256, 35),
    (19, 1025, 35),
    (4, 1100, 130),
    (130, 1100, 3),
    (1, 2051, 70),
    (70, 2051, 1),
    (1031, 7, 9),
    (9, 7, 4099),
    (127, 129, 131),
    (301, 1030, 277),
]


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_any_size_is_multiplied_exactly(rows, depth, columns):
    a, b = whole((rows, depth), 1), whole((depth, columns), 2)
    assert_equal(make(a) @ make(b), a @ b, "float32")


LAYOUTS = {
    "dense": make,
    "transposed": lambda a: make(a.T.copy()).t(),
    "stepped": lambda a: make(a.repeat(2, 0).repeat(3, 1))[::2, ::3],
    "inset": lambda a: make(np.pad(a, 2, constant_values=NAN))[2:-2, 2:-2],
    "computed": lambda a: make(a[::-1] - 1).flip(0) + 1,
}


@pytest.mark.parametrize("right", LAYOUTS)
@pytest.mark.parametrize("left", LAYOUTS)
def test_operands_may_have_any_layout(left, right):
    a, b = whole((29, 43), 1), whole((43, 37), 2)
    assert_equal(LAYOUTS[left](a) @ LAYOUTS[right](b), a @ b)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((19,), (19,)),
        ((1031,), (1031,)),
        ((19,), (19, 7)),
        ((7, 19), (19,)),
        ((19,), (3, 19, 7)),
        ((3, 7, 19), (19,)),
        ((3, 7, 19), (3, 19, 21)),
        ((3, 7, 19), (19, 21)),
        ((7, 19), (3, 19, 21)),
        ((1, 7, 19), (3, 19, 21)),
        ((2, 1, 7, 5), (3, 5, 17)),
        ((2, 3, 1, 5), (2, 1, 5, 1)),
        ((5, 33, 1032), (5, 1032, 35)),
        ((200, 2, 2), (200, 2, 2)),
        ((0, 4), (4, 3)),
        ((3, 4), (4, 0)),
        ((3, 0), (0, 4)),
        ((0, 2, 3), (3, 4)),
        ((0,), (0,)),
    ],
    ids=str,
)
def test_vectors_and_batches_follow_numpy(left, right):
    a, b = whole(left, 1), whole(right, 2)
    assert_equal(aakaar.matmul(make(a), make(b)), a @ b)


def test_heads_split_by_a_permute_are_multiplied_in_place():
    a = whole((2, 11, 3, 5), 1)
    heads, expected = make(a).permute(0, 2, 1, 3), a.transpose(0, 2, 1, 3)
    assert_equal(heads @ heads.mT, expected @ expected.mT)


def test_an_expanded_operand_repeats_its_row():
    a, b = whole((1, 19), 1), whole((19, 21), 2)
    assert_equal(make(a).expand(9, 19) @ make(b), (a @ b).repeat(9, 0))


@pytest.mark.parametrize("size", [(3, 4, 5), (19, 1030, 35)], ids=str)
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_products_are_accurate(dtype, size):
    rows, depth, columns = size
    a, b = sample((rows, depth), dtype, 1, low=0), sample((depth, columns), dtype, 2, low=0)
    assert_close(make(a, dtype) @ make(b, dtype), a @ b, dtype, rtol=2 * TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_products_wrap_in_their_dtype(dtype):
    a, b = sample((13, 21), dtype, 1), sample((21, 19), dtype, 2)
    assert_equal(make(a, dtype) @ make(b, dtype), a @ b, dtype)


def test_int64_products_do_not_pass_through_floats():
    assert (make([[2**60, 1]], "int64") @ make([[1], [1]], "int64")).item() == 2**60 + 1


def test_mm_and_bmm_are_matmul():
    a, b = whole((2, 3, 4), 1), whole((2, 4, 5), 2)
    x, y = make(a), make(b)
    for result in (x.bmm(y), aakaar.bmm(x, y), x.matmul(y)):
        assert_equal(result, a @ b)
    for result in (x[0].mm(y[0]), aakaar.mm(x[0], y[0])):
        assert_equal(result, a[0] @ b[0])


@pytest.mark.parametrize("depth", [5, 1100])
def test_an_epilogue_sees_the_finished_sum(depth):
    a, b, bias = whole((31, depth), 1), whole((depth, 37), 2), whole(37, 3)
    product = make(a) @ make(b)
    activated = (product + make(bias)).relu()
    aakaar.realize(product, activated)
    assert_equal(activated, np.maximum(a @ b + bias, 0))
    assert_equal(product, a @ b)


def test_products_chain_and_feed_reductions():
    a, b, c = whole((9, 17), 1), whole((17, 21), 2), whole((21, 5), 3)
    assert_equal(((make(a) @ make(b)) @ make(c)).t().amax(1), (a @ b @ c).max(0))


def test_infinity_stays_in_its_own_row():
    a, b = np.ones((7, 19)), np.ones((19, 21))
    a[6, 18] = INF
    assert_equal(make(a) @ make(b), np.array([[19] * 21] * 6 + [[INF] * 21]))
