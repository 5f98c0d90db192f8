"""Integer arithmetic is exact, follows Python's signs, and indexes past 32 bits."""

import itertools

import numpy as np
import pytest

import aakaar
from support.reference import create, make


def test_division_of_large_integers_follows_python():
    pairs = list(
        itertools.product([2**63 - 1, -(2**62) - 3, 17, -17, 0], [5, -5, 1, -1, 2**40 + 1])
    )
    x, y = (make(column, "int64") for column in zip(*pairs, strict=True))
    assert (x // y).tolist() == [a // b for a, b in pairs]
    assert (x % y).tolist() == [a % b for a, b in pairs]


@pytest.mark.parametrize("divisor", [1, 2, 8, 7, -1, -8, -3])
def test_a_range_through_zero_divides_as_in_python(divisor):
    x, values = create(aakaar.arange, -20, 17), range(-20, 17)
    assert (x // divisor).tolist() == [value // divisor for value in values]
    assert (x % divisor).tolist() == [value % divisor for value in values]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_one_overflowing_quotient_wraps(dtype):
    least = np.iinfo(dtype).min
    x, y = make([least], dtype), make([-1], dtype)
    assert ((x // y).item(), (x % y).item()) == (least, 0)


def test_overflow_wraps_even_inside_a_comparison():
    x = make([2**31 - 1, 5], "int32")
    assert (x + 1 > x).tolist() == [False, True]
    assert (x * 2 // 2).tolist() == [-1, 5]


def test_large_integer_scalars_do_not_pass_through_floats():
    big = 2**62 + 1
    x = make([big, big - 1], "int64")
    assert (x == big).tolist() == [True, False]
    assert (x - big).tolist() == [0, -1]
    assert x.clamp(min=big).tolist() == [big, big]
    assert x.fill_(big + 2).tolist() == [big + 2] * 2


def test_a_view_may_hold_more_than_two_to_the_32_elements():
    side = 100_003
    square = create(aakaar.arange, side).expand(side, side)
    assert square.numel() == side**2
    assert square.t()[-1, -2:].tolist() == [side - 1] * 2
    assert square[::50_000, ::50_000].sum(0).tolist() == [0, 150_000, 300_000]


def test_index_values_do_not_wrap_at_32_bits():
    x = create(aakaar.arange, 100_003)
    assert (x * x).max().item() == 100_002**2
    assert (x * 2**20 // 2**20 == x).all().item()
    assert x.cumsum(0)[-1].item() == sum(range(100_003))
