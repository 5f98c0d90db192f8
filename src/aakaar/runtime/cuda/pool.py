"""Device memory for tensors. Freed blocks are kept, since the driver is slow and waits to free.

All of a GPU's work is on one stream, so a block can be handed out again at once: whatever its
next owner queues runs after whatever its last owner did.
"""

from __future__ import annotations

import contextlib
import gc
from typing import TYPE_CHECKING

from aakaar.runtime.cuda import startup
from aakaar.runtime.cuda.driver import Driver
from aakaar.runtime.cuda.errors import OutOfMemoryError

if TYPE_CHECKING:
    from aakaar.runtime.cuda.gpu import Gpu

_LARGEST_BYTES = 1 << 62  # far larger sizes do not fit the driver's argument


class DeviceBuffer:
    """Memory that returns to its GPU's pool when the last reference goes."""

    __slots__ = ("_pool", "address", "capacity", "gpu")

    def __init__(self, pool: Pool, address: int, capacity: int) -> None:
        self._pool = pool
        self.address = address
        self.capacity = capacity
        self.gpu = pool.gpu

    def __del__(self) -> None:
        pool, capacity = self._pool, self.capacity
        pool.bytes_in_use -= capacity
        pool.spare_bytes += capacity
        pool.spare[capacity].append(self.address)


class Pool:
    """Safe against finalizers without a lock: they only append to lists, which is atomic."""

    def __init__(self, gpu: Gpu, driver: Driver) -> None:
        self.gpu = gpu
        self.bytes_in_use = 0
        self.peak_bytes = 0
        self.spare_bytes = 0
        self.spare: dict[int, list[int]] = {}  # addresses, for every capacity ever handed out
        self._driver = driver

    def allocate(self, capacity: int) -> DeviceBuffer:
        startup.refuse_if_forked()
        if addresses := self.spare.setdefault(capacity, []):
            address = addresses.pop()
            self.spare_bytes -= capacity
        else:
            address = self._fresh(capacity)
        self.bytes_in_use += capacity
        if self.bytes_in_use > self.peak_bytes:
            self.peak_bytes = self.bytes_in_use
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
            for capacity, addresses in self.spare.items():
                while addresses:
                    self.spare_bytes -= capacity
                    self._driver.free(addresses.pop())
