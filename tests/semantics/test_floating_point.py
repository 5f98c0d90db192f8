"""IEEE arithmetic: no real-number rewrites, exact constants, accurate sums and functions."""

import numpy as np
import pytest

import aakaar
from aakaar.nn import functional as F
from support.reference import (
    INF,
    NAN,
    assert_close,
    assert_equal,
    create,
    layer_norm,
    make,
    read,
    rounded,
    sample,
)

AWKWARD = [0.0, -0.0, 0.1, -7, 1e-42, 1e-8, 3e38, -3e38, INF, -INF, NAN]
REWRITES = {
    "times_zero": lambda x: x * 0.0,
    "zero_over": lambda x: (x * 0) / x,
    "minus_itself": lambda x: x - x,
    "over_itself": lambda x: x / x,
    "plus_zero": lambda x: x + 0.0,
    "zero_minus": lambda x: 0.0 - x,
    "add_then_subtract": lambda x: (x + 1) - 1,
    "scale_then_unscale": lambda x: (x * 4) / 4,
    "two_constants": lambda x: (x + 1e8) + -1e8,
    "distributed": lambda x: x * 3 - x * 2,
    "over_a_constant": lambda x: x / 3,
    "multiply_add": lambda x: x * x - 0.01,
    "equals_itself": lambda x: x == x,
    "not_less": lambda x: ~(x < 1),
}


@pytest.mark.parametrize("name", REWRITES)
def test_arithmetic_gives_the_bits_of_step_by_step_float32(name):
    a = np.array(AWKWARD, np.float32)
    with np.errstate(all="ignore"):
        expected = REWRITES[name](a)
    actual, numbers = read(REWRITES[name](make(a))), ~np.isnan(expected)
    np.testing.assert_array_equal(actual, expected)
    assert actual[numbers].tobytes() == expected[numbers].tobytes()


def test_constant_tensors_do_not_absorb_nan():
    x = make([[INF, 1], [2, 3]])
    assert_equal(x * aakaar.zeros_like(x), [[NAN, 0], [0, 0]])
    assert_equal(x @ aakaar.zeros_like(x), [[NAN, NAN], [0, 0]])


def test_inverse_functions_do_not_cancel():
    x = make([-4, 256])
    assert_equal(x.sqrt().square(), [NAN, 256])
    assert_close(x.exp().log(), [-4, INF])
    assert_close(x.log().exp(), [NAN, 256])


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_extremes_report_nan_from_every_position(dtype, dim):
    a = sample((35, 35), dtype)
    np.fill_diagonal(a, NAN)
    x = make(a, dtype)
    for result in (x.amax(dim), x.amin(dim)):
        assert_equal(result, np.full(35, NAN))
    for result in (x.argmax(dim), x.argmin(dim)):
        assert_equal(result, np.arange(35))


def test_the_first_nan_wins_a_long_argmax():
    a = sample(150_001)
    a[[5, 90_000, 149_999]] = INF, NAN, NAN
    assert make(a).argmax().item() == 90_000
    assert_equal(make(a).min(), NAN)


def test_elementwise_extremes_keep_nan_from_either_side():
    x, y = make([NAN, 1, -1]), make([0, NAN, 0])
    assert_equal(aakaar.maximum(x, y), [NAN, NAN, 0])
    assert_equal(aakaar.minimum(x, y), [NAN, NAN, -1])
    for result in (x.relu(), x.clamp(0, 5), F.leaky_relu(x, 0.0)):
        assert_equal(result, [NAN, 1, 0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scalars_keep_every_bit(dtype):
    tiny, huge, eps = (
        float(getattr(np.finfo(dtype), n)) for n in ("smallest_subnormal", "max", "eps")
    )
    for value in (1 / 3, 1 - eps / 2, tiny, -huge, 0.0, -0.0, INF):
        expected = np.full(3, value, dtype).tobytes()
        assert read(make([1, 1, 1], dtype) * value).tobytes() == expected
        assert (
            read(create(aakaar.full, (3,), value, dtype=getattr(aakaar, dtype))).tobytes()
            == expected
        )


def test_zeros_of_either_sign_stay_apart_in_one_graph():
    x = make([1])
    assert_equal(aakaar.cat([x / (x * 0.0), x / (x * -0.0)]), [INF, -INF])


def test_scalars_that_compare_equal_keep_their_own_types():
    x = make([True], "bool")
    for scalar, dtype, expected in ((True, "bool", 1), (1, "int64", 2), (1.0, "float32", 2)):
        assert_equal(x + scalar, [expected], dtype)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((2_400_000,), 0),
        ((2, 1_200_000), 1),
        ((1_200_000, 2), 0),
        ((60_000, 40), 0),
        ((600_000, 2, 2), (0, 2)),
    ],
    ids=str,
)
def test_long_sums_stay_accurate_on_every_axis(shape, dim):
    a = np.full(shape, np.float32(0.1), np.float64)
    assert_close(make(a).sum(dim), a.sum(dim), rtol=1e-5)


def test_a_sum_counts_past_two_to_the_24():
    assert_close(make(1).expand(20_000_000).mean(), 1, rtol=1e-5)


def test_variance_survives_a_large_mean():
    a = rounded(sample((3, 501)) + 1e4, "float32")
    assert_close(make(a).var(1), a.var(1, ddof=1), rtol=1e-4)
    # The mean itself is known to about 1e-3 in float32.
    assert_close(F.layer_norm(make(a), (501,)), layer_norm(a), rtol=3e-3)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_trigonometry_is_accurate_at_every_magnitude(name):
    magnitudes = np.concatenate([np.geomspace(1e-30, 3.3e38, 1000), np.arange(1, 200) * np.pi / 2])
    a = rounded(np.random.default_rng(0).permutation(np.append(magnitudes, -magnitudes)), "float32")
    assert_close(getattr(make(a), name)(), getattr(np, name)(a), atol=2e-7)


WIDE_RANGES = {
    "exp": np.linspace(-87, 88.7, 1001),
    "log": np.concatenate([np.geomspace(2e-45, 3e38, 900), np.linspace(0.999, 1.001, 101)]),
    "log1p": np.concatenate([np.geomspace(1e-30, 1e30, 900), -np.geomspace(1e-30, 0.999, 101)]),
    "tanh": np.concatenate([np.geomspace(1e-30, 1e30, 500), -np.geomspace(1e-3, 20, 501)]),
}


@pytest.mark.parametrize("name", WIDE_RANGES)
def test_relative_accuracy_holds_over_the_whole_range(name):
    a = rounded(WIDE_RANGES[name], "float32")
    assert_close(getattr(make(a), name)(), getattr(np, name)(a), atol=0)


def test_exp_overflows_and_underflows_gradually():
    assert_equal(make([88.8, 1e30, -105, -1e30]).exp(), [INF, INF, 0, 0])
    assert_close(make([-90, -100]).exp(), np.exp([-90, -100]), atol=3e-45)


@pytest.mark.parametrize(
    ("name", "values", "slopes"),
    [
        ("sigmoid", [0, 0, 1, 1], [0, 0, 0, 0]),
        ("tanh", [-1, -1, 1, 1], [0, 0, 0, 0]),
        *((name, [0, 0, 120, 1e9], [0, 0, 1, 1]) for name in ("softplus", "silu", "gelu")),
    ],
)
def test_saturated_activations_have_finite_values_and_gradients(name, values, slopes):
    x = make([-1e9, -120, 120, 1e9], requires_grad=True)
    y = getattr(F, name)(x)
    y.sum().backward()
    assert_close(y, values)
    assert_close(x.grad, slopes)


def test_a_confidently_wrong_prediction_has_a_finite_gradient():
    logits = make([[5000, -5000, -INF]], requires_grad=True)
    loss = F.cross_entropy(logits, make([1], "int64"))
    loss.backward()
    assert_close(loss, 10000)
    assert_close(logits.grad, [[1, -1, 0]])
