"""Products that span several blocks and tasks give the same bits however their operands lie."""

import numpy as np
import pytest
from engine.harness import threads

from aakaar import ir
from aakaar.compiler import compile
from aakaar.ir import build
from aakaar.ir.dtypes import float32
from aakaar.rules.products import matmul


def product(left, right, is_symbolic=False, frozen=(), prologue=lambda x: x):
    """The compiler sees the order of each array's axes in memory."""
    rows, depth, columns = *left.shape, right.shape[1]
    if is_symbolic:
        rows, depth = ir.symbol("rows", rows), ir.symbol("depth", depth)
    types = [ir.TensorType(float32, shape) for shape in ((rows, depth), (depth, columns))]
    function = ir.Function.trace(lambda a, b: matmul(prologue(a), b), types, frozen=frozen)
    return compile(function)(left, right)[0]


def assert_alike(rows, depth, columns, **how):
    random = np.random.default_rng(0)
    left, right = (random.random(x, np.float32) for x in ((rows, depth), (depth, columns)))
    wanted = product(left, right)
    np.testing.assert_allclose(wanted, left.astype(float) @ right, rtol=1e-5)
    turned = np.asfortranarray
    with threads(3):
        for found in (
            product(turned(left), right, **how),
            product(left, turned(right), **how),
            product(left, right, frozen=[1], **how),
            product(left, right, prologue=lambda x: build.where(x < 0, 0, x), **how),
        ):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_ragged_blocks_in_every_direction(is_symbolic):
    assert_alike(53, 1031, 1237, is_symbolic=is_symbolic)


@pytest.mark.parametrize("order", "CF")
def test_an_epilogue_in_place_meets_each_row_of_a_ragged_strip_once(order):
    left, right, total = np.ones((101, 9), order=order), np.ones((9, 32)), np.ones((101, 32))
    arrays = [x.astype(np.float32) for x in (left, right, total)]
    types = [ir.TensorType(float32, x.shape) for x in arrays]
    function = ir.Function.trace(lambda a, b, c: matmul(a, b) + c, types, donated=[2])
    compile(function)(*arrays)
    np.testing.assert_array_equal(arrays[2], 10)
