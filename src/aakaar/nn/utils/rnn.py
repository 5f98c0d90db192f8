"""Batches of sequences that differ in length: padded to the longest, or packed with no padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from aakaar.frontend.core import arguments, gathering, handle
from aakaar.frontend.namespaces import publish_definitions
from aakaar.frontend.ops import creation, joining
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import int64
from aakaar.nn.utils.packing import Packing


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor  # for each step, on the CPU
    sorted_indices: Tensor | None  # None if the batch was in that order already
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """The first step of every sequence, then the second of those that have one, and so on.

    Within a step the longest sequence comes first, and `sorted_indices` says which each is.
    """

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """Convert or move the data, as `Tensor.to` does. `batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        indices = (x if x is None else x.to(data.device) for x in self[2:])
        return PackedSequence(data, self.batch_sizes, *indices)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Drop the padding of a batch. The lengths are read now, so `jit` does not replay this."""
    name, counts = "pack_padded_sequence", creation.as_tensor(lengths, int64).to_numpy()
    if arguments.tensor_argument(name, input).ndim < 2 or not counts.size:
        raise RuntimeError(f"{name}: expected steps and sequences, not a tensor of {input.shape}")
    steps, batch = input.shape[1::-1] if batch_first else input.shape[:2]
    if counts.shape != (batch,) or counts.min() < 1 or counts.max() > steps:
        raise RuntimeError(
            f"{name}: expected {batch} lengths from 1 to {steps}, not {counts.tolist()}"
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(f"{name}: the lengths must not increase, unless enforce_sorted=False")
    order = np.argsort(-counts, kind="stable")
    is_running = counts[order] > np.arange(counts.max())[:, None]
    data = Packing(is_running, order).packed(input, batch_first)
    orders = () if enforce_sorted else (order, order.argsort())
    indices = (creation.tensor(x, device=input.device) for x in orders)
    return PackedSequence(data, creation.tensor(is_running.sum(1)), *indices)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch, in its first order, and the lengths."""
    name, back = "pad_packed_sequence", sequence.unsorted_indices
    packing = Packing.of(name, *sequence[:3])
    longest, lengths = len(packing.is_running), packing.is_running.sum(0)
    if (steps := longest if total_length is None else total_length) < longest:
        raise ValueError(f"{name}: total_length is {steps}, but a sequence has {longest} steps")
    if back is not None:
        padded = packing.padded(sequence.data, steps, padding_value, batch_first)
        return padded, creation.tensor(lengths[back.to_numpy()])
    padded = packing.padded(sequence.data, steps, padding_value)  # in PyTorch's strides
    return padded.transpose(0, 1) if batch_first else padded, creation.tensor(lengths)


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack tensors that differ in their first dimension, padded to the longest."""
    name = "pad_sequence"
    if padding_side not in ("left", "right"):
        raise ValueError(f"{name}: padding_side must be 'left' or 'right', not {padding_side!r}")
    given = [arguments.tensor_argument(name, x) for x in sequences]
    if not given:
        raise RuntimeError(f"{name}: the list of sequences is empty")
    first, lengths = given[0], np.array([len(x) for x in given])
    if misfit := next((x.shape for x in given if x._shape[1:] != first._shape[1:]), None):
        raise RuntimeError(f"{name}: the shapes {first.shape} and {misfit} differ after dim 0")
    dtype, row = first.dtype, np.full((1, *first._shape[1:]), padding_value)
    padding = creation.tensor(row, dtype=dtype, device=first.device)
    rows = joining.cat([padding, *(x if x.dtype is dtype else x.to(dtype) for x in given)])
    longest = lengths.max()
    starts = (longest - lengths) * (padding_side == "left")
    is_copied = rows._view is None and rows._node.buffer is not None
    if is_copied and longest and rows.numel() and not rows.requires_grad:
        return handle.wrap(gathering.padded(rows._node, lengths, starts, batch_first))
    steps = np.arange(longest)[:, None] - starts
    places = np.where((steps >= 0) & (steps < lengths), 1 + lengths.cumsum() - lengths + steps, 0)
    return rows[creation.tensor(places.T.copy() if batch_first else places, device=first.device)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences, which with `enforce_sorted` must have the longest first."""
    lengths = [len(x) for x in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


publish_definitions(__name__)
