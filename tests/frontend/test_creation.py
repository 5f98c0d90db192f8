"""Making tensors, and turning them back into Python and NumPy values."""

import numpy as np
import pytest

import aakaar
from support.reference import (
    DTYPES,
    NAN,
    assert_close,
    assert_equal,
    counting,
    create,
    make,
    read,
    rounded,
    sample,
)

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype != "bfloat16"]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1, 2, 3], "int64"),
        ([1.5, 2], "float32"),
        ([True, False], "bool"),
        ([True, 2], "int64"),
        (3, "int64"),
        (0.5, "float32"),
        ([], "float32"),
        (((1, 2), (3, 4)), "int64"),
    ],
)
def test_tensor_infers_a_dtype_from_python_values(data, dtype):
    assert_equal(create(aakaar.tensor, data), data, dtype)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_arrays_keep_their_dtype_both_ways(dtype):
    a = sample((2, 3), dtype).astype(dtype)
    for x in (create(aakaar.tensor, a), create(aakaar.as_tensor, a), aakaar.from_numpy(a)):
        assert_equal(x, a, dtype)
        assert x.numpy().dtype == a.dtype


def test_python_floats_reach_float64_unrounded():
    assert create(aakaar.tensor, [0.1], dtype=aakaar.float64).item() == 0.1


def test_strided_numpy_arrays_are_read_in_order():
    a = counting(4, 6)
    for view in (a.T, a[1:, ::2]):
        assert_equal(aakaar.from_numpy(view) + 1, view + 1)


def test_as_tensor_passes_a_tensor_through():
    x = make([1, 2])
    assert aakaar.as_tensor(x) is x
    assert_equal(aakaar.as_tensor(x, dtype=aakaar.int32), [1, 2], "int32")


@pytest.mark.parametrize("dtype", DTYPES)
def test_constant_tensors_take_a_dtype(dtype):
    kind = getattr(aakaar, dtype)
    assert_equal(create(aakaar.zeros, 2, 3, dtype=kind), np.zeros((2, 3)), dtype)
    assert_equal(create(aakaar.ones, 2, 3, dtype=kind), np.ones((2, 3)), dtype)
    assert_equal(
        create(aakaar.full, (2, 3), 7, dtype=kind), rounded(np.full((2, 3), 7), dtype), dtype
    )


@pytest.mark.parametrize(("value", "dtype"), [(2, "int64"), (2.5, "float32"), (True, "bool")])
def test_full_infers_a_dtype_from_its_value(value, dtype):
    assert_equal(create(aakaar.full, (2,), value), [value] * 2, dtype)


def test_empty_is_a_writable_float32_tensor():
    assert_equal(create(aakaar.empty, 2, 1).fill_(3), [[3], [3]], "float32")


def test_like_functions_copy_shape_and_dtype_only():
    x = make([[NAN, 1]], "float64", requires_grad=True)
    assert_equal(aakaar.zeros_like(x), [[0, 0]], "float64")
    assert_equal(aakaar.ones_like(x, dtype=aakaar.int8), [[1, 1]], "int8")
    assert_equal(aakaar.full_like(x, 4), [[4, 4]], "float64")
    for function in (aakaar.zeros_like, aakaar.empty_like, aakaar.rand_like, aakaar.randn_like):
        y = function(x)
        assert (y.shape, y.dtype, y.device, y.requires_grad) == (x.shape, x.dtype, x.device, False)


@pytest.mark.parametrize(
    "arguments", [(5,), (0,), (3, 40), (2, 11, 3), (5, -4, -2), (2**40, 2**40 + 3)], ids=str
)
def test_integer_arange_matches_range(arguments):
    assert_equal(create(aakaar.arange, *arguments), list(range(*arguments)), "int64")


@pytest.mark.parametrize("arguments", [(3.0,), (0, 1, 0.1), (1, 2.5, 0.5), (1, -1, -0.3)], ids=str)
def test_float_arange_excludes_its_end(arguments):
    assert_close(create(aakaar.arange, *arguments), np.arange(*arguments), "float32")


@pytest.mark.parametrize(
    "arguments", [(0, 10, 5), (-3, 3, 64), (2, -1, 7), (4, 9, 1), (4, 9, 0)], ids=str
)
def test_linspace_is_evenly_spaced(arguments):
    assert_close(create(aakaar.linspace, *arguments), np.linspace(*arguments), "float32")


def test_linspace_hits_both_ends_exactly():
    ends = read(create(aakaar.linspace, 0.1, 0.7, 38))[[0, -1]]
    assert ends.tolist() == rounded([0.1, 0.7], "float32").tolist()


@pytest.mark.parametrize("arguments", [(1,), (19,), (2, 5), (5, 2)], ids=str)
def test_eye_may_be_rectangular(arguments):
    assert_equal(create(aakaar.eye, *arguments), np.eye(*arguments), "float32")


@pytest.mark.parametrize("name", ["zeros", "ones", "empty", "rand", "randn", "eye"])
def test_creation_can_make_a_leaf_that_requires_grad(name):
    x = create(getattr(aakaar, name), 2, 2, requires_grad=True)
    (x * 3).sum().backward()
    assert_equal(x.grad, np.full((2, 2), 3))


@pytest.mark.parametrize(
    ("dtype", "kind"), [("bfloat16", float), ("float32", float), ("uint8", int), ("bool", bool)]
)
def test_item_and_tolist_give_python_values(dtype, kind):
    x = make([[1, 0]], dtype)
    assert type(x[0, 0].item()) is type(x.tolist()[0][1]) is kind
    assert (x[:, :1].item(), x.tolist(), x[0, 0].tolist()) == (1, [[1, 0]], 1)


def test_one_element_converts_to_a_python_number():
    x = make([-2.75])
    assert (float(x), int(x), bool(x), bool(x * 0)) == (-2.75, -2, True, False)
    assert f"{x.sum():.1f}" == "-2.8"


def test_len_and_iteration_walk_the_first_axis():
    x = make(counting(3, 2))
    assert (len(x), x.ndim, x.dim(), x.numel()) == (3, 2, 2, 6)
    assert [row.tolist() for row in x] == [[0, 1], [2, 3], [4, 5]]


def test_tensors_hash_by_identity():
    x, y = make([1, 2]), make([1, 2])
    assert {x: "x", y: "y"}[y] == "y"
