"""Questions about sizes that may be symbolic.

A choice that could change a result's bits asks through `at_most`, `at_least` or `fixed`, which
answer for the run being compiled and leave a guard, so a symbolic plan makes the same choices as a
specialized one. A choice that affects only speed uses `hint` or `is_below`, and leaves none.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from aakaar.ir.index import Index, Symbol, atoms, evaluate, of, provably_at_most

Shape = tuple[Index, ...]
Dims = tuple[int, ...]  # a shape or strides with no symbols

_guards: ContextVar[list[Index]] = ContextVar("guards")


@contextmanager
def collecting_guards() -> Iterator[list[Index]]:
    """Gives the list of all that must be non-negative for the block's answers to hold."""
    token = _guards.set([])
    try:
        yield _guards.get()
    finally:
        _guards.reset(token)


def symbol(name: str, hint: int) -> Index:
    """A size that is known only at run time. Plans are tuned for `hint`, a typical value."""
    if not name.isidentifier():
        raise ValueError(f"symbol: {name!r} is not an identifier")
    if type(hint) is not int or hint < 2:
        raise ValueError(f"symbol: the hint must be an integer of 2 or more, not {hint!r}")
    return of(Symbol(name, hint))


def symbols(size: Index) -> list[Symbol]:
    return [atom for atom in atoms(size) if isinstance(atom, Symbol)]


def hint(size: Index) -> int:
    """The size's value in the run that is being compiled."""
    if isinstance(size, int):
        return size
    return evaluate(size, {symbol.text: symbol.hint for symbol in symbols(size)})


def is_below(size: Index, bound: int) -> bool:
    """Whether the size is constant and under `bound`. A symbol counts as large."""
    return isinstance(size, int) and size < bound


def _guard(non_negative: Index) -> None:
    if not provably_at_most(0, non_negative):
        if (guards := _guards.get(None)) is None:
            raise ValueError("a choice by a size symbol belongs in an op's expansion, or a pass")
        if non_negative not in guards:
            guards.append(non_negative)


def at_most(size: Index, bound: int) -> bool:
    answer = hint(size) <= bound
    _guard(bound - size if answer else size - bound - 1)
    return answer


def at_least(size: Index, bound: int) -> bool:
    return not at_most(size, bound - 1)


def fixed(size: Index) -> int:
    value = hint(size)
    _guard(size - value)
    _guard(value - size)
    return value


@functools.lru_cache(maxsize=4096)
def dense_strides(shape: Dims) -> Dims:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return tuple(strides[::-1])


def format_shape(shape: Shape) -> str:
    return "[" + ", ".join(map(str, shape)) + "]"
