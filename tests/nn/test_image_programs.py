"""Random chains of image ops, through which the channels stay last, agree with PyTorch."""

import os
import random

import numpy as np
import pytest

import aakaar
from support.reference import sample

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("AAKAAR_IMAGE_SEEDS", 8)))


def convolution(F, library, x, leaf, draw):
    groups = draw.choice([1, 1, 1, x.shape[1]])
    outputs = draw.choice([1, 3, 16, 19, 32]) if groups == 1 else groups * draw.choice([1, 2])
    taps, stride, dilation = draw.choice([(3, 1, 1)] * 3 + [(1, 1, 1), (3, 2, 1), (2, 3, 2)])
    padding = draw.choice([1, 1, 2])
    if draw.random() < 0.25 and max(x.shape[2:]) < 12 and min(x.shape[2:]) > 4:
        weight = leaf(x.shape[1], outputs // groups, taps, taps)
        return F.conv_transpose2d(x, weight, leaf(outputs), stride, padding, 0, groups, dilation)
    weight = leaf(outputs, x.shape[1] // groups, taps, taps)
    return F.conv2d(x, weight / 4, leaf(outputs), stride, padding, dilation, groups)


def written(F, library, x, leaf, draw):
    x = x.clone()
    x[:, :1, 1:] *= 2
    return x


STEPS = [
    *[convolution] * 5,
    written,
    lambda F, library, x, leaf, draw: F.gelu(x),
    lambda F, library, x, leaf, draw: x + leaf(*x.shape),
    lambda F, library, x, leaf, draw: x * leaf(x.shape[-1]) + leaf(x.shape[1], 1, 1),
    lambda F, library, x, leaf, draw: x * x.mean((2, 3), keepdim=True).sigmoid(),
    lambda F, library, x, leaf, draw: x + x.amax(1).unsqueeze(1) + x.sum(2)[:, :, None],
    lambda F, library, x, leaf, draw: x.softmax(draw.randrange(4)),
    lambda F, library, x, leaf, draw: library.cat([x, x.tanh()], draw.choice([0, 1, 3])),
    lambda F, library, x, leaf, draw: F.pad(x, (1, 0, 0, 2), value=0.5)[:, :, 1:, ::2],
    lambda F, library, x, leaf, draw: x.flip(draw.randrange(4)).transpose(2, 3),
    lambda F, library, x, leaf, draw: x.flatten(2).cumsum(2).view(x.shape) / 8,
    lambda F, library, x, leaf, draw: F.max_pool2d(
        x + leaf(*x.shape), 3, draw.choice([1, 2, 3]), 1
    ),
    lambda F, library, x, leaf, draw: F.avg_pool2d(x, 2, ceil_mode=True),
    lambda F, library, x, leaf, draw: F.interpolate(x, (7, 10), mode="bilinear"),
    lambda F, library, x, leaf, draw: F.batch_norm(x, None, None, leaf(x.shape[1]), training=True),
    lambda F, library, x, leaf, draw: F.group_norm(x, 1, leaf(x.shape[1]), leaf(x.shape[1])),
    lambda F, library, x, leaf, draw: F.layer_norm(x, x.shape[1:], leaf(*x.shape[1:])),
]


def outcome(library, seed, growth):
    draw, leaves = random.Random(seed), []

    def leaf(*shape):
        values = sample(shape, "float64", seed=len(leaves)) / 3
        leaves.append(library.tensor(values, requires_grad=True))
        return leaves[-1]

    sizes = [draw.choice([2, 3]), draw.choice([1, 5, 16, 21]), *draw.sample(range(5, 20), 2)]
    x = leaf(*(size + growth * (axis != 1) for axis, size in enumerate(sizes)))
    for step in [convolution, *draw.choices(STEPS, k=4)]:
        x = step(library.nn.functional, library, x, leaf, draw)
    loss = (x.flatten(1) * leaf(x[0].numel())).sum()
    if draw.random() < 0.3:
        loss.item()
    loss.backward()
    results = [x.detach(), *(each.grad for each in leaves)]
    if library is aakaar:
        aakaar.realize(*results)
    return [each.numpy() for each in results]


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_and_its_gradients(torch, seed):
    for growth in range(1 + seed % 4 // 3):  # a second size makes the plan symbolic
        pairs = zip(outcome(aakaar, seed, growth), outcome(torch, seed, growth), strict=True)
        for found, wanted in pairs:
            np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-8)
