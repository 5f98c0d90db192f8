"""Radix sort and radix selection, for lines so long that many tasks must share each.

Both take integer keys a byte at a time, and start each pass by counting the digits in each block.

    sort, from the lowest byte:         counts = count_digits keys          [lines, 256, blocks]
                                        keys, positions = distribute keys positions (cumsum counts)

    select, from the highest:           counts = count_digits keys prefix   of those with the prefix
                                        prefix += the digit among whose keys the rank falls

A pass's shift is an operand, so all passes run the same kernels. A negative one skips the pass.
"""

from __future__ import annotations

import numpy as np

from aakaar.ir import build, ops
from aakaar.ir.arrays import Array
from aakaar.ir.build import cast, gather, like, reshape, where
from aakaar.ir.combiner import by_op
from aakaar.ir.dtypes import int64, limits
from aakaar.ir.graph import Node, TensorType, constant, elementwise
from aakaar.ir.index import ceil_divide, lesser
from aakaar.ir.inference import apply
from aakaar.ir.ops import INTEGERS, Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, result_types, shape_rule
from aakaar.ir.requirements import require, require_count, require_shape
from aakaar.ir.sizes import Shape, hint
from aakaar.rules.reduction_order import current_order, reduce_axes
from aakaar.rules.reductions import SUM, position_type, reduce
from aakaar.rules.scans import CUMSUM

DIGIT_BITS = 8
RADIX = 1 << DIGIT_BITS

# keys, shift, and perhaps each line's prefix. The attribute is the length of a block
COUNT_DIGITS = Op("count_digits", Kind.ANCHOR, int, domain=INTEGERS, is_custom_call=True)
# keys, positions, shift, the running counts, and the memory for each result, which a skip leaves
DISTRIBUTE = Op("distribute", Kind.ANCHOR, int, is_custom_call=True)


def _unsigned(keys: Node) -> Node:
    """Keys whose bits, read with no sign, are in the same order."""
    return elementwise(ops.XOR, keys, limits(keys.dtype)[0])


def _counts(keys: Node, shift: Node, *prefix: Node) -> Node:
    block, (lines, length) = current_order().radix_block, keys.shape
    shape = (lines, RADIX, ceil_divide(length, block))
    return Node(COUNT_DIGITS, keys.dtype, shape, (keys, shift, *prefix), block)


def radix_sort(keys: Node) -> Node:
    """The positions that sort each row.

    Passes go to and fro between two buffers. A pair of them is skipped where all keys agree in its
    digits, as small integers do, and so the result always lies in the first.
    """
    lines, length = keys.shape
    keys = _unsigned(keys)
    dtype = position_type(length)
    [varying] = reduce_axes(by_op("or", ops.OR, keys.dtype, 0), [0, 1], _changes(keys))
    positions = build.expand(cast(build.positions(keys.shape, 1), dtype), keys.shape)
    held: tuple[Node, ...] = keys, positions
    spare = tuple(map(build.zeros_like, held))
    for low in range(0, 8 * keys.dtype.itemsize, 2 * DIGIT_BITS):
        is_needed = (elementwise(ops.SHIFT_RIGHT, varying, low) & RADIX**2 - 1).differs(0)
        for bits in (low, low + DIGIT_BITS):
            shift = where(reshape(is_needed, ()), constant(bits, keys.dtype), -1)
            counts = _counts(held[0], shift)
            flat = reshape(cast(counts, dtype), (lines, RADIX * counts.shape[2]))
            ends = like(CUMSUM, flat, attribute=1)
            moved = apply(DISTRIBUTE, *held, shift, ends, *spare, attribute=counts.attribute)
            held, spare = build.results(moved), held
    return cast(held[1], int64)


def _changes(keys: Node) -> Node:
    """The bits in which each key differs from the first of its row."""
    return elementwise(ops.XOR, keys, build.narrow(keys, 1, build.extent(0), 1))


def _locate(counts: Node, rank: Node) -> tuple[Node, Node]:
    """Of groups of these sizes in each row: the one that holds `rank`, and the rank within it."""
    counts = cast(counts, int64)
    is_before = like(CUMSUM, counts, attribute=1) <= rank
    passed = reduce(SUM, where(is_before, counts, 0), [1])
    return reduce(SUM, cast(is_before, int64), [1]), rank - passed


def radix_select(keys: Node, rank: Node) -> Node:
    """The position of what a stable sort would put at `rank`, a column, in each row."""
    lines, length = keys.shape
    keys = _unsigned(keys)
    prefix = constant(0, keys.dtype, rank.shape)
    shift = constant(8 * keys.dtype.itemsize, keys.dtype)
    for _ in range(keys.dtype.itemsize):
        shift, prefix = shift - DIGIT_BITS, prefix * RADIX
        counts = _counts(keys, shift, prefix)
        digit, rank = _locate(reshape(reduce(SUM, counts, [2]), (lines, RADIX)), rank)
        prefix = prefix + cast(digit, keys.dtype)
    # The prefix is now a whole key. The last counts tell which block holds the tie that is wanted.
    width, blocks = current_order().radix_block, counts.shape[2]
    ties = gather(counts, 1, build.expand(reshape(digit, (lines, 1, 1)), (lines, 1, blocks)))
    block, rank = _locate(reshape(ties, (lines, blocks)), rank)
    within = block * width + build.iota((lesser(length, width),))
    within = elementwise(ops.MINIMUM, within, build.extent(length - 1))
    return block * width + _locate(gather(keys, 1, within).equals(prefix), rank)[0]


def _digits(keys: Array, shift: Array) -> Array:
    """All of each key from the digit up."""
    return np.asarray(keys.view(f"u{keys.itemsize}") >> int(shift))


@shape_rule(COUNT_DIGITS)
def _counts_shape(node: Node, keys: Node, shift: Node, prefix: Node | None = None) -> Shape:
    require(keys.rank == 2, f"takes rows of keys, not {keys.type}")
    require_shape("the shift", shift, (), keys.dtype)
    if prefix:
        require_shape("the prefix", prefix, (keys.shape[0], 1), keys.dtype)
    return keys.shape[0], RADIX, ceil_divide(keys.shape[1], node.attribute)


@reference(COUNT_DIGITS)
def _counts_in_numpy(node: Node, keys: Array, shift: Array, *prefix: Array) -> list[Array]:
    counts = np.zeros([hint(extent) for extent in node.shape], keys.dtype)
    if shift >= 0:
        high = _digits(keys, shift)
        digits = high - prefix[0].view(high.dtype) if prefix else high % RADIX
        line, at = np.nonzero(digits < RADIX)
        np.add.at(counts, (line, digits[line, at], at // node.attribute), 1)
    return [counts]


@shape_rule(DISTRIBUTE)
def _check_distribute(
    node: Node, keys: Node, positions: Node, shift: Node, ends: Node, *spare: Node
) -> None:
    lines, blocks = keys.shape[0], ceil_divide(keys.shape[-1], node.attribute)
    require_shape("the shift", shift, (), keys.dtype)
    require_shape("the positions", positions, keys.shape)
    require_shape("the running counts", ends, (lines, RADIX * blocks), positions.dtype)
    require_count(spare, 2, "spare buffers")
    for buffer, x in zip(spare, (keys, positions), strict=True):
        require_shape("a spare buffer", buffer, x.shape, x.dtype)


@result_types(DISTRIBUTE)
def _distributed_types(node: Node) -> list[TensorType]:
    return [x.type for x in node.operands[:2]]


@convention(DISTRIBUTE)
def _distribute_convention(node: Node) -> Convention:
    return Convention(aliases={4: 0, 5: 1})


@reference(DISTRIBUTE)
def _distribute_in_numpy(
    node: Node, keys: Array, positions: Array, shift: Array, ends: Array, *spare: Array
) -> list[Array]:
    if shift < 0:
        return list(spare)
    order = np.argsort(_digits(keys, shift) % RADIX, kind="stable")
    return [np.take_along_axis(x, order, 1) for x in (keys, positions)]
