"""Axes of length zero give identities, keep their shapes and pass gradients."""

import numpy as np
import pytest

import aakaar
from aakaar.nn import functional as F
from support.reference import NAN, assert_equal, counting, make

PROGRAMS = {
    "sum": (lambda x: x.exp().sum(0) + 1, [1, 1, 1]),
    "full_sum": (lambda x: x.sum(), 0),
    "mean": (lambda x: x.mean(0), [NAN] * 3),
    "any": (lambda x: x.any(0), [False] * 3),
    "all": (lambda x: x.all(), True),
    "amax_of_the_other_axis": (lambda x: x.amax(1), np.zeros(0)),
    "softmax": (lambda x: x.softmax(0), np.zeros((0, 3))),
    "layer_norm": (lambda x: F.layer_norm(x, (3,)), np.zeros((0, 3))),
    "matmul_with_epilogue": (lambda x: x.t() @ x + 2, np.full((3, 3), 2)),
    "cat": (lambda x: aakaar.cat([x, make([[1, 2, 3]]), x]), [[1, 2, 3]]),
    "pad": (lambda x: F.pad(x, (0, 0, 1, 1), value=4), np.full((2, 3), 4)),
    "flip": (lambda x: x.flip(0).t(), np.zeros((3, 0))),
    "in_place": (lambda x: x.add_(1), np.zeros((0, 3))),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_empty_batch_gives_the_identity(name):
    function, expected = PROGRAMS[name]
    assert_equal(function(make(np.zeros((0, 3)))), expected)


def test_an_empty_batch_gives_zero_gradients():
    x, w, b = (make(np.ones(shape), requires_grad=True) for shape in ((0, 3), (2, 3), (2,)))
    F.linear(x, w, b).tanh().sum().backward()
    for leaf in (x, w, b):
        assert_equal(leaf.grad, np.zeros(leaf.shape))


def test_selecting_nothing_gives_zero_gradients():
    x = make([1, 2], requires_grad=True)
    (x[2:].sum() + x[make([], "int64")].sum()).backward()
    assert_equal(x.grad, [0, 0])


def test_a_varying_size_may_reach_zero_and_one():
    for rows in (5, 9, 14, 0, 1, 6):
        a = counting(rows, 3)
        assert_equal((make(a) + 1).sum(0), (a + 1).sum(0))


def test_an_empty_vector_joins_any_tensor_and_gets_its_gradient():
    nothing = make([], requires_grad=True)
    joined = aakaar.cat([nothing, make([[1, 2]])], 1)
    joined.sum().backward()
    assert_equal(joined, [[1, 2]])
    assert_equal(nothing.grad, np.zeros(0))
