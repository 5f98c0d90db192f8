"""Errors that depend on a tensor's values, and so can only be found when it is computed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aakaar.engine.pending import DeferredError, Pending, user_line
from aakaar.frontend.core import eager
from aakaar.frontend.core.capture import build, scalar
from aakaar.frontend.core.handle import wrap
from aakaar.ir import dtypes, ops
from aakaar.rules.positions import FROM_START, IS_WITHIN

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


def _checked(
    value: Tensor, ok: Tensor, error: type[Exception], message: str, bound: int = 0
) -> Tensor:
    node, _ = build(ops.CHECK, value.dtype, value.shape, (value, ok))
    node.error = DeferredError(error, message, user_line(), bound)
    return wrap(node)


def in_range(
    name: str,
    index: Tensor,
    size: int,
    wraps: bool = False,
    what: str = "index",
    error: type[Exception] = IndexError,
) -> Tensor:
    """`index` as int64 positions in `0..size`. With `wraps`, negative ones count from the end."""
    if index.dtype not in (dtypes.int64, dtypes.int32):
        raise error(f"{name}: the {what} must be int64 or int32, not {index.dtype.name}")
    if size == 0 and index.numel():
        raise error(f"{name}: any {what} is out of range for size 0")
    view, shape = index._view, index._shape
    if view is not None and 0 in view.strides:  # what is only repeated is checked once
        own = (slice(1) if stride == 0 else slice(None) for stride in view.strides)
        index = index[tuple(own)]
    if (known := eager.positions(index, size, wraps)) is not None:
        return known if known._shape == shape else known.expand(shape)
    index, bound = index.long(), scalar(size)
    ok = wrap(build(IS_WITHIN, dtypes.bool_, index._shape, (index, bound), wraps)[0])
    index = _checked(index, ok, error, f"{name}: {what} {{}} is out of range for size {{}}", size)
    if wraps:
        index = wrap(build(FROM_START, dtypes.int64, index._shape, (index, bound))[0])
    return index if index._shape == shape else index.expand(shape)


def nonzero_divisor(name: str, divisor: Tensor | Pending) -> Tensor | Pending:
    message = f"{name}: integer division by zero"
    if not isinstance(divisor, Pending):
        return _checked(divisor, divisor != 0, ZeroDivisionError, message)
    if divisor.number == 0:
        raise ZeroDivisionError(message)
    return divisor


def required(
    value: Tensor, ok: Tensor, message: str, error: type[Exception] = RuntimeError
) -> Tensor:
    """Integers or bools that fail when they are computed, unless `ok`, of their shape, holds."""
    return _checked(value, ok, error, message)
