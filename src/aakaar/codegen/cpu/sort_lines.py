"""Sort each line in a thread's scratch: a few keys by counting ranks, and more by radix.

Where only the start of the order is wanted, the line is first filtered. Its elements are dealt
into twice as many groups as are wanted, and the best of each are sorted. The last wanted of
those is a bound that enough elements meet, and few more.
"""

from __future__ import annotations

from collections.abc import Iterator

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.ordering import digit_of, increment, key_of, key_type
from aakaar.codegen.spans import batches, filled, fold, sweep
from aakaar.ir import ops
from aakaar.ir.dtypes import int32, int64, limits
from aakaar.ir.index import Index, ceil_divide, provably_at_most, round_up
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Memory, Value
from aakaar.rules.radix import DIGIT_BITS, RADIX
from aakaar.rules.sorting import FEW, SORT_LINES

DEALS_AT_ONCE = 8  # whose best stay in registers
MOST_RANKED = 96  # keys, up to which comparing every pair beats clearing and adding up counts


@schedule(SORT_LINES)
def _schedule_sort(frame: CpuFrame, call: Call) -> None:
    sorter = _Sorter(frame, call)
    with frame.tasks(call.result_shapes[0][0]) as line:
        sorter.sort_line(line)


class _Sorter:
    """Keys and positions each have two halves of scratch. They start in the first."""

    def __init__(self, frame: CpuFrame, call: Call) -> None:
        self.frame, self.b, self.descending = frame, frame.b, call.attribute
        [self.rows], [self.out] = frame.operands(), frame.results()
        [(_, self.length)], [(_, self.wanted)] = call.operand_shapes, call.result_shapes
        self.dtype, self.lanes = key_type(self.rows), frame.target.lanes(int32)
        self.half = round_up(self.length, self.lanes) + 2 * self.lanes  # vectors overrun the end
        self.keys = self.b.scratch("keys", self.dtype, 2 * self.half)
        self.positions = self.b.scratch("positions", int32, 2 * self.half)
        self.best = self.b.scratch("best", self.rows.dtype, 2 * (self.wanted + self.lanes))
        self.ranks = self.b.scratch("ranks", int32, self.half)
        self.counts = self.b.scratch("counts", int32, RADIX)

    def sort_line(self, line: Index) -> None:
        b, count, first = self.b, self.length, line * self.length
        enough = FEW * self.wanted + 2 * self.lanes  # so that there is an element for each group
        if provably_at_most(self.length, enough):
            self._take_all(self.rows, first, count)
        else:
            taken = b.accumulator(b.index(count))
            for is_filtered in self._ways(enough, count):
                if is_filtered:
                    b.assign(taken, self._take_within(first, self._bound(first)))
                else:
                    self._take_all(self.rows, first, count)
            count = b.as_index(b.read(taken), 0, count)
        start = self._sort(count)
        for span in sweep(b, 0, self.wanted, self.lanes):
            found = b.cast(b.load(self.positions, b.index(start + span.start), span.lanes), int64)
            b.store(self.out, b.index(line * self.wanted + span.start), found, span.mask)

    def _ways(self, small: Index, large: Index) -> Iterator[bool]:
        """Whether `small <= large`: once if that is known, or else in both branches."""
        if provably_at_most(small, large):
            return iter([True])
        if provably_at_most(large + 1, small):
            return iter([False])
        return self.b.both_ways(self.b.apply(ops.LE, self.b.index(small), self.b.index(large)))

    def _key(self, x: Value) -> Value:
        return key_of(self.frame, x, self.descending)

    def _precedes(self, x: Value, y: Value) -> Value:
        """Quicker than comparing keys, but false if either is a NaN."""
        return self.b.less(y, x) if self.descending else self.b.less(x, y)

    def _numbers(self, first: Index) -> Value:
        b = self.b
        return b.add(b.cast(b.index(first), int32), b.lane_numbers(self.lanes, int32))

    def _take_all(self, values: Memory, first: Index, count: Index) -> None:
        b = self.b
        for span in sweep(b, 0, count, self.lanes):
            x = b.load(values, b.index(first + span.start), span.lanes, span.mask)
            b.store(self.keys, b.index(span.start), filled(b, self._key(x), span, self.lanes, 0))
            b.store(self.positions, b.index(span.start), self._numbers(span.start))

    def _bound(self, first: Index) -> Value:
        """Any element of each group would give a valid bound, so a NaN may do as it likes."""
        b, lanes = self.b, 2 * self.lanes
        vectors = ceil_divide(2 * self.wanted, lanes)
        deals = self.length // (vectors * lanes)

        def dealt(deal: Index, n: Index) -> Value:
            return b.load(self.rows, b.index(first + (deal * vectors + n) * lanes), lanes)

        with b.loop(vectors) as n:
            b.store(self.best, b.index(n * lanes), dealt(0, n))
        with b.loop(ceil_divide(deals, DEALS_AT_ONCE)) as group, b.loop(vectors) as n:
            best = b.accumulator(b.load(self.best, b.index(n * lanes), lanes))
            with b.loop(b.least(DEALS_AT_ONCE, deals - group * DEALS_AT_ONCE)) as step:
                x, so_far = dealt(group * DEALS_AT_ONCE + step, n), b.read(best)
                b.assign(best, b.select(self._precedes(x, so_far), x, so_far))
            b.store(self.best, b.index(n * lanes), b.read(best))
        self._take_all(self.best, 0, vectors * lanes)
        last = b.load(self.positions, b.index(self._sort(vectors * lanes) + self.wanted - 1))
        return b.load(self.best, b.cast(last, int64))

    def _take_within(self, first: Index, bound: Value) -> Value:
        """Take the keys up to `bound`, and say how many. Once it has enough, ties come too late."""
        b, last = self.b, self._key(bound)
        below = b.sub(b.apply(ops.MAXIMUM, last, limits(self.dtype)[0] + 1), 1)
        taken = b.accumulator(constant(0, int64))
        for span in sweep(b, 0, self.length, 2 * self.lanes):
            x = b.load(self.rows, b.index(first + span.start), span.lanes, span.mask)
            with b.when(b.any(b.not_(self._precedes(bound, x)))):
                keys = self._key(x)
                limit = b.select(b.less(b.read(taken), b.index(self.wanted)), last, below)
                is_taken = b.apply(ops.LE, keys, limit)
                is_taken = is_taken if span.mask is None else b.and_(is_taken, span.mask)
                with b.when(b.any(is_taken)):
                    self._append(taken, keys, is_taken, span.start)
        return b.read(taken)

    def _append(self, count: Value, keys: Value, flags: Value, first: Index) -> None:
        """With no branch: each key is stored, and then kept or not."""
        b, spare = self.b, self.half
        b.store(self.keys, b.index(spare), keys)
        b.store(self.ranks, b.index(0), b.cast(flags, int32))
        for batch in batches(b, keys.lanes):
            loaded = [
                (b.load(self.keys, b.index(spare + n)), b.load(self.ranks, b.index(n)))
                for n in batch
            ]
            for n, (key, flag) in zip(batch, loaded, strict=True):
                at = b.read(count)
                b.store(self.keys, at, key)
                b.store(self.positions, at, b.cast(b.index(first + n), int32))
                b.assign(count, b.add(at, b.cast(flag, int64)))

    def _sort(self, count: Index) -> Index:
        """Sort the first `count` keys with their positions, and say where they then start."""
        b = self.b
        start = b.accumulator(b.index(self.half))
        for is_few in self._ways(count, MOST_RANKED):
            if is_few:
                self._sort_by_rank(count)
            else:
                b.assign(start, self._sort_by_radix(count))
        return b.as_index(b.read(start), 0, self.half)

    def _move(self, sources: list[Index], targets: list[Value]) -> None:
        b = self.b
        for memory in (self.keys, self.positions):
            moved = [b.load(memory, b.index(source)) for source in sources]
            for target, value in zip(targets, moved, strict=True):
                b.store(memory, b.cast(target, int64), value)

    def _sort_by_rank(self, count: Index) -> None:
        b, lanes = self.b, self.lanes
        with b.loop(ceil_divide(count, lanes)) as n:
            mine = b.load(self.keys, b.index(n * lanes), lanes)
            ranks = b.accumulator(b.splat(b.cast(b.index(self.half), int32), lanes))
            with b.loop(count) as other:
                key = b.load(self.keys, b.index(other))
                is_earlier = b.less(b.cast(b.index(other), int32), self._numbers(n * lanes))
                is_ahead = b.apply(
                    ops.OR, b.less(key, mine), b.and_(b.equal(key, mine), is_earlier)
                )
                b.assign(ranks, b.add(b.read(ranks), b.cast(is_ahead, int32)))
            b.store(self.ranks, b.index(n * lanes), b.read(ranks))
        for batch in batches(b, count):
            self._move(batch, [b.load(self.ranks, b.index(n)) for n in batch])

    def _varying_bits(self, count: Index) -> Value:
        b, lanes = self.b, self.lanes
        first = b.load(self.keys, b.index(0))
        b.store(self.keys, b.index(count), b.splat(first, lanes))
        varying = b.accumulator(constant(0, self.dtype, lanes))
        with b.loop(ceil_divide(count, lanes)) as n:
            changes = b.apply(ops.XOR, b.load(self.keys, b.index(n * lanes), lanes), first)
            b.assign(varying, b.apply(ops.OR, b.read(varying), changes))
        return fold(b, [b.read(varying)], lambda x, y: [b.apply(ops.OR, *x, *y)])[0]

    def _sort_by_radix(self, count: Index) -> Value:
        """From the lowest digit, leaving out those in which all keys agree."""
        b, varying = self.b, self._varying_bits(count)
        start = b.accumulator(constant(0, int64))
        with b.loop(self.dtype.itemsize) as place:
            shift = b.cast(b.index(place * DIGIT_BITS), self.dtype)
            with b.when(b.apply(ops.NE, digit_of(b, varying, shift), 0)):
                source = b.as_index(b.read(start), 0, self.half)
                self._distribute(count, shift, source)
                b.assign(start, b.index(self.half - source))
        return b.read(start)

    def _distribute(self, count: Index, shift: Value, source: Index) -> None:
        """One pass, from the half at `source` to the other."""
        b = self.b

        def digit(n: Index) -> Value:
            key = b.load(self.keys, b.index(source + n))
            return b.cast(digit_of(b, b.apply(ops.XOR, key, limits(self.dtype)[0]), shift), int64)

        for span in sweep(b, 0, RADIX, 4 * self.lanes):
            b.store(self.counts, b.index(span.start), constant(0, int32, span.lanes))
        for batch in batches(b, count):
            for n, own in zip(batch, [digit(n) for n in batch], strict=True):
                b.store(self.ranks, b.index(n), increment(b, self.counts, own))
        self._add_up_counts(self.half - source)
        for batch in batches(b, count):
            slots = [
                b.add(b.load(self.counts, digit(n)), b.load(self.ranks, b.index(n))) for n in batch
            ]
            self._move([source + n for n in batch], slots)

    def _add_up_counts(self, start: Index) -> None:
        """Replace each by the sum of those before it, and `start`."""
        b, lanes = self.b, self.lanes
        total = b.accumulator(b.splat(b.cast(b.index(start), int32), lanes))
        for span in sweep(b, 0, RADIX, lanes):
            sums = counts = b.load(self.counts, b.index(span.start), lanes)
            for far in (1 << level for level in range(lanes.bit_length() - 1)):
                picks = range(lanes - far, 2 * lanes - far)
                sums = b.add(sums, b.shuffle(constant(0, int32, lanes), sums, picks))
            before = b.read(total)
            b.store(self.counts, b.index(span.start), b.add(before, b.sub(sums, counts)))
            b.assign(total, b.add(before, b.shuffle(sums, sums, [lanes - 1] * lanes)))
