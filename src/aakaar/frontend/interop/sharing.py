"""Tensors over NumPy's memory, and arrays over a tensor's. `exposure` keeps laziness right."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from aakaar.engine.pending import CPU, Pending, computed
from aakaar.frontend.core import exposure, handle, jit_hooks, layout, limits, nesting, views
from aakaar.frontend.core.exposure import Exposure
from aakaar.frontend.core.handle import View, alias, link_to, wrap
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.interop import intake, transfers
from aakaar.frontend.interop.strided import Part, part_of
from aakaar.ir.arrays import STORED_AS, Array, storage_type
from aakaar.ir.dtypes import DType, bfloat16
from aakaar.runtime import turns
from aakaar.runtime.borrowed import Borrowed, array_at

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


def _owner(buffer: object, dtype: DType, shape: Dims, device: int) -> Tensor:
    owner = wrap(computed(buffer, dtype, shape, device))
    owner._node.exposure = Exposure()
    if hooks := jit_hooks.current.hooks:
        hooks.uploaded(owner)
    return owner


def over(buffer: object, dtype: DType, part: Part, device: int) -> Tensor:
    """A tensor over borrowed memory, which ends where `part` does."""
    if part.is_all_of(part.shape):
        return _owner(buffer, dtype, part.shape, device)
    return part_of(_owner(buffer, dtype, (part.bounds[1],), device), part)


@layout.remembered
def _dense_steps(shape: Dims, itemsize: int) -> Dims | None:
    """In bytes. An empty array has no memory to share."""
    return None if 0 in shape else tuple([n * itemsize for n in layout.dense_strides(shape)])


def borrow(array: Array, dtype: DType) -> Tensor | None:
    """A tensor over an array in storage form, or None if PyTorch has none with its strides."""
    size = array.itemsize
    if not array.size or any(step < 0 or step % size for step in array.strides):
        return None
    part = Part(array, array.shape, tuple([step // size for step in array.strides]), 0)
    nbytes = array.nbytes if array.flags.c_contiguous else part.bounds[1] * size
    return over(Borrowed(array, nbytes), dtype, part, CPU)


def from_array(name: str, array: Array) -> Tensor | None:
    """A tensor over an array's memory, or None if the array has to be converted."""
    dtype, shape = STORED_AS.get(array.dtype) if type(array) is np.ndarray else None, array.shape
    is_vector = dtype and array.strides == (dtype.itemsize,) and shape[0]
    if dtype and (is_vector or array.strides == _dense_steps(shape, dtype.itemsize)):
        return _owner(Borrowed(array, array.nbytes), dtype, shape, CPU)
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        return None
    dtype = intake.array_type(name, array, None)
    if array.dtype != storage_type(dtype):
        return None
    limits.check_shape(name, array.shape)
    return borrow(np.asarray(array), dtype)


def can_be_lent(tensor: Tensor) -> bool:
    """Few libraries take a negative stride."""
    return tensor._view is None or min(tensor._view.strides, default=0) >= 0


def is_like_numpy(tensor: Tensor) -> bool:
    return tensor._device == CPU and tensor.dtype is not bfloat16


def lend(tensor: Tensor, stream: int | None = None) -> Array:
    """An array, in storage form, over the tensor's memory, which is exposed while that lives.

    On a GPU, the values are ready for what is later queued on `stream`. Without one they are
    finished, as a consumer such as MPI may use no stream at all.
    """
    jit_hooks.reads_value()
    nesting.refuse_example(tensor)
    view, shape, element = tensor._view, tensor._shape, storage_type(tensor.dtype)
    if 0 in shape:
        return np.empty(shape, element)
    with turns.lock:
        node = exposure.expose(tensor if view is None else handle.owner_of(tensor))
        holder = node.buffer
        if node.device:
            gpu = exposure.gpu_of(node.device)
            holder = gpu.neighbours.lend(node.buffer)
            if stream is None:
                gpu.wait()
            else:
                gpu.neighbours.precede(stream)
    offset, strides = (0, None) if view is None else (int(view.offset), view.strides)
    address = node.buffer.address + offset * element.itemsize
    return array_at(address, element, shape, strides, holder, exposure.is_writable(node))


def watch(tensor: Tensor) -> Callable[[], bool]:
    """A function that says whether the tensor has been written to since, by an op or outside."""
    view = handle.rooted(tensor)
    owner = view.source
    node, version = owner._node, exposure.version(owner)
    before = _bytes(view, node) if node.exposure is not None else None

    def has_changed() -> bool:
        if exposure.version(owner) is not version:
            return True
        if before is None and owner._node is node:  # it has never been exposed
            return False
        old = _bytes(view, node) if before is None else before
        return not np.array_equal(old, _bytes(view, owner._node))

    return has_changed


def _bytes(view: View, node: Pending) -> Array:
    """A copy of what a view covers of a computed node."""
    with jit_hooks.using(None):
        part = views.unexpanded(alias(view._replace(link=link_to(wrap(node)))))
        return transfers.to_host(part).reshape(-1).view(np.uint8)
