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
from aakaar.ir.build import permute
from aakaar.ir.combiner import Combiner
from aakaar.ir.graph import Node
from aakaar.ir.index import product
from aakaar.ir.kernel import SHORT
from aakaar.ir.sizes import Shape, at_most
from aakaar.rules.combining import REDUCE, Reduction, combined

T = TypeVar("T")

LONGEST_ROW, ROW_BLOCK = 1 << 17, 1 << 13
COLUMN_BLOCK = 256


def is_row(shape: Shape, axis: int) -> bool:
    """Whether vectors should run along the axis, because too little lies after it to fill them."""
    return at_most(product(shape[axis + 1 :]), SHORT - 1)


def reduce_axes(combiner: Combiner, axes: Sequence[int], *values: Node) -> tuple[Node, ...]:
    """Reduce one axis at a time, innermost first, and a long axis block by block.

    Symbolic sizes leave guards, so with those only an expansion may call it.
    """
    first, *others = values
    if first.op is ops.PERMUTE:  # follow the order in memory
        order = first.attribute
        back = [order.index(axis) for axis in range(first.rank)]
        stored = (first.operands[0], *(permute(x, back) for x in others))
        results = reduce_axes(combiner, [order[axis] for axis in axes], *stored)
        return tuple(permute(x, order) for x in results)
    for axis in sorted(axes, reverse=True):
        if first.shape[axis] == 1:
            continue
        row = is_row(values[0].shape, axis)
        longest, block = (LONGEST_ROW, ROW_BLOCK) if row else (COLUMN_BLOCK, COLUMN_BLOCK)
        if not row and not isinstance(first.shape[axis], int):
            values = combined(REDUCE, values, Reduction(combiner, axis, block))
        while not at_most(values[0].shape[axis], longest):
            values = combined(REDUCE, values, Reduction(combiner, axis, block))
        values = combined(REDUCE, values, Reduction(combiner, axis))
    return values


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
