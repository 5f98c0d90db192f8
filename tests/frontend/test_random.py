"""Distributions of the random functions. Bounds are at least five standard errors wide."""

import math

import numpy as np
import pytest

import aakaar
from support.reference import FLOATS, create, dtype_of, make, read

COUNT = 100_003


@pytest.fixture(autouse=True)
def _seeded():
    aakaar.manual_seed(5)


def largest_gap(values, cdf):
    """The Kolmogorov-Smirnov statistic."""
    return np.abs(cdf(np.sort(values)) - np.arange(values.size) / values.size).max()


def normal_cdf(values):
    return (1 + np.vectorize(math.erf)(values / math.sqrt(2))) / 2


@pytest.mark.parametrize("dtype", FLOATS)
def test_rand_is_uniform_and_never_one(dtype):
    x = create(aakaar.rand, COUNT, dtype=getattr(aakaar, dtype))
    values = read(x).astype(np.float64)
    assert dtype_of(x) == dtype
    assert 0 <= values.min() <= values.max() < 1
    assert largest_gap(values, lambda v: v) < 0.015


@pytest.mark.parametrize("dtype", FLOATS)
def test_randn_is_standard_normal(dtype):
    x = create(aakaar.randn, COUNT, dtype=getattr(aakaar, dtype))
    values = read(x).astype(np.float64)
    assert dtype_of(x) == dtype
    assert 3.5 < np.abs(values).max() < 7
    assert largest_gap(values, normal_cdf) < 0.015


@pytest.mark.parametrize("name", ["rand", "randn"])
def test_neighbouring_values_are_uncorrelated(name):
    values = read(create(getattr(aakaar, name), COUNT))
    for lag in (1, 2, 4, 8, 16):
        assert abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 0.02


def test_uniform_fills_only_its_view():
    x = make(np.zeros((COUNT, 2)))
    x[:, 1].uniform_(-3, 5)
    values = read(x)
    assert not values[:, 0].any()
    assert largest_gap(values[:, 1], lambda v: (v + 3) / 8) < 0.015


def test_normal_takes_a_mean_and_a_deviation():
    values = read(make(np.zeros(COUNT)).normal_(mean=4, std=0.5))
    assert largest_gap((values - 4) / 0.5, normal_cdf) < 0.015
