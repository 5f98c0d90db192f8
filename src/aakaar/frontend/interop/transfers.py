"""Move values between NumPy and a device, and between devices.

A transfer happens at once. That costs nothing that could have been fused, and it keeps every
pending graph, and so every plan, on one device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from aakaar.compiler.backends import backend_for
from aakaar.engine import budget, pending
from aakaar.frontend.core import exposure, formats, handle, jit_hooks, layout, nesting, views
from aakaar.frontend.core.capture import current, through
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.history import TransferBackward, mode
from aakaar.ir.arrays import Array, storage_type
from aakaar.ir.dtypes import DType
from aakaar.runtime import turns
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.immediate import Immediate

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

T = TypeVar("T")

# A view more spread out than this is gathered before it is fetched.
SPARSE, SMALL_BYTES = 4, 1 << 16


def from_host(stored: Array, dtype: DType, device: int) -> Tensor:
    """A tensor with a copy of an array that is in storage form."""
    if not device:
        buffer = backend_for(device).store(stored) if stored.shape else Immediate(stored[()])
        return adopted(buffer, dtype, stored.shape, device)
    with turns.lock:
        try:
            buffer = backend_for(device).store(stored)
        except MemoryError:
            turns.confirm(device)  # until then, the last plan keeps all its inputs
            buffer = backend_for(device).store(stored)
    return adopted(buffer, dtype, stored.shape, device)


def from_host_in_order(stored: Array, dtype: DType, device: int) -> Tensor:
    """As `from_host`, with the axes in the order that they have in the array's memory."""
    is_plain = stored.flags.c_contiguous
    if is_plain or not (order := layout.result_order(stored.shape, (stored.strides,))):
        return from_host(stored, dtype, device)
    return from_host(stored.transpose(order), dtype, device).permute(layout.inverse(order))


def adopted(buffer: object, dtype: DType, shape: tuple[int, ...], device: int) -> Tensor:
    """A tensor for a buffer that has been filled from outside."""
    tensor = wrap(pending.computed(buffer, dtype, shape, device))
    if hooks := jit_hooks.current.hooks:
        hooks.uploaded(tensor)
    if shape:
        budget.watch_memory()
    return tensor


def to_host(tensor: Tensor) -> Array:
    """A copy of the values, in storage form."""
    return _read(tensor, _in_row_major_order if tensor._device else np.ndarray.copy)


def _in_row_major_order(array: Array) -> Array:
    return array.reshape(-1).reshape(array.shape) if array.flags.c_contiguous else array.copy()


def _make_readable(node: pending.Pending) -> None:
    """Hold the lock."""
    while True:
        budget.realize([node], holds_lock=True)
        turns.wait_until_usable([node], node.device)
        if node.buffer is not None:
            break
    if node.device and node.exposure is not None:
        exposure.gpu_of(node.device).neighbours.follow()


def _read(tensor: Tensor, use: Callable[[Array], T]) -> T:
    """Call `use` on the values. If they are on a CPU they are not a copy, and it must keep none."""
    jit_hooks.reads_value()
    nesting.refuse_example(tensor)
    view = handle.rooted(tensor)
    node = view.source._node  # this reference keeps the buffer from being overwritten
    dtype = storage_type(node.dtype)
    if 0 in view.shape:
        return use(np.empty(view.shape, dtype))
    start = end = view.offset * dtype.itemsize
    strides = [stride * dtype.itemsize for stride in view.strides]
    for extent, stride in zip(view.shape, strides, strict=True):
        start, end = start + min(stride, 0) * (extent - 1), end + max(stride, 0) * (extent - 1)
    if node.device and end - start > SPARSE * tensor.numel() * dtype.itemsize + SMALL_BYTES:
        return _read(through(views.detach(tensor), ()), use)
    with turns.lock:
        _make_readable(node)
        data = backend_for(node.device).fetch(node.buffer, start, end + dtype.itemsize)
    return use(np.ndarray(view.shape, dtype, data, view.offset * dtype.itemsize - start, strides))


def _downloaded(tensor: Tensor) -> Tensor:
    """A GPU's contiguous tensor, copied straight into a buffer of the CPU's."""
    view = handle.rooted(tensor)
    node, nbytes = view.source._node, tensor.nbytes
    with turns.lock:
        _make_readable(node)
        buffer = Buffer(capacity_for(nbytes))
        address = node.buffer.address + int(view.offset) * node.dtype.itemsize
        exposure.gpu_of(node.device).download(buffer.block[0][:nbytes], address)
    return adopted(buffer, node.dtype, view.shape, pending.CPU)


def moved(tensor: Tensor, device: int) -> Tensor:
    """A copy on another device, in the same layout, through which gradients flow back."""
    if strides := formats.kept_strides(tensor):
        dense = _moved(tensor.permute(layout.order_of(strides)), device)
        return formats.with_strides(dense, strides)
    return _moved(tensor, device)


def copied(tensor: Tensor, device: int) -> Tensor:
    """The values alone, on another device."""
    with jit_hooks.using(None):
        if tensor._device and not device and tensor.numel() and tensor.is_contiguous():
            return _downloaded(tensor)
        return _read(tensor, lambda values: from_host(values, tensor.dtype, device))


def _moved(tensor: Tensor, device: int) -> Tensor:
    nesting.refuse_example(tensor)
    hooks = jit_hooks.current.hooks
    result = hooks.transfer(tensor, device) if hooks else copied(tensor, device)
    if mode.enabled and (history := current(tensor)[1]) is not None:
        result._history = TransferBackward(result, history, tensor._device)
    return result
