"""Attention with dropout reaches the flash kernels, and PyTorch can stand in for either pass."""

import math
from unittest import mock

import pytest

from support.torch_backend import Segment, assert_as_eager, assert_same, compiled, torch

functional = torch.nn.functional
pytestmark = pytest.mark.slow

LENGTH, P = 24, 0.25


def attend(query, key, value, mask):
    return functional.scaled_dot_product_attention(query, key, value, mask, P, enable_gqa=True)


def in_pytorch():
    return mock.patch.object(Segment, "run", lambda x, *given: x.run_in_pytorch(*given, "a test"))


def test_both_passes_drop_the_same_weights_whoever_runs_them():
    """With the identity as its values, the result is the weights after dropout."""
    query, key = (torch.randn(2, n, LENGTH, LENGTH, requires_grad=True) for n in (4, 2))
    value = torch.eye(LENGTH).repeat(2, 2, 1, 1).requires_grad_()
    mask, grad = torch.rand(LENGTH, LENGTH) < 0.8, torch.randn_like(query)
    mask[3] = False
    leaves, run, results = (query, key, value), compiled(attend), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        results.append(run(*leaves, mask))
    found, again, other = results
    assert torch.equal(found, again)
    assert not torch.equal(found, other)
    assert (found == 0)[..., mask].float().mean() == pytest.approx(P, abs=0.03)

    keys, values = (x.repeat_interleave(2, 1) for x in (key, value))
    scores = (query @ keys.mT / math.sqrt(LENGTH)).where(mask, -1e30)
    wanted = scores.softmax(-1) * (found != 0) / (1 - P) @ values
    gradients = torch.autograd.grad(wanted, leaves, grad)
    assert_same(found, wanted)
    torch.testing.assert_close(torch.autograd.grad(found, leaves, grad), gradients)
    with in_pytorch():
        torch.testing.assert_close(torch.autograd.grad(again, leaves, grad), gradients)
        torch.manual_seed(0)
        found = run(*leaves, mask)
    assert_same(found, wanted)
    torch.testing.assert_close(torch.autograd.grad(found, leaves, grad), gradients)


def test_the_result_may_be_written_to_as_in_eager():
    def function(x):
        return functional.scaled_dot_product_attention(x, x, x, None, 1e-12).mul_(2)

    assert_as_eager(function, torch.randn(1, 1, 5, 8, requires_grad=True))


def test_a_layer_under_autocast_saves_nothing_as_large_as_the_scores():
    layer = torch.nn.MultiheadAttention(16, 2, dropout=1e-9, batch_first=True)
    x, saved = torch.randn(1, 37, 16), []

    @torch.autocast("cpu", torch.bfloat16)
    def function(x):
        return layer(x, x, x, need_weights=False)[0]

    run = compiled(function)
    run(x)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        found = run(x)
    assert max(x.numel() for x in saved) < 2 * 37 * 37
    assert_same(found, function(x), rtol=0.02, atol=0.01)
    assert not torch.ops.aten.scaled_dot_product_attention.default.py_kernels


@pytest.mark.parametrize("is_bias_learned", [False, True])
def test_a_reentrant_checkpoint_drops_the_same_weights_with_and_without_gradients(is_bias_learned):
    """The result is linear in the values, so their gradient gives it back."""
    query, bias = torch.randn(1, 2, 4, 4), torch.randn(4, 4, requires_grad=is_bias_learned)
    value = torch.randn(1, 2, 4, 4, requires_grad=True)
    run = compiled(lambda x: functional.dropout(attend(query, query, x, bias * 2), P))
    total = torch.utils.checkpoint.checkpoint(run, value, use_reentrant=True).sum()
    total.backward()
    torch.testing.assert_close((value.grad * value).sum(), total)
