"""Sorts and selections are stable and put NaN last, at the lengths where each method takes over."""

import numpy as np
import pytest
from engine.harness import counted, start_cold

import aakaar
from support.reference import INF, NAN, assert_equal, make, sample

LONG = (1 << 17) + 77  # more than one task sorts, on either device


def with_ties(shape, seed=0):
    values = sample(shape, "int64", seed, -40, 40).astype(np.float64)
    for code, special in enumerate([NAN, -NAN, INF, -INF, -0.0], 1):
        values[values == code] = special
    return values


def of_every_size(shape):
    """Integers that differ in every digit, and the two ends of the range."""
    values = np.random.default_rng(0).integers(-(2**63), 2**63, shape)
    values[..., ::7], values[..., 1::7] = -(2**63), 2**63 - 1
    return values


def stable_sort(torch, values, dim=-1, descending=False):
    return [
        x.numpy() for x in torch.tensor(values).sort(dim=dim, descending=descending, stable=True)
    ]


def check_sort(torch, values, dtype, dim, descending):
    expected = stable_sort(torch, values, dim, descending)
    for actual, wanted in zip(make(values, dtype).sort(dim, descending), expected, strict=True):
        assert_equal(actual, wanted)


def test_sorts_of_many_lengths_share_a_plan(torch):
    start_cold()
    for length in (300, 7):
        check_sort(torch, with_ties((3, length)), "float32", -1, True)
    with counted() as work:
        for length in (2, 96, 97, 512, 1031, 2048):
            check_sort(torch, with_ties((3, length)), "float32", -1, True)
    assert work.kernels_compiled == 0


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float64"])
def test_sorts_of_other_types_down_columns(torch, dtype):
    check_sort(torch, sample((200, 2), dtype), dtype, 0, True)


@pytest.mark.cpu_only
def test_a_sort_of_integers_that_differ_in_every_digit(torch):
    check_sort(torch, of_every_size((2, 200)), "int64", 1, False)


def test_a_sort_of_long_lines(torch, device):
    shape = (2, LONG if device == "cpu" else 4500)
    for values in (with_ties(shape), sample(shape)):  # the first leaves out two passes
        assert_equal(make(values).argsort(), stable_sort(torch, values)[1])


@pytest.mark.cpu_only
def test_a_long_sort_of_integers_leaves_out_no_digit_that_varies(torch):
    for values in (of_every_size(LONG), sample(LONG, "int64", low=0, high=9) << 36):
        check_sort(torch, values, "int64", 0, True)


@pytest.mark.parametrize(("length", "largest"), [(1003, True), (LONG, False)])
def test_topk_is_the_start_of_a_stable_sort(torch, length, largest):
    rising = np.arange(length, dtype=np.float64)
    values = np.stack([with_ties(length), sample(length), rising, rising * NAN, rising - INF])
    values[3, -2:] = INF
    expected = stable_sort(torch, values, descending=largest)
    for actual, wanted in zip(make(values).topk(5, largest=largest), expected, strict=True):
        assert_equal(actual, wanted[:, :5])


@pytest.mark.cpu_only
def test_topk_of_any_count_among_the_least_integers(torch):
    values = of_every_size((2, 700))
    for count in (2, 3, 40, 43, 699, 700):
        found = make(values, "int64").topk(count, largest=False).indices
        assert_equal(found, stable_sort(torch, values)[1][:, :count])


@pytest.mark.parametrize("length", [700, 9001])
def test_kthvalue_is_what_a_stable_sort_puts_there(torch, length):
    values = np.stack([with_ties(length), sample(length)])
    x, order = make(values), stable_sort(torch, values)[1]
    for k in (1, 2, length // 2, length - 1, length):
        assert_equal(x.kthvalue(k).indices, order[:, k - 1])


@pytest.mark.cpu_only
def test_a_long_median_is_the_lower_of_two_or_the_first_nan(torch):
    values = np.stack([with_ties(9000), sample(9000, "float64")])
    expected = [np.isnan(values[0]).argmax(), stable_sort(torch, values)[1][1, 4499]]
    assert_equal(make(values, "float64").median(1).indices, expected)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_the_median_of_an_expanded_tensor(dim):
    """PyTorch gives arbitrary numbers along a stride of 0, so random programs clone first."""
    values = sample((1, 5, 1), "int64")
    expected = np.median(np.broadcast_to(values, (3, 5, 7)), dim)
    assert_equal(make(values).expand(3, 5, 7).median(dim).values, expected)


def test_a_search_meets_nans_as_pytorch_does(torch):
    lines, wanted = np.sort(with_ties((2, 333))), with_ties((2, 1100), seed=1)
    expected = torch.searchsorted(torch.tensor(lines), torch.tensor(wanted), right=True)
    assert_equal(aakaar.searchsorted(make(lines), make(wanted), right=True), expected.numpy())


def test_isin_among_many_finds_no_nan_and_no_absent_infinity():
    elements, tests = with_ties((9, 30)), np.append(np.arange(-20.0, 20), [NAN] * 50)
    assert_equal(aakaar.isin(make(elements), make(tests)), np.isin(elements, tests))


@pytest.mark.cpu_only
@pytest.mark.parametrize("length", [300, 20_000])
def test_unique_and_bincount_agree_with_pytorch_on_the_host_and_in_kernels(torch, length):
    values = sample(length, "int64", low=0, high=50)
    expected = torch.tensor(values).unique(return_inverse=True, return_counts=True)
    for actual, wanted in zip(
        make(values, "bfloat16").unique(True, True, True), expected, strict=True
    ):
        assert_equal(actual, wanted.numpy())
    assert_equal(make(values, "int16").bincount(minlength=60), np.bincount(values, minlength=60))
    with pytest.raises(RuntimeError, match="no negative integer, but found -1"):
        make(values - 1, "int64").bincount()


def test_nonzero_of_many_blocks():
    flags = np.random.default_rng(0).random((83, 241)) < np.linspace(-0.5, 1.5, 83)[:, None]
    assert_equal(make(flags, "bool").nonzero(), np.argwhere(flags))
