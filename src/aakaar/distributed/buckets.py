"""Send many tensors as a few long ones, since each message has a cost of its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from aakaar.distributed import messages
from aakaar.distributed.collectives import described
from aakaar.distributed.world import World
from aakaar.engine import budget, cells
from aakaar.frontend.core import realization
from aakaar.frontend.interop import transfers
from aakaar.frontend.ops import creation, joining
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.ir.arrays import Array

Bucket = list[Tensor]


def sort_into_buckets(tensors: Sequence[Tensor], capacity: float) -> list[Bucket]:
    """Runs of one type and device, of at most `capacity` bytes unless one tensor is larger."""
    buckets: list[Bucket] = []
    filling: dict[object, tuple[Bucket, int]] = {}
    for tensor in tensors:
        kind, nbytes = (tensor.dtype, tensor.device), tensor.numel() * tensor.element_size()
        bucket, used = filling.get(kind, ([], 0))
        if not bucket or used + nbytes > capacity:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(tensor)
        filling[kind] = bucket, used + nbytes
    return buckets


def _summary(buckets: Sequence[Bucket]) -> str:
    return "; ".join(", ".join(map(described, bucket)) for bucket in buckets)


def _joined(bucket: Bucket) -> Tensor:
    return joining.cat([tensor.detach().reshape(-1) for tensor in bucket])


def _spread(values: Tensor, bucket: Bucket) -> None:
    """Writes that stay pending, and so fuse with the optimizer's step."""
    parts = values.split([tensor.numel() for tensor in bucket])
    for tensor, part in zip(bucket, parts, strict=True):
        tensor.detach().copy_(part.view(tensor.shape))


def broadcast_all(name: str, world: World, tensors: Sequence[Tensor], capacity: float) -> None:
    """Give every rank the values of rank 0."""
    buckets = sort_into_buckets(tensors, capacity)
    world.meet(name, f" on {len(tensors)} tensors: {_summary(buckets)}")
    for bucket in buckets:
        values, first = transfers.to_host(_joined(bucket)), bucket[0]
        messages.broadcast(world, values, 0)
        if world.rank:
            _spread(transfers.from_host(values, first.dtype, first._device), bucket)
            realization.realize(*bucket)


def average_gradients(
    name: str, world: World, parameters: Sequence[Tensor], capacity: float
) -> None:
    """Average each `.grad` over the ranks. None counts as zero, and stays if no rank has one."""
    # The whole backward pass runs here as one plan, before this rank waits for any other.
    own = [grad for parameter in parameters if (grad := parameter.grad) is not None]
    budget.realize([*cells.written.pending(), *realization.roots(name, own)])
    world.meet(name, f" for the gradients of {len(parameters)} parameters")
    is_used = np.array([parameter.grad is not None for parameter in parameters])
    messages.all_reduce(world, is_used, "LOR")
    grads = [_gradient(parameter) for parameter, u in zip(parameters, is_used, strict=True) if u]

    buckets = sort_into_buckets(grads, capacity)
    wide = [dtypes.computed_as(bucket[0].dtype) for bucket in buckets]  # MPI cannot add halves
    totals: list[Array] = [
        transfers.to_host(_joined(bucket).to(dtype) / world.size)
        for bucket, dtype in zip(buckets, wide, strict=True)
    ]
    world.meet(name, f" on gradients of {_summary(buckets)}")
    for bucket, dtype, total in zip(buckets, wide, totals, strict=True):
        messages.all_reduce(world, total, "SUM")
        _spread(transfers.from_host(total, dtype, bucket[0]._device), bucket)


def _gradient(parameter: Tensor) -> Tensor:
    if (grad := parameter.grad) is None:
        grad = parameter.grad = creation.zeros_like(parameter)
    return grad
