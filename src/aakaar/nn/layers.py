"""The layers. Each holds its parameters and calls the function of the same name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from aakaar.frontend import arguments, creation, randomness
from aakaar.frontend.devices import Device
from aakaar.frontend.handle import Tensor
from aakaar.ir.dtypes import DType
from aakaar.nn import functional
from aakaar.nn.module import Module, Parameter


class Sequential(Module):
    """Modules that are applied in order."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        named: Mapping[Any, object] = dict(enumerate(modules))
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            named = modules[0]
        for name, module in named.items():
            if not isinstance(module, Module):
                raise TypeError(f"Sequential: expected modules, not {type(module).__name__}")
            setattr(self, str(name), module)

    def __iter__(self) -> Iterator[Module]:
        return self.children()

    def __len__(self) -> int:
        return len(list(self.children()))

    def __getitem__(self, index: int | slice) -> Module:
        children = list(self.named_children())
        return Sequential(dict(children[index])) if isinstance(index, slice) else children[index][1]

    def forward(self, input: Any) -> Any:
        for module in self.children():
            input = module(input)
        return input


class Linear(Module):
    """`x @ weight.T + bias`, with both drawn uniformly from within 1 / sqrt(in_features) of 0."""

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
        bound = in_features**-0.5 if in_features else 0.0

        def drawn(*size: int) -> Parameter:
            unit = randomness.rand(size, dtype=dtype, device=device)
            return Parameter(unit * (2 * bound) - bound)

        self.weight = drawn(*shape)
        self.bias = drawn(out_features) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = shape = arguments.shape_argument("LayerNorm", (normalized_shape,))
        self.eps, self.elementwise_affine = eps, elementwise_affine

        def filled(value: float) -> Parameter:
            return Parameter(creation.full(shape, value, dtype=dtype, device=device))

        self.weight = filled(1.0) if elementwise_affine else None
        self.bias = filled(0.0) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout: p must be between 0 and 1, not {p}")
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class ReLU(Module):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return functional.relu(input, self.inplace)


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(input, approximate=self.approximate)


class Tanh(Module):
    def forward(self, input: Tensor) -> Tensor:
        return input.tanh()


class Sigmoid(Module):
    def forward(self, input: Tensor) -> Tensor:
        return input.sigmoid()
