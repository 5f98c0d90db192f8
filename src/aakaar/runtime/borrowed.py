"""Host memory that another library allocated, and whether anyone else can still reach it.

Every NumPy view refers, directly or through its bases, to the object that allocated the memory. So
that object's reference count tells whether any of them is left.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from aakaar.ir.arrays import Array
from aakaar.runtime.buffers import Block, Buffer, pool
from aakaar.runtime.immediate import Immediate
from aakaar.runtime.references import other_references

GPU_ALIGNMENT = 32  # bytes, of the widest load that a kernel makes from the start of a buffer
_BYTE = np.dtype(np.uint8)
_nothing: Callable[[], Any] = tuple  # a finalizer that runs no Python


class _Base:
    """The base of an array that `array_at` makes."""

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


def array_at(
    address: int,
    element: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    owner: object,
    is_writable: bool = True,
) -> Array:
    """An array that keeps `owner` alive. On a GPU's memory, it can only be put in a capsule."""
    if 0 in shape:  # the address may then be null, which NumPy takes for no address at all
        return np.empty(shape, element)
    interface = {
        "version": 3,
        "data": (address, not is_writable),
        "typestr": element.str,
        "shape": shape,
        "strides": tuple([stride * element.itemsize for stride in strides]),
    }
    return np.asarray(_Base(interface, owner))


def _allocator(array: Array) -> tuple[Any, bool]:
    """What to keep alive for an array's sake, and whether all ways to its memory go through that.

    They may not if it is a mapped file's, or comes from another library.
    """
    link: Any = array
    while True:
        if isinstance(link, np.ndarray):
            if link.base is None:
                return link, link.flags.owndata
            array, link = link, link.base
        elif type(link) is _Base:
            link = link.owner
        elif type(link) is Borrowed:
            return link.allocator, link.is_countable
        elif type(link) is memoryview:
            link = link.obj
        elif type(link).__name__ == "DummyArray":  # from NumPy's stride tricks
            link = link.base
        else:
            is_countable = type(link) in (Buffer, Immediate, bytes, bytearray)
            return link if is_countable else array, is_countable


class Borrowed(Buffer):
    """A stretch of an array's memory. It has no spare room, and may not be aligned."""

    __slots__ = ("_block", "_memory", "allocator", "is_countable", "is_writable", "pin")

    def __init__(self, array: Array, nbytes: int) -> None:
        """The stretch starts at the array's first element."""
        self.allocator, self.is_countable = allocator, _ = _allocator(array)
        # While it has a view, a bytearray cannot be resized.
        self.pin = memoryview(allocator) if type(allocator) is bytearray else None
        self.capacity, self.prepared, self.__del__ = nbytes, None, _nothing
        flags = array.flags
        self.is_writable = flags.writeable
        memory = array.ravel() if flags.c_contiguous else None
        if memory is None or memory.base is not allocator:
            address = array.__array_interface__["data"][0]
            memory = array_at(address, _BYTE, (nbytes,), (1,), allocator, flags.writeable)
        self._memory = self._elements = memory  # with one reference to the allocator
        self._block: Block | None = None

    @property
    def block(self) -> Block:  # type: ignore[override]
        """NumPy is slow to tell an address, and a few elements are read without one."""
        if self._block is None:
            address, size = self._memory.__array_interface__["data"][0], (self.capacity,)
            memory = array_at(address, _BYTE, size, (1,), self._memory, self.is_writable)
            self._block = memory, address
        return self._block

    @property
    def address(self) -> int:  # type: ignore[override]
        return self.block[1]

    def is_shared(self) -> bool:
        """Whether anything but this buffer may reach the memory."""
        own = 1 + (self.pin is not None)  # that of `_memory`
        return not self.is_countable or other_references(self, "allocator") > own

    def can_be_kept(self, itemsize: int) -> bool:
        """Whether, once it is not shared, it serves as well as a copy of it would."""
        whole = self.allocator
        if weakref.getweakrefcount(whole):  # a cache could hand it out again, overwritten
            return False
        nbytes = whole.nbytes if isinstance(whole, np.ndarray) else len(self.pin or ())
        is_snug = self.capacity <= nbytes <= 2 * self.capacity
        return is_snug and self.is_writable and not self.address % itemsize

    def count_as_in_use(self) -> None:
        if self.__del__ is _nothing:
            self.__del__ = partial(pool.freed.append, self.capacity)
            pool.count(self.capacity)
