"""Gradient clipping."""

import numpy as np
import pytest

import aakaar
from aakaar import nn
from support.reference import INF, assert_close, assert_equal, make, sample

GRADS = [sample((3, 5)), sample(4, seed=1), sample((), seed=2)]


def parameters():
    made = [make(np.zeros_like(grad), requires_grad=True) for grad in GRADS]
    for parameter, grad in zip(made, GRADS, strict=True):
        parameter.grad = make(grad)
    return [*made, make([1], requires_grad=True)]


def check_clipping(limit, order):
    given, before = parameters(), aakaar.stats().kernels_run
    norm = nn.utils.clip_grad_norm_(iter(given), limit, order)
    assert aakaar.stats().kernels_run == before
    expected = np.linalg.norm(np.concatenate([grad.ravel() for grad in GRADS]), order)
    assert_close(norm, expected, "float32")
    for parameter, grad in zip(given, GRADS, strict=False):
        assert_close(parameter.grad, grad * min(1, limit / (expected + 1e-6)))


def test_clipping_scales_all_gradients_together_and_runs_nothing():
    check_clipping(0.5, 2)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("limit", "order"), [(100, 2), (0.5, 1), (0.5, 3), (0.5, INF)])
def test_other_norms_and_a_limit_that_is_not_reached(limit, order):
    check_clipping(limit, order)


@pytest.mark.cpu_only
def test_a_norm_that_is_not_finite_can_be_an_error():
    [first, *_] = parameters()
    first.grad[0, 0] = INF
    with pytest.raises(RuntimeError, match="norm is inf"):
        nn.utils.clip_grad_norm_(first, 1, error_if_nonfinite=True)
    assert_equal(nn.utils.clip_grad_norm_([], 1), 0)


def test_clipping_by_value():
    nn.utils.clip_grad_value_(given := parameters(), 1)
    assert_equal(given[0].grad, GRADS[0].clip(-1, 1))
