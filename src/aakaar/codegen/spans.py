"""Cover a range with vectors, and combine or rearrange their lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

from aakaar.codegen.builder import Builder, constant
from aakaar.ir import ops
from aakaar.ir.dtypes import Number, int32, int64, limits
from aakaar.ir.index import Index
from aakaar.ir.loops import Value
from aakaar.ir.ops import Op

WIDEST_SQUARE = 8  # to transpose. A wider one is no quicker, and takes four times the code

Values = list[Value]  # one for each result of a reduction or a scan


class Span(NamedTuple):
    """Consecutive points of a loop. With a mask, only true lanes exist; the first always does."""

    start: Index
    lanes: int = 1
    mask: Value | None = None


def sweep(
    b: Builder, start: Index, end: Index, lanes: int, most: Index | None = None
) -> Iterator[Span]:
    """Yield inside a loop of whole vectors over `start..end`, and once more for what is left.

    `most` cuts the range short, and is a multiple of `lanes`. A tail of known length is a narrower
    vector; only one that depends on a symbol needs a mask.
    """
    count = end - start if most is None else b.least(most, end - start)
    whole, left = count // lanes, count % lanes
    if whole != 0:
        with b.loop(whole) as step:
            yield Span(start + step * lanes, lanes)
    tail = (end - start) % lanes
    if tail == 0 or left == 0:
        return
    with nullcontext() if isinstance(left, int) else b.when(b.apply(ops.NE, b.index(left), 0)):
        if isinstance(tail, int):
            yield Span(start + whole * lanes, tail)
        else:
            mask = b.less(b.lane_numbers(lanes, int32), b.cast(b.index(left), int32))
            yield Span(start + whole * lanes, lanes, mask)


def masked_spans(b: Builder, first: Index, end: Index, lanes: int) -> Iterator[Span]:
    """The span from `first`, a multiple of `lanes`: whole, and in another branch, cut at `end`."""
    if end % lanes == 0:
        yield Span(first, lanes)
        return
    left = b.index(end - first)
    for is_whole in b.both_ways(b.less(lanes - 1, left)):
        yield Span(first, lanes, None if is_whole else b.less(b.lane_numbers(lanes), left))


def batches(b: Builder, count: Index, size: int = 4) -> Iterator[list[Index]]:
    """Yield inside loops that count to `count`: `size` numbers at a time, and then one at a time.

    For scalar code whose stores go where its loads say. A processor may make each load wait for
    the addresses of all earlier stores, so a batch should make its loads before any store.
    """
    with b.loop(count // size) as step:
        yield [step * size + n for n in range(size)]
    if count % size != 0:
        with b.loop(count % size) as step:
            yield [count // size * size + step]


def lanes_of(b: Builder, value: Value) -> Values:
    return [b.shuffle(value, value, [lane]) for lane in range(value.lanes)]


def filled(b: Builder, value: Value, span: Span, lanes: int, fill: Number) -> Value:
    """`value` as `lanes` lanes, of which those outside the span hold `fill`."""
    value = b.splat(value, span.lanes)
    if span.mask is not None:
        return b.select(span.mask, value, fill)
    if span.lanes == lanes:
        return value
    spare = constant(fill, value.dtype, span.lanes)
    return b.shuffle(value, spare, [min(lane, span.lanes) for lane in range(lanes)])


def fold(b: Builder, values: Values, combine: Callable[[Values, Values], Values]) -> Values:
    """Combine a power of two of lanes into one, by halves."""
    while half := values[0].lanes // 2:
        low, high = ([b.shuffle(x, x, range(at, at + half)) for x in values] for at in (0, half))
        values = combine(low, high)
    return values


def extreme_where(b: Builder, op: Op, flags: Value, values: Value) -> Value:
    """The least or the greatest of the int64 `values` whose flags are true."""
    neither, lanes = limits(int64)[op is ops.MINIMUM], 1 << (flags.lanes - 1).bit_length()
    chosen = filled(b, b.select(flags, values, neither), Span(0, flags.lanes), lanes, neither)
    return fold(b, [chosen], lambda x, y: [b.apply(op, *x, *y)])[0]


def transposed(b: Builder, rows: list[Value]) -> list[Value]:
    """Transpose each square of some vectors, by swapping its off-diagonal blocks of each size."""
    rows, lanes = list(rows), rows[0].lanes
    size = 1
    while size < len(rows):
        upper = [lanes + lane - size if lane & size else lane for lane in range(lanes)]
        lower = [lanes + lane if lane & size else lane + size for lane in range(lanes)]
        for top in (row for row in range(len(rows)) if not row & size):
            pair = rows[top], rows[top + size]
            rows[top], rows[top + size] = b.shuffle(*pair, upper), b.shuffle(*pair, lower)
        size *= 2
    return rows
