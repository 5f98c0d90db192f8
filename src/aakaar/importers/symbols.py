"""PyTorch's symbolic numbers, which are SymPy expressions, as the IR's sizes and scalars.

    2*s0 + (s1 - 1)//2     ->     2*n0 + n1,   where a call computes n0 = s0 and n1 = (s1 - 1)//2

Sums and products carry over, and anything else is a symbol of its own. The IR takes a symbol to be
2 or more, so what is 0 or 1 in a call is a constant in the function that serves that call.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from aakaar.ir.index import Index, product
from aakaar.ir.sizes import symbol

# Dynamo gives each layer's cache a length of its own. With one symbol, the layers share kernels.
MANY_EQUAL = 4

Size: TypeAlias = "int | sympy.Expr"
Values: TypeAlias = Mapping[sympy.Symbol, Any]  # of PyTorch's symbols, in one call


@functools.lru_cache(maxsize=4096)
def formula(symbols: tuple[sympy.Symbol, ...], results: tuple[Any, ...]) -> Callable[..., Any]:
    """A Python function from the symbols' values to those of the results."""
    texts = (PythonPrinter().doprint(x) if isinstance(x, sympy.Basic) else repr(x) for x in results)
    source = f"lambda {', '.join(map(str, symbols))}: ({''.join(x + ', ' for x in texts)})"
    function: Callable[..., Any] = eval(source, {"math": math, "torch": torch})
    return function


def evaluate(expression: Any, values: Values) -> Any:
    if not isinstance(expression, sympy.Basic):
        return expression
    symbols = tuple(sorted(expression.free_symbols, key=str))
    return formula(symbols, (expression,))(*(values[x] for x in symbols))[0]


def category(value: int) -> int:
    """What a translation may rely on, of an integer: its sign, and whether it is 0, 1 or more."""
    return max(-2, min(value, 2))


class Sizes:
    """The IR's sizes for one call's values, and for all others that have the same `categories`."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self.categories: dict[sympy.Expr, int] = {}
        self.symbols: dict[str, sympy.Expr] = {}  # what each of the IR's stands for
        self._indices: dict[sympy.Expr, Index] = {}
        self._counts = Counter(values.values())
        self._leaders: dict[int, sympy.Symbol] = {}  # of the symbols that are taken to be equal

    def shape(self, sizes: Sequence[Size]) -> tuple[Index, ...]:
        return tuple([self.index(size) for size in sizes])

    def index(self, size: Size) -> Index:
        if isinstance(size, int) or size.is_Integer:
            return int(size)
        if size not in self._indices:
            self._indices[size] = self._translated(size)
        return self._indices[size]

    def _translated(self, size: sympy.Expr) -> Index:
        value = int(evaluate(size, self.values))
        self.categories[size] = category(value)
        if abs(value) < 2:
            return value
        if size.is_Symbol and self._counts[value] >= MANY_EQUAL:
            leader = self._leaders.setdefault(value, size)
            if leader != size:
                self.categories[size - leader] = 0
                return self.index(leader)
        if all(part.is_integer for part in size.args):
            if size.is_Add:
                return sum(map(self.index, size.args))
            if size.is_Mul:
                return product(map(self.index, size.args))
            if size.is_Pow and size.exp.is_Integer and size.exp > 0:
                return product([self.index(size.base)] * int(size.exp))
        name, sign = f"n{len(self.symbols)}", 1 if value > 0 else -1
        self.symbols[name] = sign * size
        return sign * symbol(name, abs(value))
