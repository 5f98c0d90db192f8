"""One pass of a radix sort. Each warp moves a stretch of a block, 32 keys at a time.

The warps first count their digits, which tells each where its keys go. Then the lanes that hold
one digit find each other, by each setting its bit in that digit's word, and go in their order.
"""

from __future__ import annotations

from collections.abc import Iterator

from aakaar.codegen.builder import constant
from aakaar.codegen.cuda.frame import CudaFrame, schedule
from aakaar.codegen.cuda.target import WARP
from aakaar.codegen.ordering import digit_of
from aakaar.ir import ops
from aakaar.ir.dtypes import int32, int64
from aakaar.ir.index import ceil_divide
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Value
from aakaar.rules.radix import DISTRIBUTE, RADIX

WARPS = RADIX // WARP


@schedule(DISTRIBUTE)
def _schedule_distribute(frame: CudaFrame, call: Call) -> None:
    b, [keys, positions, shifts, ends, *targets] = frame.b, frame.operands()
    (lines, length), width = call.operand_shapes[0], call.attribute
    frame.use_threads(RADIX)  # one for each digit
    blocks, warp, lane = ceil_divide(length, width), frame.thread // WARP, frame.thread % WARP
    cursors = b.shared("cursors", ends.dtype, WARPS * RADIX)
    holders = b.shared("holders", int32, WARPS * RADIX)
    own_slots = [b.index(n * RADIX + frame.thread) for n in range(WARPS)]
    shift = b.load(shifts, b.index(0))
    own_bit = b.apply(ops.SHIFT_LEFT, 1, b.cast(b.index(lane), int32))

    with frame.tasks(lines * blocks) as task, b.when(b.apply(ops.LE, 0, shift)):
        line, block = b.unravel(task, (lines, blocks))

        def stretch() -> Iterator[tuple[Value, Value, Value]]:
            """Yield in a loop: whether this lane has a key, its offset, and its digit's slot."""
            with b.loop(width // RADIX) as turn:
                n = block * width + warp * (width // WARPS) + turn * WARP + lane
                is_live, at = b.less(b.index(n), b.index(length)), b.index(line * length + n)
                digit = b.cast(digit_of(b, b.load(keys, at, 1, is_live), shift), int64)
                yield is_live, at, b.add(digit, b.index(warp * RADIX))

        for slot in own_slots:
            b.store(cursors, slot, constant(0, ends.dtype))
            b.store(holders, slot, constant(0, int32))
        b.barrier()
        for is_live, _, slot in stretch():
            with b.when(is_live):
                b.atomic_add(cursors, slot, constant(1, ends.dtype))
        b.barrier()
        counted = frame.thread * blocks + block
        start = b.load(
            ends, b.index(line * RADIX * blocks + counted - 1), 1, b.less(0, b.index(counted))
        )
        for slot in own_slots:
            count = b.load(cursors, slot)
            b.store(cursors, slot, start)
            start = b.add(start, count)
        b.barrier()
        for is_live, at, slot in stretch():
            with b.when(is_live):
                b.atomic_add(holders, slot, own_bit)
            b.barrier(whole_block=False)
            peers, start = b.load(holders, slot), b.load(cursors, slot)
            b.barrier(whole_block=False)
            with b.when(is_live):
                ahead = b.call("__popc", b.and_(peers, b.sub(own_bit, 1)))
                place = b.add(b.cast(start, int64), b.cast(ahead, int64))
                for target, source in zip(targets, (keys, positions), strict=True):
                    b.store(target, b.add(place, b.index(line * length)), b.load(source, at))
                with b.when(b.equal(ahead, 0)):
                    b.store(
                        cursors, slot, b.add(start, b.cast(b.call("__popc", peers), ends.dtype))
                    )
                    b.store(holders, slot, constant(0, int32))
            b.barrier(whole_block=False)
        b.barrier()
