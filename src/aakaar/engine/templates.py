"""Turn the sizes that vary between runs of one graph into symbols.

    run 1:  [32, 10, 64] -> [320, 64]
    run 2:  [48, 10, 64] -> [480, 64]       template:  [s0, 10, 64] -> [10*s0, 64]

A template is a guess, and is checked against every size of each graph that would use it. Sizes of
0 and 1 change what an op means, so they belong to the structure and never become symbols.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from aakaar.ir import index as ix
from aakaar.ir.index import Index
from aakaar.ir.sizes import Shape

Sizes = tuple[int, ...]  # every extent above 1, in the order of the graph's shapes
_MOST_FACTORS = 3


def structure_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(min(extent, 2) for extent in shape)


def sizes_of(shapes: Sequence[tuple[int, ...]]) -> Sizes:
    return tuple(extent for shape in shapes for extent in shape if extent > 1)


class Template:
    def __init__(self, runs: Sequence[Sizes]) -> None:
        """The most specific template that fits all `runs`. The last gives the symbols' hints."""
        self.guards: list[Index] = []
        self._sources: dict[str, int] = {}  # the position that each symbol is read from
        histories = list(zip(*runs, strict=True))
        symbols: list[Index] = []
        meanings: dict[tuple[int, ...], Index] = {}
        for history in sorted(set(histories), key=lambda history: (history[-1], history)):
            meaning = self._as_product(history, symbols, runs)
            if meaning is None:
                name = f"s{len(symbols)}"
                self._sources[name] = histories.index(history)
                meaning = ix.of(ix.Symbol(name, history[-1], self.guards))
                symbols.append(meaning)
            meanings[history] = meaning
        self._extents = [meanings[history] for history in histories]

    def _values(self, sizes: Sizes) -> dict[str, int]:
        return {name: sizes[position] for name, position in self._sources.items()}

    def _as_product(
        self, history: tuple[int, ...], symbols: list[Index], runs: Sequence[Sizes]
    ) -> Index | None:
        """A constant times some of the symbols, if that explains the size in every run."""
        values = [self._values(run) for run in runs]
        for count in range(_MOST_FACTORS + 1 if len(symbols) < 8 else 2):
            for factors in itertools.combinations_with_replacement(symbols, count):
                guess = ix.product(factors)
                guess *= history[0] // ix.evaluate(guess, values[0])
                if all(ix.evaluate(guess, v) == n for v, n in zip(values, history, strict=True)):
                    return guess
        return None

    def shapes(self, concrete: Sequence[tuple[int, ...]]) -> list[Shape]:
        extents = iter(self._extents)
        return [tuple(next(extents) if n > 1 else n for n in shape) for shape in concrete]

    def match(self, sizes: Sizes) -> dict[str, int] | None:
        """The symbols' values, if a plan made from this template serves these sizes."""
        values = self._values(sizes)
        fits = all(ix.evaluate(e, values) == n for e, n in zip(self._extents, sizes, strict=True))
        return values if fits and all(ix.evaluate(g, values) >= 0 for g in self.guards) else None
