"""JAX under jit. Every array is an argument, unless an idiom makes constants of the weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from aakaar.bench.definition import Arrays, Size, Workload
from aakaar.bench.runners import Backend, ExpressionRunner
from aakaar.bench.workloads import LAYER_NORM_EPSILON
from peers import Idioms
from peers import jax_networks as networks
from peers.idioms import (
    AdamState,
    FunctionalAdamRunner,
    Idiom,
    adam_update,
    coordinates_first,
    weight_in_out,
)
from suite.kinds import AdamStep, Inference, NetworkSample

jax.config.update("jax_enable_compilation_cache", False)  # A first call is timed with none.
jax.config.update("jax_platforms", "cpu")
# Each call is awaited at once, so handing it to another thread would only add latency.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def _finish(arrays: Sequence[Array]) -> None:
    for array in arrays:
        array.block_until_ready()


JAX = Backend(
    load=lambda array: jnp.array(array).block_until_ready(), finish=_finish, read=np.asarray
)


def _gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def _chain(name: str, gelu: Callable[[Array], Array]) -> Idiom:
    return Idiom(name, lambda x, gate, residual, bias: [gelu(x + bias) * gate + residual])


def _layer_norm(x: Array, residual: Array, weight: Array, bias: Array) -> list[Array]:
    total = x + residual
    centered = total - total.mean(axis=-1, keepdims=True)
    variance = jnp.square(centered).mean(axis=-1, keepdims=True)
    return [centered * jax.lax.rsqrt(variance + LAYER_NORM_EPSILON) * weight + bias]


def _standardize(x: Array, residual: Array, weight: Array, bias: Array) -> list[Array]:
    return [jax.nn.standardize(x + residual, epsilon=LAYER_NORM_EPSILON) * weight + bias]


def _column_stats_by_matmul(x: Array) -> list[Array]:
    weights = jnp.full(len(x), 1 / len(x), x.dtype)
    mean = weights @ x
    return [mean, weights @ jnp.square(x - mean)]


def _n_body(points: Array) -> list[Array]:
    return [jnp.linalg.norm(points[:, None] - points, axis=-1).sum(axis=1)]


def _n_body_by_coordinate(coordinates: Array) -> list[Array]:
    x, y, z = (jnp.square(c[:, None] - c) for c in coordinates)
    return [jnp.sqrt(x + y + z).sum(axis=1)]


def _linear_gelu(x: Array, weight: Array, bias: Array) -> list[Array]:
    return [networks.gelu(x @ weight + bias)]


_IDIOMS = {
    "matmul": [Idiom("plain", lambda left, right: [left @ right])],
    "elementwise": [_chain("plain", _gelu), _chain("gelu by erf", networks.gelu)],
    "softmax": [Idiom("plain", lambda x: [jax.nn.softmax(x, axis=-1)])],
    "layer_norm": [Idiom("two passes", _layer_norm), Idiom("standardize", _standardize)],
    "column_stats": [
        Idiom("plain", lambda x: [x.mean(axis=0), x.var(axis=0)]),
        Idiom("by matmul", _column_stats_by_matmul),
    ],
    "n_body": [
        Idiom("plain", _n_body),
        Idiom("by coordinate", _n_body_by_coordinate, coordinates_first),
    ],
    "linear_gelu": [
        Idiom("weight (out, in)", lambda x, weight, bias: _linear_gelu(x, weight.T, bias)),
        Idiom("weight (in, out)", _linear_gelu, weight_in_out),
    ],
}


def jitted(workload: Workload, size: Size) -> Idioms:
    if workload.name == "attention":
        return _attention()
    if isinstance(workload, AdamStep):
        return {
            name: FunctionalAdamRunner(JAX, _whole_step(loss), networks.axes, networks.arrange)
            for name, loss in networks.variants(workload.name, size).items()
        }
    if isinstance(workload, Inference):
        return {
            name + suffix: _InferenceRunner(forward, constant_weights=bool(suffix))
            for name, forward in networks.variants(workload.name, size).items()
            for suffix in ("", ", constant weights")
        }
    idioms = _IDIOMS.get(workload.name, [])
    return {i.name: ExpressionRunner(JAX, jax.jit(i.function), i.layout) for i in idioms}


def _attention() -> Idioms:
    """JAX's own function wants the tokens' axis before the heads'."""
    swapped = replace(
        JAX,
        load=lambda array: JAX.load(array.swapaxes(1, 2).copy()),
        read=lambda array: JAX.read(array).swapaxes(1, 2),
    )
    own = jax.jit(lambda *qkv: [networks.own_attention(*qkv)])
    by_matmul = jax.jit(lambda *qkv: [networks.attend(*qkv)])
    return {
        "own attention": ExpressionRunner(swapped, own),
        "attention by matmul": ExpressionRunner(JAX, by_matmul),
    }


def _whole_step(loss_of: Callable[..., Array]) -> Callable[..., tuple[Array, AdamState]]:
    @partial(jax.jit, donate_argnums=0)
    def step(state: AdamState, *inputs: Array) -> tuple[Array, AdamState]:
        loss, gradients = jax.value_and_grad(loss_of)(state.weights, *inputs)
        return loss, adam_update(state, gradients, jnp.sqrt)

    return step


class _InferenceRunner:
    def __init__(self, forward: Callable[..., Array], *, constant_weights: bool) -> None:
        self._forward = forward
        self._constant_weights = constant_weights
        self._jitted: Callable[..., Array] | None = None

    def bind(self, sample: NetworkSample) -> Callable[[], Array]:
        if self._jitted is None:
            weights = {
                name: JAX.load(x.transpose(networks.axes(name, x.ndim)).copy())
                for name, x in sample.weights.items()
            }
            if self._constant_weights:
                self._jitted = jax.jit(partial(self._forward, weights))
            else:
                self._jitted = partial(jax.jit(self._forward), weights)
        inputs = [JAX.load(array) for array in networks.arrange(*sample.inputs)]
        return lambda: self._jitted(*inputs).block_until_ready()

    def read(self, result: Array) -> Arrays:
        output = JAX.read(result)
        return [np.moveaxis(output, -1, 1) if output.ndim == 4 else output]
