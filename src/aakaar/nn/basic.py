"""Linear, Embedding, Dropout, and the layers that compute nothing."""

from __future__ import annotations

import math
from typing import Any, Self

from aakaar.engine import budget
from aakaar.frontend import arguments, checks, devices, logic, products, randomness, views, writes
from aakaar.frontend.capture import Step, current, through
from aakaar.frontend.devices import Device
from aakaar.frontend.handle import Tensor
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op
from aakaar.nn import init
from aakaar.nn.module import Module
from aakaar.nn.parameter import Parameter, blank


class Identity(Module):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Takes any arguments, so that it can stand in for any layer."""

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


def reset_uniformly(weight: Parameter, bias: Parameter | None) -> None:
    """Draw both from within 1 / sqrt(the inputs that one output sees) of 0."""
    fan_in = math.prod(weight.shape[1:])
    bound = fan_in**-0.5 if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)


class Linear(Module):
    """`x @ weight.T + bias`, with both drawn uniformly from within 1 / sqrt(in_features) of 0."""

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
        reset_uniformly(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return products.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


def _padding_row(name: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= arguments.integer(name, padding_idx) < rows:
        raise ValueError(f"{name}: padding_idx {padding_idx} is out of range for {rows} rows")
    return None if padding_idx is None else padding_idx % rows


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient."""
    name = "embedding"
    arguments.refuse(name, max_norm=max_norm, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    if arguments.tensor_argument(name, weight).ndim != 2:
        raise RuntimeError(f"{name}: the weight must be a matrix, not {weight.shape}")
    if arguments.tensor_argument(name, input)._device != weight._device:
        raise devices.mismatch(name, input._device, weight._device)
    rows, width = weight.shape
    padding = _padding_row(name, padding_idx, rows)
    budget.cut_feedback(views.rooted(input).source._node)
    positions = checks.in_range(name, input, rows).reshape(input.numel(), 1).expand(-1, width)
    gather = Step(Op.GATHER, positions.shape, 0, current(positions)[0])
    found = through(weight, [gather, Step(Op.RESHAPE, (*input.shape, width))])
    if padding is None or not found.requires_grad:
        return found
    return logic.where((input == padding).unsqueeze(-1), found.detach(), found).contiguous()


class Embedding(Module):
    """A table of vectors, drawn from the standard normal distribution."""

    _shown = ("num_embeddings", "embedding_dim", "padding_idx")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        name = "Embedding"
        arguments.refuse(
            name, max_norm=max_norm, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse
        )
        shape = arguments.shape_argument(name, (num_embeddings, embedding_dim))
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = _padding_row(name, padding_idx, num_embeddings)
        self.weight = blank(shape, device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        if embeddings.ndim != 2:
            raise ValueError(f"from_pretrained: expected a matrix, not {embeddings.shape}")
        layer = cls(embeddings.shape[0], embeddings.shape[1], padding_idx)
        layer.weight = Parameter(embeddings, requires_grad=not freeze)
        return layer

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight, self.padding_idx)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must be between 0 and 1, not {p}")
    if not training or p == 0:
        return input
    kept = randomness.rand(arguments.floating("dropout", input).shape, device=input.device) >= p
    result = input * kept * (1 / (1 - p) if p < 1 else 0.0)
    return writes.write("dropout", input, result) if inplace else result


class Dropout(Module):
    _shown = ("p",)

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout: p must be between 0 and 1, not {p}")
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)
