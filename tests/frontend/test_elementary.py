"""The functions that are formulas in the primitives are accurate everywhere, not only near 1."""

import numpy as np
import pytest

import aakaar
from support.reference import INF, NAN, assert_equal, make, read, rounded

pytestmark = pytest.mark.cpu_only

UNARY = "exp2 expm1 log2 log10 erfc erfinv tan asin acos atan sinh cosh asinh acosh atanh frac"
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -2, INF, -INF, NAN, 1e-30, -1e30]


def sweep(dtype):
    generator, limits = np.random.default_rng(0), aakaar.finfo(getattr(aakaar, dtype))
    sizes = np.concatenate(
        [
            np.exp(generator.uniform(np.log(limits.tiny), np.log(limits.max), 2000)),
            *(generator.uniform(0, reach, 2000) for reach in (1, 5, 30, 88)),
            *(1 + side * np.logspace(-15, -1, 200) for side in (1, -1)),
        ]
    )
    return rounded(np.concatenate([sizes, -sizes, SPECIAL]), dtype)


def assert_within_ulps(actual, exact, dtype, ulps):
    limits = aakaar.finfo(getattr(aakaar, dtype))
    actual, expected = read(actual).astype(np.float64), rounded(exact.numpy(), dtype)
    np.testing.assert_allclose(actual, expected, rtol=ulps * limits.eps, atol=limits.tiny)
    zeros = (expected == 0) & (actual == 0)
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 4), ("float64", 4), ("bfloat16", 1)])
@pytest.mark.parametrize("name", UNARY.split())
def test_one_argument(torch, name, dtype, ulps):
    values = sweep(dtype)
    exact = getattr(torch, name)(torch.tensor(values))
    assert_within_ulps(getattr(aakaar, name)(make(values, dtype)), exact, dtype, ulps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["atan2", "hypot", "xlogy", "logaddexp", "copysign"])
def test_two_arguments(torch, name, dtype):
    values = rounded(np.concatenate([sweep(dtype)[::150], SPECIAL]), dtype)
    if name == "logaddexp":  # a sum of opposite signs cancels, in any implementation
        values = values[~((values < 0) & (values > -1))]
    exact = getattr(torch, name)(torch.tensor(values)[:, None], torch.tensor(values))
    x = make(values, dtype)
    assert_within_ulps(getattr(aakaar, name)(x[:, None], x), exact, dtype, 4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_logarithm_of_a_power_of_its_base_is_exact(dtype):
    assert_equal(make(2.0 ** np.arange(-120, 120), dtype).log2(), np.arange(-120, 120))
    assert_equal(make(10.0 ** np.arange(11), dtype).log10(), np.arange(11))
