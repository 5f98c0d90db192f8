"""Turn the sizes that vary between runs of one graph into symbols.

    run 1:  [32, 10, 64] -> [320, 64]
    run 2:  [48, 10, 64] -> [480, 64]       template:  [s0, 10, 64] -> [10*s0, 64]

Sizes that were equal in every run share a symbol, and a size that a reshape makes from others is
their product. Any other is a symbol of its own, such as a cache's length and that plus one, or an
image's width before and after a stride: no plan needs those relations, so none can be refuted.

A template is a guess, and is checked against every size of each graph that would use it. Sizes of
0 and 1 change what an op means, so they belong to the structure and never become symbols. Nor do
the short rows of a large tensor of points or pixels, whose loops a symbol would slow severalfold.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from aakaar.ir import index as ix
from aakaar.ir.index import Index
from aakaar.ir.sizes import Shape

Shapes = tuple[tuple[int, ...], ...]  # of each node of a graph
Series = tuple[int, ...]  # one size, in each run

NARROW, WORTH_A_PLAN = 4, 1 << 15  # elements in a row, and in all


@functools.lru_cache(maxsize=4096)
def structure_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    structure = tuple([min(extent, 2) for extent in shape])
    return (*structure, -shape[-1]) if shape and _is_narrow(shape) else structure


def _is_narrow(shape: tuple[int, ...]) -> bool:
    return shape[-1] <= NARROW and math.prod(shape) >= WORTH_A_PLAN


class Template:
    def __init__(self, runs: Sequence[Shapes], reshapes: Iterable[tuple[int, int]] = ()) -> None:
        """The most specific template that fits all `runs`. The last gives the symbols' hints.

        `reshapes` are pairs of nodes, of which one is a reshape of the other.
        """
        self._sources: dict[str, tuple[int, int]] = {}  # the node and axis that give each symbol
        nodes = [tuple(zip(*shapes, strict=True)) for shapes in zip(*runs, strict=True)]
        products = dict(p for a, b in reshapes for p in _products(nodes[a], nodes[b]))
        meanings: dict[Series, Index] = {}
        for number, axes in enumerate(nodes):
            for axis, series in enumerate(axes):
                if _varies(series) and series not in meanings and series not in products:
                    name = f"s{len(self._sources)}"
                    self._sources[name] = number, axis
                    meanings[series] = ix.of(ix.Symbol(name, series[-1]))

        def meaning(series: Series) -> Index:
            if series in products:
                return ix.product(map(meaning, products[series]))
            return meanings.get(series, series[-1])

        kinds = {axes: kind for kind, axes in enumerate(dict.fromkeys(nodes))}
        self._kinds = [kinds[axes] for axes in nodes]
        self._distinct = [tuple(map(meaning, axes)) for axes in kinds]
        self._varying = [kind for shape, kind in kinds.items() if any(map(_varies, shape))]
        self._of_any_width = [nodes.index(axes) for axes in kinds if axes and _varies(axes[-1])]

    @property
    def shapes(self) -> list[Shape]:
        return [self._distinct[kind] for kind in self._kinds]

    def match(self, shapes: Shapes) -> dict[str, int] | None:
        """The symbols' values, if these shapes fit the template, or the start of it that has all
        its symbols."""
        values = {}
        for name, (number, axis) in self._sources.items():
            if axis >= len(shapes[number]) or shapes[number][axis] < 2:
                return None
            values[name] = shapes[number][axis]
        expected = self._distinct.copy()
        for kind in self._varying:
            expected[kind] = tuple([ix.evaluate(extent, values) for extent in expected[kind]])
        found: Any = tuple(map(expected.__getitem__, self._kinds))
        if found[: len(shapes)] != shapes or any(_is_narrow(found[n]) for n in self._of_any_width):
            return None
        return values


def _varies(series: Series) -> bool:
    return min(series) != max(series)


def _products(a: Sequence[Series], b: Sequence[Series]) -> Iterator[tuple[Series, list[Series]]]:
    """The sizes on one side of a reshape that are products of sizes on the other."""
    for left, right in _regroupings(a, b):
        for whole, parts in ((left, right), (right, left)):
            varying, factors = list(filter(_varies, whole)), list(filter(_varies, parts))
            if len(varying) == 1 and factors and varying != factors:
                scale, rest = divmod(varying[0][0], math.prod(factor[0] for factor in factors))
                if not rest:
                    yield varying[0], [(scale,) * len(varying[0]), *factors]


def _regroupings(
    a: Sequence[Series], b: Sequence[Series]
) -> Iterator[tuple[Sequence[Series], Sequence[Series]]]:
    """Cut two shapes into the shortest stretches that hold equally many elements in every run."""
    if not any(map(_varies, a)) or any(0 in series for series in a):
        return
    ends = {total: end for end, total in enumerate(_running_products(b), 1)}
    i = j = 0
    for end, total in enumerate(_running_products(a), 1):
        if total in ends:
            yield a[i:end], b[j : ends[total]]
            i, j = end, ends[total]


def _running_products(shape: Sequence[Series]) -> Iterator[Series]:
    return itertools.accumulate(shape, lambda a, b: tuple(map(operator.mul, a, b)))
