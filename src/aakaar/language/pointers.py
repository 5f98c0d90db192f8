"""A kernel's arrays, and the accesses that it makes to them."""

from __future__ import annotations

from typing import NamedTuple

from aakaar.ir import ops
from aakaar.ir.dtypes import DType
from aakaar.ir.routine import Access, Array, FetchAdd, Place, Read, Write
from aakaar.language.writer import Misuse, Type, Typed, Writer, literal

MOST_SHARED_BYTES = 48 << 10  # what every GPU gives a block
_SHARED_ALIGNMENT = 32


class Layout(NamedTuple):
    """Where a view lies in an array that another argument reaches too."""

    room: Typed  # the array's length
    offset: Typed
    axes: tuple[tuple[Typed, Typed], ...]  # extent and stride


class Pointer(NamedTuple):
    name: str
    array: int
    length: Typed
    layout: Layout | None = None


class Arrays:
    def __init__(self, writer: Writer, passed: list[Array]) -> None:
        self.w, self.arrays = writer, passed
        self.read: set[int] = set()
        self.written: set[int] = set()
        self._shared_bytes = 0

    def dtype(self, pointer: Pointer) -> DType:
        return self.arrays[pointer.array].dtype

    def share(self, size: int, dtype: DType) -> Pointer:
        self._shared_bytes += -(-size * dtype.itemsize // _SHARED_ALIGNMENT) * _SHARED_ALIGNMENT
        if self._shared_bytes > MOST_SHARED_BYTES:
            raise Misuse(
                f"this makes {self._shared_bytes:,} bytes of shared memory, "
                f"and a block has {MOST_SHARED_BYTES:,}"
            )
        self.arrays.append(Array(f"shared{len(self.arrays)}", dtype, Access.SHARED, size))
        return Pointer("", len(self.arrays) - 1, literal(size))

    def _place(self, pointer: Pointer, index: Typed) -> Place:
        w = self.w
        if index.type > Type.INT:
            raise Misuse("an index must be an integer, not a float; use // or int()")
        index = w.convert(index, Type.INT)
        name, length = pointer.name, f"{{lengths[{pointer.name}]}}"
        if self.arrays[pointer.array].access is Access.SHARED:
            name, length = "shared memory", str(pointer.length.constant)
        message = f"index {{culprit}} is out of range for {name}, of {length} elements"
        if pointer.layout is None:
            site = w.site(IndexError, message)
            return Place(pointer.array, index.value, pointer.length.value, site)
        inside = w.logic(ops.AND, w.apply(ops.LE, 0, index), w.apply(ops.LT, index, pointer.length))
        w.require(inside, index, IndexError, message)
        room, position, axes = pointer.layout
        for extent, stride in axes[:0:-1]:
            along = w.apply(ops.FMOD, index, extent)
            position = w.apply(ops.ADD, position, w.apply(ops.MUL, along, stride))
            index = w.apply(ops.DIV, index, extent)
        position = w.apply(ops.ADD, position, w.apply(ops.MUL, index, axes[0][1]))
        return Place(pointer.array, position.value, room.value, w.site(IndexError, message))

    def load(self, pointer: Pointer, index: Typed) -> Typed:
        result = self.w.fresh(Type.of(self.dtype(pointer)))
        self.read.add(pointer.array)
        self.w.emit(Read(result.value, self._place(pointer, index)))
        return result

    def store(self, value: Typed, pointer: Pointer, index: Typed) -> None:
        self.written.add(pointer.array)
        self.w.emit(Write(self._place(pointer, index), value.value))

    def atomic_add(self, value: Typed, pointer: Pointer, index: Typed) -> Typed:
        dtype = self.dtype(pointer)
        if dtype.itemsize < 4:
            raise Misuse(f"atomic_add needs int32, int64, float32 or float64, not {dtype.name}")
        result = self.w.fresh(Type.of(dtype))
        self.read.add(pointer.array)
        self.written.add(pointer.array)
        self.w.emit(FetchAdd(result.value, self._place(pointer, index), value.value))
        return result
