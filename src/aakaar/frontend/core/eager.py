"""Do an op on pieces at once. Each function gives None if it is to be captured after all.

No result may show which way it was made. So NumPy does only what is `exact`, and a kernel the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine import budget, one_op, pending
from aakaar.engine.pending import Pending
from aakaar.frontend.core import elements, exact, formats, handle, pieces, views
from aakaar.frontend.core.default_type import get_default_dtype
from aakaar.frontend.core.elements import TYPES, Values
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.pieces import MOST_ELEMENTS, is_tracked, must_capture, plain_values
from aakaar.ir import dtypes, ops
from aakaar.ir.arrays import STORED_AS, quiet
from aakaar.ir.dtypes import DType, int64
from aakaar.ir.ops import Op
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.immediate import Immediate

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


_NUMPY_NUMBERS = (np.float64, np.float32, np.int64)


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
    for x in operands:
        if not isinstance(x, Pending) and pieces.leads(x, shape):
            break
    else:
        return None
    if not 0 < math.prod(shape) <= MOST_ELEMENTS or (given := _given(dtype, operands)) is None:
        return None
    values = quiet.copy().run(exact.apply, op, dtype, attribute, given)
    if values is None:
        values = _by_kernel(op, dtype, shape, operands, given, attribute)
    return _result(values.transpose(order) if order else values, dtype)


def reduction(
    op: Op, dtype: DType, piece: Tensor, numbers: Sequence[Pending], axes: Dims
) -> Tensor | None:
    """Of all the elements of a piece, to no dimensions. `numbers` are the op's other operands."""
    operands: list[Tensor | Pending] = [piece, *numbers]
    if not 0 < piece.numel() <= MOST_ELEMENTS or (given := _given(dtype, operands)) is None:
        return None
    values = exact.reduce(op, given[0].ravel())
    if values is None and not views.is_permuted(piece):  # a plan would add in the order of memory
        values = _by_kernel(op, dtype, (), operands, given, axes)
    return _result(values, dtype)


def _given(dtype: DType, operands: Sequence[Tensor | Pending]) -> list[Values] | None:
    """The operands' values, if all are at hand and a result of this type needs no history."""
    if dtype not in TYPES or must_capture():
        return None
    given = []
    for x in operands:
        needs_history = dtype.is_floating_point and not isinstance(x, Pending) and is_tracked(x)
        if needs_history or (values := pieces.values_of(x)) is None:
            return None
        given.append(values)
    return given


def _by_kernel(
    op: Op,
    dtype: DType,
    shape: Dims,
    operands: Sequence[Tensor | Pending],
    given: list[Values],
    attribute: Any,
) -> Values:
    pairs = zip(operands, given, strict=True)
    mixed = [x if isinstance(x, Pending) and x.op is ops.SCALAR else values for x, values in pairs]
    return one_op.run(op, dtype, shape, mixed, attribute)


def operated(op: Op, tensor: Tensor, other: Any, is_swapped: bool = False) -> Values | None:
    """What `elementwise` would find for an operator on plain pieces, in half the time."""
    if (x := plain_values(tensor)) is None:
        return None
    if isinstance(other, handle.Tensor):
        if (y := plain_values(other)) is None or (x.shape != y.shape and x.shape and y.shape):
            return None
        is_alike = y.dtype is x.dtype
    else:
        is_alike = pieces.fits(y := other, x.dtype)
    if not is_alike:
        if (pair := _promoted(op, x, y, isinstance(other, handle.Tensor))) is None:
            return None
        x, y = pair
    kind = x.dtype
    if (function := exact.OPERATORS[kind.kind].get(op)) is None or must_capture():
        return None
    return quiet.copy().run(function, y, x) if is_swapped else quiet.copy().run(function, x, y)


def _promoted(op: Op, x: Values, y: Any, is_tensor: bool) -> tuple[Values, Any] | None:
    """Operands of different categories take the type of the higher."""
    if not is_tensor:
        y = y.item() if type(y) in _NUMPY_NUMBERS else y
        if type(y) is float and x.dtype.kind in "iu" and get_default_dtype() is dtypes.float32:
            x = x.astype(np.float32)
        return (x, y) if pieces.fits(y, x.dtype) or (type(y) is bool and op is ops.ADD) else None
    first, second = STORED_AS[x.dtype].category, STORED_AS[y.dtype].category
    if first == second or (op is ops.SUB and not min(first, second)):
        return None
    return (x, y.astype(x.dtype)) if first > second else (x.astype(y.dtype), y)


def result_of(values: Values) -> Tensor:
    """For what `operated` gives."""
    return wrap(pending.computed(Immediate(values), STORED_AS[values.dtype], values.shape))


def positions(index: Tensor, size: int, wraps: bool) -> Tensor | None:
    """A few indices as int64 counted from the start, if all are in range and so need no check."""
    if must_capture() or not 0 < math.prod(index._shape) <= MOST_ELEMENTS:
        return None
    if (values := elements.read(index)) is None:
        return None
    found = np.array(values, np.int64, order="C")
    if found.view(np.uint64).max() >= size:  # as a negative one is, without its sign
        if not wraps or found.min() < -size or found.max() >= size:
            return None
        found %= size
    return _result(found[()], int64)


def stacked(tensors: Sequence[object]) -> Tensor | None:
    """Along a new first dimension, if the first is a piece and the rest are like it."""
    first, rows = tensors[0], []
    if not isinstance(first, handle.Tensor) or not pieces.is_piece(first) or must_capture():
        return None
    dtype, kind, each = first.dtype, TYPES.get(first.dtype), first._shape
    if math.prod(each) > MOST_ELEMENTS or formats.is_channels_last(first):
        return None
    for x in tensors:
        if not isinstance(x, handle.Tensor) or (values := elements.read(x)) is None:
            return None
        if values.dtype is not kind or values.shape != each:
            return None
        if dtype.is_floating_point and (x._view or x._history) and is_tracked(x):
            return None
        rows.append(values)
    shape = (len(rows), *each)
    if math.prod(shape) <= MOST_ELEMENTS:
        return _result(np.array(rows), dtype)
    buffer = Buffer(capacity_for(len(rows) * rows[0].nbytes))
    whole = buffer.array(rows[0].dtype, shape)
    for position, values in enumerate(rows):
        whole[position] = values
    budget.watch_memory()
    return wrap(pending.computed(buffer, dtype, shape))


def picks_few_rows(tensor: Tensor, key: list[Any]) -> bool:
    if set(map(type, key)) != {int} or not (shape := tensor._shape) or must_capture():
        return False
    is_small = 0 < len(key) * math.prod(shape[1:]) <= MOST_ELEMENTS
    return is_small and not is_tracked(tensor) and not views.is_permuted(tensor)


def gathered(tensor: Tensor, key: list[Any]) -> Tensor | None:
    """`x[[i, j]]`."""
    is_wanted = picks_few_rows(tensor, key)
    return _result(elements.rows(tensor, key), tensor.dtype) if is_wanted else None
