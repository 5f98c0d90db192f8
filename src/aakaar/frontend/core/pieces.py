"""Which tensors show that Python is going through their data piece by piece.

A *piece* is a computed tensor on the CPU that has no dimensions, or is a small part of something
larger, or is a small result of an op on a piece. Capturing an op on one costs as much as doing it,
and then reading the result would cost a plan, for a graph that may never come again.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine.pending import FAILED, Pending, observers
from aakaar.frontend.core import elements, exact, jit_hooks, layout, nesting
from aakaar.frontend.core.elements import TYPES, Values
from aakaar.frontend.core.handle import View, owner_of, requires_grad, wrap
from aakaar.frontend.core.history import mode
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.picking import Picked
from aakaar.ir import ops
from aakaar.ir.arrays import quiet
from aakaar.rules.creation import FULL
from aakaar.runtime.immediate import Immediate

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

MOST_ELEMENTS = 1 << 12
SMALL_SHARE = 32  # a part is small if this many would fit in the whole
DEEPEST = 3  # of the pending work that `values_of` does

_jit, _nesting = jit_hooks.current, nesting.current


def must_capture() -> object:
    """Whether something needs to see each op as a node: `jit`, `vmap`, `scan` or an inspection."""
    return _jit.hooks or _nesting.vmaps or observers


def is_tracked(tensor: Tensor) -> bool:
    return requires_grad(tensor) and mode.enabled


def _holds_piece(node: Pending) -> bool:
    """Whether a computed node is an op's small result, or NumPy's small part of a larger array."""
    if node.device or (values := node.buffer.values) is None:
        return False
    if type(node.buffer) is Immediate:
        return True
    return bool(values.size <= min(MOST_ELEMENTS, values.base.size // SMALL_SHARE))


def is_small_part(view: View, owner: Tensor) -> bool:
    if type(view) is Picked or not view.shape:
        return True
    return SMALL_SHARE * math.prod(view.shape) <= math.prod(owner._node.shape)


def is_piece(tensor: Tensor) -> bool:
    if (view := tensor._view) is None:
        node = tensor._node
        return node.buffer is not None and (not node.shape or _holds_piece(node))
    owner = owner_of(tensor)
    if (node := owner._node).buffer is None:
        return type(view) is Picked and node.op is FULL
    return node.shape != () and (is_small_part(view, owner) or _holds_piece(node))


def leads(operand: Tensor, shape: Dims) -> bool:
    """Whether it makes a result of this shape a piece. One that only scales a tensor does not."""
    return is_piece(operand) and (operand._shape != () or math.prod(shape) == 1)


def values_of(operand: Tensor | Pending) -> Values | None:
    """If they are in memory, or a few exact ops away from it.

    Otherwise `mean`, in `mean = 0.9 * mean + piece`, could never become a piece.
    """
    if isinstance(operand, Pending):
        return quiet.copy().run(_evaluated, operand, operand.shape, 0)
    if (values := elements.read(operand)) is not None:
        return values
    node = owner_of(operand)._node
    if node.buffer is not None or (operand._view is not None and node.op is not FULL):
        return None
    return quiet.copy().run(_evaluated, node, operand._shape, DEEPEST)


def _evaluated(node: Pending, shape: Dims, depth: int) -> Values | None:
    op, attribute, operands = node.op, node.attribute, node.operands
    if node.buffer is not None:  # asked last, since another thread may be computing it
        return elements.read(wrap(node))
    if node.device or node.dtype not in TYPES or node.state & FAILED:
        return None
    if op is ops.SCALAR:
        return TYPES[node.dtype].type(node.number)
    if not depth or math.prod(shape) > MOST_ELEMENTS or not (op is FULL or op in exact.ELEMENTWISE):
        return None
    values = [_evaluated(x, x.shape, depth - 1) for x in operands]
    if any(x is None for x in values):
        return None
    if op is FULL:
        return np.full(shape, *values)[()]
    return exact.apply(op, node.dtype, attribute, values)


@layout.remembered
def is_row(shape: Dims, strides: Dims) -> bool:
    return math.prod(shape) <= MOST_ELEMENTS and strides == layout.dense_strides(shape)


def plain_values(tensor: Tensor) -> Values | None:
    """Those of the commonest pieces, which have no history and are row-major. This is quick."""
    if (view := tensor._view) is None:
        node = tensor._node
        if node.buffer is None or tensor._history is not None:
            return None
        return elements.read(tensor) if not node.shape or _holds_piece(node) else None
    source, successor = view.link
    if type(view) is not Picked or successor or source._history is not None:
        return None
    return elements.read(tensor) if not view.shape or is_row(view.shape, view.strides) else None


def fits(number: Any, kind: np.dtype[Any]) -> bool:
    """Whether NumPy takes a Python number as that type just as we do, and with no warning."""
    if type(number) is float:
        return kind.kind == "f" and -1e38 < number < 1e38
    limit = 1 << 24 if kind.itemsize > 2 else 0
    return type(number) is int and (0 <= number < 128 or -limit < number < limit)
