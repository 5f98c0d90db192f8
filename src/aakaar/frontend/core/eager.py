"""Do an op on pieces at once, with NumPy. Each function gives None if it is to be captured.

No result may show which way it was made, so only the ops of `exact` are done here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.engine import budget, pending
from aakaar.engine.pending import Pending
from aakaar.frontend.core import elements, exact, formats, handle, pieces, views
from aakaar.frontend.core.elements import TYPES, Values
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.pieces import MOST_ELEMENTS, is_tracked, must_capture, plain_values
from aakaar.ir import ops
from aakaar.ir.arrays import STORED_AS, quiet
from aakaar.ir.dtypes import DType, int64
from aakaar.ir.ops import Op
from aakaar.rules.reductions import SUM
from aakaar.runtime.buffers import Buffer, capacity_for
from aakaar.runtime.immediate import Immediate

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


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
        if not isinstance(x, Pending) and pieces.leads(x, shape):
            break
    else:
        return None
    if not 0 < math.prod(shape) <= MOST_ELEMENTS or dtype not in TYPES or must_capture():
        return None
    given = []
    for x in operands:
        needs_history = dtype.is_floating_point and not isinstance(x, Pending) and is_tracked(x)
        if needs_history or (values := pieces.values_of(x)) is None:
            return None
        given.append(values)
    values = quiet.copy().run(exact.apply, op, dtype, attribute, given)
    return _result(values.transpose(order) if order and values is not None else values, dtype)


def operated(op: Op, tensor: Tensor, other: Any, is_swapped: bool = False) -> Values | None:
    """What `elementwise` would find for an operator on plain pieces, in half the time."""
    if (x := plain_values(tensor)) is None:
        return None
    kind = x.dtype
    if isinstance(other, handle.Tensor):
        if (y := plain_values(other)) is None or (x.shape != y.shape and x.shape and y.shape):
            return None
        if y.dtype is not kind and (y.dtype.kind != "b" or op is not ops.ADD):  # as in a tally
            return None
    elif not pieces.fits(y := other, kind) and (type(y) is not bool or op is not ops.ADD):
        return None
    if (function := exact.OPERATORS[kind.kind].get(op)) is None or must_capture():
        return None
    return quiet.copy().run(function, y, x) if is_swapped else quiet.copy().run(function, x, y)


def result_of(values: Values) -> Tensor:
    """For what `operated` gives."""
    return wrap(pending.computed(Immediate(values), STORED_AS[values.dtype], values.shape))


def reduction(op: Op, dtype: DType, piece: Tensor) -> Tensor | None:
    """Of all its elements, to no dimensions."""
    is_exact = op in exact.REDUCTIONS and not (op is SUM and dtype.is_floating_point)
    if not is_exact or math.prod(piece._shape) > MOST_ELEMENTS or must_capture():
        return None
    if (dtype.is_floating_point and is_tracked(piece)) or (
        values := pieces.values_of(piece)
    ) is None:
        return None
    return _result(exact.REDUCTIONS[op](values.ravel()), dtype)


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
