"""Merge sort in shared memory. A block takes as many whole lines as fit.

Each level merges pairs of runs, from one half of the memory to the other. A thread finds its key's
place by a binary search of the other run, so no length need be a power of two.
"""

from __future__ import annotations

from aakaar.codegen.builder import constant
from aakaar.codegen.cuda.frame import CudaFrame, schedule
from aakaar.codegen.cuda.target import LARGEST_BLOCK
from aakaar.codegen.ordering import bisect, key_of, key_type
from aakaar.ir import ops
from aakaar.ir.dtypes import int16, int32, int64
from aakaar.ir.index import ceil_divide
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Memory, Value
from aakaar.rules.sorting import SORT_LINES

THREADS = LARGEST_BLOCK // 2


@schedule(SORT_LINES)
def _schedule_sort(frame: CudaFrame, call: Call) -> None:
    b, [rows], [out] = frame.b, frame.operands(), frame.results()
    [(lines, length)], [(_, wanted)] = call.operand_shapes, call.result_shapes
    frame.use_threads(THREADS)
    half = frame.target.reduction_order.longest_sorted_line
    keys, positions = b.shared("keys", key_type(rows), 2 * half), b.shared("at", int16, 2 * half)
    together = ceil_divide(THREADS, length)  # lines. If several, they are under two a thread
    with frame.tasks(ceil_divide(lines, together)) as task:
        first = b.named(task * together, lines - 1)
        count = b.least(together, lines - first)
        size = b.named(count * length, half)
        with frame.turns(size, frame.thread, THREADS) as n:
            key = key_of(frame, b.load(rows, b.index(first * length + n)), call.attribute)
            b.store(keys, b.index(n), key)
            b.store(positions, b.index(n), b.cast(b.index(n % length), int16))
        b.barrier()
        extent = b.cast(b.index(length), int32)
        widths, sources = (b.accumulator(constant(n, int32)) for n in (1, 0))
        goes_on = b.accumulator(b.less(1, extent))
        with b.repeat(goes_on):
            width, source = b.read(widths), b.read(sources)
            with frame.turns(size, frame.thread, THREADS) as n:
                slot = b.cast(b.index(n), int32)
                place = _merged(frame, keys, source, slot, width, extent)
                target = b.cast(b.add(b.sub(half, source), place), int64)
                for memory in (keys, positions):
                    b.store(memory, target, b.load(memory, b.cast(b.add(source, slot), int64)))
            b.barrier()
            b.assign(widths, b.add(width, width))
            b.assign(sources, b.sub(half, source))
            b.assign(goes_on, b.less(b.add(width, width), extent))
        start = b.as_index(b.cast(b.read(sources), int64), 0, half)
        with frame.turns(b.named(count * wanted, half), frame.thread, THREADS) as n:
            found = b.load(positions, b.index(start + n // wanted * length + n % wanted))
            b.store(out, b.index(first * wanted + n), b.cast(found, int64))
        b.barrier()


def _merged(
    frame: CudaFrame, keys: Memory, source: Value, slot: Value, width: Value, length: Value
) -> Value:
    """Where the key at `slot` goes, when its run of `width` is merged with the neighbouring one."""
    b = frame.b
    at = b.apply(ops.FMOD, slot, length)
    line = b.sub(slot, at)

    def key_at(position: Value) -> Value:
        return b.load(keys, b.cast(b.add(b.add(source, line), position), int64))

    key, within = key_at(at), b.and_(at, b.sub(width, 1))
    run, is_later = b.sub(at, within), b.apply(ops.NE, b.and_(at, width), 0)
    other = b.apply(ops.XOR, run, width)

    def is_before(position: Value) -> Value:
        theirs = key_at(position)
        return b.apply(ops.OR, b.less(theirs, key), b.and_(is_later, b.equal(theirs, key)))

    end = bisect(b, other, b.apply(ops.MINIMUM, b.add(other, width), length), is_before)
    return b.add(b.add(line, b.apply(ops.MINIMUM, run, other)), b.add(within, b.sub(end, other)))
