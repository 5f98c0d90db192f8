"""Arithmetic, comparisons and logic between two operands."""

import operator

import numpy as np
import pytest

import aakaar
from support.reference import (
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    NUMBERS,
    assert_close,
    assert_equal,
    counting,
    make,
    rounded,
    sample,
)

ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
DIVISIONS = {
    "floor_divide": (lambda x, y: x.floor_divide(y), np.floor_divide),
    "remainder": (lambda x, y: x.remainder(y), np.remainder),
    "fmod": (lambda x, y: aakaar.fmod(x, y), np.fmod),
    "div_floor": (lambda x, y: aakaar.div(x, y, rounding_mode="floor"), np.floor_divide),
    "div_trunc": (lambda x, y: x.div(y, rounding_mode="trunc"), lambda a, b: np.trunc(a / b)),
}
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_is_correctly_rounded_or_wraps(name, dtype):
    a, b = sample(37, dtype, 1), sample(37, dtype, 2)
    x, y, expected = make(a, dtype), make(b, dtype), rounded(ARITHMETIC[name](a, b), dtype)
    assert_equal(getattr(x, name)(y), expected, dtype)
    assert_equal(getattr(aakaar, name)(x, y), expected, dtype)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_true_division_is_correctly_rounded(dtype):
    a, b = sample(37, dtype, 1), sample(37, dtype, 2, low=1, high=9)
    result = dtype if dtype in FLOATS else "float32"
    quotient = a.astype(np.float64) / b
    assert_equal(make(a, dtype) / make(b, dtype), rounded(quotient, result), result)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("name", DIVISIONS)
def test_rounded_division_is_right_for_every_sign(name, dtype):
    a, b = (
        np.array([13, -13, 13, -13, 12, -12, 0, 1, 100]),
        np.array([5, 5, -5, -5, -4, 4, -3, 7, 1]),
    )
    if dtype == "uint8":
        a, b = np.abs(a) + 130, np.abs(b)
    function, reference = DIVISIONS[name]
    assert_equal(function(make(a, dtype), make(b, dtype)), reference(a, b), dtype)


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
def test_float_division_is_exact_where_the_quotient_rounds(name):
    a, b = np.array([1.0, 0.3, -1.0, 1e15, 5.5, 2.0]), np.array([0.1, 0.1, 0.1, 0.7, -INF, 0.0])
    function, reference = DIVISIONS[name]
    with np.errstate(all="ignore"):
        assert_equal(function(make(a, "float64"), make(b, "float64")), reference(a, b))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", COMPARISONS)
def test_comparison_gives_bool(name, dtype):
    a, b = sample(37, dtype, 1), sample(37, dtype, 2)
    b[::3] = a[::3]
    if dtype in FLOATS:
        a[1] = b[2] = a[4] = b[4] = NAN
    if dtype == "uint8":
        a[1] = 200
    x, y, compare = make(a, dtype), make(b, dtype), getattr(operator, name)
    for result in (compare(x, y), getattr(x, name)(y), getattr(aakaar, name)(x, y)):
        assert_equal(result, compare(a, b), "bool")


def test_comparison_with_a_scalar_promotes_first():
    x = make([1, 2, 3], "int32")
    assert_equal(x < 2.5, [True, True, False])
    assert_equal(x == 2.5, [False, False, False])
    assert_equal(operator.le(2, x), [False, True, True])


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool"])
def test_bitwise_operators_act_on_every_bit(dtype):
    a, b = sample(37, dtype, 1), sample(37, dtype, 2)
    x, y = make(a, dtype), make(b, dtype)
    for function in (operator.and_, operator.or_, operator.xor):
        assert_equal(function(x, y), function(a, b), dtype)
    assert_equal(~x, ~a, dtype)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float32"])
def test_logical_functions_take_any_nonzero_as_true(dtype):
    a, b = np.array([0, 0, 2, 2]), np.array([0, 4, 0, 4])
    x, y = make(a, dtype), make(b, dtype)
    for name in ("logical_and", "logical_or", "logical_xor"):
        assert_equal(getattr(aakaar, name)(x, y), getattr(np, name)(a, b), "bool")
    assert_equal(x.logical_not(), a == 0, "bool")


def test_bool_addition_is_or_and_multiplication_is_and():
    x, y = make([0, 0, 1, 1], "bool"), make([0, 1, 0, 1], "bool")
    assert_equal(x + y, [False, True, True, True], "bool")
    assert_equal(x * y, [False, False, False, True], "bool")
    assert_equal((x + y).int(), [0, 1, 1, 1])


@pytest.mark.parametrize("name", OPERATORS)
def test_operator_takes_a_scalar_on_either_side(name):
    a, function = sample(19, low=0.3), getattr(operator, name)
    assert_close(function(make(a), 1.75), function(a, 1.75), "float32")
    assert_close(function(1.75, make(a)), function(1.75, a), "float32")


def test_a_numpy_scalar_acts_as_a_python_scalar():
    assert_equal(make([1, 2]) * np.float64(1.5) + np.int64(1), [2.5, 4], "float32")


def test_alpha_scales_the_second_operand():
    x, y = make([1, 2]), make([10, 20])
    assert_equal(x.add(y, alpha=0.5), [6, 12])
    assert_equal(aakaar.sub(x, y, alpha=2), [-19, -38])
    assert_equal(x.add(3, alpha=2), [7, 8])


def test_alpha_leaves_a_sum_of_bools_a_bool():
    x, y = make([0, 0, 1, 1], "bool"), make([0, 1, 0, 1], "bool")
    assert_equal(x.add(y, alpha=2), [False, True, True, True], "bool")
    assert_equal(x.add(y, alpha=0), [False, False, True, True], "bool")
    assert_equal(x.add(True, alpha=3), [True] * 4, "bool")


@pytest.mark.parametrize("dtype", FLOATS)
def test_power_of_tensors_is_accurate(dtype):
    a, b = sample(67, dtype, 1, low=0.2), sample(67, dtype, 2)
    assert_close(make(a, dtype) ** make(b, dtype), a**b, dtype, atol=0)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 1.7, 2.0])
def test_scalar_exponent_handles_negative_and_zero_bases(exponent):
    a = np.array([-2.5, -1, 0, 0.25, 1, 3, INF, NAN])
    with np.errstate(all="ignore"):
        assert_close(make(a).pow(exponent), a**exponent, "float32", atol=0)


def test_tensor_exponent_follows_the_ieee_special_cases():
    a = np.array([-2, -2, -2, 0, 0, 1, NAN, -1, 0.5, 2, -INF, -0.0])
    b = np.array([3, 4, 0.5, 0, -1, NAN, 0, INF, INF, -INF, 3, -3])
    with np.errstate(all="ignore"):
        assert_close(aakaar.pow(make(a), make(b)), a**b, atol=0)


def test_integer_power_is_exact():
    x = make([3, -3, 0, 7], "int64")
    assert (x ** make([39, 5, 0, 1], "int64")).tolist() == [3**39, -243, 1, 7]
    assert_equal(x**3, [27, -27, 0, 343], "int64")
    assert_equal(2 ** make([0, 62], "int64"), [1, 2**62], "int64")


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), ()),
        ((), (5,)),
        ((7, 1), (1, 19)),
        ((3, 1, 17), (4, 1)),
        ((19,), (2, 3, 19)),
        ((1,), (0,)),
        ((0, 3), (3,)),
        ((2, 1, 3, 1), (5, 1, 9)),
        ((301, 1), (263,)),
    ],
    ids=str,
)
def test_operands_broadcast(left, right):
    a, b = sample(left, seed=1), sample(right, seed=2)
    assert_equal(make(a) - make(b), rounded(a - b, "float32"))


def test_operands_may_have_different_layouts():
    a, b = counting(13, 21), counting(21, 27)
    assert_equal(make(a).t() - make(b)[:, 1::2], a.T - b[:, 1::2])


def test_equal_compares_shapes_and_values():
    x = make([1, 2])
    assert aakaar.equal(x, make([1, 2])) is True
    assert x.equal(make([1, 3])) is False
    assert x.equal(make([[1, 2]])) is False
    assert make([NAN]).equal(make([NAN])) is False


def test_allclose_honours_its_tolerances():
    x, y = make([100, 0]), make([100.5, 0])
    assert aakaar.allclose(x, y) is False
    assert aakaar.allclose(x, y, rtol=0.01) is True
    assert x.allclose(y, atol=0.6) is True
    assert aakaar.allclose(make([INF]), make([INF]))
    assert not aakaar.allclose(make([1]), make([INF]))
    assert not aakaar.allclose(make([NAN]), make([NAN]))
    assert aakaar.allclose(make([NAN]), make([NAN]), equal_nan=True)


def test_a_number_too_large_for_a_half_can_be_divided_by_one():
    assert_equal(2.0**17 / make([128], "float16"), [1024], "float16")


def test_float32_fmod_is_exact_for_every_size_of_quotient():
    generator = np.random.default_rng(0)
    sizes = np.exp2(np.sort(generator.uniform(-10, 40, 4000)))
    b = generator.standard_normal(4000).astype(np.float32)
    a = (np.round(sizes) * b + generator.choice([0, 1e-7, 0.3], 4000)).astype(np.float32)
    found = aakaar.fmod(make(a), make(b)).numpy()
    np.testing.assert_array_equal(found.view(np.int32), np.fmod(a, b).view(np.int32))
