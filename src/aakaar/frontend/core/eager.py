"""Do an op at once, with NumPy, where Python is going through a tensor piece by piece.

A *piece* is a computed tensor on the CPU that has no dimensions, or is a small part of something
larger, or is a small result that was made here. Capturing an op on one costs as much as doing it,
and then reading the result would cost a plan, for a graph that may never come again.

No result may show which way it was made, so only the ops of `exact` are done here.
Each function gives None or False if the op is to be captured after all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine import budget, pending
from aakaar.engine.budget import RUN_OF_WRITES
from aakaar.engine.pending import FAILED, Pending, observers
from aakaar.frontend.core import elements, exact, handle, jit_hooks, layout
from aakaar.frontend.core.elements import TYPES, Values
from aakaar.frontend.core.handle import View, owner_of, requires_grad, wrap
from aakaar.frontend.core.history import mode
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.picking import Picked, pick
from aakaar.frontend.core.views import is_permuted
from aakaar.ir import ops
from aakaar.ir.arrays import STORED_AS, quiet
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op
from aakaar.rules.creation import FULL
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.immediate import Immediate

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

MOST_ELEMENTS = 1 << 12  # of a result
SMALL_SHARE = 32  # a part is small if this many would fit in the whole
DEEPEST = 3  # of the pending work in an operand that is done here too

_jit = jit_hooks.current


def _is_small(node: Pending) -> bool:
    """Whether it is a result made here, or NumPy's small part of a larger array."""
    if node.device or (values := node.buffer.values) is None:
        return False
    if type(node.buffer) is Immediate:
        return True
    return bool(SMALL_SHARE * values.size <= getattr(values.base, "size", 0))


def _is_small_part(view: View, owner: Tensor) -> bool:
    if type(view) is Picked or not view.shape:
        return True
    return SMALL_SHARE * math.prod(view.shape) <= math.prod(owner._node.shape)


def is_piece(tensor: Tensor) -> bool:
    if (view := tensor._view) is None:
        node = tensor._node
        return node.buffer is not None and (not node.shape or _is_small(node))
    owner = owner_of(tensor)
    node = owner._node
    if type(view) is Picked:
        return node.buffer is not None or node.op is FULL
    return node.buffer is not None and (_is_small(node) or _is_small_part(view, owner))


def _leads(operand: Tensor, shape: Dims) -> bool:
    """Whether an operand makes a result a piece. One that only scales a tensor does not."""
    return is_piece(operand) and (operand._shape != () or math.prod(shape) == 1)


def _is_tracked(tensor: Tensor) -> bool:
    return requires_grad(tensor) and mode.enabled


def _values_of(operand: Tensor | Pending) -> Values | None:
    if isinstance(operand, Pending):
        return quiet.copy().run(_evaluated, operand, operand.shape, 0)
    if (values := elements.read(operand)) is not None:
        return values
    node = owner_of(operand)._node
    if node.buffer is not None or (operand._view is not None and node.op is not FULL):
        return None
    return quiet.copy().run(_evaluated, node, operand._shape, DEEPEST)


def _evaluated(node: Pending, shape: Dims, depth: int) -> Values | None:
    """A little pending work, as in `0.9 * mean + piece`, or that could never become a piece."""
    op, attribute, operands = node.op, node.attribute, node.operands
    if node.buffer is not None:  # asked last, since another thread may be computing it
        return elements.read(wrap(node))
    if node.device or node.dtype not in TYPES or node.state & FAILED or _jit.hooks:
        return None
    if op is ops.SCALAR:
        return TYPES[node.dtype].type(node.number)
    if not depth or math.prod(shape) > MOST_ELEMENTS or not (op is FULL or op in exact.ELEMENTWISE):
        return None
    values = [_evaluated(x, x.shape, depth - 1) for x in operands]
    if any(x is None for x in values):
        return None
    return (
        np.full(shape, *values)[()]
        if op is FULL
        else exact.apply(op, node.dtype, attribute, values)
    )


def _result(values: Values | None, dtype: DType) -> Tensor | None:
    if values is None:
        return None
    if values.shape and not values.flags.c_contiguous:
        values = values.copy()
    return wrap(pending.computed(Immediate(values), dtype, values.shape))


def elementwise(
    op: Op,
    dtype: DType,
    shape: Dims,
    operands: Sequence[Tensor | Pending],
    attribute: Any,
    order: Dims = (),
) -> Tensor | None:
    """For operands of the right types. With `order`, the result's axes are permuted so."""
    if op not in exact.ELEMENTWISE:
        return None
    for x in operands:
        if not isinstance(x, Pending) and _leads(x, shape):
            break
    else:
        return None
    if not 0 < math.prod(shape) <= MOST_ELEMENTS or dtype not in TYPES or observers:
        return None
    given = []
    for x in operands:
        if dtype.is_floating_point and not isinstance(x, Pending) and _is_tracked(x):
            return None
        given.append(_values_of(x))
        if given[-1] is None:
            return None
    values = quiet.copy().run(exact.apply, op, dtype, attribute, given)
    return _result(values.transpose(order) if order and values is not None else values, dtype)


def reduction(op: Op, dtype: DType, tensor: Tensor) -> Tensor | None:
    """Of all of a piece's elements, to no dimensions."""
    if op not in exact.REDUCTIONS or observers or (dtype.is_floating_point and _is_tracked(tensor)):
        return None
    values = _values_of(tensor) if math.prod(tensor._shape) <= MOST_ELEMENTS else None
    return None if values is None else _result(exact.REDUCTIONS[op](values.ravel()), dtype)


def stacked(pieces: Sequence[Tensor]) -> Tensor | None:
    """Along a new first dimension, for tensors of one shape and type."""
    rows = []
    if observers or math.prod(pieces[0]._shape) > MOST_ELEMENTS:
        return None
    for piece in pieces:
        if _is_tracked(piece) or (values := elements.read(piece)) is None:
            return None
        rows.append(values)
    buffer, shape = Buffer(capacity_for(len(rows) * rows[0].nbytes)), (len(rows), *rows[0].shape)
    whole = buffer.array(rows[0].dtype, shape)
    for position, values in enumerate(rows):
        whole[position] = values
    budget.watch_memory()
    return wrap(pending.computed(buffer, pieces[0].dtype, shape))


def _is_few_rows(tensor: Tensor, key: Any) -> bool:
    if type(key) is not list or set(map(type, key)) != {int} or not (shape := tensor._shape):
        return False
    is_small = 0 < len(key) * math.prod(shape[1:]) <= MOST_ELEMENTS
    return is_small and not (observers or _is_tracked(tensor) or is_permuted(tensor))


def gathered(tensor: Tensor, key: Any) -> Tensor | None:
    """`x[[i, j]]`."""
    return _result(elements.rows(tensor, key), tensor.dtype) if _is_few_rows(tensor, key) else None


def scatter(tensor: Tensor, key: Any, value: Any) -> bool:
    """`x[[i, j]] = piece`, a row at a time."""
    if not (isinstance(value, handle.Tensor) and _is_few_rows(tensor, key)) or tensor._device:
        return False
    values, places = _plain(value), [pick(tensor, position) for position in key]
    if values is None or values.shape != (len(key), *tensor._shape[1:]) or None in places:
        return False
    if values.dtype is not TYPES.get(tensor.dtype) or not tensor.is_contiguous():
        return False
    owner, pairs = owner_of(tensor), zip(places, values.copy(), strict=True)
    return all(elements.write(owner, place, row) for place, row in pairs)


def store(view: View, value: Tensor | Pending) -> bool:
    """Write an element, a piece, or a small part of a tensor that a loop is filling in.

    The value is taken only if it needs no conversion, and no broadcasting but a number's.
    """
    source, shape = view.source, view.shape
    if observers or (source._history is not None and mode.enabled):
        return False
    owner = source if source._view is None else owner_of(source)
    if isinstance(value, Pending):
        is_wanted = not shape or _is_being_filled(owner, view)
    else:
        is_wanted = not shape or _leads(value, shape) or _is_being_filled(owner, view)
        is_wanted = is_wanted and not (requires_grad(value) and mode.enabled)
    values = _values_of(value) if is_wanted else None
    if values is None or values.dtype is not TYPES.get(owner._node.dtype):
        return False
    if shape and layout.overlaps(shape, view.strides):
        return False
    return values.shape in (shape, ()) and elements.write(owner, view, values)


def _is_being_filled(owner: Tensor, view: View) -> bool:
    """The first few writes are captured, as they may be part of a step that has a plan anyway."""
    if owner._node.op is FULL:  # which takes no plan to compute
        owner._small_writes = RUN_OF_WRITES
    return getattr(owner, "_small_writes", 0) >= RUN_OF_WRITES and _is_small_part(view, owner)


def note_captured_write(view: View) -> None:
    owner = owner_of(view.source)
    if view.source._history is None and _is_small_part(view, owner) and not _jit.hooks:
        owner._small_writes = getattr(owner, "_small_writes", 0) + 1
        budget.cut_run_of_writes(owner._node)


# The operators, on the commonest pieces. These do what the functions above would, in half the time.


_OPERATORS = {
    (op, kind): function
    for op, function in exact.OPERATORS.items()
    for kind in ("f" if op is ops.DIV else "fiu")
}


@layout.remembered
def _is_row(shape: Dims, strides: Dims) -> bool:
    return math.prod(shape) <= MOST_ELEMENTS and strides == layout.dense_strides(shape)


def _plain(tensor: Tensor) -> Values | None:
    if (view := tensor._view) is None:
        node = tensor._node
        if node.buffer is None or tensor._history is not None:
            return None
        return elements.read(tensor) if not node.shape or _is_small(node) else None
    if type(view) is not Picked or view.source._history is not None:
        return None
    return elements.read(tensor) if not view.shape or _is_row(view.shape, view.strides) else None


def _fits(number: Any, kind: np.dtype[Any]) -> bool:
    """Whether NumPy takes it as that type just as PyTorch does, and with no warning."""
    if type(number) is float:
        return kind.kind == "f" and -1e38 < number < 1e38
    return type(number) is int and (
        0 <= number < 128 or (kind.itemsize > 2 and abs(number) < 1 << 24)
    )


def _operated(op: Op, a: Any, b: Any) -> Values | None:
    x = _plain(a) if isinstance(a, handle.Tensor) else a
    if x is None or (y := _plain(b) if isinstance(b, handle.Tensor) else b) is None:
        return None
    typed, other = (y, x) if x is a else (x, y)
    if x is a or y is b:
        is_alike = _fits(other, typed.dtype)
    else:
        is_alike = x.dtype is y.dtype and (x.shape == y.shape or not x.shape or not y.shape)
    function = _OPERATORS.get((op, typed.dtype.kind)) if is_alike else None
    if function is None or observers or typed.size > MOST_ELEMENTS:
        return None
    return quiet.copy().run(function, x, y)


def operate(op: Op, a: Any, b: Any) -> Tensor | None:
    """One of the operands is a tensor, and the other may be anything."""
    if (values := _operated(op, a, b)) is None:
        return None
    return wrap(pending.computed(Immediate(values), STORED_AS[values.dtype], values.shape))


def operate_in_place(op: Op, target: Tensor, other: Any) -> bool:
    values = _operated(op, target, other)
    if values is None or values.shape != target._shape:
        return False
    return elements.write(owner_of(target), target._view, values)


def assign(view: Picked, value: Any) -> bool:
    """`x[i] = value`."""
    source, successor = view.link
    if successor or source._view is not None or source._history is not None or observers:
        return False
    kind, shape = TYPES.get(source._node.dtype), view.shape
    if not isinstance(value, handle.Tensor):
        values = value if kind is not None and not shape and _fits(value, kind) else None
    elif (own := value._view) is None:  # what is exposed would be copied now in any case
        is_exposed = value._node.exposure is not None and value._history is None
        values = elements.read(value) if is_exposed else _plain(value)
    elif own.offset == view.offset and own.link[0] is source:  # as at the end of `x[i] += 1`
        return (
            own.link[1] is successor
            and (own.shape, own.strides) == (shape, view.strides)
            and not own.is_detached
        )
    else:
        values = _plain(value)
    if values is None or (
        values is not value and (values.dtype is not kind or values.shape != shape)
    ):
        return False
    is_row = not shape or view.strides == (1,) or _is_row(shape, view.strides)
    return is_row and elements.write(source, view, values)
