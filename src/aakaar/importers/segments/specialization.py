"""A segment's nodes as an `ir.Function`, for one call's sizes and for all that are like them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import sympy
from torch import fx

from aakaar.compiler import settings
from aakaar.compiler.compiled import Variants
from aakaar.importers import origins
from aakaar.importers.descriptions import Descriptions
from aakaar.importers.segments import tensors
from aakaar.importers.segments.translation import Translation
from aakaar.importers.symbols import category, formula
from aakaar.ir import build, index
from aakaar.ir.function import Function
from aakaar.ir.sizes import Dims, collecting_guards
from aakaar.ir.verify import verify_graph
from aakaar.passes.orders import natural_orders


class Subgraph(NamedTuple):
    inputs: list[fx.Node]
    symbols: tuple[sympy.Symbol, ...]  # a call gives the value of each
    nodes: list[fx.Node]
    outputs: list[fx.Node]
    donated: int  # so many of the first outputs are the next values of the first inputs
    frozen: tuple[int, ...]  # the positions of the inputs that are weights, under `freeze`
    private: frozenset[fx.Node]  # the outputs that only a backward graph sees
    reorderable: tuple[int, ...]  # the positions of those that it takes in any order
    descriptions: Descriptions


class Specialization:
    def __init__(
        self,
        subgraph: Subgraph,
        values: Sequence[Any],
        orders: list[Dims],
        frozen: list[int],
        options: settings.Options,
        with_origins: bool = False,
    ) -> None:
        self.with_origins = partial(Specialization, subgraph, values, orders, frozen, options, True)
        symbols = subgraph.symbols
        made = Translation(subgraph.descriptions, dict(zip(symbols, values, strict=True)), options)
        made.add_inputs(subgraph.inputs)
        with collecting_guards() as self._guards:
            for node in subgraph.nodes:
                made.add(node)
        if with_origins:
            origins.mark(made.made, subgraph.nodes)
        outputs = (made.made[x] for x in subgraph.outputs)
        scalars = (x.dtype for x in made.scalars.values())
        function = Function(made.inputs, scalars, outputs, range(subgraph.donated), frozen)
        backend = tensors.backend_of(subgraph.descriptions[subgraph.outputs[0]].device)
        natural = natural_orders(function, backend.target) if subgraph.reorderable else []
        self.reordered = {n: order for n in subgraph.reorderable if (order := natural[n])}
        stored = (self.reordered.get(n, order) for n, order in enumerate(orders))
        function = function.returning(map(build.permute, function.outputs, stored))
        verify_graph(function)
        self.variants = Variants(function, backend, options)
        self.scalars, self._orders = [*made.scalars], orders
        self._names, self._categories = [*made.sizes.symbols], [*made.sizes.categories.values()]
        self._compute_sizes = formula(symbols, (*made.sizes.symbols.values(),))
        self._compute_categorized = formula(symbols, (*made.sizes.categories,))

    def sizes(self, values: Sequence[Any], orders: list[Dims]) -> dict[str, int] | None:
        """The values of the function's symbols in a call, or None if it does not serve that."""
        categories = [*map(category, self._compute_categorized(*values))]
        if (categories, orders) != (self._categories, self._orders):
            return None
        sizes = dict(zip(self._names, map(int, self._compute_sizes(*values)), strict=True))
        return sizes if all(index.evaluate(x, sizes) >= 0 for x in self._guards) else None
