"""Pending readers neither hoard their inputs nor make a small write copy a large tensor."""

import numpy as np
import pytest

import aakaar

MIB = 1 << 20


def test_many_shallow_results_do_not_keep_their_inputs():
    start, means = aakaar.stats().bytes_in_use, []
    for step in range(80):
        means.append(aakaar.from_numpy(np.full(MIB, step, np.float32)).mean())
        assert aakaar.stats().bytes_in_use - start < 160 * MIB  # 320 MiB go by
    assert [mean.item() for mean in means] == list(range(80))


@pytest.fixture
def grid():
    values = np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024) % 97
    return values, aakaar.tensor(values)


def test_swapping_rows_moves_rows_and_not_the_tensor(grid):
    values, x = grid
    start = aakaar.stats().bytes_moved
    for row in range(10):
        saved = x[row].clone()
        x[row] = x[row + 1]
        x[row + 1] = saved
        values[[row, row + 1]] = values[[row + 1, row]]
    np.testing.assert_array_equal(x.numpy(), values)
    assert aakaar.stats().bytes_moved - start < values.nbytes / 4


def test_a_held_reader_does_not_make_a_write_copy_the_tensor(grid):
    values, x = grid
    start, sums = aakaar.stats().bytes_moved, []
    for row in range(10):
        sums.append(x[row].sum())
        x[row] = 1.0
        assert x[row, 0].item() == 1
    assert aakaar.stats().bytes_moved - start < values.nbytes / 4
    assert [total.item() for total in sums] == values[:10].sum(1).tolist()


def test_the_gradient_of_a_shared_matrix_is_one_product():
    generator = np.random.default_rng(0)
    left, right = generator.standard_normal((64, 64)), generator.standard_normal((500, 64, 2))
    a = aakaar.tensor(left, requires_grad=True)
    (a @ aakaar.tensor(right)).square().sum().backward()
    assert (
        sum(kernel.bytes_moved for kernel in aakaar.explain(a.grad).kernels) < 500 * left.nbytes / 2
    )
    expected = np.einsum("bij,bkj->ik", 2 * left @ right, right)
    np.testing.assert_allclose(a.grad.numpy(), expected, rtol=1e-11, atol=1e-9)


def test_long_slice_steps_share_their_plans():
    values = np.arange(5000, dtype=np.float32)
    x, start = aakaar.tensor(values), aakaar.stats().plans_built
    for step in range(9, 60):
        np.testing.assert_array_equal((x[3::step] * 2).numpy(), values[3::step] * 2)
    assert aakaar.stats().plans_built - start <= 3


def test_slicing_again_and_again_keeps_the_graph_small():
    values = np.arange(200.0 * 200).reshape(200, 200)
    x = aakaar.tensor(values)
    for _ in range(150):
        x, values = x[1:, :-1], values[1:, :-1]
    assert aakaar.explain(x + 1).dump("graph").count("slice") == 2
    np.testing.assert_array_equal((x + 1).numpy(), values + 1)
