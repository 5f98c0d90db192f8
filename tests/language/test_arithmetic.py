"""Numbers in a kernel behave as Python's do, and float32 ones as NumPy's."""

import itertools
import math

import numpy as np
import pytest

import aakaar
from support.reference import make, read


def evaluated(formulas, a, b, dtype, out="float64"):
    """Each formula of `a` and `b`, at every position."""
    lines = [f"    out[{n} * len(x) + i] = {formula}" for n, formula in enumerate(formulas)]
    head = ["import math", "def table(x: ol.ptr, y: ol.ptr, out: ol.ptr):"]
    head += ["    i = ol.get_global_id()", "    a, b = x[i], y[i]"]
    aakaar.register_kernel_from_code("\n".join(head + lines))
    result = make(np.zeros((len(formulas), len(a))), out)
    aakaar.execute_kernel("table", make(a, dtype), make(b, dtype), result)
    return dict(zip(formulas, read(result), strict=True))


def wrapped(n):
    return (n + 2**63) % 2**64 - 2**63


def test_integers_are_pythons_in_64_bits():
    values = [-(2**63), -(2**40) - 1, -7, -1, 1, 2, 63, 64, 200, 2**63 - 1]
    a, b = zip(*itertools.product(values, values), strict=True)
    formulas = ["a // b", "a % b", "a // 16", "a % 16", "a // -5", "a * b", "abs(a)", "~a"]
    formulas += ["a >> (b & 255)", "a << (b & 255)", "a ** (b & 7)", "a ** 5", "(a < b) - True"]
    formulas += ["-7 // 2 + -7 % 3 + (-9 >> 1) + (3 << 70 >> 80) + min(2, -1)", "a and b", "0 or b"]
    for formula, found in evaluated(formulas, a, b, "int64", "int64").items():
        expected = [wrapped(eval(formula, {"a": x, "b": y})) for x, y in zip(a, b, strict=True)]
        assert found.tolist() == expected, formula


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_divide_as_pythons_do_down_to_the_sign_of_zero(dtype):
    values = [-4.5, -1.5, -0.25, 0.25, 1.5, 4.5]
    a, b = zip(*itertools.product([*values, 0.0, -0.0], [*values, -math.inf]), strict=True)
    for formula, found in evaluated(["a // b", "a % b"], a, b, dtype).items():
        expected = [eval(formula, {"a": x, "b": y}) for x, y in zip(a, b, strict=True)]
        assert repr(found.tolist()) == repr(expected), formula


def test_a_range_ends_even_where_its_next_step_would_wrap():
    aakaar.register_kernel_from_code("""
    def count(trips: ol.ptr, ranges: ol.ptr):
        i = ol.get_global_id()
        for _ in range(ranges[3 * i], ranges[3 * i + 1], ranges[3 * i + 2]):
            trips[i] += 1
            if trips[i] == 9:
                break
    """)
    ends = [-(2**63), -(2**63) + 10, -3, 0, 2**63 - 10, 2**63 - 1]
    ranges = list(itertools.product(ends, ends, [-(2**63), -(2**62), -7, -1, 1, 7, 2**63 - 1]))
    trips = make([0] * len(ranges), "int64")
    aakaar.execute_kernel("count", trips, make(ranges, "int64"))
    assert read(trips).tolist() == [len(range(*limits)[:9]) for limits in ranges]


FUNCTIONS = {
    **{f"ol.{name}(a)": getattr(np, name) for name in ("exp", "exp2", "log", "log2", "sqrt")},
    **{f"ol.{name}(a)": getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "abs")},
    **{f"ol.{name}(a)": getattr(np, name) for name in ("floor", "ceil", "trunc", "isnan", "isinf")},
    "ol.rsqrt(a)": lambda a: 1 / np.sqrt(a),
    "ol.erf(a)": np.vectorize(math.erf),
    "ol.sigmoid(a)": lambda a: 1 / (1 + np.exp(-a)),
    "ol.pow(a, b)": lambda a: a**1.5,
    "a ** -2 + a ** 3": lambda a: a**-2 + a**3,
    "ol.minimum(a, b) + ol.maximum(0, a)": lambda a: np.minimum(a, 1.5) + np.maximum(0, a),
    "math.fmod(a, b) * math.pi": lambda a: np.fmod(a, 1.5) * math.pi,
    "a // b + a % -b": lambda a: a // 1.5 + a % -1.5,
    "a / 0 > float('-inf')": lambda a: a / 0 > -np.inf,
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
def test_the_functions_are_numpys(dtype, tolerance):
    a = np.array([-np.inf, -20.25, -2.5, -0.125, 0, 0.375, 1, 2.5, 8, 30.5, np.inf, np.nan])
    for formula, found in evaluated(list(FUNCTIONS), a, np.full(12, 1.5), dtype).items():
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(found, FUNCTIONS[formula](a), tolerance, err_msg=formula)


def test_log2_is_exact_on_powers_of_two():
    exponents = np.arange(-120, 120)
    [found] = evaluated(["ol.log2(a)"], 2.0**exponents, exponents, "float32").values()
    np.testing.assert_array_equal(found, exponents)


def test_a_python_float_takes_the_precision_of_the_tensor_that_it_meets():
    a = np.float32([1.1, 300.7, -3.3])
    expected = {
        "a * 0.1": a * np.float32(0.1),
        "i * 0.1": np.arange(3) * 0.1,
        "ol.cast(a, ol.float64) * 0.1": np.float64(a) * 0.1,
        "ol.cast(0.1, float) + i": np.float32(0.1) + np.float32([0, 1, 2]),
        "ol.cast(a, ol.float16)": np.float16(a),
        "ol.cast(i + 127, ol.int8)": [127, -128, -127],
    }
    for formula, found in evaluated(list(expected), a, a, "float32").items():
        np.testing.assert_array_equal(found, expected[formula], err_msg=formula)


def test_kernels_that_differ_only_in_the_type_of_a_constant_do_not_share_code():
    for formula, expected in [("ol.cast(0.1, ol.float32)", float(np.float32(0.1))), ("0.1", 0.1)]:
        assert evaluated([formula], [1], [1], "float32")[formula].tolist() == [expected]
