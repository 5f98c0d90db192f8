"""Host memory for tensors. Freed blocks are kept for reuse, since a fresh page costs a fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.ir.arrays import Array

if TYPE_CHECKING:
    from aakaar.runtime.prepared import Shelf

ALIGNMENT = 64
FIRST_ALLOWANCE = 1 << 20
SPARE_BYTES = 64 << 20  # the most that the pool may come to hold beyond the peak in use

Block = tuple[Array, int]  # an aligned array, and its address


class Pool:
    """Safe without a lock, which a finalizer could not take: each list operation is atomic.

    Spare blocks are given up before they would lift the process above its peak in use. Whenever
    one that was given up is wanted again, the pool allows itself that much more.
    """

    def __init__(self) -> None:
        self.taken_bytes = 0  # in use, or in `freed`
        self.peak_bytes = 0
        self.spare_bytes = 0
        self.spare: dict[int, list[Block]] = {}
        self.freed: list[Block | int] = []  # of borrowed memory, only the size
        self.allowance = FIRST_ALLOWANCE
        self.given_up: Counter[int] = Counter()  # by capacity

    @property
    def bytes_in_use(self) -> int:
        self.collect()
        return self.taken_bytes

    def collect(self) -> None:
        """Make the freed blocks spare."""
        while self.freed:
            try:
                block = self.freed.pop()
            except IndexError:  # another thread took the last
                return
            if isinstance(block, int):
                self.taken_bytes -= block
                continue
            capacity = len(block[0])
            self.taken_bytes -= capacity
            self.spare_bytes += capacity
            self.spare.setdefault(capacity, []).append(block)

    def count(self, nbytes: int) -> None:
        """Count borrowed memory as in use."""
        self.collect()
        self.taken_bytes += nbytes
        self.peak_bytes = max(self.peak_bytes, self.taken_bytes)

    def fresh(self, capacity: int) -> Block:
        if self.given_up[capacity]:
            self.given_up[capacity] -= 1
            self.allowance += capacity
        room = max(self.peak_bytes - self.bytes_in_use - capacity, 0)
        if self.spare_bytes > room + min(self.allowance, SPARE_BYTES):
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
        self.collect()
        self.given_up = Counter({size: len(blocks) for size, blocks in self.spare.items()})
        self.spare, self.spare_bytes = {}, 0


pool = Pool()


def capacity_for(nbytes: int) -> int:
    """Round up to one of eight sizes an octave, so that near sizes share blocks."""
    unit = max(1 << nbytes.bit_length() >> 4, ALIGNMENT)
    return -(-nbytes // unit) * unit or unit


class Buffer:
    """Memory that returns to the pool when the last reference goes.

    Each buffer has a finalizer of its own that runs no Python, in which a Ctrl-C would be lost.
    """

    __slots__ = ("__del__", "__weakref__", "_elements", "address", "block", "capacity", "prepared")

    values: Any = None  # NumPy's form of it, for a kind of buffer that starts out as that

    def __init__(self, capacity: int) -> None:
        """`capacity` comes from `capacity_for`."""
        if pool.freed:
            pool.collect()
        try:
            block = pool.spare[capacity].pop()
            pool.spare_bytes -= capacity
        except (KeyError, IndexError):
            block = pool.fresh(capacity)
        self.block, self.address = block, block[1]
        self.prepared: Shelf | None = None  # what has been made from its values
        self.capacity = capacity
        self._elements: Array | None = None
        self.__del__: Callable[[], None] = partial(pool.freed.append, block)
        pool.taken_bytes += capacity
        if pool.taken_bytes > pool.peak_bytes:
            pool.peak_bytes = pool.taken_bytes

    def elements(self, dtype: np.dtype[Any]) -> Array:
        """All of it as a vector, which is kept for reuse. It must not outlive the buffer."""
        found = self._elements
        if found is None or found.dtype is not dtype:
            found = self._elements = self.array(dtype, (self.capacity // dtype.itemsize,))
        return found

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


def arena_for(capacity: int) -> Buffer:
    """Memory for one run, which any larger spare block can be: it is given straight back.

    Otherwise sizes that vary would each want a block of their own, and crowd each other out.
    """
    pool.collect()
    if pool.spare.get(capacity):
        return Buffer(capacity)
    larger = (size for size, blocks in [*pool.spare.items()] if blocks and size > capacity)
    peak = max(pool.peak_bytes, pool.taken_bytes + capacity)  # the rest of the block is not in use
    arena = Buffer(min(larger, default=capacity))
    pool.peak_bytes = peak
    return arena
