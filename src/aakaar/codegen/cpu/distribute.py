"""One pass of a radix sort. A task moves the keys of a block, in order, to their digits' places."""

from __future__ import annotations

from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.ordering import digit_of, increment
from aakaar.codegen.spans import batches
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
        first = line * length + block * width
        for batch in batches(b, b.least(width, length - block * width)):
            moved = [[b.load(x, b.index(first + n)) for n in batch] for x in (keys, positions)]
            digits = (b.cast(digit_of(b, key, shift), int64) for key in moved[0])
            places = [increment(b, cursors, digit) for digit in digits]
            for target, values in zip(targets, moved, strict=True):
                for place, value in zip(places, values, strict=True):
                    b.store(target, place, value)
