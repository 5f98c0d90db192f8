"""Write a partition as a small FX graph, which calls the segments and runs PyTorch's steps."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import sympy
import torch
from torch import fx

from aakaar.importers.capture.joint import is_private, is_reorderable
from aakaar.importers.descriptions import (
    Symbolic,
    TensorMeta,
)
from aakaar.importers.options import BackendOptions
from aakaar.importers.origins import Outline
from aakaar.importers.partition import Partition
from aakaar.importers.segments.freezing import weights_of
from aakaar.importers.segments.recycling import FOR_RESULTS, FOR_STEPS, shared_recycler
from aakaar.importers.segments.segment import Segment
from aakaar.importers.segments.specialization import Subgraph
from aakaar.importers.symbols import formula

aten = torch.ops.aten


class Stage(Enum):
    INFERENCE = auto()
    FORWARD = auto()
    BACKWARD = auto()


def stitch(module: fx.GraphModule, stage: Stage, options: BackendOptions) -> Callable[..., Any]:
    """The same function as an ATen graph's, with all that we can compile in segments."""
    forward: Callable[..., Any] = _Writer(Partition(module), stage, options).module().forward
    return forward


class _Writer:
    def __init__(self, partition: Partition, stage: Stage, options: BackendOptions) -> None:
        self.partition, self.stage, self.graph = partition, stage, fx.Graph()
        freezes = options.freeze and stage is Stage.INFERENCE
        self._weights = weights_of(partition.module) if freezes else frozenset()
        self._written: dict[fx.Node | sympy.Symbol, fx.Node] = {}
        self._numbers = {node: n for n, node in enumerate(partition.module.graph.nodes)}
        self._readers: dict[fx.Node, list[fx.Node]] = defaultdict(list)  # directly or by a view
        for node in self._numbers:
            if node not in partition.base and not partition.is_measure(node):
                for x in node.all_input_nodes:
                    self._readers[partition.base.get(x, x)].append(node)

    def module(self) -> fx.GraphModule:
        outline = Outline(self.partition.reasons, self.stage is Stage.BACKWARD)
        self.graph.call_function(outline.announce)
        for step in self.partition.steps:
            if isinstance(step, list):
                self._write_segment(step)
            else:
                self._written[step] = self.graph.node_copy(step, self._value)
        return fx.GraphModule(self.partition.module, self.graph)

    def _value(self, node: fx.Node) -> fx.Node:
        if node not in self._written and node not in self.partition.base:
            self._written[node] = self._measure(self.partition.descriptions[node])
        for view in self._views_to(node, self._written):
            self._written[view] = self.graph.node_copy(view, self._value)
        return self._written[node]

    def _views_to(self, node: fx.Node, known: Any) -> list[fx.Node]:
        chain = []
        while node in self.partition.base and node not in known:
            chain.append(node)
            node = node.args[0]
        return chain[::-1]

    def _measure(self, number: Symbolic | int) -> Any:
        if isinstance(number, int):
            return number
        symbols = tuple(sorted(number.expression.free_symbols, key=str))
        compute = formula(symbols, (number.expression,))

        def measure(*values: Any) -> Any:
            return compute(*values)[0]

        return self.graph.call_function(measure, (*map(self._symbol, symbols),))

    def _symbol(self, symbol: sympy.Symbol) -> fx.Node:
        if symbol not in self._written:
            node, axis = self.partition.sources[symbol]
            source = self._written[node]
            self._written[symbol] = (
                source if axis is None else self.graph.call_method("size", (source, axis))
            )
        return self._written[symbol]

    def _write_segment(self, members: list[fx.Node]) -> None:
        partition, inside = self.partition, set(members)
        outputs = [x for x in members if not inside.issuperset(self._readers[x])]
        if not outputs:
            return
        for operand in [x for node in members for x in node.all_input_nodes]:
            inside.update(self._views_to(operand, inside))
        nodes = sorted(inside, key=self._numbers.__getitem__)
        operands = dict.fromkeys(x for node in nodes for x in node.all_input_nodes)
        inputs = [
            x for x in operands if x not in inside and type(partition.descriptions[x]) is TensorMeta
        ]
        donations = self._donations(inputs, outputs, inside)
        inputs = [*donations, *(x for x in inputs if x not in donations)]
        outputs = list(dict.fromkeys([*donations.values(), *outputs]))
        private = frozenset(x for x in outputs if self._is_only_saved(x, inside))
        subgraph = Subgraph(
            inputs=inputs,
            symbols=tuple(sorted(set().union(*map(partition.symbols_of, nodes)), key=str)),
            nodes=nodes,
            outputs=outputs,
            donated=len(donations),
            frozen=tuple(n for n, x in enumerate(inputs) if x in self._weights),
            private=private,
            reorderable=tuple(
                n for n, x in enumerate(outputs) if x in private and is_reorderable(x)
            ),
            descriptions=partition.descriptions,
        )
        recycler = shared_recycler(FOR_RESULTS if self.stage is Stage.INFERENCE else FOR_STEPS)
        segment = Segment(subgraph, self.stage is not Stage.BACKWARD, recycler)
        arguments = [*map(self._value, subgraph.inputs)], [*map(self._symbol, subgraph.symbols)]
        results = self.graph.call_function(segment.run, arguments)
        for number, node in enumerate(subgraph.outputs):
            self._written[node] = self.graph.call_function(operator.getitem, (results, number))

    def _is_only_saved(self, node: fx.Node, inside: set[fx.Node]) -> bool:
        """Whether it leaves its segment just once, and that for the backward graph."""
        return is_private(node) and sum(x not in inside for x in self._readers[node]) == 1

    def _donations(
        self, inputs: list[fx.Node], outputs: list[fx.Node], inside: set[fx.Node]
    ) -> dict[fx.Node, fx.Node]:
        """Each input that the graph updates in place, with the output that may take its memory.

        The graph's `copy_` then finds the same tensor on both sides, and only counts a version.
        """
        donations, described = {}, self.partition.descriptions
        for new in outputs:
            write, *others = (x for x in self._readers[new] if x not in inside)
            if others or write.target is not aten.copy_.default or write.args[1] is not new:
                continue
            old = write.args[0]
            is_alike = old in inputs and described[old].type == described[new].type
            if is_alike and old.op == "placeholder" and {*self._readers[old]} - inside == {write}:
                donations[old] = new
        return donations
