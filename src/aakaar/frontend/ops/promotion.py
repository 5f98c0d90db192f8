"""What the elementwise ops share: promotion of types, broadcasting and the result's layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from aakaar.engine import pending
from aakaar.engine.pending import Pending
from aakaar.frontend.core import arguments, eager, formats, handle, layout
from aakaar.frontend.core.capture import record, scalar
from aakaar.frontend.core.default_type import get_default_dtype, number_type
from aakaar.frontend.core.handle import owner_of
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.limits import check_fits
from aakaar.frontend.core.picking import Picked
from aakaar.frontend.ops import creation
from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.ops import Op
from aakaar.rules.activations import LEAKY_RELU, SOFTPLUS
from aakaar.rules.arithmetic import CLAMP, FLOOR_DIVIDE, NAN_TO_NUM
from aakaar.rules.creation import FULL
from aakaar.rules.elementary import ATAN2

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from aakaar.frontend.tensor_class import Tensor

    Operand: TypeAlias = Tensor | Number | np.generic | NDArray[Any]

_BOOL = dtypes.bool_
_COPIES = frozenset({ops.COPY, ops.CAST, NAN_TO_NUM})
# To PyTorch a number is an operand, which has a say in the result's strides, except in these.
_WITH_PARAMETERS = frozenset({CLAMP, ops.POW, LEAKY_RELU, SOFTPLUS, ATAN2})


def operand(name: str, value: object) -> Tensor | Number:
    if isinstance(value, handle.Tensor) or type(value) is float:
        return value
    if isinstance(value, np.ndarray):
        return creation.tensor(value)
    if not isinstance(value, int | float | np.generic):
        raise TypeError(f"{name}: expected a Tensor or a number, not {arguments.type_name(value)}")
    return arguments.number(name, value)


def result_type(*operands: Tensor | Number) -> DType:
    """PyTorch's rule: numbers yield to tensors, and tensors with no dimensions to the others,
    unless they are of a higher category."""
    ranks: list[DType | None] = [None, None, None]
    for value in operands:
        if isinstance(value, int | float):
            rank, dtype = 2, number_type(value)
        else:
            rank, dtype = (0 if value._shape else 1), value.dtype
        ranks[rank] = dtypes.promote(ranks[rank] or dtype, dtype)
    result, *lower = filter(None, ranks)
    for dtype in lower:
        if dtype.category > result.category:
            result = dtype
    return result


def as_floating(dtype: DType) -> DType:
    return dtype if dtype.is_floating_point else get_default_dtype()


def stored(name: str, value: object, dtype: DType) -> Tensor | Pending:
    """An operand that is to be stored as `dtype`. A number must fit it."""
    given = operand(name, value)
    if isinstance(given, int | float):
        check_fits(name, given, dtype)
    return converted(given, dtype)


def converted(value: Tensor | Number, dtype: DType) -> Tensor | Pending:
    if isinstance(value, int | float):
        return scalar(value, dtype)
    return value if value.dtype is dtype else pointwise("to", ops.CAST, dtype, (value,))


def pointwise(
    name: str, op: Op, dtype: DType, operands: Sequence[Tensor | Pending], attribute: Any = None
) -> Tensor:
    """Record an op whose operands, already of the right types, broadcast against each other."""
    shape: Dims = ()
    is_permuted = False
    for value in operands:
        if not isinstance(value, Pending):
            view = value._view
            own = value._node.shape if view is None else view.shape
            shape = arguments.broadcast(name, shape, own) if shape else own
            is_permuted = is_permuted or (
                view is not None and layout.is_permuted(own, view.strides)
            )
    strides = _strides(op, shape, operands) if is_permuted else None
    if strides is None:
        return _applied(op, dtype, shape, operands, attribute)
    # The result follows its operands' layout, so compute it in that order and view it in this.
    order = layout.order_of(strides)
    if (dense := eager.elementwise(op, dtype, shape, operands, attribute, order)) is not None:
        return formats.with_strides(dense, strides)
    turned = [x if isinstance(x, Pending) else formats.in_order(x, order) for x in operands]
    result = record(op, dtype, tuple(shape[axis] for axis in order), turned, attribute)
    return formats.with_strides(result, strides)


def _applied(
    op: Op, dtype: DType, shape: Dims, operands: Sequence[Tensor | Pending], attribute: Any
) -> Tensor:
    if (result := eager.elementwise(op, dtype, shape, operands, attribute)) is not None:
        return result
    return record(op, dtype, shape, operands, attribute)


def _strides(op: Op, shape: Dims, operands: Sequence[Tensor | Pending]) -> Dims | None:
    tensors = [x for x in operands if not isinstance(x, Pending)]
    if op in _COPIES:
        return formats.kept_strides(tensors[0])
    return formats.elementwise_strides(shape, tensors if op in _WITH_PARAMETERS else operands)


def unified(
    name: str, *values: object, floating: bool = False
) -> tuple[DType, list[Tensor | Pending]]:
    """The operands in their common type."""
    operands = [operand(name, value) for value in values]
    dtype = result_type(*operands)
    dtype = as_floating(dtype) if floating else dtype
    return dtype, [converted(value, dtype) for value in operands]


def alike(name: str, op: Op, tensor: Tensor, other: Any, is_swapped: bool = False) -> Tensor | None:
    """The op, in the commonest cases: those that need no promotion.

    `other` is its second operand, unless they are swapped.
    """
    view = tensor._view
    may_be_piece = tensor._node.buffer is not None if view is None else type(view) is Picked
    if may_be_piece and (values := eager.operated(op, tensor, other, is_swapped)) is not None:
        return eager.result_of(values)
    node = tensor._node if view is None else owner_of(tensor)._node
    dtype, shape = node.dtype, node.shape if view is None else view.shape
    is_plain = node.buffer is None and node.op is not FULL
    if dtype.is_half or dtype is _BOOL or (op is ops.DIV and not dtype.is_floating_point):
        return None
    is_permuted = view is not None and layout.is_permuted(shape, view.strides)
    if isinstance(other, handle.Tensor):
        view = other._view
        node = other._node if view is None else owner_of(other)._node
        own = node.shape if view is None else view.shape
        is_permuted = is_permuted or (view is not None and layout.is_permuted(own, view.strides))
        if node.dtype is not dtype or is_permuted:
            return None
        shape = shape if own == shape else arguments.broadcast(name, shape, own)
        is_plain = is_plain and node.buffer is None and node.op is not FULL
    elif type(other) is float and dtype.is_floating_point:
        other = pending.scalar(other, dtype)
    elif type(other) is int and -(1 << 63) <= other < 1 << 63:
        other = scalar(other, dtype)
    else:
        return None
    operands = (other, tensor) if is_swapped else (tensor, other)
    if is_permuted:
        return pointwise(name, op, op.gives or dtype, operands)
    return (record if is_plain else _applied)(op, op.gives or dtype, shape, operands, None)


def binary(name: str, op: Op, a: Operand, b: Operand, floating: bool = False) -> Tensor:
    if isinstance(a, handle.Tensor) and (not floating or a.dtype.is_floating_point):
        if (result := alike(name, op, a, b)) is not None:
            return result
        if isinstance(b, handle.Tensor) and b._shape and b.dtype is a.dtype:
            return pointwise(name, op, a.dtype, (a, b))
    left, right = operand(name, a), operand(name, b)
    dtype = as_floating(result_type(left, right)) if floating else result_type(left, right)
    # As in PyTorch, a single number that scales a half is not rounded to a half first.
    scales = op in (ops.MUL, ops.DIV, FLOOR_DIVIDE) and not getattr(right, "shape", ())
    right_type = dtypes.computed_as(dtype) if scales else dtype
    return pointwise(name, op, dtype, (converted(left, dtype), converted(right, right_type)))


def unary(name: str, op: Op, input: Tensor, *numbers: Number, attribute: Any = None) -> Tensor:
    """A function with floating-point results. `numbers` are its parameters."""
    if not numbers and isinstance(input, handle.Tensor) and input._view is None:
        node = input._node
        if node.buffer is None and node.dtype.is_floating_point:  # the commonest case
            return record(op, node.dtype, node.shape, (input,), attribute)
    dtype = as_floating(arguments.tensor_argument(name, input).dtype)
    parameters = [scalar(arguments.number(name, n), dtypes.computed_as(dtype)) for n in numbers]
    return pointwise(name, op, dtype, (converted(input, dtype), *parameters), attribute)


def widened(name: str, *values: object, floating: bool = False) -> tuple[DType, list[Tensor]]:
    """The result's type, and the tensors in the type to compute it in, so a half rounds once."""
    tensors = [arguments.tensor_argument(name, value) for value in values]
    dtype = as_floating(result_type(*tensors)) if floating else result_type(*tensors)
    return dtype, [x.to(dtypes.computed_as(dtype)) for x in tensors]
