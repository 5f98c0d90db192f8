"""Random programs of the ops whose order of adding follows their operands' order in memory."""

import random

import aakaar
from aakaar.nn import functional as F


def program(seed, length=7):
    """Some results and the gradient of every leaf, all pending."""
    rng, leaves = random.Random(seed), []

    def leaf(*shape):
        x = aakaar.randn(*shape, seed=len(leaves)).realize()
        leaves.append(x.requires_grad_())
        return x

    def axis(x):
        return rng.randrange(x.ndim)

    def convolved(x):
        taps, channels = rng.choice([1, 3]), x.shape[1]
        groups = rng.choice([1, 1, channels])
        weight = leaf(8 if groups == 1 else channels, channels // groups, *[taps] * (x.ndim - 2))
        convolve = F.conv1d if x.ndim == 3 else F.conv2d
        return convolve(x, weight, leaf(len(weight)), padding=taps // 2, groups=groups)

    def written(x):
        x = x.clone()
        x[0] = x[-1] * 2
        return x

    anywhere = [
        lambda x: x.permute(rng.sample(range(x.ndim), x.ndim)),
        lambda x: x.transpose(-1, -2),
        lambda x: x.transpose(-1, -2).contiguous(),
        lambda x: x.transpose(-1, -2).double().float(),
        lambda x: x.bfloat16().softmax(axis(x)).float(),
        lambda x: aakaar.zeros(x.shape).copy_(x),
        lambda x: x.tanh(),
        lambda x: x * leaf(x.shape[-1]),
        lambda x: x + x.sum(axis(x), keepdim=True),
        lambda x: x - x.mean(rng.sample(range(x.ndim), 2), keepdim=True),
        lambda x: x.sum(axis(x), keepdim=True),
        lambda x: x.sum(axis(x)) if x.ndim > 2 else x,
        lambda x: x.log_softmax(axis(x)),
        lambda x: x.cumsum(axis(x)),
        lambda x: x @ leaf(x.shape[-1], rng.choice([1, 9])),
        lambda x: x @ leaf(rng.choice([1, 9]), x.shape[-1]).t(),
        lambda x: leaf(rng.choice([1, 9]), x.shape[-2]) @ x,
        lambda x: F.linear(x, leaf(10, x.shape[-1]), leaf(10)),
        lambda x: F.layer_norm(x, x.shape[-1:]),
        lambda x: aakaar.cat([x, x.sin()] * rng.choice([1, 3]), axis(x)),
        lambda x: aakaar.stack([row.cos() for row in x]),
        lambda x: x[..., : x.shape[-1] // 2 + 1],
        lambda x: x[aakaar.tensor([0, -1, 0])],
        lambda x: x.flatten(-2) if x.ndim > 2 else x[None],
        lambda x: F.scaled_dot_product_attention(x, x, x.cos()),
        written,
    ]
    on_images = [
        *[convolved] * 4,
        lambda x: F.batch_norm(
            x, None, None, leaf(x.shape[1]), training=x.numel() > x.shape[1] > 0
        ),
        lambda x: (F.avg_pool1d if x.ndim == 3 else F.avg_pool2d)(x, 3, 1, 1),
        lambda x: F.interpolate(x, scale_factor=2),
    ]
    has_images = seed % 2
    x = leaf(*rng.sample([3, 9, 10, 13], rng.choice([3, 4] if has_images else [2, 3])))
    for _ in range(length):
        is_image = has_images and x.ndim in (3, 4) and x.numel() > x.shape[1]
        if x.numel() < 50_000:
            x = rng.choice(on_images if is_image and rng.random() < 0.4 else anywhere)(x)
    loss = (x * leaf(*x.shape)).sum() + x.sum()
    loss.backward()
    return [x.detach(), loss.detach(), *(each.grad for each in leaves)]
