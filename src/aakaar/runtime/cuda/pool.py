"""Device memory for tensors. Freed blocks are kept by size, so a steady step calls no driver.

All of a GPU's work is on one stream, so a block can be handed out again at once: whatever its
next owner queues runs after whatever its last owner did.

When a new block would take the pool beyond its bound, the sizes that have gone longest unused are
given up. They go to the driver's stream-ordered heap, which takes them without waiting and makes
blocks of other sizes from their pages. Blocks are never split here, as one small tensor could then
keep a large block from being given up.
"""

from __future__ import annotations

import contextlib
import gc
import heapq
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from aakaar.runtime.cuda import startup
from aakaar.runtime.cuda.driver import Driver, Handle
from aakaar.runtime.cuda.errors import OutOfMemoryError

if TYPE_CHECKING:
    from aakaar.runtime.cuda.gpu import Gpu

MOST_HELD = 1.25  # times the peak in use
LEAST_BOUND = 32 << 20  # bytes, as the driver's heap grows in steps of this size


class DeviceBuffer:
    """Memory that returns to its GPU's pool when the last reference goes."""

    __slots__ = ("__del__", "__weakref__", "address", "capacity", "gpu")

    def __init__(self, pool: Pool, address: int, capacity: int) -> None:
        self.address = address
        self.capacity = capacity
        self.gpu = pool.gpu
        self.__del__: Callable[[], None] = partial(pool.freed.append, (address, capacity))


class BorrowedOnDevice:
    """Another library's memory, which `owner` keeps alive. Its address is aligned as ours are."""

    __slots__ = ("__weakref__", "address", "is_writable", "owner")

    def __init__(self, address: int, owner: object, is_writable: bool) -> None:
        self.address, self.owner, self.is_writable = address, owner, is_writable


class Pool:
    """Safe against finalizers without a lock: they only append to lists, which is atomic."""

    def __init__(self, gpu: Gpu, driver: Driver, stream: Handle) -> None:
        self.gpu = gpu
        self.peak_bytes = 0
        self.held_bytes = 0  # in use or spare
        self.freed: list[tuple[int, int]] = []  # addresses and capacities
        self._taken_bytes = 0  # in use, or in `freed`
        # By capacity. The lowest address goes first, so that a step's buffers lie where they did
        # in the step before, whatever order they were freed in, and its graph needs no patches.
        self._spare: dict[int, list[int]] = defaultdict(list)
        self._last_use: dict[int, int] = {}  # by capacity, as a count of allocations
        self._allocations = 0
        self._driver, self._stream = driver, stream
        self._heap = driver.create_heap(gpu.index)
        self._heap_limit = 0
        _, self._total_bytes = driver.free_and_total_bytes()

    @property
    def bytes_in_use(self) -> int:
        self._collect()
        return self._taken_bytes

    @property
    def spare_bytes(self) -> int:
        return self.held_bytes - self.bytes_in_use

    def _collect(self) -> None:
        """Make the freed blocks spare."""
        while self.freed:
            try:
                address, capacity = self.freed.pop()
            except IndexError:  # another thread took the last
                return
            self._taken_bytes -= capacity
            heapq.heappush(self._spare[capacity], address)

    def allocate(self, capacity: int) -> DeviceBuffer:
        if startup.forked:
            startup.refuse_if_forked()
        if self.freed:
            self._collect()
        addresses = self._spare[capacity]
        address = heapq.heappop(addresses) if addresses else self._fresh(capacity)
        self._allocations = self._last_use[capacity] = self._allocations + 1
        self._taken_bytes += capacity
        if self._taken_bytes > self.peak_bytes:
            self.peak_bytes = self._taken_bytes
        return DeviceBuffer(self, address, capacity)

    def allocate_briefly(self, capacity: int) -> DeviceBuffer:
        """For an arena, which comes straight back, so that any larger spare block will do."""
        self._collect()
        if self._spare[capacity]:
            return self.allocate(capacity)
        peak = max(self.peak_bytes, self._taken_bytes + capacity)
        larger = [size for size, spare in list(self._spare.items()) if spare and size > capacity]
        buffer = self.allocate(min(larger, default=capacity))
        self.peak_bytes = peak
        return buffer

    def _shrink_to(self, nbytes: int) -> None:
        if self.held_bytes <= nbytes:
            return
        for capacity in sorted(self._last_use, key=self._last_use.__getitem__):
            addresses = self._spare[capacity]
            while addresses and self.held_bytes > nbytes:
                address = addresses.pop()
                self.held_bytes -= capacity
                self._give_up(address)

    def _give_up(self, address: int) -> None:
        if self._heap is None:
            self.gpu.synchronize()  # queued work may still use it
            self._driver.free(address)
        else:
            self._driver.free_to_heap(address, self._stream)

    def _obtain(self, capacity: int) -> int:
        bound = max(
            int(MOST_HELD * max(self.peak_bytes, self._taken_bytes + capacity)), LEAST_BOUND
        )
        self._shrink_to(bound - capacity)
        if self._heap is None:
            address = self._driver.allocate(capacity)
        else:
            address = self._driver.allocate_from(self._heap, capacity, self._stream)
            if bound > self._heap_limit:
                self._driver.limit_heap(self._heap, bound)
                self._heap_limit = bound
        self.held_bytes += capacity
        return address

    def _fresh(self, capacity: int) -> int:
        with self.gpu.current():
            if capacity <= self._total_bytes:
                with contextlib.suppress(OutOfMemoryError):
                    return self._obtain(capacity)
                with contextlib.suppress(OutOfMemoryError):
                    self.trim()
                    return self._obtain(capacity)
                with contextlib.suppress(OutOfMemoryError):
                    self.make_room()
                    return self._obtain(capacity)
                self.trim()  # the heap may keep what it found while it tried
            free, total = self._driver.free_and_total_bytes()
        raise OutOfMemoryError(
            f"out of memory on cuda:{self.gpu.index} ({self.gpu.name}): cannot allocate "
            f"{capacity:,} bytes; tensors hold {self.bytes_in_use:,}, and {free:,} of {total:,} "
            "are free: use smaller batches, or drop tensors that are no longer needed"
        )

    def make_room(self) -> None:
        """Free all that can be freed, including buffers that only garbage cycles hold."""
        gc.collect()
        self.trim()

    def trim(self) -> None:
        with self.gpu.current():
            self.gpu.neighbours.take_back()
            self._collect()
            self._shrink_to(0)
            self.gpu.synchronize()
            self.gpu.staging.trim()
            if self._heap is not None:
                self._driver.trim_heap(self._heap)
