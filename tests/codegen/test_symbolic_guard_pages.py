"""A plan in which every size is a symbol stays within its memory too. Its tails are masked."""

import numpy as np
import pytest
from codegen.guards import guarded
from engine.harness import given, threads

from aakaar.codegen.cpu.target import NAMED
from aakaar.nn import functional as F
from support.reference import read


def attention(batch, heads, length, features):
    q, k, v = (given(batch, heads, length, features, seed=n).requires_grad_() for n in range(3))
    result = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    result.square().sum().backward()
    return np.stack([read(x) for x in (result, q.grad, k.grad, v.grad)])


@pytest.mark.slow
@pytest.mark.parametrize("target", NAMED)
def test_attention_with_any_number_of_features(target, interpreted):
    runs = [(2, 3, 20, 16), (3, 2, 35, 23), (4, 5, 17, 6), (2, 3, 33, 71)]
    with interpreted():
        expected = [attention(*sizes) for sizes in runs]
    with guarded(target), threads(3):
        for sizes, wanted in zip(runs, expected, strict=True):
            np.testing.assert_allclose(attention(*sizes), wanted, rtol=1e-4, atol=1e-4)
