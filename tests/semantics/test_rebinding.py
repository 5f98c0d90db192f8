"""Assigning to `.data` gives a tensor other memory, and leaves its old aliases alone."""

import gc
import weakref

import numpy as np
import pytest

import aakaar
from support.reference import assert_equal, make

LEAVES = {
    "tensor": lambda values: make(values, requires_grad=True),
    "parameter": lambda values: aakaar.nn.Parameter(make(values)),
}


@pytest.fixture(params=LEAVES)
def leaf(request):
    return LEAVES[request.param]


def test_a_backup_survives_and_can_be_restored(leaf):
    weight = leaf([1, 2])
    backup, row = weight.data, weight[1:]
    weight.data = make([7, 8])
    assert_equal(weight, [7, 8])
    assert_equal(backup, [1, 2])
    assert_equal(row, [2])
    weight.data = backup
    assert_equal(weight, [1, 2])


def test_two_tensors_can_swap(leaf):
    a, b = leaf([1, 2]), leaf([3, 4])
    a.data, b.data = b.data, a.data
    assert_equal(a, [3, 4])
    assert_equal(b, [1, 2])


def test_the_tensor_follows_its_new_memory(leaf):
    weight, source = leaf([1, 2]), make([5, 6])
    weight.data = source
    source += 1
    weight.data -= 3
    assert_equal(weight, [3, 4])
    assert_equal(source, [3, 4])


def test_gradients_still_reach_it_in_its_new_shape_and_type(leaf):
    weight = leaf([1, 2])
    weight.data = make(np.ones((3, 1)), "float64")
    (weight * 4).sum().backward()
    assert_equal(weight.grad, np.full((3, 1), 4), "float64")


@pytest.mark.parametrize(
    "change",
    [
        "x.unsqueeze_(0)",
        "x.data = x.data[1:]",
        "x.data, y.data = y.data, x.data",
        "backup = x.data; x.data = y; x.data = backup",
    ],
)
def test_it_is_freed_without_the_collector_of_cycles(change):
    names = {"x": make([1, 2]), "y": make([3, 4])}
    held = weakref.ref(names["x"])
    gc.disable()
    try:
        exec(change, names)
        names.clear()
        assert held() is None
    finally:
        gc.enable()
