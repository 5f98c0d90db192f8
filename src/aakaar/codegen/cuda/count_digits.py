"""Count the digits of each block of keys, by atomics in shared memory."""

from __future__ import annotations

from aakaar.codegen.builder import constant
from aakaar.codegen.cuda.frame import CudaFrame, schedule
from aakaar.codegen.ordering import digit_of
from aakaar.ir import ops
from aakaar.ir.dtypes import int32, int64
from aakaar.ir.kernel import Call
from aakaar.rules.radix import COUNT_DIGITS, DIGIT_BITS, RADIX


@schedule(COUNT_DIGITS)
def _schedule_counts(frame: CudaFrame, call: Call) -> None:
    b, [keys, shifts, *prefixes], [out] = frame.b, frame.operands(), frame.results()
    (lines, length), [(_, _, blocks)] = call.operand_shapes[0], call.result_shapes
    frame.use_threads(RADIX)  # so that each has a counter to clear and to store
    counts, own = b.shared("counts", int32, RADIX), b.index(frame.thread)
    shift = b.load(shifts, b.index(0))
    with frame.tasks(lines * blocks) as task:
        line, block = b.unravel(task, (lines, blocks))
        first = block * call.attribute
        b.store(counts, own, constant(0, int32))
        b.barrier()
        with (
            b.when(b.apply(ops.LE, 0, shift)),
            frame.turns(call.attribute, frame.thread, RADIX) as n,
            frame.when_below(first + n, length),
        ):
            key = b.load(keys, b.index(line * length + first + n))
            digit = digit_of(b, key, shift)
            for prefix in prefixes:
                digit = b.sub(b.apply(ops.SHIFT_RIGHT, key, shift), b.load(prefix, b.index(line)))
            with b.when(b.equal(b.apply(ops.SHIFT_RIGHT, digit, DIGIT_BITS), 0)):
                b.atomic_add(counts, b.cast(digit, int64), constant(1, int32))
        b.barrier()
        at = (line * RADIX + frame.thread) * blocks + block
        b.store(out, b.index(at), b.cast(b.load(counts, own), out.dtype))
