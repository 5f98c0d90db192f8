"""The innermost loop of a product: a tile of sums that stays in registers along the depth."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from aakaar.codegen.builder import Builder, constant
from aakaar.ir.dtypes import DType
from aakaar.ir.index import Index
from aakaar.ir.loops import Value

# At one depth: an element of the left operand for each row, and the right operand's vectors.
Factors = tuple[Sequence[Value], Sequence[Value]]
Cells = dict[tuple[int, int], Value]  # an accumulator for each row and vector


class Tile(NamedTuple):
    rows: int
    vectors: int  # across a row
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def multiply(
    b: Builder,
    tile: Tile,
    dtype: DType,
    depth: Index,
    factors: Callable[[Index], Factors],
    unroll: int = 1,
    is_ragged: bool = True,
) -> Cells:
    """Unless `is_ragged`, `unroll` divides the depth."""
    zero = constant(0, dtype, tile.lanes)
    cells = {(i, j): b.accumulator(zero) for i in range(tile.rows) for j in range(tile.vectors)}

    def step(k: Index) -> None:
        elements, vectors = factors(k)
        for (i, j), cell in cells.items():
            b.assign(cell, b.fma(elements[i], vectors[j], b.read(cell)))

    whole = depth // unroll
    if whole != 0:
        with b.loop(whole) as turn:
            for n in range(unroll):
                step(turn * unroll + n)
    if is_ragged and depth % unroll != 0:
        with b.loop(depth % unroll) as turn:
            step(whole * unroll + turn)
    return cells
