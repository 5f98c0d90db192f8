"""New scalars, offsets and sizes give right answers from plans that already exist."""

import numpy as np
import pytest
from engine.harness import start_cold

import aakaar
from aakaar.nn import functional as F
from support.reference import (
    assert_close,
    assert_equal,
    counting,
    create,
    make,
    read,
    sample,
    softmax,
)


def work_done():
    stats = aakaar.stats()
    return stats.kernels_compiled, stats.plans_built


# The tensor is (40, 3), and k counts up from 4.
VARYING = {
    "factor": (lambda x, k: x * (k / 8) + k, lambda a, k: a * (k / 8) + k),
    "alpha": (lambda x, k: x.add(x, alpha=k), lambda a, k: a * (1 + k)),
    "bounds": (lambda x, k: x.clamp(k, 2 * k), lambda a, k: a.clip(k, 2 * k)),
    "threshold": (lambda x, k: x.masked_fill(x > k, -k), lambda a, k: np.where(a > k, -k, a)),
    "fill": (lambda x, k: aakaar.full_like(x, k) - x, lambda a, k: k - a),
    "divisor": (lambda x, k: x.long() % k, lambda a, k: a % k),
    "row": (lambda x, k: x[k] + 1, lambda a, k: a[k] + 1),
    "window": (lambda x, k: x[k : k + 4].sum(0), lambda a, k: a[k : k + 4].sum(0)),
    "shift": (lambda x, k: x.roll(k, 0), lambda a, k: np.roll(a, k, 0)),
    "diagonal": (lambda x, k: x.triu(-k), lambda a, k: np.triu(a, -k)),
    "border": (
        lambda x, k: F.pad(x.t(), (k, 30 - k), "reflect"),
        lambda a, k: np.pad(a.T, ((0, 0), (k, 30 - k)), "reflect"),
    ),
    "arange": (
        lambda x, k: x + create(aakaar.arange, k, k + 3),
        lambda a, k: a + np.arange(k, k + 3),
    ),
}


@pytest.mark.parametrize("name", VARYING)
def test_a_new_scalar_is_used_and_builds_nothing(name):
    function, reference = VARYING[name]
    a = counting(40, 3)
    x = make(a)
    assert_equal(function(x, 4), reference(a, 4))
    before = work_done()
    for k in range(5, 30):
        assert_equal(function(x, k), reference(a, k))
    assert work_done() == before


@pytest.mark.parametrize(("places", "overlap"), [(1, 0), (3, 0), (3, 1)])
def test_a_pooling_window_that_follows_the_length_builds_nothing(places, overlap):
    start_cold()
    for taps in range(10, 20):
        if taps == 13:
            before = work_done()
        stride = taps - overlap
        a = sample((2, 5, places * stride + overlap))
        at = np.arange(places)[:, None] * stride + np.arange(taps)
        x = make(a, requires_grad=True)
        F.avg_pool1d(x, taps, stride).sum().backward()
        assert_close(x.grad, np.broadcast_to(np.bincount(at.ravel()) / taps, a.shape))
        assert_equal(F.max_pool1d(x.detach(), taps, stride), a[..., at].max(3))
    assert work_done() == before


def test_adaptive_pooling_builds_nothing_for_a_length_that_it_divides():
    start_cold()
    for length in (13, 17, 19, 12, 16, 14):
        if length == 12:
            before = work_done()
        a = sample((2, 3, length))
        ends = [(n * length // 4, -(-(n + 1) * length // 4)) for n in range(4)]
        expected = np.stack([a[..., start:end].mean(2) for start, end in ends], 2)
        assert_close(F.adaptive_avg_pool1d(make(a), 4), expected)
    assert work_done() == before


def test_the_gradient_of_a_long_sliding_window_builds_nothing_for_another():
    start_cold()
    for taps in range(40, 46):
        if taps == 43:
            before = work_done()
        x = make(sample((100,)), requires_grad=True)
        x.unfold(0, taps, 1).sum().backward()
        assert_equal(x.grad, np.convolve(np.ones(101 - taps), np.ones(taps)))
    assert work_done() == before


def test_a_new_draw_builds_nothing():
    read(create(aakaar.randn, 50))
    before = work_done()
    for seed in range(5):
        aakaar.manual_seed(seed)
        read(create(aakaar.randn, 50))
        read(create(aakaar.randn, 50))
    assert work_done() == before


def test_a_moving_write_builds_nothing():
    x = make(np.zeros((20, 3)))
    for row in range(1, 20):
        x[row] = row
        x.realize()
        if row == 2:
            before = work_done()
    assert work_done() == before
    assert_equal(x, np.arange(20)[:, None].repeat(3, 1))


def test_scalars_that_were_once_equal_are_not_merged():
    x = make([1, 2])
    for p, q in ((3, 3), (3, 5), (1, 0), (0, 1), (2, 2)):
        assert_equal(x * p - x * q + q, np.array([1, 2]) * (p - q) + q)


def test_operands_that_were_once_the_same_tensor_are_not_merged():
    x, y = make([1, 2]), make([10, 30])
    assert_equal(x * 2 - x, [1, 2])
    assert_equal(x * 2 - y, [-8, -26])


def test_a_special_exponent_is_not_reused_for_another():
    a = sample(9, low=0.5)
    for exponent in (2, 3, 2.5, 0.5, -1, 1.5, 2, 0, 1):
        assert_close(make(a) ** exponent, a**exponent)


def test_unread_updates_each_keep_their_own_scalar():
    x, expected = make([0], "int64"), 0
    for step in range(300):
        x.mul_(step % 5 + 1).add_(step)
        x %= 1009
        expected = (expected * (step % 5 + 1) + step) % 1009
    assert x.item() == expected


def test_views_of_one_shape_keep_their_own_strides_and_offsets():
    a = counting(12, 12)
    x = make(a)
    for view in (
        lambda v: v[:4, :4],
        lambda v: v[::3, ::3],
        lambda v: v[5:9, 2:6],
        lambda v: v.T[:4, :4],
    ):
        assert_equal(view(x).sum(1), view(a).sum(1))


GROWING = {
    "mean": (lambda x: x.mean(0), lambda a: a.mean(0)),
    "var": (lambda x: x.var(0, correction=0), lambda a: a.var(0)),
    "softmax": (lambda x: x.softmax(0), lambda a: softmax(a, 0)),
    "gram": (lambda x: x @ x.t(), lambda a: a @ a.T),
    "contraction": (lambda x: x.t() @ x, lambda a: a.T @ a),
    "flatten": (lambda x: x.t().reshape(-1) * 2, lambda a: a.T.ravel() * 2),
    "flip_and_cat": (
        lambda x: aakaar.cat([x.flip(0), x[::2]]),
        lambda a: np.vstack([a[::-1], a[::2]]),
    ),
    "last_row": (lambda x: x.cumsum(0)[-1], lambda a: a.sum(0)),
}


@pytest.mark.parametrize("name", GROWING)
def test_a_plan_for_varying_sizes_serves_each_of_them(name):
    function, reference = GROWING[name]
    for rows in (4, 7, 5, 16, 17, 1, 2, 33, 600, 3):
        a = sample((rows, 5), seed=rows, low=0, high=1)
        assert_close(function(make(a)), reference(a), rtol=1e-5)


def test_sizes_that_were_once_equal_may_differ():
    for rows, columns in ((3, 3), (6, 6), (9, 9), (4, 11), (11, 4), (1, 5), (5, 1)):
        a = counting(rows, columns)
        x = make(a)
        assert_equal(
            x - x.amax(0) + x.amin(1, keepdim=True), a - a.max(0) + a.min(1, keepdims=True)
        )


def test_a_hundred_batch_sizes_build_a_handful_of_plans():
    weight = sample((6, 10))
    w, before = make(weight), aakaar.stats().plans_built
    for rows in range(1, 101):
        a = sample((rows, 10), seed=rows)
        result = F.linear(make(a), w).relu().softmax(-1)
        assert_close(result, softmax(np.maximum(a @ weight.T, 0)), rtol=1e-5)
    assert aakaar.stats().plans_built - before <= 6


@pytest.mark.parametrize("width", [4, 8, 16, 32])
def test_a_kernel_that_relies_on_the_range_of_an_offset_serves_no_wider_one(width):
    """The slice's last vector can wrap round among three copies of the row, but not two."""
    start_cold()
    row, length = np.arange(width), 2 * width - 1
    for copies, start in [(2, 1), (3, width - 1)]:
        found = make(row).expand(copies, width).reshape(-1)[start : start + length] + 0.5
        assert_equal(found, np.tile(row, copies)[start : start + length] + 0.5)
