"""Calls that every rank makes together. Values pass through host memory, so any MPI will do."""

from __future__ import annotations

import enum
import pickle
from collections.abc import MutableSequence, Sequence
from typing import Any

import numpy as np

from aakaar.distributed import messages
from aakaar.distributed.membership import current
from aakaar.distributed.world import World
from aakaar.frontend.core import arguments
from aakaar.frontend.interop import transfers
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import dtypes
from aakaar.ir.arrays import Array, from_storage, to_storage


class ReduceOp(enum.Enum):
    """How `all_reduce` and `reduce` combine: `SUM`, `AVG`, `PRODUCT`, `MIN` or `MAX`."""

    SUM = "SUM"
    AVG = "AVG"
    PRODUCT = "PROD"
    MIN = "MIN"
    MAX = "MAX"


class Work:
    """What `async_op=True` returns. The call has finished by then."""

    def wait(self) -> bool:
        """Return True at once."""
        return True

    def is_completed(self) -> bool:
        """Always True."""
        return True


def _done(async_op: bool) -> Work | None:
    return Work() if async_op else None


def described(tensor: Tensor) -> str:
    return f"{tensor.dtype.name} {tensor.shape}"


def _rank_argument(name: str, world: World, rank: int) -> int:
    if not 0 <= (rank := arguments.integer(name, rank)) < world.size:
        raise ValueError(f"{name}: there is no rank {rank} in a job of {world.size}")
    return rank


def _store(tensor: Tensor, stored: Array) -> None:
    """An ordinary write, which views see and earlier results do not. It has no gradient."""
    tensor.detach().copy_(transfers.from_host(stored, tensor.dtype, tensor._device))


def barrier(group: None = None, async_op: bool = False) -> Work | None:
    """Wait for every rank. Pending work stays pending."""
    current("barrier", group).meet("barrier")
    return _done(async_op)


def broadcast(tensor: Tensor, src: int, group: None = None, async_op: bool = False) -> Work | None:
    """Overwrite `tensor` with that of rank `src`."""
    world = current("broadcast", group)
    src = _rank_argument("broadcast", world, src)
    values = transfers.to_host(arguments.tensor_argument("broadcast", tensor))
    world.meet("broadcast", f" from rank {src} on {described(tensor)}")
    messages.broadcast(world, values, src)
    if world.rank != src:
        _store(tensor, values)
    return _done(async_op)


def _reduced(name: str, world: World, tensor: Tensor, op: ReduceOp, details: str = "") -> Array:
    dtype = arguments.tensor_argument(name, tensor).dtype
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be one such as ReduceOp.SUM, not {op!r}")
    if op is ReduceOp.AVG:
        arguments.floating(name, tensor)
    values = from_storage(transfers.to_host(tensor), dtype)
    world.meet(name, f"{details} with {op.name} on {described(tensor)}")
    values = to_storage(values, dtypes.computed_as(dtype))  # so that a half rounds once
    if dtype is dtypes.bool_:
        messages.all_reduce(world, values, "LOR" if op.name in ("SUM", "MAX") else "LAND")
    elif dtype.is_floating_point and op in (ReduceOp.MIN, ReduceOp.MAX):
        is_nan = np.asarray(np.isnan(values))  # which MPI keeps or drops by the ranks' order
        messages.all_reduce(world, is_nan, "LOR")
        messages.all_reduce(world, values, op.value)
        values[is_nan] = np.nan
    elif op is ReduceOp.AVG:
        messages.all_reduce(world, values, "SUM")
        values /= world.size
    else:
        messages.all_reduce(world, values, op.value)
    return to_storage(values, dtype)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None, async_op: bool = False
) -> Work | None:
    """Overwrite `tensor` with the elementwise combination of every rank's."""
    _store(tensor, _reduced("all_reduce", current("all_reduce", group), tensor, op))
    return _done(async_op)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: None = None,
    async_op: bool = False,
) -> Work | None:
    """As `all_reduce`, but only rank `dst` is overwritten."""
    world = current("reduce", group)
    dst = _rank_argument("reduce", world, dst)
    values = _reduced("reduce", world, tensor, op, f" to rank {dst}")
    if world.rank == dst:
        _store(tensor, values)
    return _done(async_op)


def _gathered(name: str, world: World, tensor: Tensor) -> Array:
    values = transfers.to_host(tensor)
    world.meet(name, f" on {described(tensor)}")
    return messages.all_gather(world, values)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: None = None, async_op: bool = False
) -> Work | None:
    """Overwrite `tensor_list[r]` with the `tensor` of rank r."""
    name = "all_gather"
    world, wanted = current(name, group), described(arguments.tensor_argument(name, tensor))
    found = [described(arguments.tensor_argument(name, x)) for x in tensor_list]
    if found != [wanted] * world.size:
        raise ValueError(f"{name}: expected a list of {world.size} of {wanted}, not {found}")
    gathered = _gathered(name, world, tensor)
    for rank, target in enumerate(tensor_list):
        _store(target, gathered[rank, ...])
    return _done(async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: None = None, async_op: bool = False
) -> Work | None:
    """Overwrite `output_tensor` with the ranks' inputs, stacked or joined along dimension 0."""
    name = "all_gather_into_tensor"
    world, shape = current(name, group), arguments.tensor_argument(name, input_tensor).shape
    shapes = [(world.size, *shape), (world.size * (shape or (1,))[0], *shape[1:])]
    output = arguments.tensor_argument(name, output_tensor)
    if output.shape not in shapes or output.dtype is not input_tensor.dtype:
        raise ValueError(
            f"{name}: expected an output of {input_tensor.dtype.name} {shapes[0]} or {shapes[1]}, "
            f"not {described(output)}"
        )
    _store(output, _gathered(name, world, input_tensor).reshape(output.shape))
    return _done(async_op)


def all_gather_object(object_list: MutableSequence[Any], obj: Any, group: None = None) -> None:
    """Set `object_list[r]` to a copy, by pickling, of the `obj` of rank r."""
    name = "all_gather_object"
    world, packed = current(name, group), pickle.dumps(obj)
    if len(object_list) != world.size:
        raise ValueError(f"{name}: expected a list of {world.size}, not {len(object_list)}")
    world.meet(name)
    object_list[:] = [pickle.loads(data) for data in messages.all_gather_bytes(world, packed)]


def broadcast_object_list(
    object_list: MutableSequence[Any], src: int = 0, group: None = None
) -> None:
    """Replace the items by copies, by pickling, of those of rank `src`."""
    name = "broadcast_object_list"
    world = current(name, group)
    src = _rank_argument(name, world, src)
    packed = pickle.dumps(list(object_list)) if world.rank == src else b""
    world.meet(name, f" from rank {src} on {len(object_list)} objects")
    received = messages.broadcast_bytes(world, packed, src)
    if world.rank != src:
        object_list[:] = pickle.loads(received)
