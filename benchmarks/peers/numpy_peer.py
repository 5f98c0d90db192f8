"""NumPy, in place wherever it can be. It sits out the workloads that have no entry here."""

import math

import numpy as np

from aakaar.bench.definition import Array, Arrays, Size, Workload
from aakaar.bench.runners import Backend, ExpressionRunner
from aakaar.bench.workloads import LAYER_NORM_EPSILON
from peers import Idioms
from peers.idioms import Idiom, coordinates_first, weight_in_out

_ALIGNMENT = 64


def _aligned_copy(array: Array) -> Array:
    """The other libraries align to a cache line by themselves."""
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


NUMPY = Backend(load=_aligned_copy, finish=lambda arrays: None, read=np.asarray)

# NumPy has no erf. These are Abramowitz and Stegun's 7.1.26, which is good to 1.5e-7.
_ERFC_SCALE = 0.3275911
_ERFC_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _gelu_in_place(x: Array) -> Array:
    """max(x, 0) - |x| erfc(|x| / sqrt(2)) / 2"""
    magnitude = np.abs(x)
    t = magnitude * (_ERFC_SCALE / math.sqrt(2))
    t += 1
    np.reciprocal(t, out=t)
    tail = t * (_ERFC_COEFFICIENTS[0] / 2)
    for coefficient in _ERFC_COEFFICIENTS[1:]:
        tail += coefficient / 2
        tail *= t
    tail *= magnitude
    magnitude *= magnitude
    magnitude *= -0.5
    tail *= np.exp(magnitude, out=magnitude)
    np.maximum(x, 0, out=x)
    x -= tail
    return x


def _chain(x: Array, gate: Array, residual: Array, bias: Array) -> Arrays:
    out = _gelu_in_place(x + bias)
    out *= gate
    out += residual
    return [out]


def _softmax(x: Array) -> Arrays:
    out = x - x.max(axis=-1, keepdims=True)
    np.exp(out, out=out)
    out *= 1 / out.sum(axis=-1, keepdims=True)
    return [out]


def _layer_norm(x: Array, residual: Array, weight: Array, bias: Array) -> Arrays:
    out = x + residual
    out -= out.mean(axis=-1, keepdims=True)
    variance = np.vecdot(out, out) / out.shape[-1]
    out *= 1 / np.sqrt(variance[:, None] + LAYER_NORM_EPSILON)
    out *= weight
    out += bias
    return [out]


def _column_stats(x: Array) -> Arrays:
    mean = np.ones(len(x), x.dtype) @ x / len(x)
    centered = x - mean
    return [mean, np.einsum("ij,ij->j", centered, centered) / len(x)]


def _n_body_by_coordinate(coordinates: Array) -> Arrays:
    squares = (np.square(d, out=d) for d in (np.subtract.outer(c, c) for c in coordinates))
    total = next(squares)
    for square in squares:
        total += square
    return [np.sqrt(total, out=total).sum(axis=1)]


def _n_body_by_matmul(points: Array) -> Arrays:
    """|p - q|^2 = -2 p.q + |p|^2 + |q|^2, as a single product."""
    norms = np.vecdot(points, points)
    ones = np.ones_like(norms)
    squares = np.column_stack([-2 * points, norms, ones]) @ np.vstack([points.T, ones, norms])
    np.abs(squares, out=squares)
    return [np.sqrt(squares, out=squares) @ ones]


def _linear_gelu(x: Array, weight: Array, bias: Array) -> Arrays:
    out = x @ weight
    out += bias
    return [_gelu_in_place(out)]


_IDIOMS = {
    "matmul": [Idiom("plain", lambda left, right: [left @ right])],
    "elementwise": [Idiom("in place", _chain)],
    "softmax": [Idiom("in place", _softmax)],
    "layer_norm": [Idiom("in place", _layer_norm)],
    "column_stats": [Idiom("einsum", _column_stats)],
    "n_body": [
        Idiom("by coordinate", _n_body_by_coordinate, coordinates_first),
        Idiom("by matmul", _n_body_by_matmul),
    ],
    "linear_gelu": [
        Idiom("weight (out, in)", lambda x, weight, bias: _linear_gelu(x, weight.T, bias)),
        Idiom("weight (in, out)", _linear_gelu, weight_in_out),
    ],
}


def eager(workload: Workload, size: Size) -> Idioms:
    idioms = _IDIOMS.get(workload.name, [])
    return {i.name: ExpressionRunner(NUMPY, i.function, i.layout) for i in idioms}
