"""Device memory for tensors. Freed blocks are kept, since the driver is slow and waits to free.

All of a GPU's work is on one stream, so a block can be handed out again at once: whatever its
next owner queues runs after whatever its last owner did.
"""

from __future__ import annotations

import contextlib
import gc
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from aakaar.runtime.cuda import startup
from aakaar.runtime.cuda.driver import Driver
from aakaar.runtime.cuda.errors import OutOfMemoryError

if TYPE_CHECKING:
    from aakaar.runtime.cuda.gpu import Gpu

_LARGEST_BYTES = 1 << 62  # far larger sizes do not fit the driver's argument


class DeviceBuffer:
    """Memory that returns to its GPU's pool when the last reference goes."""

    __slots__ = ("__del__", "address", "capacity", "gpu")

    def __init__(self, pool: Pool, address: int, capacity: int) -> None:
        self.address = address
        self.capacity = capacity
        self.gpu = pool.gpu
        self.__del__: Callable[[], None] = partial(pool.freed.append, (address, capacity))


class BorrowedOnDevice:
    """Another library's memory, which `owner` keeps alive. Its address is aligned as ours are."""

    __slots__ = ("address", "is_writable", "owner")

    def __init__(self, address: int, owner: object, is_writable: bool) -> None:
        self.address, self.owner, self.is_writable = address, owner, is_writable


class Pool:
    """Safe against finalizers without a lock: they only append to lists, which is atomic."""

    def __init__(self, gpu: Gpu, driver: Driver) -> None:
        self.gpu = gpu
        self.peak_bytes = 0
        self.freed: list[tuple[int, int]] = []  # addresses and capacities
        self._taken_bytes = 0  # in use, or in `freed`
        self._spare: dict[int, list[int]] = defaultdict(list)  # addresses, by capacity
        self._driver = driver

    @property
    def bytes_in_use(self) -> int:
        self._collect()
        return self._taken_bytes

    @property
    def spare_bytes(self) -> int:
        self._collect()
        return sum(capacity * len(addresses) for capacity, addresses in self._spare.items())

    def _collect(self) -> None:
        """Make the freed blocks spare."""
        while self.freed:
            try:
                address, capacity = self.freed.pop()
            except IndexError:  # another thread took the last
                return
            self._taken_bytes -= capacity
            self._spare[capacity].append(address)

    def allocate(self, capacity: int) -> DeviceBuffer:
        startup.refuse_if_forked()
        self._collect()
        addresses = self._spare[capacity]
        address = addresses.pop() if addresses else self._fresh(capacity)
        self._taken_bytes += capacity
        if self._taken_bytes > self.peak_bytes:
            self.peak_bytes = self._taken_bytes
        return DeviceBuffer(self, address, capacity)

    def _fresh(self, capacity: int) -> int:
        with self.gpu.current():
            if capacity <= _LARGEST_BYTES:
                with contextlib.suppress(OutOfMemoryError):
                    return self._driver.allocate(capacity)
                with contextlib.suppress(OutOfMemoryError):
                    self.trim()
                    return self._driver.allocate(capacity)
                with contextlib.suppress(OutOfMemoryError):
                    self.make_room()
                    return self._driver.allocate(capacity)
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
            self.gpu.take_back()
            self.gpu.synchronize()  # queued work may still use a spare block
            self._collect()
            for addresses in list(self._spare.values()):
                while addresses:
                    self._driver.free(addresses.pop())
