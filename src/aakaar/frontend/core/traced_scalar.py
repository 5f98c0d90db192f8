"""A number that is followed through Python's arithmetic, so that a replay can use another value.

It is not a subclass of float, because C code would then read it unnoticed. Whatever needs the
bare value has to ask, and the replay is then tied to the answer.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from aakaar.engine.pending import Pending

T = TypeVar("T")
_NUMBERS = (int, float, np.number)


class Ledger(Protocol):
    """Where the uses of traced scalars are written down."""

    traces_sizes: bool  # so that a traced int may be part of a shape
    carriers: list[Pending]  # the scalars whose numbers are to be made bare when it closes

    @property
    def is_open(self) -> bool: ...

    def derived(self, function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> Any:
        """`value` came from applying `function`, and is to stay traced."""

    def decided(self, function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> None:
        """What happens next depends on `function` having given `value`."""


def bare(value: Any) -> Any:
    """The number that a traced one stands for, with nothing written down."""
    return value._value if type(value) is TracedScalar else value


def any_traced(value: Any) -> bool:
    """Whether it is a traced scalar, or a tuple with one at any depth."""
    kind = type(value)
    return kind is TracedScalar or (issubclass(kind, tuple) and any(map(any_traced, value)))


def all_bare(value: Any, ledger: Ledger | None = None) -> Any:
    """As `bare`, for each number in tuples, or only for those of one ledger."""
    if type(value) is TracedScalar:
        return value._value if ledger in (None, value._ledger) else value
    if not any_traced(value):
        return value
    return tuple.__new__(type(value), [all_bare(item, ledger) for item in value])


def _ledger(operands: tuple[Any, ...]) -> Ledger | None:
    for operand in operands:
        if type(operand) is TracedScalar and operand._ledger.is_open:
            return operand._ledger
    return None


def _in_sizes(value: Any) -> bool:
    return type(value) is TracedScalar and value._ledger.is_open and value._ledger.traces_sizes


def as_index(value: Any) -> int:
    """As `operator.index`, but a size that `jit` is tracing stays traced."""
    if not _in_sizes(value):
        return operator.index(value)
    return cast(int, value) if type(value._value) is int else derive(operator.index, value)


def _applied(function: Callable[..., T], operands: tuple[Any, ...]) -> T:
    try:
        return function(*map(bare, operands))
    except Exception:  # which the call may catch, and which other numbers might not raise
        all_pinned(operands)
        raise


def derive(function: Callable[..., T], *operands: Any) -> T:
    """Apply a function, so that the result is traced if an operand is."""
    value, ledger = _applied(function, operands), _ledger(operands)
    return value if ledger is None else cast(T, ledger.derived(function, operands, value))


def decide(function: Callable[..., T], *operands: Any) -> T:
    """Apply a function, and tie a replay to getting the same result."""
    value, ledger = _applied(function, operands), _ledger(operands)
    if ledger is not None:
        ledger.decided(function, operands, value)
    return value


def carrier(scalar: Pending) -> Pending:
    if ledger := _ledger((scalar.number,)):
        ledger.carriers.append(scalar)
    return scalar


def itself(value: Any) -> Any:
    return value


def pinned(value: Any) -> Any:
    """The bare number, which a replay will have to be given again."""
    return decide(itself, value) if type(value) is TracedScalar else value


def all_pinned(value: Any) -> Any:
    """The same, for each number in lists and tuples."""
    kind = type(value)
    if kind is list:
        return list(map(all_pinned, value))
    if not issubclass(kind, tuple):
        return pinned(value)
    items = list(map(all_pinned, value))
    return value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)


def _binary(how: Callable[..., Any], function: Callable[..., Any], reflected: bool = False) -> Any:
    def method(self: TracedScalar, other: Any) -> Any:
        if isinstance(other, _NUMBERS):
            return how(function, other, self) if reflected else how(function, self, other)
        if other is None or hasattr(other, "_view"):  # a tensor keeps the number traced
            return NotImplemented
        return function(other, pinned(self)) if reflected else function(pinned(self), other)

    return method


def _arithmetic(function: Callable[..., Any]) -> tuple[Any, Any]:
    return _binary(derive, function), _binary(derive, function, reflected=True)


def _unary(how: Callable[..., Any], function: Callable[..., Any]) -> Any:
    return lambda self, *arguments: how(function, self, *arguments)


def _rounding(function: Callable[[Any], int]) -> Any:
    return lambda self: (derive if _in_sizes(self) else decide)(function, self)


def _on_value(name: str) -> Any:
    return lambda self, *arguments: getattr(pinned(self), name)(*arguments)


class TracedScalar:
    __slots__ = ("_ledger", "_register", "_value")  # private, as a float has no such attributes
    __array_priority__ = 100  # above NumPy's scalars, and below tensors

    def __init__(self, value: Any, register: str, ledger: Ledger) -> None:
        self._value, self._register, self._ledger = value, register, ledger

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, float)` holds."""
        return type(self._value)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __xor__, __rxor__ = _arithmetic(operator.xor)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift)
    __neg__, __pos__ = _unary(derive, operator.neg), _unary(derive, operator.pos)
    __abs__, __invert__ = _unary(derive, abs), _unary(derive, operator.invert)
    __floor__, __ceil__ = _rounding(math.floor), _rounding(math.ceil)

    __eq__, __ne__ = _binary(decide, operator.eq), _binary(decide, operator.ne)
    __lt__, __le__ = _binary(decide, operator.lt), _binary(decide, operator.le)
    __gt__, __ge__ = _binary(decide, operator.gt), _binary(decide, operator.ge)
    __bool__, __int__ = _unary(decide, bool), _unary(decide, int)
    __round__, __index__ = _unary(decide, round), _unary(decide, operator.index)

    __float__, __hash__ = _on_value("__float__"), _on_value("__hash__")
    __trunc__, __format__ = _on_value("__trunc__"), _on_value("__format__")
    __repr__, __str__ = _on_value("__repr__"), _on_value("__str__")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(pinned(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        """NumPy gets the bare number, which promotes as an array of it would not."""
        return getattr(ufunc, method)(*map(pinned, inputs), **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return function(*all_pinned(args), **{k: all_pinned(x) for k, x in keywords.items()})

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return itself, (pinned(self),)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._value, name)
        if name == "item":  # of one of NumPy's
            return lambda: derive(type(self._value).item, self)
        if name not in ("shape", "dtype", "ndim"):
            pinned(self)
        return found
