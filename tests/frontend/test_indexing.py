"""Reading and writing by index: subscripts, gather and scatter."""

import numpy as np
import pytest

import aakaar
from support.reference import DTYPES, assert_equal, counting, create, make, sample

at = np.s_
BASIC = [
    at[1],
    at[-1],
    at[1, 2],
    at[3, -5, 5],
    at[:],
    at[...],
    at[()],
    at[1:3],
    at[:, 1:],
    at[..., -2],
    at[::2, 1::3],
    at[-3:-1, :, 2:99],
    at[2:2],
    at[3:1],
    at[9:],
    at[None],
    at[:, None, 2],
    at[1, ..., None],
    at[None, ..., 1:5:2, None],
]
BACKWARDS = [
    at[::-1],
    at[..., ::-2],
    at[3:0:-1, -1, 4:1:-2],
    at[:, -2::-3],
    at[1:3:-1],
    at[99:-99:-1],
]
ROWS, GRID = np.array([3, 0, -2]), np.array([[0, 1], [3, 2]])
ADVANCED = [
    at[ROWS],
    at[[2, 0]],
    at[:, ROWS],
    at[..., GRID],
    at[GRID],
    at[ROWS, ROWS],
    at[:, ROWS, ROWS],
    at[ROWS, :, ROWS],
    at[ROWS[:, None], [0, 4]],
    at[1:, ROWS, ::2],
    at[ROWS, 1],
    at[1, ROWS],
    at[ROWS, ROWS, ROWS],
    at[None, ROWS],
    at[ROWS, None, ROWS],
    at[ROWS.astype(np.int32)],
    at[np.array(2)],
    at[ROWS[:0]],
]


def on_device(key):
    if isinstance(key, tuple):
        return tuple(on_device(part) for part in key)
    return make(key, key.dtype.name) if isinstance(key, np.ndarray) else key


@pytest.mark.parametrize("key", BASIC + BACKWARDS + ADVANCED, ids=repr)
def test_subscript_reads_what_numpy_reads(key):
    a = counting(4, 5, 6)
    assert_equal(make(a)[on_device(key)], a[key])


@pytest.mark.parametrize("key", BASIC + BACKWARDS + ADVANCED, ids=repr)
def test_subscript_writes_what_numpy_writes(key):
    a = counting(4, 5, 6)
    # Where a position repeats its values agree, since on a GPU either write may win.
    x, values = make(a), sample(a.shape)[key]
    x[on_device(key)] = make(values)
    a[key] = values
    assert_equal(x, a)


@pytest.mark.cpu_only
def test_the_last_write_to_a_repeated_position_wins():
    x = make(np.zeros(5))
    x[make([3, 0, -2], "int64")] = make([1, 2, 4])
    assert_equal(x, [2, 0, 0, 4, 0])


@pytest.mark.parametrize("key", [at[1, 2, 3], at[:, 1::2], at[ROWS], at[:, ROWS, ROWS]], ids=repr)
def test_a_scalar_fills_the_subscript(key):
    a = counting(4, 5, 6)
    x = make(a)
    x[on_device(key)] = a[key] = -1.5
    assert_equal(x, a)


@pytest.mark.parametrize("key", [at[1:3], at[ROWS]], ids=repr)
def test_an_assigned_value_broadcasts(key):
    a, row = counting(4, 5, 6), sample(6)
    x = make(a)
    x[on_device(key)] = make(row)
    a[key] = row
    assert_equal(x, a)


def test_a_value_assigned_to_a_slice_is_cast():
    x = make([0, 0, 0], "int32")
    x[1:] = make([2.9, -2.9])
    assert_equal(x, [0, 2, -2], "int32")


@pytest.mark.parametrize("shape", [(4,), (4, 5), (4, 5, 6)], ids=str)
def test_a_mask_selects_leading_axes_to_fill(shape):
    a, mask = counting(4, 5, 6), sample(shape, "bool")
    x = make(a)
    x[make(mask, "bool")] = a[mask] = -1
    assert_equal(x, a)


def test_augmented_assignment_updates_a_repeated_index_once():
    x = make([1, 2, 3])
    x[make([0, 0, 2], "int64")] += 10
    x[1:] *= 2
    assert_equal(x, [11, 4, 26])


def test_an_integer_is_applied_before_tensor_indices():
    """NumPy would move the indexed axis to the front here; PyTorch does not."""
    a = counting(4, 5, 6)
    assert_equal(make(a)[1, :, on_device(ROWS)], a[1][:, ROWS])


def test_tensor_indexing_copies():
    x = make([1, 2, 3])
    x[[0, 1]].zero_()
    assert_equal(x, [1, 2, 3])


@pytest.mark.parametrize("dtype", DTYPES)
def test_computed_indices_move_any_dtype(dtype):
    a, order = sample(37, dtype), np.arange(37) * 5 % 37
    x, index = make(a, dtype), create(aakaar.arange, 37) * 5 % 37
    assert_equal(x[index], a[order], dtype)
    x[index] = x.clone()
    assert_equal(x, a[order.argsort()], dtype)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_index_select_takes_whole_slices(dim):
    a, index = counting(4, 5, 19), [3, 3, 0]
    assert_equal(aakaar.index_select(make(a), dim, make(index, "int64")), a.take(index, dim))


def positions(index, dim):
    """The NumPy subscript that gather and scatter mean by `index`."""
    key = list(np.indices(index.shape))
    key[dim] = index
    return tuple(key)


@pytest.mark.parametrize("shape", [(4, 5, 19), (2, 3, 7), (1, 0, 2)], ids=str)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_gather_takes_the_shape_of_its_index(dim, shape):
    a = counting(4, 5, 19)
    index = sample(shape, "int64", low=0, high=a.shape[dim])
    assert_equal(make(a).gather(dim, make(index, "int64")), a[positions(index, dim)])


@pytest.mark.parametrize("dim", [0, -1])
def test_scatter_uses_only_the_corner_of_a_larger_source(dim):
    a, source = counting(5, 19), sample((6, 20))
    index = sample((4, 17)).argsort(dim)
    x = make(a)
    result = aakaar.scatter(x, dim, make(index, "int64"), make(source))
    assert_equal(x, a)
    a[positions(index, dim)] = source[:4, :17]
    assert_equal(result, a)


def test_scatter_of_a_scalar_makes_one_hot_rows():
    result = make(np.zeros((3, 4))).scatter(1, make([[2], [0], [3]], "int64"), 1.0)
    assert_equal(result, np.eye(4)[[2, 0, 3]])


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_scatter_add_accumulates_repeated_indices(dtype, dim):
    a, source = counting(5, 19), sample((5, 19), "int64")
    index = sample((5, 19), "int64", 1, low=0, high=3)
    result = make(a, dtype).scatter_add(dim, make(index, "int64"), make(source, dtype))
    np.add.at(a, positions(index, dim), source)
    assert_equal(result, a, dtype)


def test_a_large_scatter_add_loses_no_update():
    index = sample(200_003, "int64", low=0, high=5)
    counts = make(np.zeros(5)).scatter_add(0, make(index, "int64"), make(np.ones(index.size)))
    assert_equal(counts, np.bincount(index))


def test_a_list_of_sequences_indexes_one_dimension_each():
    assert_equal(make(counting(3, 3))[[[0, 1], [1, 2]]], [1, 5])


@pytest.mark.parametrize("step", [9, 23, -11])
def test_a_long_step_reads_writes_and_passes_gradients(step):
    values = counting(3, 70, 2)
    x = make(values, requires_grad=True)
    (x[:, 40::step][:, 1:] * 3).sum().backward()
    expected = np.zeros_like(values)
    expected[:, 40::step][:, 1:] = 3
    assert_equal(x.grad, expected)
    x.detach()[:, 40::step] += 1
    values[:, 40::step] += 1
    assert_equal(x, values)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("method", ["scatter_add", "scatter_add_"])
def test_scatter_add_of_halves_rounds_once(dtype, method):
    at, ones = make(np.zeros(4096), "int64"), make(np.ones(4096), dtype)
    assert_equal(getattr(make([0], dtype), method)(0, at, ones), [4096], dtype)


@pytest.mark.cpu_only
def test_a_few_computed_indices_are_checked_without_a_kernel():
    values = np.arange(3000 * 4, dtype=np.float32).reshape(3000, 4)
    chosen = np.array([[-3000, 2999, 0], [-1, 7, 7]] * 200, np.int32)
    x, index = aakaar.tensor(values), aakaar.tensor(chosen)
    rows = x[index.t()]
    index[0, 0] = 5000  # too late to matter
    assert len(aakaar.explain(rows).kernels) == 1
    np.testing.assert_array_equal(rows.numpy(), values[chosen.T])
    for bad in (3000, -3001):
        index[0, 0] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            x[index.realize()].realize()
