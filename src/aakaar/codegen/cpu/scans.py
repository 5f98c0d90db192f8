"""The schedule for scans. Each lane takes a line in order, so no bit depends on the vectors.

Down columns, neighbouring lines fill a vector as they lie. Along rows, a task takes a vector of
each of a few lines, and transposes its squares to scan them, and back again.
"""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.codegen.builder import Builder
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.maps import map_spans, vector_lanes
from aakaar.codegen.frame import Points, Totals
from aakaar.codegen.spans import filled, transposed
from aakaar.ir.dtypes import DType, computed_as
from aakaar.ir.index import ceil_divide, round_up
from aakaar.ir.kernel import Stage
from aakaar.ir.loops import Value
from aakaar.ir.sizes import is_below

SIDE = 4  # lines that go abreast. Their squares of float32 are transposed within 128 bits
FEW_LINES = 3  # under this many, a line at a time is quicker than a square that is mostly repeats


def schedule_scan(frame: CpuFrame) -> None:
    [stage] = frame.kernel.stages
    (_scan_columns if stage.stores_densely else _scan_rows)(frame, stage)


def _scan_columns(frame: CpuFrame, stage: Stage) -> None:
    b, (width, length), lanes = frame.b, stage.extents, vector_lanes(frame, [stage])
    tiles = ceil_divide(width, lanes)
    with frame.tasks(stage.rows * tiles) as task:
        row, tile = b.unravel(task, (stage.rows, tiles))
        for span in map_spans(frame, [stage], tile * lanes, width, lanes, lanes):
            totals = Totals(frame, stage, span.lanes)
            with b.loop(length) as step:
                points = Points(frame, stage, [row, span, step])
                totals.add(frame.scanned(points))
                frame.store_scanned(points, totals.read())


def _scan_rows(frame: CpuFrame, stage: Stage) -> None:
    b, (width, length) = frame.b, stage.extents
    count = stage.rows * width
    side = 1 if is_below(count, FEW_LINES) else SIDE
    lanes = 2 * SIDE if vector_lanes(frame, [stage], 1) > SIDE else SIDE
    with frame.tasks(ceil_divide(count, side)) as task:
        # The last line fills any spare places. All load before any stores, so it may be in place.
        numbers = (b.least(task * side + n, count - 1) for n in range(side))
        lines = [b.unravel(number, (stage.rows, width)) for number in numbers]
        totals = Totals(frame, stage, side)
        for span in map_spans(frame, [stage], 0, length, lanes):
            _scan_span(frame, totals, [Points(frame, stage, [*line, span]) for line in lines])


def _scan_span(frame: CpuFrame, totals: Totals, lines: list[Points]) -> None:
    b, span, side = frame.b, lines[0].span, len(lines)
    lanes = round_up(span.lanes, side)

    def columns(rows: Sequence[Value]) -> list[Value]:
        turned = transposed(b, [filled(b, x, span._replace(mask=None), lanes, 0) for x in rows])
        squares = (range(at, at + side) for at in range(0, lanes, side))
        return [b.shuffle(x, x, square) for square in squares for x in turned]

    def rows(columns: Sequence[Value], dtype: DType) -> list[Value]:
        narrow = [b.cast(x, computed_as(dtype)) for x in columns]
        turned = transposed(b, [_joined(b, narrow[n::side]) for n in range(side)])
        return [b.shuffle(x, x, range(span.lanes)) for x in turned]

    running = [totals.read()]
    for column in zip(*map(columns, zip(*(x.results() for x in lines), strict=True)), strict=True):
        wide = [b.cast(x, total.dtype) for x, total in zip(column, running[0], strict=True)]
        running.append(frame.combine(totals.stage, running[-1], wide))
    totals.assign(running[span.lanes])
    results = map(rows, zip(*running[1:], strict=True), frame.result_types(totals.stage))
    for points, values in zip(lines, zip(*results, strict=True), strict=True):
        points.store(*values)


def _joined(b: Builder, parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    if parts[0].lanes == 1:
        return b.assemble(parts)
    return b.shuffle(parts[0], parts[1], range(2 * parts[0].lanes))
