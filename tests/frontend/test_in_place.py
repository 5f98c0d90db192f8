"""In-place methods and augmented assignment."""

import operator

import numpy as np
import pytest

from support.reference import INF, NAN, assert_close, assert_equal, make, rounded, sample

METHODS = {
    "add_": (lambda x, y: x.add_(y, alpha=2), lambda a, b: a + 2 * b),
    "sub_": (lambda x, y: x.sub_(y), np.subtract),
    "mul_": (lambda x, y: x.mul_(y), np.multiply),
    "div_": (lambda x, y: x.div_(y), np.divide),
    "pow_": (lambda x, y: x.pow_(2), lambda a, b: a**2),
    "neg_": (lambda x, y: x.neg_(), lambda a, b: -a),
    "exp_": (lambda x, y: x.exp_(), lambda a, b: np.exp(a)),
    "sqrt_": (lambda x, y: x.sqrt_(), lambda a, b: np.sqrt(a)),
    "copy_": (lambda x, y: x.copy_(y), lambda a, b: b),
    "fill_": (lambda x, y: x.fill_(7), lambda a, b: 7),
    "zero_": (lambda x, y: x.zero_(), lambda a, b: 0),
    "clamp_": (lambda x, y: x.clamp_(1, 2), lambda a, b: a.clip(1, 2)),
    "masked_fill_": (lambda x, y: x.masked_fill_(y > 1.5, 9), lambda a, b: np.where(b > 1.5, 9, a)),
}
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    METHODS["i" + _name] = (getattr(operator, "i" + _name), getattr(operator, _name))


@pytest.mark.parametrize("key", [np.s_[:], np.s_[1::2]], ids=["whole", "strided"])
@pytest.mark.parametrize("name", METHODS)
def test_writes_its_target_and_returns_it(name, key):
    function, reference = METHODS[name]
    a, b = sample((5, 19), seed=1, low=0.5), sample(19, seed=2, low=0.5)
    base = make(a)
    target = base[key]
    assert function(target, make(b)) is target
    a[key] = reference(a[key], b)
    assert_close(base, a, "float32")


def test_the_target_keeps_its_dtype():
    assert_equal(make([1]).add_(make([0.1], "float64")), rounded([1.1], "float32"), "float32")
    assert_equal(make([250], "uint8").add_(make([10], "int64")), [4], "uint8")
    assert_equal(make([0], "int16").copy_(make([-3.9])), [-3], "int16")
    assert_equal(make([0], "bool").fill_(2), [True], "bool")


def test_zero_clears_nan():
    assert_equal(make([NAN, INF]).zero_(), [0, 0])


def test_bitwise_assignment_reaches_views():
    x = make([12, 10], "int32")
    view = x[:]
    x &= 6
    x |= 1
    x ^= 8
    assert_equal(view, [13, 11])


def test_scatter_add_writes_through_a_view():
    base = make(np.ones((2, 3)))
    base[1].scatter_add_(0, make([2, 2, 0], "int64"), make([10, 20, 40]))
    assert_equal(base, [[1, 1, 1], [41, 1, 31]])


def test_zero_dim_and_empty_targets_are_writable():
    x = make([1, 2])
    x[1].mul_(5)
    x[:0].fill_(9)
    assert_equal(x, [1, 10])
