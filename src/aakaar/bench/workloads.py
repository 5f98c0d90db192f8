"""The workloads. To add one, write its program and its reference, and list it in `_ALL`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from aakaar.bench.definition import Array, Arrays, Expression, Library, Tensor, Training, Workload

LAYER_NORM_EPSILON = 1e-5

_MATRIX_SIZES = {
    "round": (2048, 1024),
    "ragged": (2039, 1021),
    "gpu_round": (65536, 1024),  # 268 MB, several times the largest L2 cache.
    "gpu_ragged": (65521, 1021),
    "quick": (37, 53),
}


def _normal(rng: Generator, *shapes: int | tuple[int, ...]) -> Arrays:
    return [rng.standard_normal(shape) for shape in shapes]


def _gelu(x: Array) -> Array:
    # NumPy has no erf.
    erf = np.fromiter(map(math.erf, (x / math.sqrt(2)).flat), x.dtype, x.size)
    result: Array = 0.5 * x * (1 + erf.reshape(x.shape))
    return result


MATMUL = Expression(
    name="matmul",
    sizes={
        "round": (1024, 1024, 1024),
        "ragged": (1001, 997, 1003),
        "gpu_round": (2048, 2048, 2048),
        "gpu_ragged": (2039, 2027, 2029),
        "quick": (37, 29, 53),
    },
    inputs=lambda rng, rows, depth, columns: _normal(rng, (rows, depth), (depth, columns)),
    program=lambda library, left, right: [left @ right],
    reference=lambda left, right: [left @ right],
    flops=lambda *size: 2 * math.prod(size),
)


def _chain(
    library: Library, x: Tensor, gate: Tensor, residual: Tensor, bias: Tensor
) -> list[Tensor]:
    return [library.nn.functional.gelu(x + bias) * gate + residual]


ELEMENTWISE = Expression(
    name="elementwise",
    sizes=_MATRIX_SIZES,
    inputs=lambda rng, *shape: _normal(rng, shape, shape, shape, shape[-1]),
    program=_chain,
    reference=lambda x, gate, residual, bias: [_gelu(x + bias) * gate + residual],
    row_wise=True,
)


def _softmax_reference(x: Array) -> Arrays:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return [weights / weights.sum(axis=-1, keepdims=True)]


SOFTMAX = Expression(
    name="softmax",
    sizes=_MATRIX_SIZES,
    inputs=lambda rng, *shape: _normal(rng, shape),
    program=lambda library, x: [library.nn.functional.softmax(x, dim=-1)],
    reference=_softmax_reference,
    row_wise=True,
)


def _layer_norm(
    library: Library, x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor
) -> list[Tensor]:
    layer_norm = library.nn.functional.layer_norm
    return [layer_norm(x + residual, weight.shape, weight, bias, LAYER_NORM_EPSILON)]


def _layer_norm_reference(x: Array, residual: Array, weight: Array, bias: Array) -> Arrays:
    total = x + residual
    deviation = np.sqrt(total.var(axis=-1, keepdims=True) + LAYER_NORM_EPSILON)
    return [(total - total.mean(axis=-1, keepdims=True)) / deviation * weight + bias]


LAYER_NORM = Expression(
    name="layer_norm",
    sizes=_MATRIX_SIZES,
    inputs=lambda rng, *shape: _normal(rng, shape, shape, shape[-1], shape[-1]),
    program=_layer_norm,
    reference=_layer_norm_reference,
    row_wise=True,
)

COLUMN_STATS = Expression(
    name="column_stats",
    sizes=_MATRIX_SIZES | {"round": (4096, 1024), "ragged": (4093, 1021)},
    inputs=lambda rng, *shape: [rng.normal(loc=3.0, size=shape)],
    program=lambda library, x: [x.mean(dim=0), x.var(dim=0, correction=0)],
    reference=lambda x: [x.mean(axis=0), x.var(axis=0)],
)


def _n_body(library: Library, points: Tensor) -> list[Tensor]:
    """The N-body sum: for each point, its distances to all the others."""
    offsets = points[:, None, :] - points[None, :, :]
    return [(offsets * offsets).sum(dim=-1).sqrt().sum(dim=1)]


N_BODY = Expression(
    name="n_body",
    sizes={
        "round": (2048, 3),
        "ragged": (2039, 3),
        "gpu_round": (8192, 3),
        "gpu_ragged": (8191, 3),
        "quick": (37, 3),
    },
    inputs=lambda rng, *shape: _normal(rng, shape),
    program=_n_body,
    reference=lambda points: [np.array([np.linalg.norm(points - p, axis=1).sum() for p in points])],
    # For each pair and coordinate: a difference, its square and a sum.
    flops=lambda points, coordinates: 3 * coordinates * points**2,
)


def _linear_inputs(rng: Generator, rows: int, depth: int, columns: int) -> Arrays:
    x, weight, bias = _normal(rng, (rows, depth), (columns, depth), columns)
    return [x, weight / math.sqrt(depth), bias]


def _linear_gelu(library: Library, x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
    functional = library.nn.functional
    return [functional.gelu(functional.linear(x, weight, bias))]


LINEAR_GELU = Expression(
    name="linear_gelu",
    sizes={
        "round": (128, 768, 3072),
        "ragged": (127, 771, 3067),
        "gpu_round": (4096, 768, 3072),
        "gpu_ragged": (4093, 771, 3067),
        "quick": (13, 29, 53),
    },
    inputs=_linear_inputs,
    program=_linear_gelu,
    reference=lambda x, weight, bias: [_gelu(x @ weight.T + bias)],
    flops=lambda *size: 2 * math.prod(size),
)


def _sine_inputs(rng: Generator, points: int, width: int) -> Arrays:
    x = rng.uniform(-3, 3, (points, 1))
    return [x, np.sin(x)]


def _sine_parameters(rng: Generator, points: int, width: int) -> dict[str, Array]:
    bound = 1 / math.sqrt(width)
    return {
        "hidden.weight": rng.uniform(-1, 1, (width, 1)),
        "hidden.bias": rng.uniform(-1, 1, width),
        "output.weight": rng.uniform(-bound, bound, (1, width)),
        "output.bias": rng.uniform(-bound, bound, 1),
    }


def _sine_model(library: Library, points: int, width: int) -> Any:
    class SineFit(library.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.hidden = library.nn.Linear(1, width)
            self.output = library.nn.Linear(width, 1)

        def forward(self, x: Tensor, target: Tensor) -> Tensor:
            error = self.output(self.hidden(x).tanh()) - target
            return (error * error).sum() / points

    return SineFit()


def _sine_reference(parameters: Arrays, x: Array, target: Array) -> tuple[Array, Arrays]:
    hidden_weight, hidden_bias, output_weight, output_bias = parameters
    hidden = np.tanh(x @ hidden_weight.T + hidden_bias)
    error = hidden @ output_weight.T + output_bias - target
    output_grad = error * (2 / len(x))
    hidden_grad = (output_grad @ output_weight) * (1 - hidden * hidden)
    return (error * error).sum() / len(x), [
        hidden_grad.T @ x,
        hidden_grad.sum(axis=0),
        output_grad.T @ hidden,
        output_grad.sum(axis=0),
    ]


SINE_STEP = Training(
    name="sine_step",
    sizes={
        "round": (64, 16),
        "ragged": (67, 19),
        "gpu_round": (64, 16),  # No larger: this workload measures the overhead of a step.
        "gpu_ragged": (67, 19),
        "quick": (13, 5),
    },
    inputs=_sine_inputs,
    parameters=_sine_parameters,
    model=_sine_model,
    reference=_sine_reference,
    learning_rate=0.05,
)

_ALL = (MATMUL, ELEMENTWISE, SOFTMAX, LAYER_NORM, COLUMN_STATS, N_BODY, LINEAR_GELU, SINE_STEP)
WORKLOADS: dict[str, Workload] = {workload.name: workload for workload in _ALL}


def select(names: Sequence[str], among: Mapping[str, Workload] = WORKLOADS) -> list[Workload]:
    """The named workloads, or all of them if none is named."""
    for name in names:
        if name not in among:
            raise ValueError(f"unknown workload {name!r}: choose from {', '.join(among)}")
    return [among[name] for name in dict.fromkeys(names or among)]
