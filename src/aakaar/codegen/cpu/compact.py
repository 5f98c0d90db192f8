"""The positions of the true flags. A task lists those of a block with no branch for each."""

from __future__ import annotations

from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.spans import lanes_of, sweep
from aakaar.ir import ops
from aakaar.ir.dtypes import int64, uint8
from aakaar.ir.kernel import Call
from aakaar.rules.searching import COMPACT, COMPACTED_BLOCK

LANES = 16  # flags that are passed over together, if none is true


@schedule(COMPACT)
def _schedule_compact(frame: CpuFrame, call: Call) -> None:
    b, [flags, ends], [out] = frame.b, frame.operands(), frame.results()
    (length,), (blocks,) = call.operand_shapes
    found = b.scratch("found", int64, COMPACTED_BLOCK + LANES)
    with frame.tasks(blocks) as block:
        counter = b.accumulator(constant(0, int64))
        for span in sweep(b, block * COMPACTED_BLOCK, length, LANES, COMPACTED_BLOCK):
            some = b.load(flags, b.index(span.start), span.lanes, span.mask)
            is_true = b.apply(ops.NE, some, 0)
            with b.when(b.any(is_true)):
                at = b.read(counter)
                for lane, step in enumerate(lanes_of(b, b.cast(is_true, uint8))):
                    b.store(found, at, b.index(span.start + lane))
                    at = b.add(at, b.cast(step, int64))
                b.assign(counter, at)
        count = b.as_index(b.read(counter), 0, COMPACTED_BLOCK)
        end = b.load(ends, b.index(block))
        for span in sweep(b, 0, count, frame.target.lanes(int64)):
            positions = b.load(found, b.index(span.start), span.lanes, span.mask)
            b.store(out, b.add(end, b.index(span.start - count)), positions, span.mask)
