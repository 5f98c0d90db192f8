"""One pass of a radix sort. A task moves the keys of a block, in order, to their digits' places."""

from __future__ import annotations

from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.ordering import digit_of, increment
from aakaar.ir import ops
from aakaar.ir.dtypes import int64
from aakaar.ir.index import ceil_divide
from aakaar.ir.kernel import Call
from aakaar.rules.radix import DISTRIBUTE, RADIX


@schedule(DISTRIBUTE)
def _schedule_distribute(frame: CpuFrame, call: Call) -> None:
    b, [keys, positions, shifts, ends, *targets] = frame.b, frame.operands()
    (lines, length), width = call.operand_shapes[0], call.attribute
    blocks, cursors = ceil_divide(length, width), b.scratch("cursors", int64, RADIX)
    shift = b.load(shifts, b.index(0))
    with frame.tasks(lines * blocks) as task, b.when(b.apply(ops.LE, 0, shift)):
        line, block = b.unravel(task, (lines, blocks))
        with b.loop(RADIX) as digit:
            slot = digit * blocks + block
            earlier = b.less(0, b.index(slot))
            start = b.load(ends, b.index(line * RADIX * blocks + slot - 1), 1, earlier)
            b.store(cursors, b.index(digit), b.add(b.cast(start, int64), b.index(line * length)))
        with b.loop(b.least(width, length - block * width)) as n:
            moved = [
                b.load(x, b.index(line * length + block * width + n)) for x in (keys, positions)
            ]
            place = increment(b, cursors, b.cast(digit_of(b, moved[0], shift), int64))
            for target, value in zip(targets, moved, strict=True):
                b.store(target, place, value)
