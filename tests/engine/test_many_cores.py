"""A large kernel is cut into enough pieces for 64 threads, and that changes no bit.

benchmarks/scaling.py times the pieces, and so also shows whether they are even.
"""

import pytest
from engine.harness import assert_same_bits, bits, given, threads

import aakaar
from aakaar.runtime.cpu import executable
from aakaar.runtime.cpu.runner import runner
from aakaar.runtime.cpu.team import Team

F = aakaar.nn.functional


def attention(is_causal):
    inputs = [given(1, 7, 301, 13, seed=seed).requires_grad_() for seed in range(3)]
    result = F.scaled_dot_product_attention(*inputs, is_causal=is_causal)
    return result, *aakaar.autograd.grad(result, inputs, given(*result.shape))


def weight_gradient():
    weight = given(64, 24, 3, 3).requires_grad_()
    result = F.conv2d(given(16, 24, 30, 30), weight, stride=2)
    return aakaar.autograd.grad(result, weight, given(*result.shape))


PROGRAMS = {
    "product": lambda: [given(301, 200) @ given(200, 250, seed=1)],
    "product of few rows": lambda: [F.linear(given(32, 300), given(2000, 300, seed=1))],
    "batch of products": lambda: [given(9, 100, 70) @ given(9, 70, 130, seed=1)],
    "column sums": lambda: [given(4093, 1021).sum(0)],
    "attention": lambda: attention(is_causal=False),
    "causal attention": lambda: attention(is_causal=True),
    "convolution's weight": weight_gradient,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_large_kernel_has_a_piece_for_most_threads(name, monkeypatch):
    def run():
        results = PROGRAMS[name]()
        aakaar.realize(*results)
        return list(map(bits, results))

    with threads(1):
        alone = run()
    monkeypatch.setattr(executable, "runner", lambda team: runner(Team(2)))
    for count in (6, 20, 64):
        with threads(count), aakaar.profile() as profile:
            for result, expected in zip(run(), alone, strict=True):
                assert_same_bits(result, expected)
        large = [x for x in profile.kernels if x.flops > 1 << 21]
        assert large and min(x.pieces for x in large) > count / 2
