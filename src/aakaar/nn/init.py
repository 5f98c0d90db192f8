"""Fill tensors with starting values, in place and without gradient history."""

from __future__ import annotations

import math

import numpy as np

from aakaar.frontend.core import arguments, rounding
from aakaar.frontend.core.traced_scalar import derive
from aakaar.frontend.namespaces import publish_definitions
from aakaar.frontend.ops import creation, randomness
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes

_LINEAR = ("linear", "sigmoid", *(f"conv{t}{n}d" for t in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' deviation that keeps a signal's size through a nonlinearity."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: the nonlinearity {nonlinearity!r} is not known")
    return _GAINS[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Set every element to `val`."""
    tensor.detach().fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Set every element to 0."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Set every element to 1."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Set a matrix's diagonal to 1, and the rest to 0."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, not a tensor of {tensor.shape}")
    tensor.detach().copy_(creation.eye(*tensor.shape, device=tensor.device))
    return tensor


@randomness.takes_generator
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill with uniform draws from [a, b)."""
    tensor.detach().uniform_(a, b)
    return tensor


@randomness.takes_generator
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill with normal draws of this mean and standard deviation."""
    tensor.detach().normal_(mean, std)
    return tensor


@randomness.takes_generator
def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Fill from a normal distribution without what lies outside `[a, b]`."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: expected a < b and std > 0, not {a}, {b} and {std}")
    arguments.floating("trunc_normal_", tensor)
    low, high = (a - mean) / std, (b - mean) / std
    side = -1 if low + high > 0 else 1  # the lower tail is the one whose probabilities are exact
    start, end = sorted(math.erfc(-side * x / math.sqrt(2)) / 2 for x in (low, high))
    if end == 0:
        raise ValueError(f"trunc_normal_: [{a}, {b}] is too far from the mean, {mean}")
    uniform = randomness.rand(tensor.shape, dtype=dtypes.float64, device=tensor.device)
    values = _normal_quantile(start + (end - start) * uniform) * (side * std) + mean
    first, last = derive(rounding.up, a, tensor.dtype), derive(rounding.down, b, tensor.dtype)
    tensor.detach().copy_(values.clamp(first, last) if first <= last else values.clamp(a, b))
    return tensor


def _normal_quantile(probability: Tensor) -> Tensor:
    """To within 4.5e-4, by formula 26.2.23 of Abramowitz and Stegun."""
    t = (-2 * probability.minimum(1 - probability).clamp(min=1e-300).log()).sqrt()
    above = 2.515517 + t * (0.802853 + t * 0.010328)
    below = 1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    distance = t - above / below
    return distance.where(probability > 0.5, -distance)


def _fans(name: str, tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ValueError(f"{name}: needs two dimensions or more, not a tensor of {tensor.shape}")
    outputs, inputs, *window = (max(extent, 1) for extent in tensor.shape)
    return {"fan_in": inputs * math.prod(window), "fan_out": outputs * math.prod(window)}


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Private in PyTorch too, but hand-written layers call it to draw their biases."""
    fans = _fans("_calculate_fan_in_and_fan_out", tensor)
    return fans["fan_in"], fans["fan_out"]


def _xavier(name: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(name, tensor).values()))


def _kaiming(name: str, tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(name, tensor)
    if (mode := mode.lower()) not in fans:
        raise ValueError(f"{name}: mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, slope) / math.sqrt(fans[mode])


def _uniform_with_deviation(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


@randomness.takes_generator
def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill uniformly from within `gain * sqrt(6 / (fan_in + fan_out))` of 0."""
    return _uniform_with_deviation(tensor, _xavier("xavier_uniform_", tensor, gain))


@randomness.takes_generator
def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill with normal draws of standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, _xavier("xavier_normal_", tensor, gain))


@randomness.takes_generator
def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill uniformly from within `calculate_gain(nonlinearity, a) * sqrt(3 / fan)` of 0."""
    std = _kaiming("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return _uniform_with_deviation(tensor, std)


@randomness.takes_generator
def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill with normal draws of deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    return normal_(tensor, 0.0, _kaiming("kaiming_normal_", tensor, a, mode, nonlinearity))


@randomness.takes_generator
def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Orthonormal rows, or columns if there are fewer, of the tensor flattened to a matrix."""
    if arguments.floating("orthogonal_", tensor).ndim < 2:
        raise ValueError(f"orthogonal_: needs two dimensions or more, not {tensor.shape}")
    rows, columns = tensor.flatten(1).shape
    shape = max(rows, columns), min(rows, columns)
    draw = randomness.randn(shape, dtype=dtypes.float64, device=tensor.device)
    basis, triangle = np.linalg.qr(draw.to_numpy())
    basis *= gain * np.sign(triangle.diagonal())  # without the signs, it would not be uniform
    matrix = creation.tensor(basis.T if rows < columns else basis, device=tensor.device)
    tensor.detach().copy_(matrix.reshape(tensor.shape))
    return tensor


publish_definitions(__name__)
