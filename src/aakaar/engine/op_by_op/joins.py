"""A concatenation of many pieces, and its gradient, as one call of the kernel that copies blocks.

A plan for each piece would have the whole's shape in its key, which is new at every new length.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from aakaar.compiler import blocks
from aakaar.engine.op_by_op.calls import Calls, Table
from aakaar.engine.op_by_op.subroutines import Subroutine
from aakaar.ir.sizes import Dims

_ONLY_THE_TABLE = operator.itemgetter(slice(1))


def concatenated(calls: Calls, shape: Dims, axis: int, pieces: Sequence[int]) -> int:
    shapes = [calls.expressions[number].shape for number in pieces]
    whole = calls.buffer(calls.expressions[pieces[0]].dtype, shape)
    sources = {n: calls.dense(piece) for n, piece in enumerate(pieces) if 0 not in shapes[n]}
    _copy(calls, whole, shapes, axis, sources, is_joining=True)
    return whole


def parted(
    calls: Calls, whole: int, axis: int, likes: Sequence[int], wanted: Sequence[int]
) -> list[int]:
    """The parts of `whole` that lie where the pieces at the `wanted` positions of `likes` would."""
    shapes, dtype = [calls.expressions[n].shape for n in likes], calls.expressions[whole].dtype
    targets = {n: calls.buffer(dtype, shapes[n]) for n in wanted if 0 not in shapes[n]}
    if targets:
        _copy(calls, calls.dense(whole), shapes, axis, targets, is_joining=False)
    return [targets[n] if n in targets else calls.zeros(dtype, shapes[n]) for n in wanted]


def _copy(
    calls: Calls,
    whole: int,
    shapes: Sequence[Dims],
    axis: int,
    pieces: dict[int, int],
    is_joining: bool,
) -> None:
    """`pieces` has the buffers' numbers, by their positions among the shapes."""
    itemsize, own = calls.expressions[whole].dtype.itemsize, list(pieces.values())
    plan, words = blocks.of_pieces(shapes, list(pieces), axis, itemsize, calls.device, is_joining)
    ends = (own, [whole] * len(own)) if is_joining else ([whole] * len(own), own)
    calls.tables.append(table := Table(calls.add(calls.expressions[whole]), words, ends))
    read, made = (own, [whole]) if is_joining else ([whole], own)
    uses = range(1, 2 + len(own))
    calls.callees.append(Subroutine([], lambda: plan, _ONLY_THE_TABLE, 1 + len(read), uses))
    calls.numbers.append((table.number, *read, *made))
