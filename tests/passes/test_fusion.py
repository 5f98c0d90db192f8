"""What shares a kernel, and that sharing one changes no result."""

import math

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, counted, given

import aakaar
from aakaar.nn import functional as F
from support.reference import assert_close, layer_norm, read, softmax


def gelu(a):
    return a / 2 * np.vectorize(math.erfc)(-a / math.sqrt(2))


def distances(x, y):
    return ((x[:, None] - y[None]) ** 2).sum(-1)


# The inputs' shapes, the program and its NumPy reference.
ONE_KERNEL = {
    "elementwise_chain": (
        [(37, 45), (45,)],
        lambda x, y: ((x * y + 1).tanh() - x.abs().sqrt()).relu(),
        lambda x, y: np.maximum(np.tanh(x * y + 1) - np.sqrt(abs(x)), 0),
    ),
    "softmax": ([(37, 45)], lambda x: x.softmax(-1), softmax),
    "softmax_written_out": (
        [(37, 45)],
        lambda x: (e := (x - x.amax(-1, keepdim=True)).exp()) / e.sum(-1, keepdim=True),
        softmax,
    ),
    "residual_layer_norm": (
        [(37, 45), (37, 45), (45,), (45,)],
        lambda x, r, w, b: F.layer_norm(x + r, (45,), w, b),
        lambda x, r, w, b: layer_norm(x + r) * w + b,
    ),
    "matmul_epilogue": (
        [(37, 19), (19, 45), (45,)],
        lambda x, w, b: F.gelu(x @ w + b),
        lambda x, w, b: gelu(x @ w + b),
    ),
    "matmul_prologue": (
        [(37, 19), (45, 38)],
        lambda x, w: (x * 2 + 1).relu() @ (w[:, ::2] * 0.25).t(),
        lambda x, w: np.maximum(x * 2 + 1, 0) @ (w[:, ::2] * 0.25).T,
    ),
    "pairwise_distances": ([(37, 33), (29, 33)], distances, distances),
    "pairwise_distances_in_space": ([(37, 3), (29, 3)], distances, distances),
    "column_epilogue": ([(37, 45)], lambda x: (x * x).mean(0) + 1, lambda x: (x * x).mean(0) + 1),
}


def inputs(name):
    return [given(*shape, seed=seed) for seed, shape in enumerate(ONE_KERNEL[name][0])]


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_gives_the_right_values(name):
    _, program, reference = ONE_KERNEL[name]
    tensors = inputs(name)
    with counted() as work:
        result = program(*tensors).realize()
    assert work.kernels_run == 1
    assert_close(result, reference(*(read(x).astype(float) for x in tensors)), rtol=2e-5)


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_unfused_runs_more_kernels_for_the_same_bits(name):
    program, tensors = ONE_KERNEL[name][1], inputs(name)
    with counted() as fused:
        expected = bits(program(*tensors))
    with counted() as unfused, aakaar.options(fuse=False):
        actual = bits(program(*tensors))
    assert unfused.kernels_run > fused.kernels_run
    assert unfused.bytes_moved > fused.bytes_moved
    assert_same_bits(actual, expected)


def test_siblings_share_one_read_of_their_input():
    x = given(37, 45)
    more, double = x + 1, x * 2
    with counted() as work:
        aakaar.realize(more, double)
    assert (work.kernels_run, work.bytes_moved) == (1, 3 * 37 * 45 * 4)
    assert_close(more, read(x) + 1)
    assert_close(double, read(x) * 2)


def test_equal_layers_share_one_compiled_kernel():
    # No other test has this kernel, so it cannot be in a cache.
    def layers(x, weights):
        for weight in weights:
            x = (x @ weight).sin().abs()
        return x

    x, weights = given(11, 23), [given(23, 23, seed=seed) for seed in range(5)]
    result = layers(x, weights)
    assert len({kernel.name for kernel in aakaar.explain(result).kernels}) == 1
    with counted() as work:
        result.realize()
    assert (work.kernels_run, work.kernels_compiled) == (5, 1)
    for weight in weights:
        x = layers(x, [weight]).realize()
    assert_same_bits(bits(result), bits(x))
