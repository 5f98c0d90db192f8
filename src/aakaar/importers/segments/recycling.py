"""Give a call's large outputs the memory that earlier ones have finished with.

PyTorch's CPU allocator hands large blocks back to the system, so each training step would take a
page fault for every 4 KiB of its activations and gradients. We hold on to the storages instead,
and use one again when nothing else refers to it. They are PyTorch's own, so unlike memory from
our pool they can be resized.
"""

from __future__ import annotations

import bisect
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import UntypedStorage

from aakaar.ir.sizes import Dims
from aakaar.runtime.references import other_references

ROOMIEST = 2  # times the size that is asked for
MOST_HELD = 2048  # storages. Each may be looked at in every call, and a caller may keep them all
_CPU = torch.device("cpu")


class Limits(NamedTuple):
    least_bytes: int  # of an output. The allocator itself keeps smaller blocks
    most_bytes: float  # held in all


# What one step needs, the next will. But results may be collected by the thousand, and only once.
FOR_STEPS, FOR_RESULTS = Limits(1 << 15, math.inf), Limits(1 << 20, 1 << 28)


class Allocation(NamedTuple):
    shape: Dims
    strides: Dims  # which leave no gaps
    dtype: torch.dtype
    is_private: bool  # so its storage may be larger, which a user's `torch.save` would write out

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * int(self.dtype.itemsize)


class _Held:
    __slots__ = ("nbytes", "storage")

    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.storage = nbytes, UntypedStorage(nbytes, device="cpu")

    def is_idle(self) -> bool:
        """Tensors hold the C++ object, and a caller of `untyped_storage` the Python one."""
        is_unread = torch._C._storage_Use_Count(self.storage._cdata) == 1
        return is_unread and not other_references(self, "storage")

    def is_intact(self) -> bool:
        """Another process may still read a storage that was moved to shared memory."""
        storage = self.storage
        return storage.nbytes() == self.nbytes and storage.resizable() and not storage.is_shared()


class Recycler:
    """It never holds more than was once in use at the same time. Hold the lock."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self._peak_bytes = limits, 0
        self._held: dict[int, deque[_Held]] = defaultdict(deque)  # by size, in the order of lending

    def allocate(self, requests: Sequence[Allocation]) -> list[torch.Tensor]:
        least = self.limits.least_bytes
        found = {n: self._idle(size) for n, x in enumerate(requests) if (size := x.nbytes) >= least}
        if missing := [n for n, storage in found.items() if storage is None]:
            found.update(zip(missing, self._find_room([requests[n] for n in missing]), strict=True))
        return [
            torch.empty(0, dtype=dtype, device=_CPU).set_(found[n], 0, shape, strides)
            if n in found
            else torch.empty_strided(shape, strides, dtype=dtype, device=_CPU)
            for n, (shape, strides, dtype, _) in enumerate(requests)
        ]

    def _idle(self, nbytes: int) -> UntypedStorage | None:
        queue = self._held[nbytes]
        for _ in range(len(queue)):
            queue.rotate(-1)
            if queue[-1].is_idle() and queue[-1].is_intact():
                return queue[-1].storage
        return None

    def _find_room(self, requests: Sequence[Allocation]) -> list[UntypedStorage]:
        """A roomier storage for each, or else a new one, for which idle ones make way."""
        busy, idle = list[_Held](), list[_Held]()
        for held in (x for size in sorted(self._held) for x in self._held[size]):
            if held.is_intact():
                (idle if held.is_idle() else busy).append(held)
        taken = [_roomier(idle, x) or _Held(x.nbytes) for x in requests]
        busy += taken
        total = sum(x.nbytes for x in busy)
        self._peak_bytes = max(self._peak_bytes, total)
        if total > self.limits.most_bytes or len(busy) > MOST_HELD:
            busy = []
        self._held.clear()
        for held in reversed(idle):
            if total + held.nbytes <= min(self._peak_bytes, self.limits.most_bytes):
                total += held.nbytes
                self._held[held.nbytes].append(held)
        for held in busy:
            self._held[held.nbytes].append(held)
        return [x.storage for x in taken]


def _roomier(idle: list[_Held], request: Allocation) -> _Held | None:
    """Remove the smallest that suits, from a list in the order of size."""
    at = bisect.bisect(idle, request.nbytes, key=lambda held: held.nbytes)
    if not request.is_private or at == len(idle) or idle[at].nbytes > ROOMIEST * request.nbytes:
        return None
    return idle.pop(at)


_recyclers: weakref.WeakValueDictionary[Limits, Recycler] = weakref.WeakValueDictionary()


def shared_recycler(limits: Limits) -> Recycler:
    """Its memory is freed with the last compiled graph that uses it."""
    return _recyclers.setdefault(limits, Recycler(limits))
