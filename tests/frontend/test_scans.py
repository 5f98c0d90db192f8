"""Running results, along many short lines and along a few that are cut into blocks."""

import numpy as np
import pytest

from support.reference import INF, NAN, assert_close, assert_equal, make, sample

LONG = (1 << 17) + 77


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(19, 3), (11, 300), (2, 300)])
def test_a_product_along_rows_has_pytorchs_bits(torch, shape):
    values = sample(shape, low=0.5, high=1.5)
    assert_equal(make(values).cumprod(1), torch.tensor(values).float().cumprod(1).numpy())


def test_a_long_sum_carries_from_block_to_block():
    values = sample((2, LONG), "int64")
    assert_equal(make(values, "int64").cumsum(1), values.cumsum(1))


def test_a_long_running_extreme_takes_the_last_of_its_ties(torch):
    values = -np.round(sample((2, LONG), low=0, high=5) + np.linspace(0, 20, LONG))
    values[1, [70_000, 100_000]] = NAN
    expected = torch.tensor(values).cummin(1)
    for actual, wanted in zip(make(values).cummin(1), expected, strict=True):
        assert_equal(actual, wanted.numpy())


def test_logcumsumexp_neither_overflows_nor_underflows(torch):
    values = [[-INF, -INF, -1000, -999, 0, 1000, 999], [5, -1000, INF, 1, INF, NAN, 0]]
    assert_close(make(values).logcumsumexp(1), torch.tensor(values).logcumsumexp(1).numpy())


@pytest.mark.parametrize("axis", [0, 1])
def test_a_width_that_varies_is_scanned_to_its_end(axis):
    for width in (20, 31, 3, 5, 7, 13):
        values = sample((6, width), "int32")
        assert_equal(make(values, "int32").cumsum(axis), values.cumsum(axis))
