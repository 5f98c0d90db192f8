"""The suite's workloads. FLOPs count products alone, and causal attention as half of full."""

import math

import numpy as np
from numpy.random import Generator

from aakaar.bench import workloads as basic
from aakaar.bench.definition import Array, Arrays, Expression, Library, Tensor, Workload
from suite import networks
from suite.kinds import AdamStep, Inference
from suite.networks import CLASSES, GPT_LAYERS


def _attention(library: Library, q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    return [library.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)]


def _attention_reference(q: Array, k: Array, v: Array) -> Arrays:
    tokens, depth = q.shape[-2:]
    scores = np.where(np.tri(tokens, dtype=bool), q @ k.mT / math.sqrt(depth), -np.inf)
    (weights,) = basic.SOFTMAX.reference(scores)
    return [weights @ v]


ATTENTION = Expression(
    name="attention",
    sizes={"round": (2, 8, 512, 64), "ragged": (2, 7, 509, 61), "quick": (2, 3, 13, 5)},
    inputs=lambda rng, *shape: [rng.standard_normal(shape) for _ in "qkv"],
    program=_attention,
    reference=_attention_reference,
    flops=lambda batch, heads, tokens, depth: 2 * batch * heads * tokens**2 * depth,
)


def _block_flops(batch: int, tokens: int, width: int, heads: int) -> int:
    return batch * tokens * (24 * width**2 + 2 * tokens * width)


TRANSFORMER_BLOCK = Inference(
    name="transformer_block",
    sizes={"round": (4, 128, 512, 8), "ragged": (3, 167, 497, 7), "quick": (2, 7, 15, 3)},
    inputs=lambda rng, batch, tokens, width, heads: [rng.standard_normal((batch, tokens, width))],
    model=lambda library, batch, tokens, *shape: networks.transformer_block(library, *shape),
    flops=_block_flops,
)

RESNET_BLOCK = Inference(
    name="resnet_block",
    sizes={"round": (8, 64, 56, 56), "ragged": (7, 67, 53, 55), "quick": (2, 5, 7, 9)},
    inputs=lambda rng, *shape: [rng.standard_normal(shape)],
    model=lambda library, batch, channels, *image: networks.resnet_block(library, channels),
    flops=lambda batch, channels, height, width: 2 * 18 * batch * channels**2 * height * width,
)


def _step_flops(first_layer: int, other_layers: int) -> int:
    """From the forward pass's. Each product has two gradients, but the batch itself needs none."""
    return 2 * first_layer + 3 * other_layers


SINE_ADAM = AdamStep(
    name="sine_adam",
    sizes={"round": (64, 16), "ragged": (67, 19), "quick": (13, 5)},
    inputs=basic.SINE_STEP.inputs,
    model=lambda library, points, width: networks.sine_mlp(library, width),
    flops=lambda points, width: _step_flops(2 * points * width, 2 * points * width),
)


def _labelled(rng: Generator, batch: int, *shape: int) -> Arrays:
    return [rng.standard_normal((batch, *shape)), rng.integers(CLASSES, size=batch)]


MLP_ADAM = AdamStep(
    name="mlp_adam",
    sizes={"round": (128, 784, 512), "ragged": (131, 781, 509), "quick": (13, 29, 19)},
    inputs=lambda rng, batch, pixels, width: _labelled(rng, batch, pixels),
    model=lambda library, batch, *shape: networks.mlp(library, *shape),
    flops=lambda batch, pixels, width: _step_flops(
        2 * batch * pixels * width, 2 * batch * width * (width + CLASSES)
    ),
)


def _cnn_flops(batch: int, side: int, channels: int) -> int:
    second = 18 * channels * 2 * channels * (side // 2) ** 2
    last = 2 * CLASSES * 2 * channels * (side // 4) ** 2
    return batch * _step_flops(18 * channels * side**2, second + last)


CNN_ADAM = AdamStep(
    name="cnn_adam",
    sizes={"round": (64, 28, 32), "ragged": (61, 29, 31), "quick": (3, 9, 3)},
    inputs=lambda rng, batch, side, channels: _labelled(rng, batch, 1, side, side),
    model=lambda library, batch, *shape: networks.cnn(library, *shape),
    flops=_cnn_flops,
)


def _text(rng: Generator, batch: int, tokens: int, *shape: int) -> Arrays:
    text = rng.integers(shape[-1], size=(batch, tokens + 1))
    return [text[:, :-1].copy(), text[:, 1:].copy()]


def _gpt_flops(batch: int, tokens: int, width: int, heads: int, vocabulary: int) -> int:
    blocks = GPT_LAYERS * _block_flops(batch, tokens, width, heads)
    return _step_flops(0, blocks + 2 * batch * tokens * width * vocabulary)


GPT_ADAM = AdamStep(
    name="gpt_adam",
    sizes={
        "round": (4, 128, 256, 4, 2048),
        "ragged": (3, 167, 244, 4, 2039),
        "quick": (2, 7, 15, 3, 23),
    },
    inputs=_text,
    model=lambda library, batch, *shape: networks.gpt(library, *shape),
    flops=_gpt_flops,
)

SUITE: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        basic.ELEMENTWISE,
        basic.SOFTMAX,
        basic.LAYER_NORM,
        basic.COLUMN_STATS,
        basic.N_BODY,
        basic.MATMUL,
        basic.LINEAR_GELU,
        ATTENTION,
        TRANSFORMER_BLOCK,
        RESNET_BLOCK,
        SINE_ADAM,
        MLP_ADAM,
        CNN_ADAM,
        GPT_ADAM,
    )
}
