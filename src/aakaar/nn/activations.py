"""Activations, as functions and then as layers."""

from __future__ import annotations

from aakaar.frontend.core import arguments, formats, writes
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.spelling import numpy_names
from aakaar.frontend.ops import functions, products, reductions
from aakaar.frontend.ops.logic import where
from aakaar.frontend.ops.promotion import unary
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import DType
from aakaar.nn.init import constant_
from aakaar.nn.module import Module
from aakaar.nn.parameter import blank
from aakaar.nn.precision import widened
from aakaar.rules import activations as rules

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_EXACT_THRESHOLD = 40.0  # beyond it, softplus(x) rounds to x even in float64


def _delivered(name: str, input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    result = result.to(input.dtype)
    return writes.write(name, input, result) if inplace else result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _delivered("relu", input, functions.relu(input), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    result = functions.leaky_relu(arguments.floating("leaky_relu", input), negative_slope)
    return _delivered("leaky_relu", input, result, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    result = unary("silu", rules.SILU, arguments.floating("silu", input))
    return _delivered("silu", input, result, inplace)


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return unary(
        "gelu", rules.GELU, arguments.floating("gelu", input), attribute=approximate == "tanh"
    )


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return unary("softplus", rules.SOFTPLUS, arguments.floating("softplus", input), beta, threshold)


def logsigmoid(input: Tensor) -> Tensor:
    result = softplus(arguments.floating("logsigmoid", input), -1.0, _EXACT_THRESHOLD)
    return formats.row_major(result)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    x = widened("mish", input)
    return _delivered("mish", input, x * softplus(x).tanh(), inplace)


def _elu(x: Tensor, alpha: float) -> Tensor:
    below = where(x > 0, 0.0, x)  # or an overflow in the unused branch makes the gradient NaN
    return where(x > 0, x, below.expm1() * alpha)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _delivered("elu", input, _elu(widened("elu", input), alpha), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    result = _elu(widened("selu", input), _SELU_ALPHA) * _SELU_SCALE
    return _delivered("selu", input, result, inplace)


def _limited(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike clamp, it has no gradient at the limits themselves."""
    return x.clamp(low, high).detach().where((x <= low) | (x >= high), x)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    return _delivered("hardtanh", input, _limited(input, min_val, max_val), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return _delivered("relu6", input, _limited(input, 0, 6), inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    result = (_limited(widened("hardsigmoid", input), -3, 3) + 3) / 6
    return _delivered("hardsigmoid", input, result, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    x = widened("hardswish", input)
    return _delivered("hardswish", input, x * hardsigmoid(x), inplace)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, gated by the sigmoid of the second."""
    x = widened("glu", input)
    axis = arguments.axis("glu", dim, x.ndim)
    if not x.shape or x.shape[axis] % 2:
        raise RuntimeError(f"glu: cannot halve dim {dim} of {x.shape}")
    half = x.shape[axis] // 2
    return (x.narrow(axis, 0, half) * x.narrow(axis, half, half).sigmoid()).to(input.dtype)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """A leaky ReLU with one slope, or one for each channel."""
    products.check_types("prelu", input, weight)
    if weight.numel() == 1:
        slopes = weight.reshape(())
    elif input.ndim > 1 and weight.shape == input.shape[1:2]:
        slopes = weight.reshape(-1, *[1] * (input.ndim - 2))
    else:
        raise RuntimeError(f"prelu: {weight.shape} is not a slope a channel of {input.shape}")
    return input * where(input > 0, 1, slopes)


def _class_axis(name: str, input: Tensor, dim: int | None) -> int:
    """With no `dim`, PyTorch takes three dimensions for an image without a batch."""
    if dim is not None:
        return dim
    return int(arguments.tensor_argument(name, input).ndim not in (0, 1, 3))


@numpy_names
def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    return reductions.softmax(input, _class_axis("softmax", input, dim), dtype)


@numpy_names
def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    return reductions.log_softmax(input, _class_axis("log_softmax", input, dim), dtype)


class _InPlace(Module):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class ReLU(_InPlace):
    def forward(self, input: Tensor) -> Tensor:
        return relu(input, self.inplace)


class SiLU(_InPlace):
    def forward(self, input: Tensor) -> Tensor:
        return silu(input, self.inplace)


class Mish(_InPlace):
    def forward(self, input: Tensor) -> Tensor:
        return mish(input, self.inplace)


class SELU(_InPlace):
    def forward(self, input: Tensor) -> Tensor:
        return selu(input, self.inplace)


class Hardsigmoid(_InPlace):
    def forward(self, input: Tensor) -> Tensor:
        return hardsigmoid(input, self.inplace)


class Hardswish(_InPlace):
    def forward(self, input: Tensor) -> Tensor:
        return hardswish(input, self.inplace)


class LeakyReLU(Module):
    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Tensor) -> Tensor:
        return leaky_relu(input, self.negative_slope, self.inplace)


class ELU(Module):
    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        return elu(input, self.alpha, self.inplace)


class PReLU(Module):
    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return prelu(input, self.weight)


class Hardtanh(Module):
    _shown: tuple[str, ...] = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: Tensor) -> Tensor:
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    _shown = ()
    min_val, max_val = 0, 6  # for pickles of an earlier release, which lack them

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0, 6, inplace)


class GELU(Module):
    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return gelu(input, approximate=self.approximate)


class Softplus(Module):
    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return softplus(input, self.beta, self.threshold)


class GLU(Module):
    _shown = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return glu(input, self.dim)


class Tanh(Module):
    def forward(self, input: Tensor) -> Tensor:
        return input.tanh()


class Sigmoid(Module):
    def forward(self, input: Tensor) -> Tensor:
        return input.sigmoid()


class LogSigmoid(Module):
    def forward(self, input: Tensor) -> Tensor:
        return logsigmoid(input)


class _AlongClasses(Module):
    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim


class Softmax(_AlongClasses):
    def forward(self, input: Tensor) -> Tensor:
        return softmax(input, self.dim)


class LogSoftmax(_AlongClasses):
    def forward(self, input: Tensor) -> Tensor:
        return log_softmax(input, self.dim)
