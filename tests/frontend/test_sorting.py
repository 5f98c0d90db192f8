"""Sorts are stable and put NaN last, at the lengths where each method takes over."""

import numpy as np
import pytest
from engine.harness import counted

from support.reference import INF, NAN, assert_equal, make, sample


def with_ties(shape, seed=0):
    values = sample(shape, "int64", seed, -40, 40).astype(np.float64)
    for code, special in enumerate([NAN, INF, -INF, -0.0], 1):
        values[values == code] = special
    return values


def check_sort(torch, values, dtype, dim, descending):
    expected = torch.tensor(values).sort(dim=dim, descending=descending, stable=True)
    for actual, wanted in zip(make(values, dtype).sort(dim, descending), expected, strict=True):
        assert_equal(actual, wanted.numpy())


def test_a_long_sort(torch):
    check_sort(torch, with_ties((2, 300)), "float32", -1, True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("length", [1, 2, 256, 257, 512, 1031])
def test_sorts_of_many_lengths(torch, length):
    check_sort(torch, with_ties((length, 3)), "float32", 0, False)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16"])
def test_sorts_of_other_types(torch, dtype):
    check_sort(torch, sample((2, 70), dtype), dtype, 1, True)


@pytest.mark.cpu_only
def test_the_passes_of_a_network_share_their_kernels():
    x = make(sample((5, 700)), "float64").realize()
    with counted() as work:
        x.argsort().realize()
    assert work.kernels_run >= 55
    assert work.kernels_compiled <= 8


@pytest.mark.parametrize("largest", [True, False])
def test_topk_of_a_long_row_is_the_start_of_a_stable_sort(torch, largest):
    values = np.stack([with_ties(1003), sample(1003), np.full(1003, NAN), np.full(1003, -INF)])
    values[2, -2:] = INF
    expected = torch.tensor(values).sort(dim=-1, descending=largest, stable=True)
    for actual, wanted in zip(make(values).topk(5, largest=largest), expected, strict=True):
        assert_equal(actual, wanted[:, :5].numpy())


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_the_median_of_an_expanded_tensor(dim):
    """PyTorch gives arbitrary numbers along a stride of 0, so random programs clone first."""
    values = sample((1, 5, 1), "int64")
    expected = np.median(np.broadcast_to(values, (3, 5, 7)), dim)
    assert_equal(make(values).expand(3, 5, 7).median(dim).values, expected)
