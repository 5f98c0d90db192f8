"""The ops that NumPy does with the same bits as any kernel, since IEEE 754 leaves no choice.

Each takes NumPy scalars or arrays of one type, and gives new ones. It gives None for operands that
do leave a choice.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aakaar.ir import dtypes, ops
from aakaar.ir.arrays import Array, storage_type
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op
from aakaar.rules.activations import RELU
from aakaar.rules.arithmetic import CEIL, CLAMP, FLOOR_DIVIDE, REMAINDER, TRUNC, WHOLE_POWER
from aakaar.rules.reductions import AMAX, AMIN, ARGMAX, ARGMIN, SUM

_NEGATIVE_ZEROS = {kind: kind.type(-0.0).tobytes() for kind in map(np.dtype, "fd")}


def _has_negative_zero(x: Any) -> bool:
    """It ties with 0, and either may be the maximum. A false alarm costs only time."""
    return x.dtype in _NEGATIVE_ZEROS and _NEGATIVE_ZEROS[x.dtype] in x.tobytes()


def _choice(choose: np.ufunc, a: Any, b: Any) -> Any:
    return None if _has_negative_zero(a) or _has_negative_zero(b) else choose(a, b)


def _clamp(x: Any, low: Any, high: Any) -> Any:
    raised = _choice(np.maximum, x, low)
    return None if raised is None else _choice(np.minimum, raised, high)


def _where(condition: Array, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)[()]


def _of_integers(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return function(a, b) if a.dtype.kind != "f" and not b.shape and b > 0 else None


def _cast(x: Any, dtype: DType) -> Any:
    if x.dtype.kind == "f" and dtype.category is dtypes.Category.INTEGER:
        whole = x.astype(np.int64).astype(storage_type(dtype))
        return whole if (whole == np.trunc(x)).all() else None  # or it is out of range
    return x.astype(storage_type(dtype))


def _power(x: Any, exponent: int) -> Any:
    power = functools.reduce(operator.mul, [x] * abs(exponent))
    return power.copy() if exponent > 0 else 1 / power


_ARITHMETIC: dict[Op, Callable[..., Any]] = {
    ops.ADD: operator.add,
    ops.SUB: operator.sub,
    ops.MUL: operator.mul,
    ops.EQ: operator.eq,
    ops.NE: operator.ne,
    ops.LT: operator.lt,
    ops.LE: operator.le,
}
# By NumPy's letter for a kind of type. These also take a Python number as one operand.
OPERATORS = {
    "f": _ARITHMETIC | {ops.DIV: operator.truediv},
    "i": _ARITHMETIC,
    "u": _ARITHMETIC,
    "b": {},
}
ELEMENTWISE: dict[Op, Callable[..., Any]] = _ARITHMETIC | {
    ops.DIV: lambda a, b: a / b if a.dtype.kind == "f" else None,
    FLOOR_DIVIDE: functools.partial(_of_integers, operator.floordiv),
    REMAINDER: functools.partial(_of_integers, operator.mod),
    WHOLE_POWER: _power,
    ops.NEG: operator.neg,
    ops.ABS: operator.abs,
    ops.SQRT: np.sqrt,
    ops.FLOOR: np.floor,
    CEIL: np.ceil,
    TRUNC: np.trunc,
    ops.ROUND: np.rint,
    ops.NOT: operator.invert,
    ops.AND: operator.and_,
    ops.OR: operator.or_,
    ops.XOR: operator.xor,
    ops.MAXIMUM: functools.partial(_choice, np.maximum),
    ops.MINIMUM: functools.partial(_choice, np.minimum),
    RELU: lambda x: _choice(np.maximum, x, x.dtype.type(0)),
    CLAMP: _clamp,
    ops.WHERE: _where,
    ops.COPY: lambda x: x.copy("K"),
    ops.CAST: _cast,
}


def apply(op: Op, dtype: DType, attribute: Any, operands: Sequence[Any]) -> Any:
    if op not in ELEMENTWISE:
        return None
    if op is ops.CAST or op is WHOLE_POWER:
        return ELEMENTWISE[op](*operands, dtype if op is ops.CAST else attribute)
    return ELEMENTWISE[op](*operands)


def _extreme(position: Callable[[Array], Any], x: Array) -> Any:
    found = x[position(x)]
    return None if not found and _has_negative_zero(x) else found


_REDUCTIONS: dict[Op, Callable[[Array], Any]] = {
    AMAX: functools.partial(_extreme, np.ndarray.argmax),
    AMIN: functools.partial(_extreme, np.ndarray.argmin),
    ARGMAX: lambda x: np.int64(x.argmax()),
    ARGMIN: lambda x: np.int64(x.argmin()),
    SUM: lambda x: None if x.dtype.kind == "f" else np.add.reduce(x, dtype=x.dtype),
}


def reduce(op: Op, vector: Array) -> Any:
    return _REDUCTIONS[op](vector) if op in _REDUCTIONS else None
