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
from aakaar.frontend.core import elements, exact, handle, pieces, views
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


def operated(op: Op, a: Any, b: Any) -> Values | None:
    """What `elementwise` would find for an operator on plain pieces, in half the time.

    One of the operands is a tensor, and the other may be anything.
    """
    x = plain_values(a) if isinstance(a, handle.Tensor) else a
    if x is None or (y := plain_values(b) if isinstance(b, handle.Tensor) else b) is None:
        return None
    kind = y.dtype if x is a else x.dtype
    if x is a or y is b:
        is_alike = pieces.fits(a if x is a else b, kind)
    else:
        is_alike = kind is y.dtype and (x.shape == y.shape or not x.shape or not y.shape)
    function = exact.OPERATORS.get(op)
    if not is_alike or function is None or must_capture():
        return None
    if kind.kind != "f" and (kind.kind == "b" or op is ops.DIV):
        return None
    return quiet.copy().run(function, x, y)


def operate(op: Op, a: Any, b: Any) -> Tensor | None:
    if (values := operated(op, a, b)) is None:
        return None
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


def stacked(tensors: Sequence[Tensor]) -> Tensor | None:
    """Along a new first dimension, for tensors of one shape and type."""
    shape, dtype, rows = (len(tensors), *tensors[0]._shape), tensors[0].dtype, []
    if math.prod(shape[1:]) > MOST_ELEMENTS or must_capture():
        return None
    for x in tensors:
        may_be_tracked = x._view is not None or x._history is not None
        if (may_be_tracked and is_tracked(x)) or (values := elements.read(x)) is None:
            return None
        rows.append(values)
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
