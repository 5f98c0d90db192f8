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
    """`maximum(input, 0)`."""
    return _delivered("relu", input, functions.relu(input), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    result = functions.leaky_relu(arguments.floating("leaky_relu", input), negative_slope)
    return _delivered("leaky_relu", input, result, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    result = unary("silu", rules.SILU, arguments.floating("silu", input))
    return _delivered("silu", input, result, inplace)


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """`input * (1 + erf(input / sqrt(2))) / 2`, or with "tanh" the usual approximation to it."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    x = arguments.floating("gelu", input)
    return unary("gelu", rules.GELU, x, attribute=approximate == "tanh")


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""
    return unary("softplus", rules.SOFTPLUS, arguments.floating("softplus", input), beta, threshold)


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, with no overflow."""
    result = softplus(arguments.floating("logsigmoid", input), -1.0, _EXACT_THRESHOLD)
    return formats.row_major(result)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    x = widened("mish", input)
    return _delivered("mish", input, x * softplus(x).tanh(), inplace)


def _elu(x: Tensor, alpha: float) -> Tensor:
    below = where(x > 0, 0.0, x)  # or an overflow in the unused branch makes the gradient NaN
    return where(x > 0, x, below.expm1() * alpha)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _delivered("elu", input, _elu(widened("elu", input), alpha), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`1.0507 * elu(input, 1.6733)`, with both constants in full precision."""
    result = _elu(widened("selu", input), _SELU_ALPHA) * _SELU_SCALE
    return _delivered("selu", input, result, inplace)


def _limited(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike clamp, it has no gradient at the limits themselves."""
    return x.clamp(low, high).detach().where((x <= low) | (x >= high), x)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`clamp(input, min_val, max_val)`, but with no gradient at the limits themselves."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    return _delivered("hardtanh", input, _limited(input, min_val, max_val), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`hardtanh(input, 0, 6)`."""
    return _delivered("relu6", input, _limited(input, 0, 6), inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
    result = (_limited(widened("hardsigmoid", input), -3, 3) + 3) / 6
    return _delivered("hardsigmoid", input, result, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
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
    """As `aakaar.softmax`, but `dim` defaults to 1, or to 0 with 0, 1 or 3 dimensions."""
    return reductions.softmax(input, _class_axis("softmax", input, dim), dtype)


@numpy_names
def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """As `aakaar.log_softmax`, but `dim` defaults to 1, or to 0 with 0, 1 or 3 dimensions."""
    return reductions.log_softmax(input, _class_axis("log_softmax", input, dim), dtype)


class _InPlace(Module):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class ReLU(_InPlace):
    """`maximum(x, 0)`."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.relu`, with this layer's settings."""
        return relu(input, self.inplace)


class SiLU(_InPlace):
    """`x * sigmoid(x)`."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.silu`, with this layer's settings."""
        return silu(input, self.inplace)


class Mish(_InPlace):
    """`x * tanh(softplus(x))`."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.mish`, with this layer's settings."""
        return mish(input, self.inplace)


class SELU(_InPlace):
    """`1.0507 * elu(x, 1.6733)`, with both constants in full precision."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.selu`, with this layer's settings."""
        return selu(input, self.inplace)


class Hardsigmoid(_InPlace):
    """`clamp(x + 3, 0, 6) / 6`."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.hardsigmoid`, with this layer's settings."""
        return hardsigmoid(input, self.inplace)


class Hardswish(_InPlace):
    """`x * clamp(x + 3, 0, 6) / 6`."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.hardswish`, with this layer's settings."""
        return hardswish(input, self.inplace)


class LeakyReLU(Module):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    _shown = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Tensor) -> Tensor:
        """`functional.leaky_relu`, with this layer's settings."""
        return leaky_relu(input, self.negative_slope, self.inplace)


class ELU(Module):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        """`functional.elu`, with this layer's settings."""
        return elu(input, self.alpha, self.inplace)


class PReLU(Module):
    """A leaky ReLU that learns its slope, or one for each channel."""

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
        """Set every slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        """`functional.prelu`, with this layer's weight."""
        return prelu(input, self.weight)


class Hardtanh(Module):
    """`clamp(x, min_val, max_val)`, but with no gradient at the limits themselves."""

    _shown: tuple[str, ...] = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: Tensor) -> Tensor:
        """`functional.hardtanh`, with this layer's settings."""
        return hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    """`Hardtanh` from 0 to 6."""

    _shown = ()
    min_val, max_val = 0, 6  # for pickles of an earlier release, which lack them

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0, 6, inplace)


class GELU(Module):
    """`x * (1 + erf(x / sqrt(2))) / 2`, or with "tanh" the usual approximation to it."""

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        """`functional.gelu`, with this layer's settings."""
        return gelu(input, approximate=self.approximate)


class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x > threshold`."""

    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        """`functional.softplus`, with this layer's settings."""
        return softplus(input, self.beta, self.threshold)


class GLU(Module):
    """The first half along `dim`, times the sigmoid of the second."""

    _shown = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        """`functional.glu`, with this layer's settings."""
        return glu(input, self.dim)


class Tanh(Module):
    """The hyperbolic tangent, which lies between -1 and 1."""

    def forward(self, input: Tensor) -> Tensor:
        """`input.tanh()`."""
        return input.tanh()


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def forward(self, input: Tensor) -> Tensor:
        """`input.sigmoid()`."""
        return input.sigmoid()


class LogSigmoid(Module):
    """`log(sigmoid(x))`, with no overflow."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.logsigmoid(input)`."""
        return logsigmoid(input)


class _AlongClasses(Module):
    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim


class Softmax(_AlongClasses):
    """`exp(x) / sum(exp(x))` along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.softmax`, with this layer's settings."""
        return softmax(input, self.dim)


class LogSoftmax(_AlongClasses):
    """`x - log(sum(exp(x)))` along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        """`functional.log_softmax`, with this layer's settings."""
        return log_softmax(input, self.dim)
