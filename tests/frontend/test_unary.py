"""Elementwise functions of one tensor."""

import math

import numpy as np
import pytest

import aakaar
from support.reference import (
    FLOATS,
    INF,
    NAN,
    NUMBERS,
    TOLERANCE,
    assert_close,
    assert_equal,
    make,
    read,
    rounded,
    sample,
)

POSITIVE, ANY = (0.05, 9), (-4, 4)
SMOOTH = {
    "exp": (np.exp, ANY),
    "log": (np.log, POSITIVE),
    "log1p": (np.log1p, (-0.9, 9)),
    "sqrt": (np.sqrt, POSITIVE),
    "rsqrt": (lambda a: 1 / np.sqrt(a), POSITIVE),
    "reciprocal": (np.reciprocal, POSITIVE),
    "tanh": (np.tanh, ANY),
    "erf": (np.vectorize(math.erf), ANY),
    "sin": (np.sin, ANY),
    "cos": (np.cos, ANY),
    "sigmoid": (lambda a: 1 / (1 + np.exp(-a)), ANY),
}
EXACT = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "square": np.square,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.round,
    "trunc": np.trunc,
    "relu": lambda a: np.maximum(a, 0),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_function_is_accurate(name, dtype):
    reference, (low, high) = SMOOTH[name]
    a = sample(203, dtype, low=low, high=high)
    x, expected = make(a, dtype), reference(a)
    assert_close(getattr(x, name)(), expected, dtype, atol=TOLERANCE[dtype] / 10)
    assert_equal(getattr(aakaar, name)(x), read(getattr(x, name)()))


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_function_of_integers_is_float32(name):
    a = np.arange(1, 12)
    assert_close(getattr(make(a, "int64"), name)(), SMOOTH[name][0](a * 1.0), "float32")


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_function_has_ieee_limits(name):
    a = np.array([-INF, -1, -0.0, 0.0, 1, INF, NAN])
    with np.errstate(all="ignore"):
        expected = SMOOTH[name][0](a)
    assert_close(getattr(make(a), name)(), expected, atol=0)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("name", EXACT)
def test_exact_function_keeps_its_dtype(name, dtype):
    a = sample(37, dtype)
    a[5] = 0
    x, expected = make(a, dtype), rounded(EXACT[name](a), dtype)
    assert_equal(getattr(x, name)(), expected, dtype)
    assert_equal(getattr(aakaar, name)(x), expected, dtype)


@pytest.mark.parametrize("name", ["floor", "ceil", "round", "trunc"])
def test_rounding_handles_halves_and_values_beyond_any_integer(name):
    a = rounded([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388609, -3e30, INF, NAN], "float32")
    assert_equal(getattr(make(a), name)(), EXACT[name](a))


def test_negation_and_abs_act_on_the_sign_of_zero():
    x = make([0.0, -0.0])
    assert np.signbit(read(-x)).tolist() == [True, False]
    assert np.signbit(read(abs(x))).tolist() == [False, False]


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_nan_has_a_sign_where_memory_keeps_it(dtype, device):
    x = make([NAN, 0.0, 2.0, INF] * 5, dtype)
    is_kept = dtype != "bfloat16" and (dtype, device) != ("float16", "cuda")
    negated = [is_kept, True, True, True] * 5
    for value, signs in (x, [False] * 20), (-x, negated), ((-x).realize(), negated):
        assert_equal(value.signbit(), signs, "bool")
        assert_equal(make([-3] * 20, dtype).copysign(value), np.where(signs, -3, 3), dtype)
        assert_equal(x.copysign(value).realize().signbit(), signs)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite"])
def test_classification_finds_nan_and_infinity(name, dtype):
    a = np.array([0, -INF, 60000, NAN, INF, -1e-3])
    assert_equal(getattr(make(a, dtype), name)(), getattr(np, name)(a), "bool")


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite"])
def test_integers_are_always_finite(name):
    assert_equal(getattr(aakaar, name)(make([0, -7], "int32")), [name == "isfinite"] * 2, "bool")


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0, 2), (9,), (5, 33), (2, 3, 1, 7)], ids=str)
def test_any_shape_is_kept(shape):
    a = sample(shape)
    assert_close(make(a).exp(), np.exp(a))


def test_a_strided_view_is_read_in_its_own_order():
    a = sample((11, 29))
    assert_close(make(a).t()[3::2, 1:].tanh(), np.tanh(a.T[3::2, 1:]))
