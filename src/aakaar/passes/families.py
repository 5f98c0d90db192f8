"""Let many kernels that differ only in their sizes share one kernel's code.

    map0: for i0 < 72: b1[i0] = 2 * b0[i0]           for i0 < n0: b1[i0] = 2 * b0[i0]
    map1: for i0 < 90: b1[i0] = 2 * b0[i0]    ->     map0 has n0 = 72, and map1 has n0 = 90

So a graph over a thousand shapes compiles as few kernels as one over a thousand equal tensors. At
a member's sizes, every index of the general kernel is that member's, so the bits are the same.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from aakaar.ir import index as ix
from aakaar.ir.index import Index, Symbol
from aakaar.ir.kernel import Form, Kernel, Load, Position, Stage, is_term_name
from aakaar.ir.sizes import symbols
from aakaar.ir.target import Target

FEW = 8  # kernels. So few are better off with code for their own sizes
MOST_EXTENTS = 3

Size = int | Symbol


class Member(NamedTuple):
    """A kernel, as a general one and a number or one of the plan's symbols for each of its own."""

    general: Kernel
    sizes: Mapping[str, Size]


def _extents(kernel: Kernel) -> list[Size]:
    """The numbers and symbols that its loops run to."""
    found: list[Size] = []
    for extent in (x for stage in kernel.stages for x in (stage.rows, *stage.extents)):
        found += [extent] * (extent > 1) if isinstance(extent, int) else symbols(extent)
    return list(dict.fromkeys(found))


def _name(position: int) -> str:
    return f"n{position}"


class _Generalizer:
    """Puts a symbol for each of a kernel's extents at the `varying` positions."""

    def __init__(self, kernel: Kernel, varying: Iterable[int]) -> None:
        self._kernel, extents = kernel, _extents(kernel)
        self._meanings: dict[Size, Index] = {
            x: x if isinstance(x, int) else ix.of(x) for x in extents
        }
        for n in varying:
            x = extents[n]
            self._meanings[x] = ix.of(Symbol(_name(n), x if isinstance(x, int) else x.hint))
        numbers = [x for x in extents if isinstance(x, int)]
        for count in range(2, len(numbers) + 1):
            for factors in itertools.combinations(numbers, count):
                product = ix.product(map(self._meanings.__getitem__, factors))
                self._meanings.setdefault(math.prod(factors), product)
        fixed = (x.size for x in kernel.buffers if x.size not in self._meanings)
        self._farthest = max((size for size in fixed if isinstance(size, int)), default=0)

    def _size(self, size: Index) -> Index:
        return self._meanings.get(size, size) if isinstance(size, int) else self._index(size)

    def _atom(self, atom: ix.Atom) -> Index:
        if isinstance(atom, Symbol):
            return self._meanings.get(atom, ix.of(atom))
        if not is_term_name(atom.text):
            return ix.variable(atom.text, self._size(atom.low), self._size(atom.high + 1) - 1)
        # A piece's start has less room the longer the piece is. A looser bound holds for them all.
        high = max(atom.high, self._farthest) if isinstance(atom.high, int) else atom.high
        return ix.variable(atom.text, self._size(atom.low), self._size(high))

    def _index(self, index: Index) -> Index:
        total: Index = 0
        for monomial, coefficient in ix.terms(index).items():
            is_stride = any(x.variables and not is_term_name(x.text) for x in monomial)
            factor = self._size(coefficient) if is_stride else coefficient
            total += factor * ix.product(map(self._atom, monomial))
        return total

    def _stage(self, stage: Stage) -> Stage:
        terms = (
            x._replace(offset=self._index(x.offset)) if isinstance(x, Load | Position) else x
            for x in stage.terms
        )
        return stage._replace(
            rows=self._size(stage.rows),
            extents=tuple(map(self._size, stage.extents)),
            terms=tuple(terms),
            offset=self._index(stage.offset),
        )

    def kernel(self) -> Kernel:
        form, buffers, scalars, stages, _ = self._kernel
        general = tuple(x._replace(size=self._size(x.size)) for x in buffers)
        return Kernel(form, general, scalars, tuple(map(self._stage, stages)))


def _is_plain(kernel: Kernel) -> bool:
    """Whether it has few extents, and no division in which one could hide."""
    if any(stage.limit is not None for stage in kernel.stages):
        return False
    indices = [x for stage in kernel.stages for x in (*stage.indices(), stage.points)]
    indices += [buffer.size for buffer in kernel.buffers]
    return not any(map(ix.count_divisions, indices)) and len(_extents(kernel)) <= MOST_EXTENTS


def _large_groups(
    kernels: Mapping[str, Kernel], key: Callable[[Kernel], object]
) -> Iterator[dict[str, Kernel]]:
    groups: dict[object, dict[str, Kernel]] = defaultdict(dict)
    for name, kernel in kernels.items():
        groups[key(kernel)][name] = kernel
    return (group for group in groups.values() if len(group) > FEW)


def find_families(
    kernels: Mapping[str, Kernel], target: Target, tuning: Callable[[Kernel], object]
) -> dict[str, Member]:
    """The kernels that have many relatives, by name. Relatives have equal `tuning`."""

    def outline(kernel: Kernel) -> object:
        return kernel.form, len(kernel.buffers), *(len(stage.terms) for stage in kernel.stages)

    def pattern(kernel: Kernel) -> object:
        return str(_Generalizer(kernel, range(len(_extents(kernel)))).kernel()), tuning(kernel)

    # Where the order of a reduction is the schedule's choice, it may go by the sizes.
    forms = (Form.MAP, Form.ROWS) if target.is_ordered else (Form.MAP,)
    members = {}
    for alike in _large_groups({n: x for n, x in kernels.items() if x.form in forms}, outline):
        for family in _large_groups({n: x for n, x in alike.items() if _is_plain(x)}, pattern):
            extents = {name: _extents(kernel) for name, kernel in family.items()}
            columns = enumerate(zip(*extents.values(), strict=True))
            varying = [n for n, column in columns if len(set(column)) > 1]
            general = _Generalizer(next(iter(family.values())), varying).kernel()
            for name, own in extents.items():
                members[name] = Member(general, {_name(n): own[n] for n in varying})
    return members
