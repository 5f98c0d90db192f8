"""Storage, casts, promotion and the rounding of the half types."""

import itertools
import operator

import numpy as np
import pytest

import aakaar
from support.reference import (
    DTYPES,
    FLOATS,
    HALVES,
    INF,
    NAN,
    assert_equal,
    dtype_of,
    make,
    read,
    rounded,
    sample,
)


@pytest.mark.parametrize("target", DTYPES)
@pytest.mark.parametrize("source", DTYPES)
def test_cast_rounds_truncates_or_wraps(source, target):
    a = sample(37, source, low=0 if "uint8" in (source, target) else -120, high=120)
    a[3] = 0
    if source in FLOATS:
        a[4] = 0.25
    elif source != "bool":
        a[4] = 127 if target == "float16" else np.iinfo(source).max
    assert_equal(make(a, source).to(getattr(aakaar, target)), rounded(a, target), target)


@pytest.mark.parametrize(
    ("method", "dtype"),
    [
        ("float", "float32"),
        ("double", "float64"),
        ("half", "float16"),
        ("bfloat16", "bfloat16"),
        ("int", "int32"),
        ("long", "int64"),
        ("bool", "bool"),
    ],
)
def test_named_cast_gives_its_dtype(method, dtype):
    assert_equal(getattr(make([0, 1], "int8"), method)(), [0, 1], dtype)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_float_beyond_int32_wraps_to_uint8(source):
    a = rounded([3e9 + 1, -3e9 - 7, 2.0**40 + 5, 300.7, -1.5], source)
    assert_equal(make(a, source).to(aakaar.uint8), np.trunc(a) % 256, "uint8")


def test_cast_to_the_same_dtype_returns_the_tensor_itself():
    x = make([1])
    assert x.float() is x
    assert x.to(aakaar.float32) is x


def test_to_takes_a_keyword_or_another_tensor():
    assert_equal(make([1.5]).to(dtype=aakaar.int32), [1], "int32")
    assert_equal(make([1.5]).to(make([0], "float64")), [1.5], "float64")


@pytest.mark.parametrize("dtype", HALVES)
def test_narrowing_handles_ties_overflow_and_subnormals(dtype):
    ties = [1 + k * 2.0**-bits for k in (1, 3, 5) for bits in (8, 11)]
    edges = [65504, 65519, 65520, 3.4e38, 2.0**-24, 2.0**-25, 3 * 2.0**-25, 6e-5, INF, NAN]
    a = rounded([*ties, *edges, *(-value for value in ties + edges)], "float32")
    assert_equal(make(a).to(getattr(aakaar, dtype)), rounded(a, dtype), dtype)


def test_every_float16_value_widens_exactly():
    a = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        assert_equal(make(a, "float16").float(), a.astype(np.float32))


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
def test_a_fused_chain_rounds_after_every_op(dtype):
    a, b, c = (sample(203, dtype, seed, low=0.5) for seed in range(3))
    x, y, z = (make(array, dtype) for array in (a, b, c))
    expected = rounded(rounded(rounded(a * b, dtype) - c, dtype) / b, dtype)
    assert not np.array_equal(expected, rounded((a * b - c) / b, dtype))
    assert_equal((x * y - z) / y, expected, dtype)


def test_a_round_trip_through_a_narrow_type_is_not_dropped():
    x = make([1.0001, -2.7, 300.5])
    assert_equal(x.half().float(), rounded(read(x), "float16"))
    assert_equal(x.int().float(), [1, -2, 300])
    assert_equal(x.bool().float(), [1, 1, 1])


@pytest.mark.parametrize("dtype", HALVES)
def test_half_sums_accumulate_in_float32(dtype):
    assert_equal(make(np.ones(4096), dtype).sum(), 4096, dtype)


@pytest.mark.parametrize("function", [operator.add, operator.truediv])
def test_tensors_promote_as_in_pytorch(torch, function):
    for left, right, left_shape, right_shape in itertools.product(
        DTYPES, DTYPES, [(), (2,)], [(), (2,)]
    ):
        ours = function(make(np.ones(left_shape), left), make(np.ones(right_shape), right))
        theirs = function(
            torch.ones(left_shape, dtype=getattr(torch, left)),
            torch.ones(right_shape, dtype=getattr(torch, right)),
        )
        assert dtype_of(ours) == dtype_of(theirs), (left, left_shape, right, right_shape)


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.truediv, operator.lt])
def test_scalars_promote_as_in_pytorch(torch, function):
    for dtype, shape, scalar in itertools.product(DTYPES, [(), (2,)], [True, 2, 2.5]):
        x, t = make(np.ones(shape), dtype), torch.ones(shape, dtype=getattr(torch, dtype))
        assert dtype_of(function(x, scalar)) == dtype_of(function(t, scalar)), (dtype, scalar)
        assert dtype_of(function(scalar, x)) == dtype_of(function(scalar, t)), (dtype, scalar)


def test_mixed_operands_are_widened_before_the_op():
    assert_equal(make([200], "uint8") + make([-100], "int8"), [100], "int16")
    assert_equal(make([200], "uint8") > make([-1], "int8"), [True])
    assert_equal(make([2048], "float16") + make([1], "bfloat16"), [2049], "float32")
    assert_equal(make([0.1], "float64") * 3, [0.1 * 3], "float64")
