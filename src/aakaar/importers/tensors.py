"""PyTorch's memory, as a plan's buffers. Nothing is copied either way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from aakaar.compiler.backend import Backend
from aakaar.compiler.backends import backend_for
from aakaar.ir.dtypes import Number
from aakaar.ir.sizes import Dims
from aakaar.runtime.bound import BoundPlan


class Memory:
    """A tensor's. What is kept with it lasts only as long as this object."""

    __slots__ = ("address", "prepared")

    def __init__(self, address: int) -> None:
        self.address, self.prepared = address, None


class Allocation(NamedTuple):
    shape: Dims
    strides: Dims
    dtype: torch.dtype


def backend_of(device: torch.device) -> Backend:
    return backend_for(0 if device.type == "cpu" else 1 + (device.index or 0))


def execute(
    plan: BoundPlan,
    inputs: Sequence[torch.Tensor],
    memories: Sequence[Memory],
    allocations: Sequence[Allocation],
    scalars: Sequence[Number],
    device: torch.device,
) -> list[torch.Tensor]:
    """The outputs, each in memory of PyTorch's allocator or in the input that it overwrites."""
    outputs = [
        torch.empty_strided(shape, strides, dtype=dtype, device=device)
        if donor is None
        else inputs[donor]
        for (donor, _), (shape, strides, dtype) in zip(plan.outputs, allocations, strict=True)
    ]
    buffers: list[Any] = [*memories, *[Memory(x.data_ptr()) for x in outputs]]
    plan.execute(buffers, scalars)
    return outputs
