"""Read and write a few elements of a computed tensor where they lie, with no graph and no plan.

Each function may decline, and its caller then takes the general way. `read` does while `jit`
records, which has to know of it. The others are called only after asking `pieces.must_capture`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine import budget, pending
from aakaar.engine.pending import FAILED, Pending
from aakaar.frontend.core import exposure, handle, jit_hooks, layout
from aakaar.frontend.core.handle import View, owner_of
from aakaar.frontend.core.layout import Dims
from aakaar.ir import dtypes, ops
from aakaar.ir.arrays import Array, storage_type
from aakaar.rules.creation import FULL
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.references import holds_alone
from aakaar.runtime.turns import flights, lock, unconfirmed, wait_for

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

Values = Any  # a NumPy scalar if there are no dimensions, and otherwise an array

MOST_COPIED = 1 << 16  # elements. A kernel would share more among threads
MOST_FILLED = 1 << 22
# NumPy lacks one of the half types, and is slow at the other.
TYPES = {dtype: storage_type(dtype) for dtype in dtypes.ALL if not dtype.is_half}
_jit = jit_hooks.current


@layout.remembered
def _steps_in_bytes(shape: Dims, strides: Dims | None, itemsize: int) -> Dims | None:
    """None if there are no elements, or too many."""
    if not 0 < math.prod(shape) <= MOST_COPIED:
        return None
    return tuple([stride * itemsize for stride in strides or layout.dense_strides(shape)])


def _part(memory: Array, shape: Dims, view: View | None) -> Array | None:
    strides, offset = (None, 0) if view is None else (view.strides, view.offset)
    if len(shape) == 1 and (view is None or strides == (1,)) and 0 < shape[0] <= MOST_COPIED:
        return memory[offset : offset + shape[0]]
    steps = _steps_in_bytes(shape, strides, size := memory.itemsize)
    return None if steps is None else np.ndarray(shape, memory.dtype, memory, offset * size, steps)


def read(tensor: Tensor) -> Values | None:
    """The values, which are to be used at once and left unchanged."""
    if (view := tensor._view) is None:
        node = tensor._node
    else:
        source, successor = view.link
        node = (source if source._view is None and not successor else owner_of(tensor))._node
    if flights:
        with lock:
            wait_for([node])
    if (buffer := node.buffer) is None or node.device or node.dtype.is_half or _jit.hooks:
        return None
    if node.exposure and exposure.step.taken:
        return None
    if view is None:
        if (values := buffer.values) is not None and values.shape == node.shape:
            return values
        if not node.shape:
            return buffer.elements(TYPES[node.dtype])[0]
    elif not view.shape:
        return buffer.elements(TYPES[node.dtype])[view.offset]
    part = _part(buffer.elements(TYPES[node.dtype]), (view or node).shape, view)
    is_pooled = buffer.values is None  # so that once `node` has gone, another tensor may get it
    return part.copy("K") if part is not None and is_pooled else part


def read_pending(tensor: Tensor) -> Values | None:
    """As `read`, after computing the tensor if that is all that is lacking."""
    node = owner_of(tensor)._node
    if node.buffer is not None or node.device or node.level or _jit.hooks:
        return None
    budget.realize([node])
    return read(tensor)


def rows(tensor: Tensor, positions: list[int]) -> Array | None:
    """`tensor[positions]`, if they are all in range."""
    view, node = handle.rooted(tensor), owner_of(tensor)._node
    if flights:
        with lock:
            wait_for([node])
    kind = TYPES.get(node.dtype)
    if node.buffer is None or node.device or kind is None or exposure.step.taken:
        return None
    if not -view.shape[0] <= min(positions) <= max(positions) < view.shape[0]:
        return None
    return np.ascontiguousarray(exposure.array_of(node, view)[positions])


def write(owner: Tensor, view: View | None, values: Values) -> bool:
    """Store values of the owner's type in it, or in a view that does not overlap itself."""
    if owner._node.device:
        return view is not None and _upload(owner, view, values)
    with lock:
        if flights:
            wait_for([owner, owner._node])
        if not (holds_alone(owner) and owner._node.exposure is None) and not _made_writable(owner):
            return False
        node = owner._node
        shape, buffer = node.shape if view is None else view.shape, node.buffer
        buffer.prepared = node.version = None
        if view is None and type(buffer.values) is type(values) is not np.ndarray:
            buffer.values = values  # a running total, which no kernel has needed yet
            return True
        memory = buffer.elements(TYPES[node.dtype])
        if not shape:
            memory[0 if view is None else view.offset] = values
        elif (part := _part(memory, shape, view)) is not None:
            # NumPy's assignment misses an overlap of vectors that cross.
            is_apart = node.exposure is None and buffer.values is None
            part[...] = values if is_apart else values.copy()
        else:
            return False
    return True


def _upload(owner: Tensor, view: View, values: Values) -> bool:
    """Queue one copy to a GPU, which takes its turn among the kernels."""
    is_small = 0 < math.prod(view.shape) <= MOST_COPIED
    if not is_small or not layout.is_dense(view.shape, view.strides):
        return False
    with lock:
        wait_for([owner, owner._node])
        may_fail = owner._node.device in unconfirmed  # a write neither waits for that nor raises it
        if may_fail or not holds_alone(owner) or owner._node.exposure is not None:
            return False
        node, data = owner._node, np.full(view.shape, values, TYPES[owner._node.dtype])
        address = node.buffer.address + view.offset * node.dtype.itemsize
        exposure.gpu_of(node.device).upload(address, data.reshape(-1).view(np.uint8))
        exposure.note_write(node)
    return True


def _made_writable(owner: Tensor) -> bool:
    """Whatever was built from the old value must go on seeing it, so the owner moves to a copy."""
    node = owner._node
    if node.exposure is not None:  # no graph holds it
        return exposure.is_writable(node) and not exposure.step.taken
    if node.buffer is not None and math.prod(node.shape) <= MOST_COPIED:
        buffer = exposure.copy_of(node)
    elif _is_filled(node) and math.prod(node.shape) <= MOST_FILLED:
        buffer = Buffer(capacity_for(node.nbytes))
        with np.errstate(all="ignore"):
            buffer.elements(TYPES[node.dtype])[:] = node.operands[0].number
    else:
        return False
    owner._node = pending.computed(buffer, node.dtype, node.shape)
    return True


def _is_filled(node: Pending) -> bool:
    return node.op is FULL and node.operands[0].op is ops.SCALAR and not node.state & FAILED
