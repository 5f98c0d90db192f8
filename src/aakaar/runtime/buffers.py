"""Host memory for tensors. Freed blocks are kept for reuse, since a fresh page costs a fault."""

from __future__ import annotations

from typing import Any

import numpy as np

from aakaar.ir.arrays import Array

ALIGNMENT = 64
SPARE_BYTES = 64 << 20  # the pool may always keep this much, and otherwise up to the peak in use

Block = tuple[Array, int]  # an aligned array, and its address


class Pool:
    """Safe without a lock, which a finalizer could not take: each list operation is atomic."""

    def __init__(self) -> None:
        self.bytes_in_use = 0
        self.peak_bytes = 0
        self.spare_bytes = 0
        self.spare: dict[int, list[Block]] = {}

    def fresh(self, capacity: int) -> Block:
        if self.bytes_in_use + self.spare_bytes + capacity > self.peak_bytes + SPARE_BYTES:
            self.trim()
        try:
            raw = np.empty(capacity + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            if not self.spare_bytes:
                raise MemoryError(f"cannot allocate {capacity:,} bytes for a tensor") from None
            self.trim()
            return self.fresh(capacity)
        address = raw.__array_interface__["data"][0]
        skip = -address % ALIGNMENT
        return raw[skip : skip + capacity], address + skip

    def trim(self) -> None:
        self.spare, self.spare_bytes = {}, 0


pool = Pool()


def capacity_for(nbytes: int) -> int:
    """Round up to one of eight sizes an octave, so that near sizes share blocks."""
    unit = max(1 << nbytes.bit_length() >> 4, ALIGNMENT)
    return -(-nbytes // unit) * unit or unit


class Buffer:
    """Memory that returns to the pool when the last reference goes."""

    __slots__ = ("address", "block", "capacity", "prepared")

    def __init__(self, capacity: int) -> None:
        """`capacity` comes from `capacity_for`."""
        try:
            self.block = pool.spare[capacity].pop()
            pool.spare_bytes -= capacity
        except (KeyError, IndexError):
            self.capacity = 0
            self.block = pool.fresh(capacity)
        self.address = self.block[1]
        self.prepared: dict[str, Buffer] | None = None  # its values in other layouts, by key
        self.capacity = capacity
        pool.bytes_in_use += capacity
        if pool.bytes_in_use > pool.peak_bytes:
            pool.peak_bytes = pool.bytes_in_use

    def __del__(self, pool: Pool = pool) -> None:  # bound now, as globals go first at exit
        if capacity := self.capacity:
            pool.bytes_in_use -= capacity
            pool.spare_bytes += capacity
            pool.spare.setdefault(capacity, []).append(self.block)

    def array(
        self,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        offset: int = 0,
    ) -> Array:
        """A NumPy view, with `strides` and `offset` in elements. It must not outlive the buffer."""
        steps = None if strides is None else tuple(step * dtype.itemsize for step in strides)
        return np.ndarray(shape, dtype, self.block[0], offset * dtype.itemsize, steps)
