"""The order in which reductions add.

A sum's bits depend on its order, so the order is settled here, from the shape and the target
alone. Fusion, threads and the plan cache cannot change it.

    sum [1000000, 64] axis=0    ->    reduce block=256    [3907, 64]
                                      reduce block=256    [16, 64]
                                      reduce              [1, 64]

Reducing a single block's result changes no bit of it. So columns of a symbolic length are always
taken by blocks, and one plan serves them as they grow past the first.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from aakaar.ir import ops
from aakaar.ir.build import permute, reshape
from aakaar.ir.combiner import Combiner
from aakaar.ir.graph import Node
from aakaar.ir.index import product
from aakaar.ir.kernel import SHORT
from aakaar.ir.sizes import Shape, at_most
from aakaar.ir.target import ReductionOrder, Target
from aakaar.rules.combining import REDUCE, Reduction, combined

T = TypeVar("T")

COLUMN_BLOCK = 256
FEW_ROWS = 64
MOST_SEARCHED = 32  # nodes
LONGEST_MERGED_ROW = 256  # in a total. Longer rows are summed first, beside other work on them

_order = ContextVar("order", default=Target.reduction_order)


@contextmanager
def reducing_in(order: ReductionOrder) -> Iterator[None]:
    """For the expansions in the block, which are not told their target."""
    token = _order.set(order)
    try:
        yield
    finally:
        _order.reset(token)


def current_order() -> ReductionOrder:
    return _order.get()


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
    if current_order().sees_through_maps and (order := _order_beneath(first)):
        back = [order.index(axis) for axis in range(first.rank)]
        stored = tuple(permute(x, back) for x in values)
        results = _reduce_stored(combiner, [order[axis] for axis in axes], stored)
        return tuple(permute(x, order) for x in results)
    return _reduce_stored(combiner, axes, values)


def _order_beneath(x: Node) -> tuple[int, ...] | None:
    """The one permutation, if there is one, of all that `x` is computed from point by point."""
    plain = tuple(range(x.rank))
    nearest, orders = [(x, plain)], set()
    for node, order in itertools.islice(nearest, MOST_SEARCHED):
        if node.op is ops.PERMUTE:
            nearest.append((node.operands[0], tuple(node.attribute[axis] for axis in order)))
        elif node.op.is_pointwise or (node.op.kind is ops.Kind.COMPOSITE and node.op.names_axes):
            nearest += [(y, order) for y in node.operands if y.shape == node.shape]
        elif node.op not in (ops.CONSTANT, ops.EXPAND):
            orders.add(order)
    return orders.pop() if len(orders) == 1 and plain not in orders else None


def _reduce_stored(
    combiner: Combiner, axes: Sequence[int], values: tuple[Node, ...]
) -> tuple[Node, ...]:
    left = sorted(axis for axis in axes if values[0].shape[axis] != 1)
    merges = current_order().merges_axes or _are_long_columns(values[0].shape, left)
    while left:
        shape, end = values[0].shape, left[-1] + 1
        start = left.pop()
        while left and merges and _merges(shape, left[-1], start, end):
            start = left.pop()
        if start == end - 1:
            values = _reduce_axis(combiner, start, values)
            continue
        before, after, ones = shape[:start], shape[end:], (1,) * (end - start)
        merged = [reshape(x, (*before, product(shape[start:end]), *after)) for x in values]
        results = _reduce_axis(combiner, start, tuple(merged))
        values = tuple(reshape(x, (*before, *ones, *after)) for x in results)
    return values


def _are_long_columns(shape: Shape, axes: Sequence[int]) -> bool:
    """As a batch norm's are. Merged, they take two kernels however many axes they have."""
    if len(axes) < 2 or is_row(shape, axes[-1]):
        return False
    return not at_most(product(shape[axis] for axis in axes), COLUMN_BLOCK)


def _merges(shape: Shape, outer: int, start: int, end: int) -> bool:
    """Whether the axis `outer` is reduced as one with those from `start` to `end`."""
    if product(shape[outer + 1 : start]) != 1:
        return False
    if product(shape[:outer]) != 1 or not is_row(shape, end - 1):
        return True
    return at_most(product(shape[start:end]), LONGEST_MERGED_ROW)


def _reduce_axis(combiner: Combiner, axis: int, values: tuple[Node, ...]) -> tuple[Node, ...]:
    order, shape = current_order(), values[0].shape

    def by_blocks(block: int | None) -> tuple[Node, ...]:
        return combined(REDUCE, values, Reduction(combiner, axis, block))

    if is_row(shape, axis):
        longest, block = order.longest_lone_row, order.row_block
        is_long = longest != order.longest_row and not at_most(shape[axis], longest)
        if is_long and not at_most(product(shape[:axis]), FEW_ROWS):
            longest = order.longest_row
    else:
        longest, block = order.most_column_blocks, COLUMN_BLOCK
        if not isinstance(shape[axis], int) or not at_most(shape[axis], block):
            values = by_blocks(block)
    while not at_most(values[0].shape[axis], longest):
        values = by_blocks(block)
    return by_blocks(None)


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
