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
from aakaar.importers.miniatures import is_refused
from aakaar.importers.segments.translation import Translation, rule_for
from aakaar.ir.sizes import collecting_guards

aten = torch.ops.aten

TYPICAL_SIZE = 8  # stands for a size that depends on data, in deciding what we can compile
_MEASURES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)


def _mutates(node: fx.Node) -> bool:
    return type(node.target) is torch._ops.OpOverload and node.target._schema.is_mutable


def _is_pure(node: fx.Node) -> bool:
    """Another library's op may do anything, whatever its schema says."""
    if type(node.target) is not torch._ops.OpOverload or node.target.namespace != "aten":
        return node.target is operator.getitem
    draws = torch.Tag.nondeterministic_seeded in node.target.tags
    return not (draws or node.target._schema.is_mutable or not node.target._schema.returns)


class Partition:
    """Decides who runs each node, and in what order.

    One segment is open at a time. A step that needs nothing from it goes before it, and any other
    waits until it closes. It closes when an op of ours needs a step that waits, or would overtake
    one that is a barrier: a write, or an assertion about sizes.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        self.module, self.descriptions = module, describe(module)
        self.steps: list[fx.Node | list[fx.Node]] = []  # a list is a segment
        self.segment_of: dict[fx.Node, list[fx.Node]] = {}
        self.base: dict[fx.Node, fx.Node] = {}  # of each view
        self.sources: dict[sympy.Symbol, tuple[fx.Node, int | None]] = {}  # a number, or an axis
        self.reasons: dict[fx.Node, str] = {}  # why each op of PyTorch's is not ours
        self._hints: dict[sympy.Symbol, Any] = defaultdict(lambda: TYPICAL_SIZE)
        self._open: list[fx.Node] = []  # the segment that may still grow
        self._waiting: dict[fx.Node, None] = {}  # PyTorch's steps that must follow it
        self._has_barrier = False  # among those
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
        is_layout_seen = self._reads_layouts or any(x.op == "output" for x in node.users)
        if is_layout_seen and not node.target.is_view and self._has_gaps(results):
            return "the caller or as_strided may see the gaps in its result"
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
        shape, strides = described.layout(self._hints)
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
        self._note_symbols(node)
        needs_segment = any(
            x in self._waiting or self.segment_of.get(x) is self._open for x in self._needs(node)
        )
        is_in_turn = not self._waiting or self._may_overtake(node)
        if needs_segment or not is_in_turn or _mutates(node) or node.op == "output":
            self._waiting[node] = None
            self._has_barrier |= _mutates(node) or self._is_assertion(node)
        else:
            self.steps.append(node)

    def _may_overtake(self, node: fx.Node) -> bool:
        """Steps that have effects keep their order."""
        if node.op == "get_attr" or (self._is_on_numbers(node) and not self._is_assertion(node)):
            return True
        return _is_pure(node) and not self._has_barrier

    def _is_on_numbers(self, node: fx.Node) -> bool:
        described = [self.descriptions[x] for x in (node, *node.all_input_nodes)]
        return not any(isinstance(part, TensorMeta) for part in parts(described))

    def _is_assertion(self, node: fx.Node) -> bool:
        return self._is_on_numbers(node) and self.descriptions[node] is None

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
