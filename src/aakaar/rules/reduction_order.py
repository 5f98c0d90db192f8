"""The order in which reductions add.

A sum's bits depend on its order, so the order is settled here, from the shape alone. Fusion,
threads and the plan cache cannot change it.

    sum [1000000, 64] axis=0    ->    reduce block=256    [3907, 64]
                                      reduce block=256    [16, 64]
                                      reduce              [1, 64]

Reducing a single block's result changes no bit of it. So columns of a symbolic length are always
taken by blocks, and one plan serves them as they grow past the first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from aakaar.ir import ops
from aakaar.ir.build import permute, replace_axis
from aakaar.ir.graph import Node
from aakaar.ir.index import ceil_divide, product
from aakaar.ir.kernel import SHORT
from aakaar.ir.ops import Op
from aakaar.ir.sizes import Shape, at_most
from aakaar.rules.combining import REDUCE, Reduction

T = TypeVar("T")

LONGEST_ROW, ROW_BLOCK = 1 << 17, 1 << 13
COLUMN_BLOCK = 256


def is_row(shape: Shape, axis: int) -> bool:
    """Whether vectors should run along the axis, because too little lies after it to fill them."""
    return at_most(product(shape[axis + 1 :]), SHORT - 1)


def reduce_axes(x: Node, combine: Op, axes: Sequence[int]) -> Node:
    """Reduce one axis at a time, innermost first, and a long axis block by block."""
    if x.op is ops.PERMUTE:  # follow the order in memory
        order = x.attribute
        return permute(reduce_axes(x.operands[0], combine, [order[axis] for axis in axes]), order)
    for axis in sorted(axes, reverse=True):
        if x.shape[axis] == 1:
            continue
        row = is_row(x.shape, axis)
        longest, block = (LONGEST_ROW, ROW_BLOCK) if row else (COLUMN_BLOCK, COLUMN_BLOCK)
        if not row and not isinstance(x.shape[axis], int):
            x = _by_blocks(x, combine, axis, block)
        while not at_most(x.shape[axis], longest):
            x = _by_blocks(x, combine, axis, block)
        x = Node(REDUCE, x.dtype, replace_axis(x.shape, axis, 1), (x,), Reduction(combine, axis))
    return x


def _by_blocks(x: Node, combine: Op, axis: int, block: int) -> Node:
    shape = replace_axis(x.shape, axis, ceil_divide(x.shape[axis], block))
    return Node(REDUCE, x.dtype, shape, (x,), Reduction(combine, axis, block))


def written_out(values: list[T], row: bool, combine: Callable[[T, T], T]) -> T:
    """Combine a short axis as its loop would: a row by halves, and a column in sequence."""
    if row:
        half = SHORT // 2
        while half:
            low, high = values[:half], values[half:]
            values = [*map(combine, low, high), *low[len(high) :]]
            half //= 2
    total = values[0]
    for value in values[1:]:
        total = combine(total, value)
    return total
