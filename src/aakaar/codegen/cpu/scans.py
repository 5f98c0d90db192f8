"""The schedule for scans. Each lane takes a line in order, so no bit depends on the vectors.

Down columns, neighbouring lines fill a vector as they lie. Along rows, a task computes a chunk of
each of a few lines into scratch, transposes it square by square as it scans, and then stores it.
"""

from __future__ import annotations

from collections.abc import Iterator

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.cpu.frame import CpuFrame
from aakaar.codegen.cpu.maps import vector_lanes
from aakaar.codegen.frame import Points, Totals
from aakaar.codegen.spans import WIDEST_SQUARE, sweep, transposed
from aakaar.ir.dtypes import computed_as
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import Stage
from aakaar.ir.sizes import is_below

CHUNK = 256
FEW_LINES = 3  # under this many, a line at a time is quicker than a square that is mostly empty


def schedule_scan(frame: CpuFrame) -> None:
    [stage] = frame.kernel.stages
    (_scan_columns if stage.stores_densely else _scan_rows)(frame, stage)


def _scan_columns(frame: CpuFrame, stage: Stage) -> None:
    b, (width, length), lanes = frame.b, stage.extents, vector_lanes(frame, [stage])
    tiles = ceil_divide(width, lanes)
    with frame.tasks(stage.rows * tiles) as task:
        row, tile = b.unravel(task, (stage.rows, tiles))
        for span in sweep(b, tile * lanes, width, lanes, lanes):
            totals = Totals(frame, stage, span.lanes)
            with b.loop(length) as step:
                points = Points(frame, stage, [row, span, step])
                totals.add(frame.scanned(points))
                frame.store_scanned(points, totals.read())


def _scan_rows(frame: CpuFrame, stage: Stage) -> None:
    b, (width, length) = frame.b, stage.extents
    lines, dtypes = stage.rows * width, list(map(computed_as, frame.result_types(stage)))
    lanes = min(map(frame.target.lanes, dtypes))
    side = 1 if is_below(lines, FEW_LINES) else min(lanes, WIDEST_SQUARE)
    staged = [b.scratch(f"staged{n}", stored_as(x), side * CHUNK) for n, x in enumerate(dtypes)]

    def spans(first: Index, start: Index) -> Iterator[tuple[Points, Index]]:
        """Yield in loops over a chunk of each line: some points, and their place in scratch."""
        with b.loop(b.least(side, lines - first)) as n:
            row, column = b.unravel(first + n, (stage.rows, width))
            for span in sweep(b, start, length, lanes, CHUNK):
                yield Points(frame, stage, [row, column, span]), n * CHUNK + span.start - start

    def scan_square(totals: Totals, left: Index) -> None:
        places = [b.index(n * CHUNK + left) for n in range(side)]
        squares = [transposed(b, [b.load(x, at, side) for at in places]) for x in staged]
        running = [totals.read()]
        for column in zip(*squares, strict=True):
            wide = [b.cast(x, total.dtype) for x, total in zip(column, running[0], strict=True)]
            running.append(frame.combine(stage, running[-1], wide))
        totals.assign(running[-1])
        for n, (memory, buffer) in enumerate(zip(staged, stage.outputs, strict=True)):
            if buffer in frame.memories:
                columns = [b.cast(results[n], memory.dtype) for results in running[1:]]
                for at, value in zip(places, transposed(b, columns), strict=True):
                    b.store(memory, at, value)

    with frame.tasks(ceil_divide(lines, side)) as task:
        totals = Totals(frame, stage, side)
        with b.loop(ceil_divide(length, CHUNK)) as chunk:
            start = chunk * CHUNK
            for points, at in spans(task * side, start):
                for memory, value in zip(staged, points.results(), strict=True):
                    b.store(
                        memory, b.index(at), b.splat(b.cast(value, memory.dtype), points.span.lanes)
                    )
            with b.loop(ceil_divide(b.least(CHUNK, length - start), side)) as square:
                scan_square(totals, square * side)
            for points, at in spans(task * side, start):
                results = [b.load(x, b.index(at), points.span.lanes) for x in staged]
                frame.store_scanned(points, results)
