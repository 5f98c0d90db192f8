"""Tensors that were made apart, and yet lie in the same memory, as two imports of one array do.

Ops read and write such memory at once, and so need not know. A custom kernel and `vmap` put their
stores off until they end, and must.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from aakaar.frontend.core import exposure, handle, jit_hooks
from aakaar.frontend.core.handle import owner_of
from aakaar.frontend.interop import sharing
from aakaar.frontend.interop.strided import Part, part_of
from aakaar.ir.arrays import Array, storage_type
from aakaar.runtime.borrowed import Borrowed, array_at

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

MOST_WORK = 100_000  # candidates that NumPy tries; an exact answer can take exponential time


def _elements(tensor: Tensor) -> Array:
    """Only to say where they lie, since that may be on a GPU."""
    view, element = handle.rooted(tensor), storage_type(tensor.dtype)
    address = view.source._node.buffer.address + int(view.offset) * element.itemsize
    return array_at(address, element, view.shape, view.strides, None)


def reaches(written: Tensor, other: Tensor) -> bool:
    """Whether a store to one tensor may show in another, which has another owner."""
    own, others = owner_of(written)._node, owner_of(other)._node
    if own is others or own.exposure is None or others.exposure is None:
        return False
    if own.device != others.device or not exposure.is_writable(own):
        return False
    try:
        return np.shares_memory(_elements(written), _elements(other), MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def as_aliases(name: str, tensors: list[Tensor], written: Collection[int]) -> list[Tensor]:
    """The same tensors, with one owner for any that a store to one of `written` reaches."""
    for target in (tensors[number] for number in written):
        for other in tensors if owner_of(target)._node.exposure is not None else ():
            if reaches(target, other):
                jit_hooks.cannot_be_replayed("it gives a kernel the same memory in two ways")
                owners = owner_of(target), owner_of(other)
                whole = _spanning(name, *owners)
                moved = [
                    _within(whole, x) if any(owner_of(x) is y for y in owners) else x
                    for x in tensors
                ]
                return as_aliases(name, moved, written)
    return tensors


def _spanning(name: str, a: Tensor, b: Tensor) -> Tensor:
    """A flat tensor over the memory of two owners that overlap."""
    from aakaar.runtime.cuda.pool import BorrowedOnDevice

    nodes, size = (a._node, b._node), a.dtype.itemsize
    if a.dtype is not b.dtype or (nodes[0].buffer.address - nodes[1].buffer.address) % size:
        raise RuntimeError(
            f"{name}: it stores to memory that another argument sees as other elements "
            f"({a.dtype.name} and {b.dtype.name}); clone() one of them"
        )
    start = min(node.buffer.address for node in nodes)
    nbytes = max(node.buffer.address + node.nbytes for node in nodes) - start
    shape, buffers = (nbytes // size,), [node.buffer for node in nodes]
    array = array_at(start, storage_type(a.dtype), shape, (1,), buffers)
    buffer = BorrowedOnDevice(start, buffers, True) if a._device else Borrowed(array, nbytes)
    return sharing.over(buffer, a.dtype, Part(array, shape, (1,), 0), a._device)


def _within(whole: Tensor, tensor: Tensor) -> Tensor:
    view = handle.rooted(tensor)
    distance = view.source._node.buffer.address - whole._node.buffer.address
    offset = distance // tensor.dtype.itemsize + int(view.offset)
    return part_of(whole, Part(_elements(tensor), view.shape, view.strides, offset))
