"""The positions of the true flags. A warp takes a block, and scans 32 of its flags at a time."""

from __future__ import annotations

from aakaar.codegen.cuda.frame import CudaFrame, schedule
from aakaar.codegen.cuda.target import WARP
from aakaar.ir import ops
from aakaar.ir.dtypes import int32, int64
from aakaar.ir.kernel import Call
from aakaar.rules.searching import COMPACT, COMPACTED_BLOCK


@schedule(COMPACT)
def _schedule_compact(frame: CudaFrame, call: Call) -> None:
    b, [flags, ends], [out] = frame.b, frame.operands(), frame.results()
    ((length,), (blocks,)), lane = call.operand_shapes, frame.thread % WARP
    with frame.items(blocks, WARP) as block:
        start = b.accumulator(b.load(ends, b.index(block - 1), 1, b.less(0, b.index(block))))
        with b.loop(COMPACTED_BLOCK // WARP) as turn:
            position = b.index(block * COMPACTED_BLOCK + turn * WARP + lane)
            flag = b.load(flags, position, 1, b.less(position, b.index(length)))
            is_true = b.apply(ops.NE, flag, 0)
            count = b.cast(is_true, int32)
            for level in range(WARP.bit_length() - 1):
                source = b.index(lane - (1 << level))
                earlier = b.exchange(count, b.and_(source, WARP - 1))
                count = b.add(count, b.select(b.less(source, 0), 0, earlier))
            before = b.read(start)
            b.store(out, b.add(before, b.cast(b.sub(count, 1), int64)), position, is_true)
            b.assign(start, b.add(before, b.cast(b.exchange(count, b.index(WARP - 1)), int64)))
