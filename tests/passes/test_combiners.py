"""Reductions and scans by any combiner, over one value or several, against NumPy."""

import math

import numpy as np
import pytest

from aakaar.compiler import compile, settings
from aakaar.ir import build, ops
from aakaar.ir import index as ix
from aakaar.ir.combiner import Combiner, by_op
from aakaar.ir.dtypes import bool_, float16, float32, int32, int64
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, TensorType, constant, elementwise
from aakaar.ir.interpreter import interpret
from aakaar.ir.primitives import shape_rule
from aakaar.passes.autodiff import gradients_of
from aakaar.passes.decompose import decompose
from aakaar.rules.batch import Batch
from aakaar.rules.combining import scan
from aakaar.rules.reduction_order import reduce_axes
from aakaar.rules.reductions import PROD, reduce, reduced_shape
from aakaar.rules.registry import expansion
from aakaar.rules.scans import CUMPROD
from support import reference
from support.regions import run, traced

pytestmark = pytest.mark.each_device


def join_exponentials(peak, total, other_peak, other_total):
    higher = elementwise(ops.MAXIMUM, peak, other_peak)
    shift = build.where(higher.equals(-math.inf), 0, higher)
    return higher, total * build.exp(peak - shift) + other_total * build.exp(other_peak - shift)


LOGSUMEXP = Combiner("logsumexp", join_exponentials, (float32, -math.inf), (float32, 0))
ANY_BITS = by_op("or", ops.OR, int32, 0)
ALL_BITS = by_op("and", ops.AND, int32, -1)
# Composing x -> a*x + b is not commutative, and in integers it is exact.
AFFINE = Combiner("affine", lambda a, b, c, d: (a * c, b * c + d), (int64, 1), (int64, 0))
MIXED = Combiner(
    "mixed",
    lambda a, b, c, d: (elementwise(ops.MINIMUM, a, c), elementwise(ops.XOR, b, d)),
    (float16, math.inf),
    (bool_, False),
)

# Written out, ragged, in several blocks, and of no elements; along rows and down columns.
LAYOUTS = [((5, 3), 1), ((7, 37), 1), ((3, 1500), 1), ((1, 140_001), 1), ((3, 0), 1)]
LAYOUTS += [((6, 21), 0), ((41, 19), 0), ((601, 9), 0), ((0, 9), 0)]


def normal(shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def sparse_bits(shape):
    draw = np.random.default_rng(1)
    is_set = draw.random(shape) < 4 / max(*shape, 8)
    return (is_set << draw.integers(0, 31, shape)).astype(np.int32)


def logsumexp(x, axes):
    peak, total = reduce_axes(LOGSUMEXP, axes, x, constant(1, float32, x.shape))
    return peak + build.log(total)


def logsumexp_in_numpy(x, axis):
    return np.logaddexp.reduce(x.astype(np.float64), axis, keepdims=True)


def compiled_and_interpreted(body, *arrays):
    function = traced(body, *arrays)
    return run(function, *arrays), interpret(decompose(function), arrays, [])


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_reductions_start_from_their_own_identities(shape, axis):
    def body(x, bits):
        [some], [each] = reduce_axes(ANY_BITS, [axis], bits), reduce_axes(ALL_BITS, [axis], ~bits)
        return logsumexp(x, [axis]), some, each

    x, bits = 3 * normal(shape), sparse_bits(shape)
    for total, some, each in compiled_and_interpreted(body, x, bits):
        np.testing.assert_allclose(total, logsumexp_in_numpy(x, axis), 1e-6, 1e-6)
        np.testing.assert_array_equal(some, np.bitwise_or.reduce(bits, axis, keepdims=True))
        np.testing.assert_array_equal(each, ~some)


@pytest.mark.parametrize(("shape", "axis"), [((5, 3), 1), ((3, 1100), 1), ((300, 19), 0)])
def test_values_may_have_narrow_and_different_types(shape, axis):
    x = normal(shape).astype(np.float16)
    [lowest, is_odd] = run(traced(lambda x: reduce_axes(MIXED, [axis], x, x > 0), x), x)
    np.testing.assert_array_equal(lowest, x.min(axis, keepdims=True))
    np.testing.assert_array_equal(is_odd, (x > 0).sum(axis, keepdims=True) % 2)


@pytest.mark.parametrize("length", [5, 37])
def test_later_stages_read_every_result_and_fusion_changes_no_bit(length, device):
    def body(x):
        peak, total = reduce_axes(LOGSUMEXP, [2], x, constant(1, float32, x.shape))
        return build.exp(x - peak) / total, logsumexp(peak + build.log(total), [1])

    x = normal((70, 9, length))
    function = traced(body, x)
    weights, totals = fused = run(function, x)
    np.testing.assert_allclose(weights, np.exp(x - logsumexp_in_numpy(x, 2)), 1e-5)
    np.testing.assert_allclose(totals, logsumexp_in_numpy(logsumexp_in_numpy(x, 2), 1), 1e-6)
    if device == "cpu":
        with settings.overridden(fuse=False):
            np.testing.assert_equal(run(function, x), fused)


def affine_in_numpy(a, b, axis):
    a, y = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0).copy()
    for i in range(1, len(y)):
        y[i] += a[i] * y[i - 1]
    return np.moveaxis(y, 0, axis)


def odd_numbers(shape):
    return np.random.default_rng(2).integers(-9, 9, (2, *shape)) * 2 + 1


@pytest.mark.parametrize(("shape", "axis"), [((3, 101), 1), ((45, 19), 0), ((3, 0), 1)])
def test_a_scan_keeps_its_order(shape, axis):
    a, b = odd_numbers(shape)
    for factors, values in compiled_and_interpreted(lambda *x: scan(AFFINE, axis, *x), a, b):
        np.testing.assert_array_equal(factors, a.cumprod(axis))
        np.testing.assert_array_equal(values, affine_in_numpy(a, b, axis))


def test_a_new_reduction_is_a_composite_that_serves_every_size(monkeypatch):
    monkeypatch.setattr(ops, "ALL", [])
    new = ops.Op("logsumexp", ops.Kind.COMPOSITE, ops.Axes)
    monkeypatch.setitem(shape_rule, new, reduced_shape)
    monkeypatch.setitem(expansion, new, lambda node, x: logsumexp(x, node.attribute))

    def body(x, a, b):
        return reduce(new, x, [0]), reduce(new, x, [1]), scan(AFFINE, 1, a, b)[1]

    sizes = tuple(ix.of(ix.Symbol(name, 20)) for name in "mn")
    types = [TensorType(dtype, sizes) for dtype in (float32, int64, int64)]
    compiled = compile(Function.trace(body, types), reference.DEVICE)
    for shape in [(20, 20), (300, 9), (2, 1030)]:
        x, (a, b) = normal(shape), odd_numbers(shape)
        *totals, values = compiled(x, a, b)
        assert compiled.admits(dict(zip("mn", shape, strict=True)))
        for axis, total in enumerate(totals):
            np.testing.assert_allclose(total, logsumexp_in_numpy(x, axis), 1e-6, 1e-6)
        np.testing.assert_array_equal(values, affine_in_numpy(a, b, 1))


@pytest.mark.parametrize("difference", ["identity", "constant"])
def test_combiners_that_differ_share_no_kernel(difference):
    x = -np.abs(normal((2, 40))) - 2
    for floor in (-1, -2):

        def join(a, b, floor=floor):
            higher = elementwise(ops.MAXIMUM, a, b)
            return elementwise(ops.MAXIMUM, higher, floor) if difference == "constant" else higher

        combiner = Combiner("floored", join, (float32, floor if difference == "identity" else -2))
        [found] = run(traced(lambda x, how=combiner: reduce_axes(how, [1], x), x), x)
        np.testing.assert_array_equal(found, floor)


def test_the_primitives_have_a_rule_for_a_batch():
    def body(x):
        row = Node(ops.EXAMPLE, float32, x.shape[1:])
        return Batch(4, {row: x}).through(logsumexp(row, [0]), -row)

    x = normal((4, 30))
    np.testing.assert_allclose(run(traced(body, x), x)[0], logsumexp_in_numpy(x, 1), 1e-6)


def test_a_short_product_has_the_same_bits_whether_or_not_its_length_is_a_symbol(monkeypatch):
    monkeypatch.setattr(settings, "deterministic", True)  # without which a GPU does not promise it

    def body(x):
        return reduce(PROD, x, [1])

    sizes = (6, ix.of(ix.Symbol("n", 3)))
    compiled = compile(Function.trace(body, [TensorType(float32, sizes)]), reference.DEVICE)
    assert compiled.admits({"n": 4}) and not compiled.admits({"n": 40})
    for length in (3, 4, 2, 7, 40):
        x = normal((6, length))
        x[0, :2], x[1, :2] = 0, (0, np.inf)
        [found], [expected] = compiled(x), run(traced(body, x), x)
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_allclose(found[2:], x[2:].prod(1, keepdims=True), 1e-5)


@pytest.mark.parametrize(("op", "length"), [(PROD, 5), (PROD, 40), (PROD, 300), (CUMPROD, 40)])
def test_products_have_gradients_at_zeros_to_second_order(op, length, torch):
    def body(x, v):
        out = reduce(PROD, x, [1]) if op is PROD else build.like(CUMPROD, x, attribute=1)
        [slope] = gradients_of([x], {out: out + 1})
        return out, slope, *gradients_of([x], {slope: v})

    x, v = np.random.default_rng(3).uniform(0.5, 1.5, (2, 4, length))
    x[1, 0] = x[2, -3] = x[3, 2] = x[3, -1] = 0
    leaf = torch.tensor(x, requires_grad=True)
    out = leaf.cumprod(1)[:, -1:] if op is PROD else leaf.cumprod(1)
    [slope] = torch.autograd.grad(out, leaf, out + 1, create_graph=True)
    expected = out, slope, *torch.autograd.grad(slope, leaf, torch.tensor(v))
    for found, wanted in zip(run(traced(body, x, v), x, v), expected, strict=True):
        np.testing.assert_allclose(found, wanted.detach(), 1e-12)
