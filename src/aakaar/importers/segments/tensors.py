"""PyTorch's memory, as a plan's buffers. Nothing is copied either way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from aakaar.compiler.backend import Backend
from aakaar.compiler.backends import backend_for
from aakaar.importers.aten import Unsupported
from aakaar.importers.segments.recycling import Allocation, Recycler
from aakaar.ir.dtypes import Number
from aakaar.runtime.bound import BoundPlan


class Memory:
    """A tensor's. What is kept with it lasts only as long as this object."""

    __slots__ = ("address", "prepared")

    def __init__(self, address: int) -> None:
        self.address, self.prepared = address, None


def backend_of(device: torch.device) -> Backend:
    return backend_for(0 if device.type == "cpu" else 1 + (device.index or 0))


def is_call_traced() -> bool:
    """As by `make_fx`, or by DistributedDataParallel, which calls each graph once with fakes."""
    keys, mode_at = torch._C._TorchDispatchModeKey, torch._C._get_dispatch_mode
    return bool(
        torch._C._len_torch_dispatch_stack() and (mode_at(keys.FAKE) or mode_at(keys.PROXY))
    )


def addresses_of(inputs: Sequence[torch.Tensor]) -> list[int]:
    """Raises `Unsupported` unless their memory is all that there is to them."""
    if is_call_traced():
        raise Unsupported("the call is being traced")
    if forward_ad._current_level >= 0:
        raise Unsupported("an input may have a tangent")
    try:
        addresses = [x.data_ptr() for x in inputs]
    except RuntimeError:
        raise Unsupported("an input has no storage, as in a batch of gradients") from None
    if 0 in addresses and any(x.numel() and not x.data_ptr() for x in inputs):
        raise Unsupported("an input is zeros that have no memory")
    return addresses


def execute(
    plan: BoundPlan,
    inputs: Sequence[torch.Tensor],
    memories: Sequence[Memory],
    allocations: Sequence[Allocation],
    scalars: Sequence[Number],
    recycler: Recycler,
) -> list[torch.Tensor]:
    """Run on the CPU. Each output is in memory of PyTorch's, or in the input that it overwrites."""
    wanted = [x for (donor, _), x in zip(plan.outputs, allocations, strict=True) if donor is None]
    fresh = iter(recycler.allocate(wanted))
    outputs = [next(fresh) if donor is None else inputs[donor] for donor, _ in plan.outputs]
    buffers: list[Any] = [*memories, *[Memory(x.data_ptr()) for x in outputs]]
    plan.execute(buffers, scalars)
    return outputs
