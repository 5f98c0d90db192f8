"""The schedule for maps that read some operands across their rows, as `a + b.T` does.

A block takes a tile. It reads those operands along the axis that is dense in them into shared
memory, and then runs the maps along the other. Every element has a 32-bit word or two, a line has
one to spare, and a warp covers 32 elements of as many lines as a vector has lanes. So it meets each
bank once, in both directions.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from aakaar.codegen.arithmetic import stored_as
from aakaar.codegen.cuda import turns
from aakaar.codegen.cuda.frame import CudaFrame
from aakaar.codegen.cuda.target import BLOCK, SHARED_BYTES, VECTOR_BYTES, WARP
from aakaar.codegen.cuda.turns import Piece
from aakaar.codegen.frame import Points
from aakaar.codegen.spans import Span, lanes_of
from aakaar.ir import index as ix
from aakaar.ir.dtypes import DType, int32
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import ROW, Action, Kernel, Load, Role, Stage, loop_name
from aakaar.ir.loops import Memory, Value
from aakaar.ir.sizes import hint

SIDE = 64
SHORTEST_SIDE = 16  # under this, a warp's plain reads already share their cache lines
ENOUGH_TILES = 256
MOST_OPERANDS = 4  # that go through shared memory. Any others are read where they lie

Place = tuple[int, int]  # the number of a stage, and of a load among its terms


class Transpose(NamedTuple):
    stages: list[Stage]  # over rows, i0 along which the operands are dense, and i1 of the results
    operands: list[list[Place]]  # each with all the terms that load it


class _Side(NamedTuple):
    first: Index  # of the tile
    size: int
    extent: Index


class _Vector(NamedTuple):
    place: Index  # along its line of the tile
    line: Index
    span: Span  # the same two, in the stages' loops
    at: Index
    is_live: Value | None


def find_transpose(kernel: Kernel) -> Transpose | None:
    first = kernel.stages[0]
    rows, [width] = first.rows, first.extents
    if first.action is Action.CHECK or min(hint(rows), hint(width)) < SHORTEST_SIDE:
        return None
    found: dict[Index, dict[object, list[Place]]] = {}  # by the rows between neighbours
    for n, stage in enumerate(kernel.stages):
        for number, load in enumerate(stage.terms):
            if isinstance(load, Load) and (apart := _rows_between_neighbours(kernel, stage, load)):
                is_plain = load.guard is None and ix.variables(load.offset) <= {ROW, loop_name(0)}
                key = load if is_plain else (n, number)  # a term means nothing to another stage
                found.setdefault(apart, {}).setdefault(key, []).append((n, number))
    if not found or not turns.may_clamp(kernel):
        return None
    apart = max(found, key=lambda x: len(found[x]))
    lines = rows // apart
    loops = {
        ROW: ix.counter(loop_name(0), lines) * apart + ix.counter(ROW, apart),
        loop_name(0): ix.counter(loop_name(1), width),
    }
    stages = [stage.reindexed(loops, apart, lines, width) for stage in kernel.stages]
    return Transpose(stages, list(found[apart].values())[:MOST_OPERANDS])


def _rows_between_neighbours(kernel: Kernel, stage: Stage, load: Load) -> Index | None:
    """If the load leaps along a row, but is dense in some digit of the row's number."""
    step = stage.stride(load.offset, loop_name(0))
    if step is None or abs(hint(step)) < SHORTEST_SIDE:
        return None
    if any(
        kernel.buffers[x.buffer].role is not Role.INPUT for x in (load, *stage.loads_behind(load))
    ):
        return None
    for (atom, *others), factor in ((m, c) for m, c in ix.terms(load.offset).items() if m):
        if others or factor != 1 or ROW not in atom.variables:
            continue
        if isinstance(atom, ix.Division) and atom.is_remainder:
            atom = ix.as_atom(atom.dividend) or atom
        is_quotient = isinstance(atom, ix.Division) and not atom.is_remainder
        apart = atom.divisor if isinstance(atom, ix.Division) and is_quotient else 1
        lines = ix.exact_quotient(stage.rows, apart)
        return apart if lines is not None and hint(lines) >= SHORTEST_SIDE else None
    return None


def _word(dtype: DType) -> DType:
    return dtype if dtype.itemsize >= 4 else int32


def schedule_transpose(frame: CudaFrame, transpose: Transpose) -> None:
    b, (stages, operands) = frame.b, transpose
    rows, (lines, width) = stages[0].rows, stages[0].extents
    dtypes = [stages[n].terms[number].dtype for (n, number), *_ in operands]
    is_small = hint(stages[0].points) < ENOUGH_TILES * SIDE * SIDE
    is_crowded = sum(_word(x).itemsize for x in dtypes) * SIDE * (SIDE + 1) > SHARED_BYTES
    down, across = (
        WARP if is_small or is_crowded or hint(n) <= WARP else SIDE for n in (lines, width)
    )
    tiles = [b.shared(f"tile{n}", _word(x), across * (down + 1)) for n, x in enumerate(dtypes)]
    grid = (rows, ceil_divide(lines, down), ceil_divide(width, across))
    with frame.tasks(ix.product(grid)) as task:
        row, top, left = b.unravel(task, grid)
        sides = _Side(top * down, down, lines), _Side(left * across, across, width)
        _fill(frame, transpose, tiles, row, *sides)
        b.barrier()
        _drain(frame, transpose, tiles, row, *sides)
        b.barrier()


def _vectors(
    frame: CudaFrame, along: _Side, over: _Side, lanes: int, size: int
) -> Iterator[list[_Vector]]:
    """Yield inside a loop over a thread's part of the tile, for up to `size` vectors at a time."""
    b, each, strips = frame.b, WARP // lanes, along.size // WARP
    count = along.size * over.size // lanes
    steps = ceil_divide(count, BLOCK)
    size = 1 << min(size, steps).bit_length() - 1

    def vector(step: Index) -> _Vector:
        warp, lane = step * (BLOCK // WARP) + frame.thread // WARP, frame.thread % WARP
        place, line = warp % strips * each + lane % each, warp // strips * lanes + lane // each
        x = turns.clamped(b, along.first // lanes + place, along.extent // lanes)
        y = turns.clamped(b, over.first + line, over.extent)
        span = Span(x.item * lanes, lanes)
        return _Vector(place * lanes, line, span, y.item, turns.both(b, x.is_live, y.is_live))

    with frame.when_below(frame.thread, count), b.loop(steps // size) as number:
        yield [vector(number * size + n) for n in range(size)]


def _fill(
    frame: CudaFrame,
    transpose: Transpose,
    tiles: list[Memory],
    row: Index,
    down: _Side,
    across: _Side,
) -> None:
    b = frame.b
    for tile, [(n, number), *_] in zip(tiles, transpose.operands, strict=True):
        stage = transpose.stages[n]
        load = stage.terms[number]
        assert isinstance(load, Load)
        lanes = min(VECTOR_BYTES // load.dtype.itemsize, turns.MOST_LANES)
        lanes = turns.dividing_lanes(down.extent, lanes if load.guard is None else 1)
        lanes = turns.dividing_lanes(stage.stride(load.offset, loop_name(1)) or 1, lanes)
        for vectors in _vectors(frame, down, across, lanes, SIDE):
            loaded = [Points(frame, stage, [row, x.span, x.at]).value(number) for x in vectors]
            for vector, value in zip(vectors, loaded, strict=True):
                words = b.cast(frame.arithmetic.pack(value, load.dtype), tile.dtype)
                first = vector.line * (down.size + 1) + vector.place
                for lane, word in enumerate(lanes_of(b, b.splat(words, lanes))):
                    b.store(tile, b.index(first + lane), word)


def _drain(
    frame: CudaFrame,
    transpose: Transpose,
    tiles: list[Memory],
    row: Index,
    down: _Side,
    across: _Side,
) -> None:
    b, stages, pitch = frame.b, transpose.stages, down.size + 1
    lanes = turns.dividing_lanes(across.extent, turns.vector_lanes(frame.kernel, stages, 1))
    size = turns.batch_size(frame.kernel, stages, 1, lanes, SIDE)
    for batch in _vectors(frame, across, down, lanes, size):
        computed = []
        for x, y, span, line, is_live in batch:
            piece = Piece([row, line], span, is_live, {})
            points = [Points(frame, stage, [row, line, span], piece.registers) for stage in stages]
            for tile, places in zip(tiles, transpose.operands, strict=True):
                words = frame.load_strided(tile, x * pitch + y, pitch, lanes)
                for n, number in places:
                    dtype = stages[n].terms[number].dtype
                    stored = b.cast(words, stored_as(dtype))
                    points[n].values[number] = frame.arithmetic.unpack(stored, dtype)
            for point in points:
                piece.registers[point.stage.buffer] = point.result()
            computed.append((piece, points))
        for piece, points in computed:
            turns.store_maps(b, piece, points)
