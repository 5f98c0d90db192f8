"""Cut an ATen graph into segments that we compile, and steps that PyTorch runs between them.

    a = aten.mm(x, w)                       [b] = segment0(x, w)
    b = aten.relu(a)                        c = aten.linalg_qr(b)
    c = aten.linalg_qr(b)          ->       [d] = segment1(c[0], b)
    d = aten.add(c[0], aten.t(b))           return aten.t(d)
    return aten.t(d)

A view belongs to no segment. Each that reads it takes it again from its base, and so does PyTorch
for a step or an output. So no view is ever copied, and outputs alias as they do in eager.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import sympy
import torch
from torch import fx

from aakaar.compiler.settings import Options
from aakaar.importers.aten import Unsupported
from aakaar.importers.descriptions import (
    Symbolic,
    TensorMeta,
    dense_in_order,
    describe,
    free_symbols,
    parts,
)
from aakaar.importers.freezing import weights_of
from aakaar.importers.joint import is_private, is_reorderable
from aakaar.importers.miniatures import is_refused
from aakaar.importers.options import BackendOptions
from aakaar.importers.origins import Outline
from aakaar.importers.recycling import FOR_RESULTS, FOR_STEPS, shared_recycler
from aakaar.importers.segment import Segment
from aakaar.importers.specialization import Subgraph
from aakaar.importers.symbols import evaluate, formula
from aakaar.importers.translation import Translation, rule_for
from aakaar.ir.sizes import collecting_guards

aten = torch.ops.aten

TYPICAL_SIZE = 8  # stands for a size that depends on data, in deciding what we can compile
_MEASURES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)


class Stage(Enum):
    INFERENCE = auto()
    FORWARD = auto()
    BACKWARD = auto()


def partition(module: fx.GraphModule, stage: Stage, options: BackendOptions) -> Callable[..., Any]:
    """The same function, as the code of a graph that calls segments."""
    forward: Callable[..., Any] = _Writer(Partition(module, options), stage).module().forward
    return forward


def _mutates(node: fx.Node) -> bool:
    return type(node.target) is torch._ops.OpOverload and node.target._schema.is_mutable


def _is_pure(node: fx.Node) -> bool:
    """Another library's op may do anything, whatever its schema says."""
    if type(node.target) is not torch._ops.OpOverload or node.target.namespace != "aten":
        return node.target is operator.getitem
    draws = torch.Tag.nondeterministic_seeded in node.target.tags
    return not (draws or node.target._schema.is_mutable or not node.target._schema.returns)


class Partition:
    """Decides who runs each node, and in what order."""

    def __init__(self, module: fx.GraphModule, options: BackendOptions) -> None:
        self.module, self.options, self.descriptions = module, options, describe(module)
        self.steps: list[fx.Node | list[fx.Node]] = []  # a list is a segment
        self.segment_of: dict[fx.Node, list[fx.Node]] = {}
        self.base: dict[fx.Node, fx.Node] = {}  # of each view
        self.sources: dict[sympy.Symbol, tuple[fx.Node, int | None]] = {}  # a number, or an axis
        self.reasons: dict[fx.Node, str] = {}  # why each op of PyTorch's is not ours
        self._hints: dict[sympy.Symbol, Any] = defaultdict(lambda: TYPICAL_SIZE)
        self._open: list[fx.Node] = []  # the segment that may still grow
        self._waiting: dict[fx.Node, None] = {}  # PyTorch's steps that must follow it
        self._has_barrier = False  # among those: one that no later node may overtake
        self._reads_layouts = any("as_strided" in str(x.target) for x in module.graph.nodes)
        described = parts([*self.descriptions.values()])
        self._has_gpu = any(type(x) is TensorMeta and x.device.type == "cuda" for x in described)
        for node in module.graph.nodes:
            self._place(node)
        self._close()

    def _place(self, node: fx.Node) -> None:
        if node.op != "call_function":
            self._add_step(node)
        elif node.target is operator.getitem and (whole := node.args[0]) in self.base:
            self.base[node] = self.base[whole]
        elif node.target is operator.getitem and (whole := node.args[0]) in self.segment_of:
            self._join(node, self.segment_of[whole])
        elif self.is_measure(node):
            pass  # it is worked out from the symbols, wherever it is wanted
        elif reason := self._obstacle(node):
            self.reasons[node] = reason
            self._add_step(node)
        elif node.target.is_view or node.target is aten._unsafe_view.default:
            self.base[node] = self.base.get(node.args[0], node.args[0])
        else:
            self._add_compiled(node)

    def is_measure(self, node: fx.Node) -> bool:
        """Whether it asks for a size of a tensor that may never be stored."""
        if node.target not in _MEASURES:
            return False
        is_ours = self.base.get(node.args[0], node.args[0]) in self.segment_of
        return is_ours and free_symbols(self.descriptions[node]) <= self.sources.keys()

    def symbols_of(self, node: fx.Node) -> set[sympy.Symbol]:
        """Those that it takes to translate a node and to store its result."""
        operands = [self.descriptions[x] for x in node.all_input_nodes]
        return free_symbols(operands) | free_symbols(self.descriptions[node], with_strides=True)

    def _obstacle(self, node: fx.Node) -> str | None:
        if rule_for(node) is None:
            return "it has no lowering"
        results, operands = self.descriptions[node], node.all_input_nodes
        if any(x.op != "get_attr" and "val" not in x.meta for x in (node, *operands)):
            return "tracing has not described its tensors"  # as for a draw that is replayed
        if self._has_gpu and self._is_host_number(node):
            return "a number on the CPU is not worth ending a GPU's plan for"
        others = (x for x in operands if not (self._has_gpu and self._is_host_number(x)))
        described = [*parts([results, *(self.descriptions[x] for x in others)])]
        if len({x.device for x in described if isinstance(x, TensorMeta)}) != 1:
            return "its tensors are on different devices"
        if not self.symbols_of(node) <= self.sources.keys():
            return "its size depends on the data"
        if self._reads_layouts and not node.target.is_view and self._has_gaps(results):
            return "as_strided may read the gaps in its result"
        if is_refused(node.target, *fx.node.map_arg((node.args, node.kwargs), self._example)):
            return "eager refuses its arguments"
        trial = Translation(self.descriptions, self._hints, Options())
        try:
            trial.add_inputs(x for x in operands if isinstance(self.descriptions[x], TensorMeta))
            with collecting_guards():
                trial.add(node)
        except Unsupported as refusal:
            return str(refusal)
        return None

    def _is_host_number(self, node: fx.Node) -> bool:
        """A CPU tensor with no axes, which any op on a GPU may take."""
        return all(
            isinstance(x, TensorMeta) and x.device.type == "cpu" and not x.shape
            for x in (self.descriptions[node], self.descriptions[self.base.get(node, node)])
        )

    def _example(self, node: fx.Node) -> Any:
        is_constant = node.op == "get_attr"
        return operator.attrgetter(node.target)(self.module) if is_constant else node.meta["val"]

    def _has_gaps(self, described: Any) -> bool:
        if not isinstance(described, TensorMeta):
            return False
        shape, strides = (tuple(evaluate(x, self._hints) for x in xs) for xs in described[1:3])
        return described.offset != 0 or strides != dense_in_order(shape, strides)

    def _needs(self, node: fx.Node) -> list[fx.Node]:
        """What must have run before it. A view may need numbers, as well as its base."""
        needed, pending = [], list(node.all_input_nodes)
        for x in pending:
            if x in self.base:
                pending += x.all_input_nodes
            elif self.is_measure(x):
                needed += [self.sources[s][0] for s in free_symbols(self.descriptions[x])]
            else:
                needed.append(x)
        return needed

    def _add_compiled(self, node: fx.Node) -> None:
        needs = [*self._needs(node), *(self.sources[x][0] for x in self.symbols_of(node))]
        is_elsewhere = self._open and self._device(self._open[0]) != self._device(node)
        if self._has_barrier or is_elsewhere or not self._waiting.keys().isdisjoint(needs):
            self._close()
        self._join(node, self._open)

    def _join(self, node: fx.Node, segment: list[fx.Node]) -> None:
        segment.append(node)
        self.segment_of[node] = segment

    def _device(self, node: fx.Node) -> torch.device:
        return next(x for x in parts(self.descriptions[node]) if x is not None).device

    def _add_step(self, node: fx.Node) -> None:
        """Steps with effects keep their order. Each goes before the open segment if it can."""
        self._note_symbols(node)
        is_arithmetic = not any(
            isinstance(part, TensorMeta)
            for x in (node, *node.all_input_nodes)
            for part in parts(self.descriptions[x])
        )
        is_assertion = is_arithmetic and self.descriptions[node] is None and node.op != "get_attr"
        is_free = node.op == "get_attr" or (is_arithmetic and not is_assertion)  # of any order
        is_free |= _is_pure(node) and not self._has_barrier
        must_wait = _mutates(node) or node.op == "output" or (self._waiting and not is_free)
        if must_wait or any(
            x in self._waiting or self.segment_of.get(x) is self._open for x in self._needs(node)
        ):
            self._waiting[node] = None
            self._has_barrier |= _mutates(node) or is_assertion
        else:
            self.steps.append(node)

    def _note_symbols(self, node: fx.Node) -> None:
        described, fake = self.descriptions[node], node.meta.get("val")
        found: list[tuple[Any, int | None, Any]] = []
        if isinstance(described, Symbolic):
            found.append((described.expression, None, fake))
        elif isinstance(described, TensorMeta):
            found += [
                (x, n, fake.size(n)) for n, x in enumerate(described.shape) if type(x) is not int
            ]
        for symbol, axis, number in found:
            if symbol.is_Symbol and symbol not in self.sources:
                self.sources[symbol] = node, axis
                if number.node.hint is not None:
                    self._hints[symbol] = number.node.hint

    def _close(self) -> None:
        self.steps += [*[self._open] * bool(self._open), *self._waiting]
        self._open, self._waiting, self._has_barrier = [], {}, False


class _Writer:
    """Writes a partition as a graph."""

    def __init__(self, partition: Partition, stage: Stage) -> None:
        self.partition, self.stage, self.graph = partition, stage, fx.Graph()
        freezes = partition.options.freeze and stage is Stage.INFERENCE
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
        successors = self._successors(inputs, outputs, inside)
        inputs = [*successors, *(x for x in inputs if x not in successors)]
        outputs = list(dict.fromkeys([*successors.values(), *outputs]))
        private = frozenset(x for x in outputs if self._is_only_saved(x, inside))
        subgraph = Subgraph(
            inputs=inputs,
            symbols=tuple(sorted(set().union(*map(partition.symbols_of, nodes)), key=str)),
            nodes=nodes,
            outputs=outputs,
            donated=len(successors),
            frozen=tuple(n for n, x in enumerate(inputs) if x in self._weights),
            private=private,
            reorderable=tuple(
                n for n, x in enumerate(outputs) if x in private and is_reorderable(x)
            ),
            descriptions=partition.descriptions,
        )
        recycler = shared_recycler(FOR_RESULTS if self.stage is Stage.INFERENCE else FOR_STEPS)
        segment = Segment(subgraph, self.stage is not Stage.BACKWARD, partition.options, recycler)
        arguments = [*map(self._value, subgraph.inputs)], [*map(self._symbol, subgraph.symbols)]
        results = self.graph.call_function(segment.run, arguments)
        for number, node in enumerate(subgraph.outputs):
            self._written[node] = self.graph.call_function(operator.getitem, (results, number))

    def _is_only_saved(self, node: fx.Node, inside: set[fx.Node]) -> bool:
        """Whether it leaves its segment just once, and that for the backward graph."""
        return is_private(node) and sum(x not in inside for x in self._readers[node]) == 1

    def _successors(
        self, inputs: list[fx.Node], outputs: list[fx.Node], inside: set[fx.Node]
    ) -> dict[fx.Node, fx.Node]:
        """Each input that the graph updates in place, with the output that may take its memory.

        The graph's `copy_` then finds the same tensor on both sides, and only counts a version.
        """
        successors, described = {}, self.partition.descriptions
        for new in outputs:
            write, *others = (x for x in self._readers[new] if x not in inside)
            if others or write.target is not aten.copy_.default or write.args[1] is not new:
                continue
            old = write.args[0]
            is_alike = old in inputs and described[old][:2] == described[new][:2]
            if is_alike and old.op == "placeholder" and {*self._readers[old]} - inside == {write}:
                successors[old] = new
        return successors
