"""Host memory that another library allocated, and whether anyone else can still reach it.

Every NumPy view refers, directly or through its bases, to the object that allocated the memory. So
that object's reference count tells whether any of them is left.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from aakaar.ir.arrays import Array
from aakaar.runtime.buffers import Buffer, pool
from aakaar.runtime.immediate import Immediate
from aakaar.runtime.references import other_references
from aakaar.runtime.turns import lock

GPU_ALIGNMENT = 32  # bytes, of the widest load that a kernel makes from the start of a buffer
_BYTE = np.dtype(np.uint8)
_nothing: Callable[[], Any] = tuple  # a finalizer that runs no Python


class _Base:
    """The base of an array that `array_at` makes."""

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


@cache
def _type_text(element: np.dtype[Any]) -> str:
    return element.str


def array_at(
    address: int,
    element: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    owner: object,
    is_writable: bool = True,
) -> Array:
    """An array that keeps `owner` alive. On a GPU's memory, it can only be put in a capsule.

    Without `strides` it is row-major.
    """
    if 0 in shape:  # the address may then be null, which NumPy takes for no address at all
        return np.empty(shape, element)
    interface = {
        "version": 3,
        "data": (address, not is_writable),
        "typestr": _type_text(element),
        "shape": shape,
        "strides": strides and tuple([stride * element.itemsize for stride in strides]),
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
    """A stretch of an array's memory. It has no spare room, and may not be aligned.

    Many are read once and dropped, so all but `values` is worked out when it is first asked for.
    """

    __slots__ = ("allocator", "is_countable", "is_writable", "pin", "values")
    allocator: Any
    is_countable: bool
    is_writable: bool
    pin: memoryview | None

    def __init__(self, array: Array, nbytes: int) -> None:
        """The stretch starts at the array's first element."""
        self.values: Array | None = array.view()  # of which no one else can change the shape
        self.capacity, self.__del__ = nbytes, _nothing
        self.prepared = self._elements = None

    def __getattr__(self, name: str) -> Any:
        with lock:
            if (array := self.values) is not None:
                self._take(array)
        return object.__getattribute__(self, name)

    def _take(self, array: Array) -> None:
        address, is_writable = array.__array_interface__["data"][0], array.flags.writeable
        allocator, is_countable = _allocator(array)
        # While it has a view, a bytearray cannot be resized.
        pin = memoryview(allocator) if type(allocator) is bytearray else None
        memory = array_at(address, _BYTE, (self.capacity,), (1,), allocator, is_writable)
        self.allocator, self.is_countable, self.pin = allocator, is_countable, pin
        self.block, self.address, self.is_writable = (memory, address), address, is_writable
        self.values = None

    def elements(self, dtype: np.dtype[Any]) -> Array:
        values = self.values
        is_at_hand = values is not None and values.dtype is dtype and values.flags.c_contiguous
        return values.ravel() if values is not None and is_at_hand else super().elements(dtype)

    def is_shared(self) -> bool:
        """Whether anything but this buffer may reach the memory."""
        own = 1 + (self.pin is not None)  # the block's base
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
