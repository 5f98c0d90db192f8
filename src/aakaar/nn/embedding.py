"""Look vectors up in a table: the function and the layer."""

from __future__ import annotations

from typing import Self

from aakaar.engine import budget
from aakaar.frontend.core import arguments, checks, devices, formats, handle
from aakaar.frontend.core.capture import current, through
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.handle import Step
from aakaar.frontend.ops import logic
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.ir.dtypes import DType
from aakaar.nn import init
from aakaar.nn.module import Module
from aakaar.nn.parameter import Parameter, blank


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
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    `max_norm`, `scale_grad_by_freq` and `sparse` are refused.
    """
    name = "embedding"
    arguments.refuse(name, max_norm=max_norm, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)
    if arguments.tensor_argument(name, weight).ndim != 2:
        raise RuntimeError(f"{name}: the weight must be a matrix, not {weight.shape}")
    if arguments.tensor_argument(name, input)._device != weight._device:
        raise devices.mismatch(name, input._device, weight._device)
    rows, width = weight.shape
    padding = _padding_row(name, padding_idx, rows)
    budget.cut_feedback(handle.rooted(input).source._node)
    positions = checks.in_range(name, input, rows).reshape(input.numel(), 1).expand(-1, width)
    gather = Step(ops.GATHER, positions.shape, 0, current(positions)[0])
    found = through(weight, [gather, Step(ops.RESHAPE, (*input.shape, width))])
    if padding is None or not found.requires_grad:
        return found
    return formats.row_major(logic.where((input == padding).unsqueeze(-1), found.detach(), found))


class Embedding(Module):
    """A table of learned vectors. `max_norm`, `scale_grad_by_freq` and `sparse` are refused."""

    _shown = ("num_embeddings", "embedding_dim", "padding_idx")
    max_norm: float | None = None  # these are refused, but a program may set them later
    norm_type, scale_grad_by_freq, sparse = 2.0, False, False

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
        """A layer whose weight aliases `embeddings`, and with `freeze` is not trained."""
        if embeddings.ndim != 2:
            raise ValueError(f"from_pretrained: expected a matrix, not {embeddings.shape}")
        layer = cls(embeddings.shape[0], embeddings.shape[1], padding_idx)
        layer.weight = Parameter(embeddings, requires_grad=not freeze)
        return layer

    def reset_parameters(self) -> None:
        """Draw the table from the standard normal distribution, and zero the padding row."""
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        """The row for each index, along a new last dimension."""
        unsupported = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return embedding(input, self.weight, self.padding_idx, *unsupported)
