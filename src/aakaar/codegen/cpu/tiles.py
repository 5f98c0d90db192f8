"""How a CPU cuts up a product: the microkernel's tile, and each task's share of the tiles."""

from __future__ import annotations

import math
from typing import NamedTuple

from aakaar.codegen.builder import Builder
from aakaar.codegen.cpu.target import CpuTarget
from aakaar.codegen.microkernel import Tile
from aakaar.ir import index as ix
from aakaar.ir.dtypes import DType
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.kernel import Kernel
from aakaar.ir.loops import THREADS
from aakaar.ir.sizes import hint

THREAD_COUNT = ix.of(ix.Symbol(THREADS, 1))
MANY_THREADS = 64  # that a choice is made for, if it cannot wait for their number
LARGE_WORK = 1 << 20  # from which a kernel is worth the arithmetic of cutting it further
TALLEST_TILE = 8  # each row also takes a register for its address, or on NEON for its element
BUSY = 11  # sums in flight that keep the multipliers from waiting
STEP_FLOATS = 224  # multiplications a turn of the loop, so that counting costs little beside them


class Range(NamedTuple):
    start: Index
    length: Index


def choose_tile(
    target: CpuTarget,
    dtype: DType,
    rows: Index,
    columns: Index,
    exact: bool = False,
    lanes: int = 0,
) -> Tile:
    """The tile that wastes least. With `exact`, its width divides the columns."""
    lanes = lanes or target.lanes(dtype)

    def used(size: Index, unit: int) -> float:
        return size / (size + -size % unit) if isinstance(size, int) else 1.0

    def merit(tile: Tile) -> float:
        sums, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        pace = math.sqrt(min(sums / BUSY, 1)) * (1 - 0.1 * loads / sums)
        usual = 1.04 if tile.vectors == 2 else 1  # so that most kernels are alike
        return pace * usual * used(rows, tile.rows) * used(columns, tile.columns)

    tiles = []
    for vectors in range(1, 4 if target.registers < 32 else 6):
        spare = vectors + (1 if target.has_fma else 2)
        tallest = min((target.registers - spare) // vectors, TALLEST_TILE)
        if isinstance(rows, int):
            tallest = min(tallest, rows)
        if not exact or columns % (vectors * lanes) == 0:
            tiles += [Tile(height, vectors, lanes) for height in range(tallest, 0, -1)]
    return max(tiles, key=merit)


def unrolling(tile: Tile) -> int:
    """How many steps of the depth one turn of the loop takes. It divides any block of the depth."""
    wanted = -(-STEP_FLOATS // (tile.rows * tile.columns))
    return wanted if wanted <= 2 else 4


def cuts_for(kernel: Kernel, tasks: Index, each: int = 2) -> Index:
    """Into how many pieces to cut each of these tasks, so that `each` go to a thread."""
    if hint(kernel.work) < LARGE_WORK or hint(tasks) >= 4 * MANY_THREADS:
        return 1
    return THREAD_COUNT if tasks == 1 else ceil_divide(each * THREAD_COUNT, tasks)


def share(b: Builder, total: Index, part: Index, parts: Index, most: Index) -> Range:
    """One of `parts` nearly equal pieces of `total`, of which none is longer than `most`."""
    if parts == 1:
        return Range(0, total)
    part = b.named(part, parts - 1)
    start, end = (b.named(n * total // parts, total) for n in (part, part + 1))
    return Range(start, b.named(end - start, most))


def clamped(b: Builder, index: Index, extent: Index, unit: int) -> Index:
    """A ragged tile repeats the last row or column, and that result is dropped."""
    return index if extent % unit == 0 else b.least(extent - 1, index)
