"""Reductions, scans and softmax."""

import numpy as np
import pytest

import aakaar
from support.reference import (
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    TOLERANCE,
    assert_close,
    assert_equal,
    counting,
    log_softmax,
    make,
    sample,
    softmax,
)

REDUCTIONS = {
    "sum": np.sum,
    "mean": np.mean,
    "amax": np.max,
    "amin": np.min,
    "var": lambda a, *args, **kwargs: np.var(a, *args, ddof=1, **kwargs),
    "std": lambda a, *args, **kwargs: np.std(a, *args, ddof=1, **kwargs),
}


@pytest.mark.parametrize("dim", [0, 1, -1, (0, 2), (-1, -2), (0, 1, 2)], ids=str)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduces_the_named_dims(name, dim):
    a = sample((5, 3, 19))
    assert_close(getattr(make(a), name)(dim=dim), REDUCTIONS[name](a, dim), "float32", rtol=1e-5)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_keepdim_leaves_a_unit_axis(name):
    a = sample((5, 3, 19))
    result = getattr(aakaar, name)(make(a), dim=1, keepdim=True)
    assert_close(result, REDUCTIONS[name](a, 1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduces_everything_by_default(name, dtype):
    a = sample((7, 19), dtype, low=0)
    assert_close(getattr(make(a, dtype), name)(), REDUCTIONS[name](a), dtype)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", ["sum", "amax", "var"])
def test_reduces_a_strided_view(name, dim):
    a = sample((23, 41))
    result = getattr(make(a).t()[1::2, 2:], name)(dim=dim)
    assert_close(result, REDUCTIONS[name](a.T[1::2, 2:], dim), rtol=1e-5)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 70), (70, 1), (3, 40009), (40009, 3), (517, 263)], ids=str
)
def test_every_element_is_counted_once(shape, dim):
    a = sample(shape, "int8").astype(np.float64)
    assert_equal(make(a).sum(dim), a.sum(dim))
    assert_equal(make(a).argmax(dim), a.argmax(dim))


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool"])
def test_integer_sums_widen_to_int64(dtype):
    a = sample((3, 67), dtype, low=50)
    assert_equal(make(a, dtype).sum(1), a.astype(np.int64).sum(1), "int64")
    assert_equal(make(a, dtype).cumsum(1), a.astype(np.int64).cumsum(1), "int64")


def test_dtype_argument_casts_before_reducing():
    assert_equal(make([2**24, 1]).sum(dtype=aakaar.float64), 2**24 + 1, "float64")
    assert_equal(make([1, 2], "int64").mean(dtype=aakaar.float32), 1.5, "float32")


@pytest.mark.parametrize("dtype", DTYPES)
def test_extremes_start_from_the_right_identity(dtype):
    a = sample((3, 37), dtype, low=1)
    b = a if dtype in ("uint8", "bool") else -a
    assert_equal(make(a, dtype).amin(1), a.min(1), dtype)
    assert_equal(make(b, dtype).max(), b.max(), dtype)


@pytest.mark.parametrize("dim", [None, 0, -1])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8", "int64"])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_arg_reduction_picks_the_first_of_a_tie(name, dtype, dim):
    a = sample((19, 37), "int64", low=0, high=9)
    assert_equal(getattr(make(a, dtype), name)(dim), getattr(np, name)(a, dim), "int64")


def test_argmax_counts_in_the_order_of_the_view():
    assert make([[0, 9, 0], [0, 0, 0]]).t().argmax().item() == 2


def test_argmax_of_only_minus_infinity_is_zero():
    assert_equal(make(np.full((2, 19), -INF)).argmax(1, keepdim=True), [[0], [0]])


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("name", ["max", "min"])
def test_max_and_min_along_a_dim_give_values_and_indices(name, keepdim):
    a = sample((5, 19))
    values, indices = getattr(aakaar, name)(make(a), dim=1, keepdim=keepdim)
    assert_equal(values, getattr(a, name)(1, keepdims=keepdim))
    assert_equal(indices, getattr(a, "arg" + name)(1, keepdims=keepdim), "int64")


@pytest.mark.parametrize("dim", [None, 0, -1])
@pytest.mark.parametrize("dtype", ["bool", "float32"])
@pytest.mark.parametrize("name", ["any", "all"])
def test_any_and_all_test_for_nonzero(name, dtype, dim):
    a = np.zeros((3, 37))
    a[0], a[1, -1], a[2, -1] = 2, -1, 0.5
    if name == "any":
        a = a == 0
    function = getattr(make(a, dtype), name)
    assert_equal(function() if dim is None else function(dim), getattr(np, name)(a, dim), "bool")


@pytest.mark.parametrize(
    ("options", "ddof"), [({"unbiased": False}, 0), ({"correction": 0}, 0), ({"correction": 2}, 2)]
)
def test_variance_takes_a_correction(options, ddof):
    a = sample((4, 9))
    assert_close(make(a).var(dim=1, **options), a.var(1, ddof=ddof))
    assert_close(make(a).std(dim=1, **options), a.std(1, ddof=ddof))


def test_var_mean_gives_the_variance_first():
    a = sample((9, 4))
    variance, mean = aakaar.var_mean(make(a), dim=0, keepdim=True)
    assert_close(variance, a.var(0, ddof=1, keepdims=True))
    assert_close(mean, a.mean(0, keepdims=True))


@pytest.mark.filterwarnings("ignore:var")
def test_variance_of_one_value_is_nan():
    assert_equal(make([3]).var(), NAN)


@pytest.mark.parametrize("name", ["sum", "mean", "amax", "cumsum"])
def test_a_zero_dim_tensor_reduces_to_itself(name):
    assert_equal(getattr(make(2.5), name)(0), 2.5)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((1,), 0), ((1031,), 0), ((5, 3, 19), 0), ((5, 3, 19), 1), ((5, 3, 19), -1), ((2, 0), 1)],
    ids=str,
)
def test_cumsum_runs_along_its_dim(shape, dim):
    a = sample(shape, "int8").astype(np.float64)
    assert_equal(aakaar.cumsum(make(a), dim), a.cumsum(dim), "float32")


def test_cumsum_follows_a_flipped_view():
    a = counting(4, 11)
    assert_equal(make(a).t().flip(0).cumsum(0) + 1, a.T[::-1].cumsum(0) + 1)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((1,), 0),
        ((5, 3, 19), 0),
        ((5, 3, 19), 1),
        ((5, 3, 19), -1),
        ((67, 1031), 1),
        ((1031, 67), 0),
    ],
    ids=str,
)
def test_softmax_normalizes_its_dim(shape, dim):
    a = sample(shape)
    assert_close(make(a).softmax(dim), softmax(a, dim), rtol=1e-5, atol=0)
    assert_close(aakaar.log_softmax(make(a), dim), log_softmax(a, dim))


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_keeps_its_dtype(dtype):
    a = sample((3, 21), dtype)
    assert_close(make(a, dtype).softmax(1), softmax(a), dtype, atol=TOLERANCE[dtype] / 100)


def test_softmax_gives_masked_entries_no_weight():
    x = make([[1000, -INF, 1000], [-INF, -INF, -INF]])
    assert_equal(x.softmax(1), [[0.5, 0, 0.5], [NAN] * 3])
    assert_close(x.log_softmax(1), [[-np.log(2), -INF, -np.log(2)], [NAN] * 3])
