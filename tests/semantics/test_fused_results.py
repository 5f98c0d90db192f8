"""Merging ops into one kernel changes no result."""

import numpy as np
import pytest

import aakaar
from aakaar.nn import functional as F
from support.reference import assert_close, assert_equal, counting, make, read, sample


@pytest.mark.parametrize("shape", [(16, 16), (35, 11)], ids=str)
@pytest.mark.parametrize("second", [0, 1])
@pytest.mark.parametrize("first", [0, 1])
def test_a_reduction_finishes_before_it_is_broadcast_back(first, second, shape):
    a = sample(shape)
    x = make(a).t().square()
    centered, expected = (
        x - x.amax(first, keepdim=True),
        a.T**2 - (a.T**2).max(first, keepdims=True),
    )
    result = centered * centered.mean(second, keepdim=True)
    assert_close(result, expected * expected.mean(second, keepdims=True), rtol=1e-5)


def test_row_sums_may_be_broadcast_along_the_other_axis():
    a = counting(13, 13)
    x = make(a)
    assert_equal(x - x.sum(1), a - a.sum(1))


def test_a_full_reduction_feeds_every_row():
    a = sample((300, 301), "int8") * 1.0
    x = make(a)
    assert_equal((x - x.max()).sum(1), (a - a.max()).sum(1))


def test_pairwise_distances_reduce_a_broadcast():
    a, b = sample((21, 5), "int8", 1) * 1.0, sample((34, 5), "int8", 2) * 1.0
    result = (make(a)[:, None] - make(b)).square().sum(-1)
    assert_equal(result, ((a[:, None] - b) ** 2).sum(-1))


def test_outputs_of_different_shapes_realize_together():
    a = counting(7, 19)
    h = make(a) + 1
    outputs = [h, h.sum(0), h.sum(1), h.t() * 2, h.amax(), h[2:4] - 1]
    aakaar.realize(*outputs)
    b = a + 1
    for output, expected in zip(
        outputs, [b, b.sum(0), b.sum(1), b.T * 2, b.max(), b[2:4] - 1], strict=True
    ):
        assert_equal(output, expected)


@pytest.mark.parametrize("dim", [0, 1])
def test_a_scaled_value_minus_its_own_maximum_is_zero(dim):
    a = sample((23, 23))
    scaled = make(a) * 1.9e13
    assert_equal((scaled - scaled.amax(dim, keepdim=True)).amax(dim), np.zeros(23))
    assert_equal((make(a) * 1.9e13).softmax(dim), a == a.max(dim, keepdims=True))
    assert_equal((make(a) / 3e-12).log_softmax(dim).amax(dim), np.zeros(23))


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "sin", "erf"])
def test_a_value_has_the_same_bits_wherever_it_is_computed(name):
    a = sample(67, low=0.1)

    def compute(values):
        return getattr(values * 1.3 + 0.7, name)() * 0.9 - 0.1

    expected = read(compute(make(a)))
    assert_equal(compute(make(a[64:])), expected[64:])
    with aakaar.options(fuse=False):
        assert_equal(compute(make(a)), expected)


@pytest.mark.parametrize("name", ["exp", "log", "reciprocal", "cos", "sigmoid"])
def test_padding_does_not_commute_with_an_op(name):
    a = sample((3, 5), low=0.5)
    reference = {"sigmoid": lambda v: 1 / (1 + np.exp(-v))}.get(name) or getattr(np, name)
    function, widths = getattr(aakaar, name), ((1, 0), (2, 9))
    assert_close(F.pad(function(make(a)), (2, 9, 1, 0)), np.pad(reference(a), widths))
    with np.errstate(divide="ignore"):
        assert_close(function(F.pad(make(a), (2, 9, 1, 0))), reference(np.pad(a, widths)))


def test_padding_takes_part_in_a_reduction():
    x = make([-3, -5])
    assert F.pad(x - 1, (1, 0)).amax().item() == 0
    assert F.pad(F.pad(x, (1, 1), value=2) * 2, (0, 3), value=1).sum().item() == -5


def test_a_piece_of_a_cat_is_evaluated_only_on_its_own_range():
    x, table = make([1, 2, 4], "int64"), make([5, 6, 7, 8, 9], "int64")
    assert aakaar.cat([8 // x, table[x], 9 % x]).tolist() == [8, 4, 2, 6, 7, 9, 0, 1, 1]


@pytest.mark.parametrize("width", [1, 3, 8, 15, 16, 31, 33, 65])
def test_spare_lanes_are_neither_reduced_nor_stored(width):
    a = sample((2, width), low=1)
    x, frame = make(a), make(np.full((4, width + 3), 7))
    frame[1:3, 1:-2] = -x
    assert_equal(frame, np.pad(-a, ((1, 1), (1, 2)), constant_values=7))
    assert_equal(x.amin(1), a.min(1))
    assert_close((x * 0).cos().sum(1), [width] * 2)


@pytest.mark.parametrize("width", [1, 5, 19])
def test_spare_lanes_raise_no_errors(width):
    ones = make(np.ones(width), "int64")
    assert (6 // ones).tolist() == [6] * width
    assert make([4]).gather(0, ones - 1).tolist() == [4] * width


def test_many_column_reductions_of_one_tensor_fit_their_kernels():
    values = np.arange(64 * 16).reshape(64, 16) % 30
    x = make(values, "int64")
    counts = [(x == k).sum(0) for k in range(30)]
    aakaar.realize(*counts)
    np.testing.assert_array_equal(
        [count.tolist() for count in counts], [(values == k).sum(0) for k in range(30)]
    )
