"""When work runs, and how much of it may wait."""

import gc
import warnings

import numpy as np
import pytest

import aakaar
from aakaar.engine.pending import count_dropped_products
from support.reference import assert_close, assert_equal, counting, create, make, sample

MIB = 2**20


def kernels_run():
    return aakaar.stats().kernels_run


def bytes_in_use():
    gc.collect()
    return aakaar.stats().bytes_in_use


def test_nothing_runs_until_a_value_is_read_and_then_only_once():
    x, start = make([1, 2]), kernels_run()
    y = (x * 2 + 1).square()
    assert (y.shape, kernels_run()) == ((2,), start)
    assert y.realize() is y
    assert kernels_run() == start + 1
    assert y.tolist() == [9, 25]
    assert kernels_run() == start + 1


def test_synchronize_computes_every_held_tensor():
    x = make([1, 2])
    held = [x * 2, x.sum()]
    aakaar.synchronize()
    start = kernels_run()
    assert [tensor.tolist() for tensor in held] == [[2, 4], 3]
    assert kernels_run() == start


def test_synchronize_warns_about_dropped_matmuls():
    gc.collect()
    count_dropped_products()  # those of earlier tests
    x = make(np.ones((8, 8)))
    for _ in range(3):
        x @ x
    (x @ x).sum().item()
    with pytest.warns(UserWarning, match="3 matrix product.*realize"):
        aakaar.synchronize()
    with warnings.catch_warnings(action="error"):
        aakaar.synchronize()


@pytest.mark.parametrize("point", range(4))
def test_realizing_part_of_the_forward_pass_loses_no_gradient(point):
    a, b = sample((5, 3), seed=1), sample((3, 4), seed=2) / 4
    w = make(b, requires_grad=True)
    product = make(a) @ w
    hidden = product.tanh()
    loss = hidden.square().sum()
    [w, product, hidden, loss][point].realize()
    del product, hidden
    loss.backward()
    h = np.tanh(a @ b)
    assert_close(w.grad, a.T @ (2 * h * (1 - h * h)), rtol=1e-5)


@pytest.mark.slow
def test_a_deep_chain_runs_forward_and_backward():
    x = make([3, -5], requires_grad=True)
    y = x
    for _ in range(1251):
        y = -(y + 1)
    (y * y).sum().backward()
    assert_equal(y, [-4, 4])
    assert_equal(x.grad, [8, -8])


def test_a_deep_chain_of_views_stays_one_view():
    x = make(counting(2, 3))
    view = x
    for _ in range(5001):
        view = view.t()[:]
    view[0] = -1
    assert_equal(x, [[-1, 1, 2], [-1, 4, 5]])


@pytest.mark.slow
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_deep_unread_chain_is_dropped_and_freed(requires_grad):
    start = bytes_in_use()
    y = make(np.ones(64), requires_grad=requires_grad)
    for _ in range(12_000):
        y = y.sin()
    del y
    assert bytes_in_use() <= start


@pytest.mark.slow
def test_a_wide_graph_adds_every_input():
    leaves = [make([k, 1], requires_grad=True) for k in range(300)]
    total = sum(leaves)
    total.sum().backward()
    assert_equal(total, [sum(range(300)), 300])
    assert_equal(leaves[137].grad, [1, 1])


@pytest.mark.slow
def test_a_long_unread_loop_reuses_its_plans():
    x = make([0], "int64")
    before = aakaar.stats().plans_built
    for _ in range(30_000):
        x += 1
    assert x.item() == 30_000
    assert aakaar.stats().plans_built - before <= 5


@pytest.mark.slow
@pytest.mark.parametrize("in_place", [False, True])
def test_an_unread_total_does_not_keep_every_batch(in_place):
    start, highest, total = bytes_in_use(), 0, make(0)
    batch = np.empty(MIB, np.float32)
    for step in range(120):
        batch.fill(step)
        largest = create(aakaar.tensor, batch).amax()
        total = total.add_(largest) if in_place else total + largest
        highest = max(highest, aakaar.stats().bytes_in_use)
    assert total.item() == sum(range(120))
    assert highest - start < 200 * MIB, "480 MiB of batches went by"


def test_a_realized_result_lets_go_of_its_inputs():
    start = bytes_in_use()
    big = make(np.ones(MIB))
    assert bytes_in_use() - start >= 4 * MIB
    total = big.sum().realize()
    del big
    assert bytes_in_use() - start < MIB
    assert total.item() == MIB
