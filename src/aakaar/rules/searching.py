"""Binary search, and stream compaction."""

from __future__ import annotations

import numpy as np

from aakaar.ir import build
from aakaar.ir.arrays import Array
from aakaar.ir.build import cast, reshape
from aakaar.ir.combiner import adding
from aakaar.ir.dtypes import bool_, int32, int64
from aakaar.ir.graph import Node, constant
from aakaar.ir.index import ceil_divide
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, shape_rule
from aakaar.ir.requirements import require, require_alike, require_shape
from aakaar.ir.sizes import Shape, hint
from aakaar.rules.batch import Batch, batching
from aakaar.rules.combining import REDUCE, Reduction, combined
from aakaar.rules.registry import expansion
from aakaar.rules.scans import CUMSUM

COMPACTED_BLOCK = 1 << 11

# sorted lines, and lines of what to look for in each. With the flag, ties are passed over
SEARCHSORTED = Op("searchsorted", Kind.COMPOSITE, bool, gives=int64)
SEARCH = Op("search", Kind.ANCHOR, bool, gives=int64, is_custom_call=True)  # the same, of matrices
# A vector of flags. How many are true up to the end of each block
COUNT_TRUE = Op("count_true", Kind.COMPOSITE, gives=int64, shown_as="nonzero")
# flags, and those counts. The positions of the true ones
COMPACT = Op("compact", Kind.ANCHOR, gives=int64, is_custom_call=True, shown_as="nonzero")


@shape_rule(SEARCHSORTED, SEARCH)
def _found_shape(node: Node, lines: Node, wanted: Node) -> Shape:
    require(lines.rank == 2 if node.op is SEARCH else lines.rank, f"cannot search {lines.type}")
    require_alike(lines, wanted)
    require_shape("what is wanted", wanted, (*lines.shape[:-1], *wanted.shape[-1:]))
    return wanted.shape


@expansion(SEARCHSORTED)
def _searchsorted(node: Node, lines: Node, wanted: Node) -> Node:
    if 0 in lines.shape:
        return constant(0, int64, node.shape)
    wide = (cast(x, int32) if x.dtype.itemsize < 4 else x for x in (lines, wanted))
    rows = tuple(map(build.as_matrix, wide))
    return reshape(Node(SEARCH, int64, rows[1].shape, rows, node.attribute), node.shape)


@batching(SEARCHSORTED)
def _batched_search(batch: Batch, node: Node, lines: Node, wanted: Node) -> Node:
    """A line that all examples share is searched for all that they want, and not copied."""
    if lines.rank > 1 or not batch.are_shared(lines):
        return batch.same_op(node, batch.whole(lines), batch.whole(wanted))
    joined = reshape(batch.whole(wanted), (batch.size * wanted.size,))
    return reshape(node.with_operands([lines, joined], joined.shape), (batch.size, *node.shape))


@convention(SEARCH)
def _search_convention(node: Node) -> Convention:
    return Convention(points=node.size, cost=16 * hint(node.operands[0].shape[1]).bit_length())


@reference(SEARCH)
def _search_in_numpy(node: Node, rows: Array, wanted: Array) -> list[Array]:
    """NumPy's own search differs from PyTorch's where there is a NaN."""
    length = rows.shape[1]
    low, high = np.zeros(wanted.shape, np.int64), np.full(wanted.shape, length)
    for _ in range(length.bit_length()):
        middle = (low + high) // 2
        probe = np.take_along_axis(rows, np.minimum(middle, length - 1), 1)
        is_before = (low < high) & ~(probe > wanted if node.attribute else probe >= wanted)
        low, high = np.where(is_before, middle + 1, low), np.where(is_before, high, middle)
    return [low]


@shape_rule(COUNT_TRUE)
def _counts_shape(node: Node, flags: Node) -> Shape:
    require_shape("the flags", flags, (flags.size,), bool_)
    return (ceil_divide(flags.size, COMPACTED_BLOCK),)


@expansion(COUNT_TRUE)
def _count_true(node: Node, flags: Node) -> Node:
    by_blocks = Reduction(adding(int32), 0, COMPACTED_BLOCK)
    [counts] = combined(REDUCE, [cast(flags, int32)], by_blocks)
    return reshape(build.like(CUMSUM, cast(counts, int64), attribute=0), node.shape)


@shape_rule(COMPACT)
def _compacted_shape(node: Node, flags: Node, ends: Node) -> Shape:
    require_shape("the flags", flags, (flags.size,), bool_)
    require_shape("the counts", ends, (ceil_divide(flags.size, COMPACTED_BLOCK),), int64)
    require(len(build.given(node)) == 1, "gives a vector")
    return node.shape


@convention(COMPACT)
def _compact_convention(node: Node) -> Convention:
    return Convention(cost=4)


@reference(COMPACT)
def _compact_in_numpy(node: Node, flags: Array, ends: Array) -> list[Array]:
    return [np.flatnonzero(flags)]
