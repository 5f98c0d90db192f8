"""The layers as functions."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.frontend import arguments, functions, randomness, writes
from aakaar.frontend.capture import record, scalar
from aakaar.frontend.functions import sigmoid, tanh
from aakaar.frontend.handle import Tensor
from aakaar.frontend.joining import pad
from aakaar.frontend.products import linear
from aakaar.frontend.promotion import unary
from aakaar.frontend.reductions import log_softmax, softmax
from aakaar.ir import dtypes
from aakaar.ir.ops import Op
from aakaar.nn.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from aakaar.nn.losses import cross_entropy, mse_loss, nll_loss
from aakaar.nn.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    interpolate,
    max_pool1d,
    max_pool2d,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "gelu",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "pad",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]


def _delivered(name: str, input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return writes.write(name, input, result) if inplace else result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _delivered("relu", input, functions.relu(input), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    result = functions.leaky_relu(arguments.floating("leaky_relu", input), negative_slope)
    return _delivered("leaky_relu", input, result, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _delivered(
        "silu", input, unary("silu", Op.SILU, arguments.floating("silu", input)), inplace
    )


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return unary(
        "gelu", Op.GELU, arguments.floating("gelu", input), attribute=approximate == "tanh"
    )


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return unary("softplus", Op.SOFTPLUS, arguments.floating("softplus", input), beta, threshold)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must be between 0 and 1, not {p}")
    if not training or p == 0:
        return input
    kept = randomness.rand(arguments.floating("dropout", input).shape, device=input.device) >= p
    return _delivered("dropout", input, input * kept * (1 / (1 - p) if p < 1 else 0.0), inplace)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the last dimensions zero mean and unit variance, then scale and shift them."""
    shape, dtype = arguments.floating("layer_norm", input).shape, input.dtype
    last = arguments.integers("layer_norm", (normalized_shape,))
    if not last or shape[-len(last) :] != last:
        raise RuntimeError(f"layer_norm: {last} is not the end of the input's shape, {shape}")
    wide = dtypes.computed_as(dtype)
    for part in (weight, bias):
        if part is not None and (part.shape != last or part.dtype not in (dtype, wide)):
            raise RuntimeError(
                f"layer_norm: weight and bias must be {dtype.name} of {last}, "
                f"not {part.dtype.name} of {part.shape}"
            )
    operands = (input, scalar(arguments.number("layer_norm", eps), wide))
    axes = tuple(range(len(shape) - len(last), len(shape)))
    if weight is None and bias is None:
        return record(Op.NORMALIZE, dtype, shape, operands, axes)
    affine = (
        scalar(1, wide) if weight is None else weight,
        scalar(0, wide) if bias is None else bias,
    )
    return record(Op.LAYER_NORM, dtype, shape, (*operands, *affine), axes)
