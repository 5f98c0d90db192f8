"""The schedule for kernels that work row by row, such as softmax and layer norm.

Each task is a row. Stages with equal loops share one pass over it, and a result that a later pass
needs waits in a register, if there is one a row, or else in scratch.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.maps import vector_lanes
from aakaar.codegen.frame import Points, Registers
from aakaar.codegen.row_passes import into_passes, kept_between
from aakaar.codegen.spans import Span, filled, fold, sweep
from aakaar.ir.dtypes import float32
from aakaar.ir.index import Index, ceil_divide, product
from aakaar.ir.kernel import Action, Load, Role, Stage, inputs_of, loop_name
from aakaar.ir.loops import Memory, Value
from aakaar.ir.sizes import hint, is_below

SUM_BLOCK = 1024  # elements that are added up before they join the row's total
MANY_ROWS = 64
LARGEST_COPY = 1 << 15  # elements
UNCACHED = 1 << 19  # elements from which a buffer is unlikely to be in a core's own cache

Streams = list[tuple[Memory, Index]]  # buffers to prefetch, and how far ahead


def schedule_rows(frame: CpuFrame) -> None:
    passes = into_passes(frame.kernel)
    for stage in kept_between(passes, frame.kernel):
        memory = frame.b.scratch(
            f"b{stage.buffer}", stored_as(stage.dtype), frame.row_length(stage)
        )
        frame.memories[stage.buffer] = memory
    for stage in frame.kernel.stages:
        _copy_shared_strided_inputs(frame, stage)
    busiest = max(passes, key=lambda stages: sum(stage.cost for stage in stages))
    with frame.b.loop(frame.kernel.stages[0].rows, parallel=True) as row:
        registers: Registers = {}
        for stages in passes:
            streams = _streams(frame, stages) if stages is busiest and len(passes) > 1 else []
            _run_pass(frame, stages, row, registers, streams)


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
            with ExitStack() as nest:
                points = Points(
                    frame, stage, [0, *(nest.enter_context(b.loop(n)) for n in stage.extents)]
                )
                value = frame.arithmetic.pack(points.value(number), load.dtype)
                b.store(copy, b.index(points.located(stage.flat_position)), value)
            frame.dense_copies[load, stage.extents] = copy


def _streams(frame: CpuFrame, stages: list[Stage]) -> Streams:
    """What to prefetch in the busiest pass, so that the others do not wait on memory alone:
    the next row of each input, and this row of each output that is still to be written."""
    rows, extents = stages[0].rows, stages[0].extents
    if len(extents) != 1 or is_below(rows * extents[0], UNCACHED):
        return []
    written = {stage.buffer for stage in stages}
    return [
        (frame.memories[number], extents[0] if buffer.role is Role.INPUT else 0)
        for number, buffer in enumerate(frame.kernel.buffers)
        if buffer.role is not Role.LOCAL
        and buffer.size == rows * extents[0]
        and number not in written
    ]


def _sweep(
    frame: CpuFrame, streams: Streams, row_start: Index, spans: Iterator[Span]
) -> Iterator[Span]:
    for span in spans:
        for memory, ahead in streams:
            frame.b.prefetch(memory, frame.b.index(row_start + ahead + span.start))
        yield span


def _run_pass(
    frame: CpuFrame, stages: list[Stage], row: Index, registers: Registers, streams: Streams
) -> None:
    b, extents = frame.b, stages[0].extents
    maps = [stage for stage in stages if stage.action is Action.MAP]
    reductions = [stage for stage in stages if stage.action is not Action.MAP]
    if not extents:
        frame.run_maps(maps, [row], Span(0), registers)
        return
    with ExitStack() as nest:
        at = [row, *(nest.enter_context(b.loop(extent)) for extent in extents[:-1])]
        if not reductions:
            for span in _sweep(
                frame,
                streams,
                row * extents[-1],
                sweep(b, 0, extents[-1], vector_lanes(frame, maps)),
            ):
                frame.run_maps(maps, at, span, dict(registers))
            return
        totals = _reduce(frame, maps, reductions, at, registers, streams)
        for stage, total in zip(reductions, totals, strict=True):
            value = fold(b, total, functools.partial(frame.combine, stage))
            Points(frame, stage, at).store(value)
            if not stage.free_extents:
                registers[stage.buffer] = value


def _reduce(
    frame: CpuFrame,
    maps: list[Stage],
    reductions: list[Stage],
    at: list[Index],
    registers: Registers,
    streams: Streams,
) -> list[Value]:
    """Each reduction's vector of partial results. Its lanes depend on the target alone."""
    b, first, lanes = frame.b, reductions[0], 2 * frame.target.lanes(float32)
    length = end = first.extents[-1]
    if first.limit is not None:
        end = Points(frame, first, at).located(first.limit)
        length = b.least(length, end)
    blocks = ceil_divide(length, SUM_BLOCK)
    totals = [b.accumulator(frame.starting_value(stage, lanes)) for stage in reductions]
    with b.loop(blocks) as block:
        sums = (
            totals
            if blocks == 1
            else [b.accumulator(frame.starting_value(s, lanes)) for s in reductions]
        )
        for span in _sweep(
            frame,
            streams,
            at[0] * first.extents[-1],
            sweep(b, block * SUM_BLOCK, end, lanes, SUM_BLOCK),
        ):
            here = dict(registers)
            frame.run_maps(maps, at, span, here)
            for stage, partial in zip(reductions, sums, strict=True):
                spare = frame.starting_value(stage, 1).constant
                assert spare is not None
                value = filled(
                    b, Points(frame, stage, [*at, span], here).result(), span, lanes, spare
                )
                b.assign(partial, frame.combine(stage, value, b.read(partial)))
        if sums is not totals:
            for stage, partial, total in zip(reductions, sums, totals, strict=True):
                b.assign(total, frame.combine(stage, b.read(partial), b.read(total)))
    return [b.read(total) for total in totals]
