"""Draws that are made from uniform ones have the right distribution, and follow the seed."""

import numpy as np
import pytest

import aakaar
from support.reference import INF, NAN, create, dtype_of, make, read

COUNT = 20_000


@pytest.fixture(autouse=True)
def _seeded():
    aakaar.manual_seed(0)


def assert_frequencies(draws, expected):
    shares = np.bincount(read(draws).ravel().astype(int), minlength=len(expected)) / draws.numel()
    np.testing.assert_allclose(shares, expected, atol=0.015)
    assert not shares[np.equal(expected, 0)].any()


def test_randint_covers_its_range_evenly():
    assert_frequencies(create(aakaar.randint, -2, 3, (COUNT,)) + 2, [0.2] * 5)


@pytest.mark.cpu_only
def test_randint_fills_every_bit_of_a_wide_range():
    draws = read(aakaar.randint(2**62, (COUNT,)))
    np.testing.assert_allclose((draws[:, None] >> np.arange(62) & 1).mean(0), 0.5, atol=0.02)
    assert dtype_of(aakaar.randint_like(make([1, 2], "int8"), 5)) == "int8"


def test_randperm_is_a_permutation_that_follows_the_seed():
    first, second = (read(create(aakaar.randperm, 50)).tolist() for _ in range(2))
    aakaar.manual_seed(0)
    assert read(create(aakaar.randperm, 50)).tolist() == first != second
    assert sorted(first) == list(range(50))


def test_a_long_randperm_is_the_same_on_every_device():
    for length in (1025, 4096, 70_003):
        drawn = read(create(aakaar.randperm, length, generator=aakaar.Generator()))
        assert sorted(drawn) == list(range(length))
        assert (drawn == aakaar.randperm(length, generator=aakaar.Generator()).numpy()).all()


@pytest.mark.cpu_only
def test_a_long_randperm_leaves_no_trace_of_its_grid():
    """Each gap between two elements is as likely as any other, wherever they began."""
    length, draws = 1025, 1000
    each = aakaar.func.vmap(lambda _: aakaar.randperm(length), randomness="different")
    drawn = read(each(aakaar.zeros(draws)))
    pairs = [(drawn, np.arange(length))] + [(drawn[:, n:], drawn[:, :-n]) for n in (1, 32, 33)]
    for a, b in pairs:
        counts = np.bincount((a - b).ravel() % length)[1:]
        chi_squared = ((counts - counts.mean()) ** 2).sum() / counts.mean()
        assert abs(chi_squared - length) < 5 * np.sqrt(2 * length)


def test_bernoulli_follows_each_probability():
    means = read(aakaar.bernoulli(make([0, 0.3, 1]).expand(COUNT, 3))).mean(0)
    assert (means[0], means[1], means[2]) == (0, pytest.approx(0.3, abs=0.015), 1)


@pytest.mark.cpu_only
def test_in_place_and_normal_draws_have_their_moments():
    assert_frequencies(aakaar.empty(COUNT).bernoulli_(0.2), [0.8, 0.2])
    for draws, mean, deviation in [
        (aakaar.empty(COUNT).exponential_(4), 0.25, 0.25),
        (aakaar.normal(3, 2, (COUNT,)), 3, 2),
        (aakaar.normal(1, aakaar.full((COUNT,), 0.5)), 1, 0.5),
    ]:
        np.testing.assert_allclose([read(draws).mean(), read(draws).std()], [mean, deviation], 0.03)


def test_multinomial_draws_in_proportion():
    weights, shares = make([0, 1, 0, 3, 4, 0]), [0, 1 / 8, 0, 3 / 8, 1 / 2, 0]
    assert_frequencies(weights.multinomial(COUNT, replacement=True), shares)
    assert_frequencies(weights.expand(COUNT, 6).multinomial(1), shares)


@pytest.mark.cpu_only
def test_multinomial_stays_among_its_weights_however_small_they_are():
    assert make([0, 5e-324, 0], "float64").multinomial(20, replacement=True).tolist() == [1] * 20


def test_multinomial_without_replacement_draws_from_what_is_left():
    draws = make([1, 0, 1, 2]).expand(COUNT, 4).multinomial(2)
    assert (draws[:, 0] != draws[:, 1]).all()
    assert_frequencies(draws[:, 1], [1 / 3, 0, 1 / 3, 1 / 3])


@pytest.mark.cpu_only
@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize("weights", [[0, 0], [2, -1], [1, NAN], [1, INF]], ids=str)
def test_multinomial_refuses_weights_that_are_no_distribution(weights, replacement):
    with pytest.raises(RuntimeError, match="multinomial: the weights"):
        make([[1, 1], weights]).multinomial(1, replacement).tolist()
