"""A stretch of an ATen graph that runs as one plan.

It is translated and compiled at its first call, when its sizes and strides are real. So nothing
rests on what was only assumed in tracing, and no guard is ever added to Dynamo's.
"""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import PlainAOTInput

from aakaar.compiler import settings
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.compiled import REMEMBERED_CALLS
from aakaar.importers import origins, watching
from aakaar.importers.aten import Unsupported
from aakaar.importers.descriptions import (
    TORCH_TYPES,
    Symbolic,
    dense_in_order,
    free_symbols,
    memory_order,
    strides_in_order,
)
from aakaar.importers.segments import cuda, freezing, nans, tensors
from aakaar.importers.segments.aliasing import overlapping_tensors
from aakaar.importers.segments.recycling import Allocation, Recycler
from aakaar.importers.segments.specialization import Specialization, Subgraph
from aakaar.importers.segments.threads import team_of
from aakaar.importers.symbols import evaluate, formula
from aakaar.ir.function import Function
from aakaar.ir.plan import CheckFailed
from aakaar.ir.sizes import Dims, dense_strides
from aakaar.runtime import timeline
from aakaar.runtime.bound import BoundPlan
from aakaar.runtime.counters import counters
from aakaar.runtime.turns import lock

MOST_SPECIALIZATIONS = 64


class _Call(NamedTuple):
    """All that follows from a call's sizes and strides."""

    plan: BoundPlan
    allocations: list[Allocation]
    scalars: list[Any]
    event: watching.PlanRun


class Segment:
    def __init__(self, subgraph: Subgraph, is_guarded: bool, recycler: Recycler) -> None:
        """`is_guarded` says that Dynamo has checked the graph's arguments."""
        self.subgraph, self._recycler = subgraph, recycler
        self._inputs, self._outputs = (
            [subgraph.descriptions[x] for x in nodes]
            for nodes in (subgraph.inputs, subgraph.outputs)
        )
        self._device = self._outputs[0].device
        self._is_on_gpu = self._device.type != "cpu"
        self._varying = [  # the inputs whose layouts may differ between calls
            number
            for number, (node, meta) in enumerate(zip(subgraph.inputs, self._inputs, strict=True))
            if not (is_guarded and _is_argument(node)) or free_symbols(meta, True)
        ]
        layouts = tuple(x for meta in self._outputs for x in (*meta.shape, *meta.strides))
        self._compute_layouts = formula(subgraph.symbols, layouts)
        shapes = tuple(x for number in self._varying for x in self._inputs[number].shape)
        self._compute_varying_shapes = formula(subgraph.symbols, shapes)
        self._traced_layouts = [(meta.shape, meta.strides) for meta in self._inputs]
        self._specializations: list[Specialization] = []
        self._calls: BoundedCache[_Call] = BoundedCache(REMEMBERED_CALLS)

    def run(self, inputs: list[torch.Tensor], values: list[Any]) -> list[torch.Tensor]:
        """The outputs. Where only PyTorch knows the answer or the error, it runs the nodes."""
        options = cuda.options() if self._is_on_gpu else settings.current.options
        try:
            outputs = self._run_plan(inputs, values, options)
        except (CheckFailed, Unsupported) as refusal:
            reason = str(refusal) if type(refusal) is Unsupported else "a check failed"
        else:
            if options.check_nan:
                self._refuse_nans(outputs, inputs, values)
            return outputs
        # Nothing has changed, and PyTorch's error should not be chained to ours.
        return self.run_in_pytorch(inputs, values, reason)

    def _run_plan(
        self, inputs: list[torch.Tensor], values: list[Any], options: settings.Options
    ) -> list[torch.Tensor]:
        addresses, threads = tensors.addresses_of(inputs), torch.get_num_threads()
        varying = [inputs[number] for number in self._varying]
        layouts = [(x.shape, x.stride(), x.dtype, x.is_neg()) for x in varying]
        # A NaN is followed back by running the nodes again, on the same inputs.
        donated = frozenset() if options.check_nan else self._donated(inputs)
        key = (tuple(layouts), repr(values), donated, threads, options)
        with lock:
            plan, allocations, scalars, event = self._calls.get(key) or self._calls.put(
                key, self._fit(inputs, values, donated, threads, options)
            )
            if watching.watchers:
                watching.announce(event)
            if self._is_on_gpu:
                return cuda.execute(plan, inputs, allocations, scalars, self._device)
            memories = freezing.memories(inputs, addresses, self.subgraph.frozen)
            return tensors.execute(plan, inputs, memories, allocations, scalars, self._recycler)

    def run_in_pytorch(
        self, inputs: list[torch.Tensor], values: list[Any], reason: str
    ) -> list[torch.Tensor]:
        if watching.watchers:
            left = origins.left_ops(dict.fromkeys(self.subgraph.nodes, reason))
            watching.announce(watching.Fallback(left))
        made = self._interpret(inputs, values)
        return [made[node] for node in self.subgraph.outputs]

    def _refuse_nans(
        self, outputs: list[torch.Tensor], inputs: list[torch.Tensor], values: list[Any]
    ) -> None:
        for node, output in zip(self.subgraph.outputs, outputs, strict=True):
            if nans.has_nan(output):
                found = self._interpret(inputs, values)
                raise FloatingPointError(nans.account(node, self.subgraph.nodes, found))

    def _interpret(self, inputs: list[torch.Tensor], values: list[Any]) -> dict[fx.Node, Any]:
        subgraph = self.subgraph
        made = dict(zip(subgraph.inputs, inputs, strict=True))
        numbers = dict(zip(subgraph.symbols, values, strict=True))

        def value(node: fx.Node) -> Any:
            if node in made:
                return made[node]
            number = subgraph.descriptions[node]
            return evaluate(number.expression, numbers) if type(number) is Symbolic else number

        with torch._C._DisableAutocast():  # the graph has its casts already
            for node in subgraph.nodes:
                arguments, keywords = fx.node.map_arg((node.args, node.kwargs), value)
                made[node] = node.target(*arguments, **keywords)
        return made

    def _donated(self, inputs: list[torch.Tensor]) -> frozenset[int]:
        if not self.subgraph.donated:
            return frozenset()
        return frozenset(range(self.subgraph.donated)) - overlapping_tensors(inputs)

    def _fit(
        self,
        inputs: list[torch.Tensor],
        values: list[Any],
        donated: frozenset[int],
        threads: int,
        options: settings.Options,
    ) -> _Call:
        start, built = time.perf_counter(), counters.plans_built
        is_repeat = bool(self._specializations)
        layouts, allocations = self._layouts(inputs, values), self._allocations(values)
        orders = [memory_order(x.shape, x.strides) for x in allocations]
        options = options._replace(donates_in_pairs=True, check_nan=False)
        specialization, sizes = self._specialize(inputs, values, orders, options)
        for number, order in specialization.reordered.items():
            strides = strides_in_order(allocations[number].shape, order)
            allocations[number] = allocations[number]._replace(strides=strides)
        numbers = dict(zip(self.subgraph.symbols, values, strict=True))
        scalars = [evaluate(x.expression, numbers) for x in specialization.scalars]
        plan = specialization.variants.bind(layouts, sizes, donated, team_of(threads))
        if counters.plans_built != built:
            _announce_build(start, is_repeat)

        def explained() -> Function:
            return specialization.with_origins().variants.function_for(layouts, sizes, donated)

        device = specialization.variants.backend.device
        event = watching.PlanRun(plan.plan, device, options, explained)
        return _Call(plan, allocations, scalars, event)

    def _specialize(
        self,
        inputs: list[torch.Tensor],
        values: list[Any],
        orders: list[Dims],
        options: settings.Options,
    ) -> tuple[Specialization, dict[str, int]]:
        for old in self._specializations:
            if old.variants.options == options and (sizes := old.sizes(values, orders)) is not None:
                return old, sizes
        frozen = [n for n in self.subgraph.frozen if freezing.can_freeze(inputs[n])]
        new = Specialization(self.subgraph, values, orders, frozen, options)
        self._specializations = [new, *self._specializations][:MOST_SPECIALIZATIONS]
        return new, new.sizes(values, orders) or {}

    def _layouts(self, inputs: list[torch.Tensor], values: list[Any]) -> list[tuple[Dims, Dims]]:
        """Each input's shape and strides. An op whose fake is wrong may have made any tensor."""
        layouts, extents = self._traced_layouts[:], iter(self._compute_varying_shapes(*values))
        for number in self._varying:
            x, meta = inputs[number], self._inputs[number]
            shape = tuple([int(next(extents)) for _ in meta.shape])
            if (x.shape, x.dtype) != (shape, TORCH_TYPES[meta.dtype]) or x.is_neg():
                raise Unsupported("an input is not as it was traced")
            layouts[number] = shape, x.stride()
        return layouts

    def _allocations(self, values: list[Any]) -> list[Allocation]:
        """Each output is laid out as in eager, but with no gaps."""
        words, allocations = iter(self._compute_layouts(*values)), []
        for number, meta in enumerate(self._outputs):
            shape, strides = (tuple([int(next(words)) for _ in meta.shape]) for _ in range(2))
            is_donated = number < self.subgraph.donated  # only a row-major input is overwritten
            strides = dense_strides(shape) if is_donated else dense_in_order(shape, strides)
            is_private = self.subgraph.outputs[number] in self.subgraph.private
            allocations.append(Allocation(shape, strides, TORCH_TYPES[meta.dtype], is_private))
        return allocations


def _is_argument(node: fx.Node) -> bool:
    """AOTAutograd adds other inputs, such as an optimizer's tensors, with unchecked layouts."""
    source = node.meta.get("desc")
    return node.op == "placeholder" and (source is None or type(source) is PlainAOTInput)


def _announce_build(start: float, is_repeat: bool) -> None:
    reason = "other sizes, strides or options" if is_repeat else "a new graph from torch.compile"
    place = str(origins.calling_line())
    timeline.announce(timeline.Build(place, reason, is_repeat, start, time.perf_counter()))
