"""The schedule for a custom kernel. A task is a block, and a phase is a loop over its threads.

Vectors run along x. What a thread keeps across a barrier lies in scratch, at the thread's number.
"""

from __future__ import annotations

from collections.abc import Iterator

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.builder import constant
from aakaar.codegen.cpu.frame import CpuFrame, schedule
from aakaar.codegen.custom.block import Block
from aakaar.codegen.custom.phases import Part, Phase, Rounds, flattened
from aakaar.codegen.custom.spread import Spreads
from aakaar.codegen.custom.threads import Threads
from aakaar.codegen.spans import Span, sweep
from aakaar.ir import index as ix
from aakaar.ir import ops
from aakaar.ir.dtypes import DType, bool_, float32
from aakaar.ir.index import Index
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Memory, Value
from aakaar.ir.routine import THREAD_IDS
from aakaar.rules.launches import LAUNCH


@schedule(LAUNCH)
def _schedule_launch(frame: CpuFrame, call: Call) -> None:
    _CpuBlock(frame, call).schedule()


class _CpuBlock(Block):
    def __init__(self, frame: CpuFrame, call: Call) -> None:
        super().__init__(frame, call)
        self.lanes = frame.target.lanes(float32)
        self.spreads = Spreads(part for part in flattened(self.parts) if isinstance(part, Phase))
        self.kept = {
            value: self.b.scratch(f"kept_{value}", stored_as(value.dtype), self.routine.threads)
            for value in self.lasting
        }

    def allocate(self, name: str, dtype: DType, size: int) -> Memory:
        return self.b.scratch(name, dtype, size)

    def schedule(self) -> None:
        b = self.b
        with self.frame.tasks(ix.product(self.grid)) as self.task, b.when(self.all_are_sound()):
            self.start(self.task)
            for memory, size in self.shared.items():
                for span in sweep(b, 0, size, self.lanes):
                    b.store(memory, b.index(span.start), constant(0, memory.dtype, span.lanes))
            self._run(self.parts)
            self.report()

    def _run(self, parts: list[Part]) -> None:
        for part in parts:
            if isinstance(part, Rounds):
                self._go_round(part)
            elif part.body:
                self._run_phase(part)

    def _vectors(self) -> Iterator[tuple[Threads, Value, Span]]:
        """Yield inside loops over the block: some threads, the first one's number, and their x."""
        b, (width, height, depth) = self.b, self.routine.block
        end: Index = width
        if self.count is not None and self.count % width != 0:
            end = b.least(width, self.count - self.task * width)
        with b.loop(depth) as z, b.loop(height) as y:
            for span in sweep(b, 0, end, self.lanes):
                ids = dict(zip(THREAD_IDS, map(b.index, (span.start, y, z)), strict=True))
                number = b.index((z * height + y) * width + span.start)
                yield Threads(self, self.spreads, span.lanes, ids), number, span

    def _restored(self, value: Value, threads: Threads, number: Value) -> Value:
        return self.b.cast(self.b.load(self.kept[value], number, threads.width(value)), value.dtype)

    def _run_phase(self, phase: Phase) -> None:
        b, assigned = self.b, phase.assigned
        kept = [value for value in phase.mentioned if value in self.kept]
        for threads, number, span in self._vectors():
            for value in kept:
                restored = self._restored(value, threads, number)
                if value in assigned:
                    threads.accumulators[value] = b.accumulator(restored)
                else:
                    threads.values[value] = restored
            threads.run(phase, span.mask)
            for value in filter(assigned.__contains__, kept):
                memory = self.kept[value]
                b.store(memory, number, b.cast(threads.get(value), memory.dtype))

    def _any_thread(self, flag: Value) -> Value:
        b = self.b
        found = b.accumulator(constant(False, bool_))
        for threads, number, _ in self._vectors():
            some = b.any(self._restored(flag, threads, number))
            b.assign(found, b.apply(ops.OR, b.read(found), some))
        return b.and_(b.read(found), self.is_sound())
