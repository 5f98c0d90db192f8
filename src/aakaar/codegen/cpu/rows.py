"""The schedule for kernels that work row by row, such as softmax and layer norm.

Each task is a row. Stages with equal loops share one pass over it, and a result that a later pass
needs waits in a register, if there is one a row, or else in scratch.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.maps import vector_lanes
from aakaar.codegen.cpu.transposing import each_row
from aakaar.codegen.frame import Points, Registers, Totals
from aakaar.codegen.row_passes import into_passes, kept_between
from aakaar.codegen.spans import Span, Values, filled, fold, sweep
from aakaar.ir.dtypes import float32
from aakaar.ir.index import Index, ceil_divide, product
from aakaar.ir.kernel import Action, Load, Role, Stage, inputs_of, loop_name
from aakaar.ir.loops import Memory
from aakaar.ir.sizes import hint, is_below

SUM_BLOCK = 1024  # elements that are added up before they join the row's total
MANY_ROWS = 64  # enough to pay for a dense copy of what they all read
LARGEST_COPY = 1 << 15  # elements
UNCACHED = 1 << 19  # elements from which a buffer is unlikely to be in a core's own cache
CACHE_LINE_BYTES = 64

Pass = list[Stage]
Streams = list[tuple[Memory, Index]]  # buffers to prefetch, and how far ahead


def schedule_rows(frame: CpuFrame) -> None:
    b, passes = frame.b, into_passes(frame.kernel)
    for buffer, stage in kept_between(passes, frame.kernel).items():
        dtype = stored_as(frame.kernel.buffers[buffer].dtype)
        frame.memories[buffer] = b.scratch(f"b{buffer}", dtype, frame.row_length(stage))
    for stage in frame.kernel.stages:
        _copy_shared_strided_inputs(frame, stage)
    with each_row(frame) as row:
        registers: Registers = {}
        for stages, streams in zip(passes, _streams(frame, passes), strict=True):
            _Pass(frame, stages, row, registers, streams).run()


def _copy_shared_strided_inputs(frame: CpuFrame, stage: Stage) -> None:
    """What every row reads with a stride is gathered once, into scratch, before the rows begin."""
    b, loops = frame.b, [loop_name(depth) for depth in range(len(stage.extents))]
    size = product(stage.extents)
    if not loops or stage.limit or is_below(stage.rows, MANY_ROWS) or hint(size) > LARGEST_COPY:
        return
    for number, load in enumerate(stage.terms):
        if (
            isinstance(load, Load)
            and frame.kernel.buffers[load.buffer].role is Role.INPUT
            and inputs_of(load) <= set(loops)
            and stage.stride(load.offset, loops[-1]) not in (0, 1)
            and (load, stage.extents) not in frame.dense_copies
        ):
            copy = b.scratch(f"dense{len(frame.dense_copies)}", stored_as(load.dtype), size)
            with b.nest(stage.extents) as at:
                points = Points(frame, stage, [0, *at])
                value = frame.arithmetic.pack(points.value(number), load.dtype)
                b.store(copy, b.index(points.located(stage.flat_position)), value)
            frame.dense_copies[load, stage.extents] = copy, 0


def _streams(frame: CpuFrame, passes: list[Pass]) -> list[Streams]:
    """What each pass prefetches. Otherwise the first would wait for its inputs and the last for its
    outputs, while memory stood idle in between."""
    streams: list[Streams] = [[] for _ in passes]
    longest = max((stages[0] for stages in passes), key=lambda stage: hint(stage.points))
    full = [n for n, stages in enumerate(passes) if stages[0].extents == longest.extents]
    if len(longest.extents) != 1 or len(full) < 2 or is_below(longest.points, UNCACHED):
        return streams
    later = itertools.cycle(full[1:])
    for number, buffer in enumerate(frame.kernel.buffers):
        if buffer.role is Role.LOCAL or buffer.size != longest.points:
            continue
        memory = frame.memories[number]
        if buffer.role is Role.INPUT:
            streams[next(later)].append((memory, longest.extents[0]))  # the next row
            continue
        writer = next(n for n, stages in enumerate(passes) for x in stages if number in x.outputs)
        if earlier := [n for n in full if n < writer]:
            busiest = max(earlier, key=lambda n: sum(stage.cost for stage in passes[n]))
            streams[busiest].append((memory, 0))
    return streams


class _Pass:
    """One trip along a row."""

    def __init__(
        self, frame: CpuFrame, stages: Pass, row: Index, registers: Registers, streams: Streams
    ) -> None:
        self.frame, self.b, self.extents = frame, frame.b, stages[0].extents
        self.row, self.registers, self.streams = row, registers, streams
        self.maps = [stage for stage in stages if stage.action is Action.MAP]
        self.reductions = [stage for stage in stages if stage.action is not Action.MAP]

    def run(self) -> None:
        b, frame = self.b, self.frame
        if not self.extents:
            frame.run_maps(self.maps, [self.row], Span(0), self.registers)
            return
        with b.nest(self.extents[:-1]) as outer:
            at = [self.row, *outer]
            if not self.reductions:
                for span in self.sweep(0, self.extents[-1], vector_lanes(frame, self.maps)):
                    frame.run_maps(self.maps, at, span, dict(self.registers))
                return
            for stage, total in zip(self.reductions, self.reduce(at), strict=True):
                values = fold(b, total, functools.partial(frame.combine, stage))
                Points(frame, stage, at).store(*values)
                if not stage.free_extents:
                    self.registers.update(zip(stage.outputs, values, strict=True))

    def sweep(
        self, start: Index, end: Index, lanes: int, most: int | None = None
    ) -> Iterator[Span]:
        for span in sweep(self.b, start, end, lanes, most):
            for memory, ahead in self.streams:
                first = self.row * self.extents[-1] + ahead + span.start
                for line in range(0, span.lanes, CACHE_LINE_BYTES // memory.dtype.itemsize):
                    self.b.prefetch(memory, self.b.index(first + line), to_l2=True)
            yield span

    def reduce(self, at: list[Index]) -> list[Values]:
        """Each reduction's vector of partial results. Its lanes depend on the target alone."""
        b, frame, stages = self.b, self.frame, self.reductions
        lanes = 2 * frame.target.lanes(float32)

        def accumulators() -> list[Totals]:
            return [Totals(frame, stage, lanes) for stage in stages]

        length, end = frame.reduced_range(stages[0], at)
        if stages[0].extents[-1] % SUM_BLOCK != 0:  # its last sweep must stop short of the limit
            end = length
        blocks, totals = ceil_divide(length, SUM_BLOCK), accumulators()
        with b.loop(blocks) as block:
            sums = totals if blocks == 1 else accumulators()
            for span in self.sweep(block * SUM_BLOCK, end, lanes, SUM_BLOCK):
                here = dict(self.registers)
                frame.run_maps(self.maps, at, span, here)
                for stage, partial in zip(stages, sums, strict=True):
                    assert stage.combiner is not None
                    found = Points(frame, stage, [*at, span], here).results()
                    pairs = zip(found, stage.combiner.identities, strict=True)
                    values = [filled(b, x, span, lanes, identity) for x, identity in pairs]
                    partial.assign(frame.combine(stage, values, partial.read()))
            if sums is not totals:
                for stage, partial, total in zip(stages, sums, totals, strict=True):
                    total.assign(frame.combine(stage, partial.read(), total.read()))
        return [total.read() for total in totals]
