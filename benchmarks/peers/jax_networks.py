"""The suite's networks in JAX, as functions of their weights, which keep PyTorch's names.

The layouts are those that XLA prefers: images NHWC, filters HWIO, and a linear layer's (in, out).
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from aakaar.bench.definition import Arrays, Size
from peers.idioms import Weights
from suite.networks import GPT_LAYERS

Function = Callable[..., Array]

_NORM_EPSILON = 1e-5
_EMBEDDINGS = ("words.weight", "positions.weight")


def variants(workload: str, size: Size) -> dict[str, Function]:
    """The ways to write a network, by name. Each is called as `function(weights, *inputs)`."""
    attentions = {"own attention": own_attention, "attention by matmul": _attention_by_matmul}
    pools = {"reduce_window": _pool_by_window, "pool by reshape": _pool_by_reshape}
    match workload:
        case "transformer_block" | "gpt_adam":
            network = _gpt if workload == "gpt_adam" else _transformer_block
            return {k: partial(network, heads=size[3], attention=f) for k, f in attentions.items()}
        case "cnn_adam":
            return {f"NHWC, {name}": partial(_cnn, pool=pool) for name, pool in pools.items()}
        case "resnet_block":
            return {"NHWC": _resnet_block}
        case "sine_adam":
            return {"whole step": _sine_mlp}
        case "mlp_adam":
            return {"whole step": _mlp}
    return {}


def axes(name: str, rank: int) -> Sequence[int]:
    """How to transpose PyTorch's weight into the one used here."""
    if rank == 4:
        return 2, 3, 1, 0
    return range(rank) if name in _EMBEDDINGS else range(rank)[::-1]


def arrange(*inputs: np.ndarray) -> Arrays:
    return [np.moveaxis(x, 1, -1).copy() if x.ndim == 4 else x for x in inputs]


def gelu(x: Array) -> Array:
    """Exact, and quicker than `jax.nn.gelu`, which uses erfc."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def own_attention(q: Array, k: Array, v: Array) -> Array:
    """Causal, over (batch, tokens, heads, depth)."""
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def attend(q: Array, k: Array, v: Array) -> Array:
    """Causal, over (batch, heads, tokens, depth)."""
    tokens, depth = q.shape[-2:]
    scores = jnp.where(jnp.tri(tokens, dtype=bool), q @ k.mT / math.sqrt(depth), -jnp.inf)
    return jax.nn.softmax(scores) @ v


def _attention_by_matmul(*qkv: Array) -> Array:
    return attend(*(x.swapaxes(1, 2) for x in qkv)).swapaxes(1, 2)


def _linear(w: Weights, name: str, x: Array) -> Array:
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def _layer_norm(w: Weights, name: str, x: Array) -> Array:
    return jax.nn.standardize(x, epsilon=_NORM_EPSILON) * w[f"{name}.weight"] + w[f"{name}.bias"]


def _batch_norm(w: Weights, name: str, x: Array) -> Array:
    scale = w[f"{name}.weight"] * jax.lax.rsqrt(w[f"{name}.running_var"] + _NORM_EPSILON)
    return x * scale + (w[f"{name}.bias"] - w[f"{name}.running_mean"] * scale)


def _convolve(w: Weights, name: str, x: Array) -> Array:
    layouts = "NHWC", "HWIO", "NHWC"
    filters = w[f"{name}.weight"]
    return jax.lax.conv_general_dilated(x, filters, (1, 1), "SAME", dimension_numbers=layouts)


def _pool_by_window(x: Array) -> Array:
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def _pool_by_reshape(x: Array) -> Array:
    batch, side, _, channels = x.shape
    half = side // 2
    return x[:, : 2 * half, : 2 * half].reshape(batch, half, 2, half, 2, channels).max(axis=(2, 4))


def _cross_entropy(logits: Array, labels: Array) -> Array:
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    return (jax.nn.logsumexp(logits, axis=-1) - chosen).mean()


def _transformer_block(
    w: Weights, x: Array, prefix: str = "", *, heads: int, attention: Function
) -> Array:
    batch, tokens, width = x.shape
    x = x.reshape(-1, width)
    qkv = _linear(w, f"{prefix}qkv", _layer_norm(w, f"{prefix}norm1", x))
    mixed = attention(*(part.reshape(batch, tokens, heads, -1) for part in jnp.split(qkv, 3, -1)))
    x += _linear(w, f"{prefix}project", mixed.reshape(x.shape))
    hidden = gelu(_linear(w, f"{prefix}up", _layer_norm(w, f"{prefix}norm2", x)))
    return (x + _linear(w, f"{prefix}down", hidden)).reshape(batch, tokens, width)


def _resnet_block(w: Weights, x: Array) -> Array:
    hidden = jax.nn.relu(_batch_norm(w, "norm1", _convolve(w, "conv1", x)))
    return jax.nn.relu(_batch_norm(w, "norm2", _convolve(w, "conv2", hidden)) + x)


def _sine_mlp(w: Weights, x: Array, target: Array) -> Array:
    return jnp.square(_linear(w, "layers.2", jnp.tanh(_linear(w, "layers.0", x))) - target).mean()


def _mlp(w: Weights, x: Array, labels: Array) -> Array:
    for name in ("layers.0", "layers.2"):
        x = jax.nn.relu(_linear(w, name, x))
    return _cross_entropy(_linear(w, "layers.4", x), labels)


def _cnn(w: Weights, x: Array, labels: Array, *, pool: Function) -> Array:
    for name in ("layers.0", "layers.3"):
        x = pool(jax.nn.relu(_convolve(w, name, x) + w[f"{name}.bias"]))
    features = jnp.moveaxis(x, -1, 1).reshape(len(x), -1)
    return _cross_entropy(_linear(w, "layers.7", features), labels)


def _gpt(w: Weights, text: Array, following: Array, *, heads: int, attention: Function) -> Array:
    x = w["words.weight"][text] + w["positions.weight"]
    for layer in range(GPT_LAYERS):
        x = _transformer_block(w, x, f"blocks.{layer}.", heads=heads, attention=attention)
    rows = _layer_norm(w, "norm", x.reshape(text.size, -1))
    return _cross_entropy(rows @ w["head.weight"], following.ravel())
