"""Evaluate a function in plain NumPy: the reference for what each primitive op means.

The core vocabulary is here, and every other primitive has its reference in its home.

Tests compare generated code with it, and nothing else runs it. Where an op's rounding is left open
(sums, contractions, transcendental functions), it computes in float64 and rounds once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from aakaar.ir import dtypes, ops
from aakaar.ir.arrays import Array, from_storage, to_storage
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.ops import TRANSCENDENTALS, Kind, Op
from aakaar.ir.plan import CheckFailed
from aakaar.ir.primitives import is_tuple, reference
from aakaar.ir.requirements import sizes_of
from aakaar.ir.sizes import hint


def interpret(
    function: Function, inputs: Sequence[Array], scalars: Sequence[Number]
) -> list[Array]:
    """The function's outputs, as fresh arrays. They and the inputs are in storage form."""
    values: dict[Node, Array] = {}
    tuples: dict[Node, Sequence[Array]] = {}
    places: set[Node] = set()  # their values are positions in an update's base, not elements
    with np.errstate(all="ignore"):
        for node in function.nodes:
            if node.op.kind is Kind.SOURCE:
                value = _source(node, inputs, scalars)
            elif node.op is ops.RESULT:
                value = tuples[node.operands[0]][node.attribute]
            elif node.op in reference:
                tuples[node] = reference[node.op](
                    node, *(_precise(values[x]) for x in node.operands)
                )
                if is_tuple(node):
                    continue
                [value] = tuples.pop(node)
            else:
                value = _operation(node, [values[operand] for operand in node.operands])
            if node.op is ops.PLACE or (node.op.kind is Kind.VIEW and node.operands[0] in places):
                places.add(node)
            else:
                value = _rounded(value, node.dtype)
            values[node] = np.broadcast_to(value, sizes_of(node))
    return [np.array(to_storage(values[x], x.dtype), order="C") for x in function.outputs]


def _rounded(value: Array, dtype: DType) -> Array:
    """`value` rounded to `dtype`, and held in the type that `dtype` computes in."""
    return to_storage(from_storage(to_storage(value, dtype), dtype), dtypes.computed_as(dtype))


def _precise(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype.kind == "f" else x


def unrounded(node: Node, operands: list[Array]) -> Array:
    """A constant or an elementwise op, with floats kept as float64."""
    value = _operation(node, operands) if operands else np.array(node.attribute)
    is_exact = node.dtype.is_floating_point and operands and node.op is not ops.CAST
    return _precise(value if is_exact else _rounded(value, node.dtype))


def _source(node: Node, inputs: Sequence[Array], scalars: Sequence[Number]) -> Array:
    match node.op:
        case ops.INPUT:
            return from_storage(inputs[node.attribute], node.dtype).reshape(sizes_of(node))
        case ops.SCALAR:
            return np.array(dtypes.coerce(scalars[node.attribute], node.dtype))
        case ops.CONSTANT:
            return np.array(node.attribute)
        case ops.EXTENT:
            return np.array(hint(node.attribute))
    return np.arange(hint(node.size), dtype=np.int64).reshape(sizes_of(node))


def _operation(node: Node, operands: list[Array]) -> Array:
    if node.op.kind is Kind.ELEMENTWISE:
        if node.op in TRANSCENDENTALS or node.op is ops.FMA:
            operands = [_precise(x) for x in operands]
        return np.asarray(_ELEMENTWISE[node.op](*operands))
    x, shape = operands[0], sizes_of(node)
    match node.op:
        case ops.RESHAPE:
            return x.reshape(shape)
        case ops.PERMUTE:
            return x.transpose(node.attribute)
        case ops.EXPAND:
            return x
        case ops.SLICE:
            axis, step = node.attribute
            return _slice(x, axis, int(operands[1]), shape[axis], step)
        case ops.PAD:
            return _pad(x, node.attribute, int(operands[1]), shape)
        case ops.WINDOW:
            axis, stride, dilation = node.attribute
            places, taps = map(np.arange, shape[axis : axis + 2])
            return np.asarray(np.take(x, places[:, None] * stride + taps * dilation, axis))
        case ops.GATHER:
            return _gather(x, node.attribute, operands[1])
        case ops.UPDATE:
            return _update(x, operands[1], operands[2], add=node.attribute)
        case ops.CHECK:
            if not operands[1].all():
                raise CheckFailed(node.attribute, x[~operands[1]][0].item())
            return x
    raise ValueError(f"interpret: {node.op.label} is a composite; decompose the graph first")


def _slice(x: Array, axis: int, start: int, length: int, step: int) -> Array:
    if length == 0:
        return x[_along(axis, slice(0, 0))]
    last = start + step * (length - 1)
    _require_in_range(ops.SLICE, np.array([start, last]), x.shape[axis])
    return x[_along(axis, slice(start, None, step))][_along(axis, slice(length))]


def _pad(x: Array, axis: int, start: int, shape: tuple[int, ...]) -> Array:
    result = np.zeros(shape, x.dtype)
    low, high = max(start, 0), min(start + x.shape[axis], shape[axis])
    if low < high:
        result[_along(axis, slice(low, high))] = x[_along(axis, slice(low - start, high - start))]
    return result


def _gather(x: Array, axis: int, positions: Array) -> Array:
    _require_in_range(ops.GATHER, positions, x.shape[axis])
    coordinates: list[Array] = list(np.indices(positions.shape, sparse=True))
    coordinates[axis] = positions
    return np.asarray(x[tuple(coordinates)])


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (slice(None),) * axis + (part,)


def _require_in_range(op: Op, positions: Array, extent: int) -> None:
    """NumPy would wrap or clip a read that generated code makes out of bounds."""
    outside = positions[(positions < 0) | (positions >= extent)]
    if outside.size:
        raise IndexError(f"interpret: {op.label} reads position {outside[0]} of {extent}")


def _update(base: Array, positions: Array, value: Array, add: bool) -> Array:
    result = base.flatten()
    written = np.broadcast_to(value, positions.shape).ravel()
    if add:
        np.add.at(result, positions.ravel(), written)
    else:
        result[positions.ravel()] = written
    return result.reshape(base.shape)


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        return np.asarray(base**exponent)
    negative = exponent < 0
    power = base ** np.where(negative, exponent & 1, exponent)
    return np.where(negative & (np.abs(base) != 1), 0, power)


def _shift_right(x: Array, count: Array) -> Array:
    unsigned = f"u{x.itemsize}"
    return np.asarray(x.astype(unsigned) >> count.astype(unsigned))


def _ordinal(x: Array) -> Array:
    size = np.where(np.isnan(x), np.nan, np.abs(x)).view(f"i{x.itemsize}")
    return np.where(x < 0, -size, size)


def _philox(counter: Array, key: Array) -> Array:
    mask = 0xFFFFFFFF
    counter, key = counter.astype(np.uint64), key.astype(np.uint64)
    low, high = counter & mask, counter >> 32
    for _ in range(10):
        product = low * 0xD256D193
        low, high = (product >> 32) ^ (key & mask) ^ high, product & mask
        key = key + 0x9E3779B9
    return np.asarray(high << 32 | low)


# Results are converted to the node's type afterwards, which is all that a cast has to do.
_ELEMENTWISE: dict[Op, Callable[..., object]] = {
    ops.COPY: np.asarray,
    ops.CAST: np.asarray,
    ops.NEG: np.negative,
    ops.ABS: np.abs,
    ops.NOT: np.invert,
    ops.FLOOR: np.floor,
    ops.ROUND: np.rint,
    ops.SQRT: np.sqrt,
    ops.EXP: np.exp,
    ops.LOG: np.log,
    ops.TANH: np.tanh,
    ops.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    ops.SIN: np.sin,
    ops.COS: np.cos,
    ops.ADD: np.add,
    ops.SUB: np.subtract,
    ops.MUL: np.multiply,
    ops.DIV: _divide,
    ops.FMOD: np.fmod,
    ops.POW: _power,
    ops.MAXIMUM: np.maximum,
    ops.MINIMUM: np.minimum,
    ops.AND: np.bitwise_and,
    ops.OR: np.bitwise_or,
    ops.XOR: np.bitwise_xor,
    ops.SHIFT_LEFT: np.left_shift,
    ops.SHIFT_RIGHT: _shift_right,
    ops.EQ: np.equal,
    ops.NE: np.not_equal,
    ops.LT: np.less,
    ops.LE: np.less_equal,
    ops.SIGNBIT: np.signbit,
    ops.ORDINAL: _ordinal,
    ops.WHERE: np.where,
    ops.FMA: lambda a, b, c: a * b + c,
    ops.PHILOX: _philox,
}
