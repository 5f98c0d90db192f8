"""MPI's collectives on arrays of any size. Before version 4, MPI counts in 32 bits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from aakaar.distributed.world import World
from aakaar.ir.arrays import Array

LARGEST_BYTES = 1 << 30  # that one call of MPI fills


def _flat(array: Array) -> Array:
    assert array.flags.c_contiguous, "MPI would write to a copy"
    return array.reshape(-1)


def _pieces(length: int, bytes_each: int) -> Iterator[slice]:
    step = max(LARGEST_BYTES // bytes_each, 1)
    return (slice(start, start + step) for start in range(0, length, step))


def broadcast(world: World, array: Array, source: int) -> None:
    """In place."""
    data = _flat(array).view(np.uint8)
    for piece in _pieces(len(data), 1):
        world.communicator.Bcast(data[piece], source)


def all_reduce(world: World, array: Array, op: str) -> None:
    """In place. `op` is MPI's name for it."""
    values = _flat(array)
    for piece in _pieces(len(values), values.itemsize):
        world.communicator.Allreduce(world.mpi.IN_PLACE, values[piece], getattr(world.mpi, op))


def all_gather(world: World, array: Array) -> Array:
    """The ranks' arrays, stacked."""
    gathered = np.empty((world.size, *array.shape), array.dtype)
    data = _flat(array).view(np.uint8)
    rows = _flat(gathered).view(np.uint8).reshape(world.size, len(data))
    for piece in _pieces(len(data), world.size):
        received = np.ascontiguousarray(columns := rows[:, piece])  # a copy, unless it is all
        world.communicator.Allgather(data[piece], received)
        if received is not columns:
            columns[...] = received
    return gathered


def broadcast_bytes(world: World, data: bytes, source: int) -> memoryview:
    """The `data` of rank `source`."""
    broadcast(world, length := np.array(len(data), np.int64), source)
    array = np.frombuffer(data, np.uint8) if world.rank == source else np.empty(length, np.uint8)
    broadcast(world, array, source)
    return array.data


def all_gather_bytes(world: World, data: bytes) -> list[memoryview]:
    lengths = all_gather(world, np.array(len(data), np.int64))
    rows = all_gather(world, np.frombuffer(data.ljust(lengths.max(), b"\0"), np.uint8))
    return [row[:length].data for row, length in zip(rows, lengths, strict=True)]
