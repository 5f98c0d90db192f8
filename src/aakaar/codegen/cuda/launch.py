"""The schedule for a custom kernel. A task is a block, and its threads are the GPU's own."""

from __future__ import annotations

from aakaar.codegen.builder import constant
from aakaar.codegen.cuda.frame import CudaFrame, schedule
from aakaar.codegen.custom.block import Block
from aakaar.codegen.custom.phases import Part, Rounds
from aakaar.codegen.custom.spread import Spreads
from aakaar.codegen.custom.threads import Threads
from aakaar.ir import index as ix
from aakaar.ir.kernel import Call
from aakaar.ir.loops import Value
from aakaar.ir.routine import THREAD_IDS
from aakaar.rules.launches import LAUNCH


@schedule(LAUNCH)
def _schedule_launch(frame: CudaFrame, call: Call) -> None:
    block = _CudaBlock(frame, call)
    frame.block_threads = block.routine.threads
    block.schedule(frame)


class _CudaBlock(Block):
    def schedule(self, frame: CudaFrame) -> None:
        b, size = self.b, self.routine.threads
        thread = b.as_index(b.thread(), 0, size - 1)
        ids = map(b.index, b.unravel(thread, self.routine.block[::-1])[::-1])
        self.given.update(zip(THREAD_IDS, ids, strict=True))
        with b.loop(ix.product(self.grid), parallel=True) as task, b.when(self._may_start()):
            self.start(task)
            for memory, length in self.shared.items():
                with frame.turns(length, thread, size) as at:
                    b.store(memory, b.index(at), constant(0, memory.dtype))
            if self.shared:
                b.barrier()
            self.kept = {value: b.accumulator(constant(0, value.dtype)) for value in self.lasting}
            count = ix.product(self.grid) * size if self.count is None else self.count
            with frame.when_below(task * size + thread, count):
                self._run(self.parts)
            self.report()

    def _may_start(self) -> Value:
        """Threads that will wait for each other must agree, though another block may fail between
        their looks. Their vote also keeps a task from the shared memory of the one before."""
        b = self.b
        if len(self.parts) == 1 and not self.shared:
            return self.all_are_sound()
        return b.not_(b.vote(b.not_(self.all_are_sound())))

    def _run(self, parts: list[Part]) -> None:
        b, is_apart = self.b, True  # from the phase before, by a barrier or a vote
        for part in parts:
            if isinstance(part, Rounds):
                self._go_round(part)
            elif part.body:
                if not is_apart and part.touches_memory:
                    b.barrier()
                threads = Threads(self, Spreads(), 1, {})
                threads.accumulators.update(self.kept)
                threads.run(part)
            is_apart = isinstance(part, Rounds) or (is_apart and not part.touches_memory)

    def _any_thread(self, flag: Value) -> Value:
        b = self.b
        self.report()
        return b.vote(b.and_(b.read(self.kept[flag]), self.all_are_sound()))
