"""where, masked_fill and the clamps."""

import numpy as np
import pytest

import aakaar
from support.reference import DTYPES, INF, NUMBERS, assert_equal, counting, make, rounded, sample


@pytest.mark.parametrize("dtype", DTYPES)
def test_where_broadcasts_all_three_operands(dtype):
    mask, a, b = sample((5, 19), "bool"), sample(19, dtype, 1), sample((5, 1), dtype, 2)
    result = aakaar.where(make(mask, "bool"), make(a, dtype), make(b, dtype))
    assert_equal(result, np.where(mask, a, b), dtype)


def test_where_takes_scalars_and_is_a_method():
    mask, x = make([True, False], "bool"), make([3, 4])
    assert_equal(aakaar.where(mask, x, -1), [3, -1], "float32")
    assert_equal(aakaar.where(mask, 1, 0), [1, 0], "int64")
    assert_equal(aakaar.where(mask, 0.5, 2), [0.5, 2], "float32")
    assert_equal(x.where(mask, -x), [3, -4])


def test_where_ignores_nan_in_the_other_branch():
    x = make([-1, 4, 0])
    assert_equal(aakaar.where(x > 0, x.sqrt() / x, 7.0), [7, 0.5, 7])


def test_masked_fill_broadcasts_the_mask_and_keeps_the_dtype():
    a, mask = counting(2, 3), make([True, False, True], "bool")
    x = make(a)
    assert_equal(x.masked_fill(mask, -INF), [[-INF, 1, -INF], [-INF, 4, -INF]])
    assert_equal(make(a, "int16").masked_fill(mask, 9), [[9, 1, 9], [9, 4, 9]], "int16")
    assert_equal(x, a)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_clamp_takes_either_bound(dtype):
    a = rounded(np.arange(19) % 7, dtype)
    x = make(a, dtype)
    assert_equal(x.clamp(2, 4), a.clip(2, 4), dtype)
    for result in (x.clamp(min=2), x.clamp_min(2)):
        assert_equal(result, a.clip(2, None), dtype)
    for result in (aakaar.clamp(x, max=4), x.clamp_max(4)):
        assert_equal(result, a.clip(None, 4), dtype)


def test_clamp_takes_tensor_bounds():
    assert_equal(make([0, 5, 9]).clamp(make([1, 1, 1]), make([4, 6, 8])), [1, 5, 8])


def test_clamp_with_crossed_bounds_gives_the_upper_one():
    assert_equal(make([0, 5, 9]).clamp(6, 3), [3, 3, 3])


def test_clamp_of_integers_by_a_float_promotes():
    assert_equal(make([0, 5], "int64").clamp(min=0.5), [0.5, 5], "float32")


def test_max_and_min_of_two_tensors_are_elementwise():
    x, y = make([1, 5]), make([3, 2])
    assert_equal(aakaar.max(x, y), [3, 5])
    assert_equal(x.min(y), [1, 2])
