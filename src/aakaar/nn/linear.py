"""The linear layer, and the starting values that it shares with convolutions."""

from __future__ import annotations

import math

from aakaar.frontend.core import arguments
from aakaar.frontend.core.devices import Device
from aakaar.frontend.ops import products
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import DType
from aakaar.nn import init
from aakaar.nn.module import Module
from aakaar.nn.parameter import Parameter, blank


def reset_uniformly(weight: Parameter, bias: Parameter | None) -> None:
    """Draw both from within 1 / sqrt(the inputs that one output sees) of 0."""
    fan_in = math.prod(weight.shape[1:])
    bound = fan_in**-0.5 if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)


class Linear(Module):
    """`x @ weight.T + bias`, with a weight of (out_features, in_features)."""

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        shape = arguments.shape_argument("Linear", (out_features, in_features))
        self.out_features, self.in_features = shape
        self.weight = blank(shape, device, dtype)
        self.register_parameter("bias", blank(shape[:1], device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly from within 1 / sqrt(in_features) of 0."""
        reset_uniformly(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        """From (..., in_features) to (..., out_features)."""
        return products.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"
