"""The CPU's short cuts for positions: in comparisons, gathers, scatters and transposed rows."""

import operator

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, counted, given, start_cold, threads

import aakaar
from aakaar.nn import functional as F
from support.reference import assert_close, assert_equal, counting, layer_norm, make, read, sample


@pytest.mark.parametrize("compare", [operator.lt, operator.ge, operator.eq])
def test_positions_compare_exactly_with_any_number(compare):
    bounds = np.array([-(2**63), -(2**32), -1, 0, 17, 40, 2**31, 2**32 + 3, 2**63 - 1])[:, None]
    found = compare(aakaar.arange(41), make(bounds, "int64"))
    assert_equal(found, compare(np.arange(41), bounds), "bool")


def test_a_gather_tells_a_run_from_what_only_starts_and_ends_like_one():
    a, at = counting(3, 70), np.arange(70)
    at[[20, 21, 68]] = 21, 20, 0
    assert_equal(make(a)[:, make(at, "int64")], a[:, at])


def test_a_plan_for_any_width_serves_every_length_of_tail():
    start_cold()
    for width in (50, 61, *range(2, 36)):
        a = counting(3, width)
        assert_equal(make(a).flip(1) + make(a[0]), a[:, ::-1] + a[0])


@pytest.mark.parametrize("dim", [0, 1])
def test_writes_that_meet_keep_their_order_on_any_number_of_threads(dim):
    x, source = given(300, 300), given(300, 300, seed=1)
    at = np.random.default_rng(0).integers(0, 300, 300)
    added, copied = (np.moveaxis(read(x).copy(), dim, 0) for _ in range(2))
    for position, part in zip(at, np.moveaxis(read(source), dim, 0), strict=True):
        added[position] += part
        copied[position] = part
    for count in (1, 3):
        with threads(count):
            for write, expected in ((x.index_add, added), (x.index_copy, copied)):
                found = write(dim, make(at, "int64"), source).movedim(dim, 0)
                assert_same_bits(bits(found), expected.view("u4"))


def test_an_expanded_index_is_checked_before_it_is_expanded():
    x, at = given(64, 256), make(np.arange(64)[::-1], "int32")
    with counted() as growth:
        assert_close(x.gather(0, at[:, None].expand(64, 256)), read(x)[::-1])
    assert growth.bytes_moved < 2.1 * x.nbytes
    with pytest.raises(RuntimeError, match="index 64 is out of range"):
        read(x.gather(0, (at + 1)[:, None].expand(64, 256)))


def test_rows_that_lie_across_memory_are_normalized_at_any_size():
    start_cold()
    for shape in [(2, 19, 41), (3, 33, 20), (2, 9, 5), (2, 3, 70)]:
        a = sample(shape)
        assert_close(F.layer_norm(make(a).mT, shape[1:2]), layer_norm(a.swapaxes(1, 2)), atol=1e-5)
