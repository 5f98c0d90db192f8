"""Count the digits of each block of keys.

Vectors find each key's counter, and a scalar loop adds to them. Neighbours use different copies
of the counters, so that a run of one digit does not wait for its own stores.
"""

from __future__ import annotations

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.ordering import digit_of, increment
from aakaar.codegen.spans import filled, lanes_of, sweep
from aakaar.ir import ops
from aakaar.ir.dtypes import int32, int64
from aakaar.ir.kernel import Call
from aakaar.rules.radix import COUNT_DIGITS, DIGIT_BITS, RADIX

COPIES = 4
STRIDE = RADIX + 16  # of the copies. The counter after the digits' takes keys without the prefix
LANES = 16


@schedule(COUNT_DIGITS)
def _schedule_counts(frame: CpuFrame, call: Call) -> None:
    b, [keys, shifts, *prefixes], [out] = frame.b, frame.operands(), frame.results()
    (lines, length), [(_, _, blocks)] = call.operand_shapes[0], call.result_shapes
    counts = b.scratch("counts", int32, COPIES * STRIDE)
    shift = b.load(shifts, b.index(0))
    with frame.tasks(lines * blocks) as task:
        line, block = b.unravel(task, (lines, blocks))
        for span in sweep(b, 0, COPIES * STRIDE, LANES):
            b.store(counts, b.index(span.start), constant(0, int32, LANES))
        with b.when(b.apply(ops.LE, 0, shift)):
            for span in sweep(b, block * call.attribute, length, LANES, call.attribute):
                key = b.load(keys, b.index(line * length + span.start), span.lanes, span.mask)
                digits = digit_of(b, key, shift)
                for prefix in prefixes:
                    high = b.sub(
                        b.apply(ops.SHIFT_RIGHT, key, shift), b.load(prefix, b.index(line))
                    )
                    has_prefix = b.equal(b.apply(ops.SHIFT_RIGHT, high, DIGIT_BITS), 0)
                    digits = b.select(has_prefix, digits, RADIX)
                digits = filled(b, b.cast(digits, int32), span, LANES, RADIX)
                with b.when(b.any(b.less(digits, RADIX))):
                    for lane, digit in enumerate(lanes_of(b, digits)):
                        increment(b, counts, b.add(b.cast(digit, int64), lane % COPIES * STRIDE))
        with b.loop(RADIX) as n:
            first, *others = (b.load(counts, b.index(c * STRIDE + n)) for c in range(COPIES))
            for other in others:
                first = b.add(first, other)
            b.store(out, b.index((line * RADIX + n) * blocks + block), b.cast(first, out.dtype))
