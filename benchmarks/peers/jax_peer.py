"""JAX under jit. Every array is an argument, so that none is folded into the program."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from aakaar.bench.definition import Size, Training, Workload
from aakaar.bench.runners import Backend, ExpressionRunner
from aakaar.bench.workloads import LAYER_NORM_EPSILON
from peers import Idioms
from peers.idioms import FunctionalTrainingRunner, Idiom, coordinates_first, weight_in_out

jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
# Each call is awaited at once, so handing it to another thread would only add latency.
jax.config.update("jax_cpu_enable_async_dispatch", False)  # type: ignore[no-untyped-call]


def _finish(arrays: Sequence[Array]) -> None:
    for array in arrays:
        array.block_until_ready()


JAX = Backend(
    load=lambda array: jnp.array(array).block_until_ready(), finish=_finish, read=np.asarray
)


def _gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def _gelu_by_erf(x: Array) -> Array:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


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
    return [_gelu_by_erf(x @ weight + bias)]


def _sine_loss(parameters: Sequence[Array], x: Array, target: Array) -> Array:
    hidden_weight, hidden_bias, output_weight, output_bias = parameters
    hidden = jnp.tanh(x @ hidden_weight.T + hidden_bias)
    return jnp.square(hidden @ output_weight.T + output_bias - target).mean()


_IDIOMS = {
    "matmul": [Idiom("plain", lambda left, right: [left @ right])],
    "elementwise": [_chain("plain", _gelu), _chain("gelu by erf", _gelu_by_erf)],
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
_LOSSES = {"sine_step": _sine_loss}


def jitted(workload: Workload, size: Size) -> Idioms:
    if isinstance(workload, Training) and workload.name in _LOSSES:
        differentiate = jax.jit(jax.value_and_grad(_LOSSES[workload.name]))
        step = FunctionalTrainingRunner(JAX, differentiate, workload.learning_rate, jax.jit)
        return {"whole step": step}
    idioms = _IDIOMS.get(workload.name, [])
    return {i.name: ExpressionRunner(JAX, jax.jit(i.function), i.layout) for i in idioms}
