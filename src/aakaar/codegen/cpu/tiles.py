"""The register tile that every product on a CPU is summed in, and the loop that fills it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aakaar.codegen.builder import Builder, constant
from aakaar.codegen.cpu.target import Target
from aakaar.ir.dtypes import DType
from aakaar.ir.index import Index
from aakaar.ir.loops import Value

TALLEST_TILE = 8  # each row also takes a register for its address, or on NEON for its element
BUSY = 11  # sums in flight that keep the multipliers from waiting
STEP_FLOATS = 224  # multiplications a turn of the loop, so that counting costs little beside them

Factors = Callable[[Index], tuple[Sequence[Value], Sequence[Value]]]


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def choose_tile(
    target: Target, dtype: DType, rows: Index, columns: Index, exact: bool = False
) -> Tile:
    """The tile that wastes least. With `exact`, its width divides the columns."""
    lanes = target.lanes(dtype)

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


def multiply(
    b: Builder, tile: Tile, dtype: DType, depth: Index, factors: Factors, whole_depth: Index
) -> dict[tuple[int, int], Value]:
    """The microkernel. `factors(k)` gives an element for each row, and the vectors of a row.

    The result is an accumulator for each row and vector. `depth` is `whole_depth` less a number of
    whole blocks.
    """
    zero = constant(0, dtype, tile.lanes)
    cells = {(i, j): b.accumulator(zero) for i in range(tile.rows) for j in range(tile.vectors)}
    unroll = min(-(-STEP_FLOATS // (tile.rows * tile.columns)), 4)
    unroll += unroll == 3  # it must divide a block

    def step(k: Index) -> None:
        elements, vectors = factors(k)
        for (i, j), cell in cells.items():
            b.assign(cell, b.fma(elements[i], vectors[j], b.read(cell)))

    whole = depth // unroll
    if whole != 0:
        with b.loop(whole) as turn:
            for n in range(unroll):
                step(turn * unroll + n)
    if whole_depth % unroll != 0:
        with b.loop(depth % unroll) as turn:
            step(whole * unroll + turn)
    return cells
