"""A stretch of an ATen graph that runs as one plan.

It is translated and compiled at its first call, when its sizes and strides are real. So nothing
rests on what was only assumed in tracing, and no guard is ever added to Dynamo's.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx

from aakaar.compiler import settings
from aakaar.compiler.bounded import BoundedCache
from aakaar.compiler.compiled import REMEMBERED_CALLS, Variants
from aakaar.importers import cuda, freezing, nans, origins, tensors, watching
from aakaar.importers.aliasing import overlapping_tensors
from aakaar.importers.aten import Unsupported
from aakaar.importers.descriptions import (
    TORCH_TYPES,
    Descriptions,
    Symbolic,
    dense_in_order,
    free_symbols,
    memory_order,
    strides_in_order,
)
from aakaar.importers.options import BackendOptions
from aakaar.importers.recycling import Allocation, Recycler
from aakaar.importers.symbols import category, evaluate, formula
from aakaar.importers.threads import team_of
from aakaar.importers.translation import Translation
from aakaar.ir import build, index
from aakaar.ir.function import Function
from aakaar.ir.plan import CheckFailed
from aakaar.ir.sizes import Dims, collecting_guards, dense_strides
from aakaar.ir.verify import verify_graph
from aakaar.passes.channels import natural_orders
from aakaar.runtime import timeline
from aakaar.runtime.bound import BoundPlan
from aakaar.runtime.counters import counters
from aakaar.runtime.turns import lock

MOST_SPECIALIZATIONS = 64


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
    """A subgraph as an `ir.Function`, for one call's sizes and for all that are like them."""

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
        self.reordered = {n: natural[n] for n in subgraph.reorderable}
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


class _Call(NamedTuple):
    """All that follows from a call's sizes and strides."""

    plan: BoundPlan
    allocations: list[Allocation]
    scalars: list[Any]  # None for each that is drawn at random
    event: watching.PlanRun


class Segment:
    def __init__(
        self, subgraph: Subgraph, is_guarded: bool, options: BackendOptions, recycler: Recycler
    ) -> None:
        """`is_guarded` says that Dynamo has checked the graph's own inputs."""
        self.subgraph, self.options, self._recycler = subgraph, options, recycler
        self._inputs, self._outputs = (
            [subgraph.descriptions[x] for x in nodes]
            for nodes in (subgraph.inputs, subgraph.outputs)
        )
        self._device = self._outputs[0].device
        self._is_on_gpu = self._device.type != "cpu"
        self._unsure = [  # the inputs whose layouts may differ between calls
            number
            for number, (node, meta) in enumerate(zip(subgraph.inputs, self._inputs, strict=True))
            if not (is_guarded and node.op == "placeholder") or free_symbols(meta, True)
        ]
        layouts = tuple(x for meta in self._outputs for x in (*meta.shape, *meta.strides))
        self._compute_layouts = formula(subgraph.symbols, layouts)
        self._specializations: list[Specialization] = []
        self._calls: BoundedCache[_Call] = BoundedCache(REMEMBERED_CALLS)

    def run(self, inputs: list[torch.Tensor], values: list[Any]) -> list[torch.Tensor]:
        """The outputs. Where only PyTorch knows the answer or the error, it runs the nodes."""
        addresses = [x.data_ptr() for x in inputs]
        if 0 in addresses and any(x.numel() and not x.data_ptr() for x in inputs):
            return self.run_in_pytorch(inputs, values, "an input is zeros that have no memory")
        unsure = [inputs[number] for number in self._unsure]
        layouts = [(x.shape, x.stride(), x.dtype, x.is_neg()) for x in unsure]
        options = cuda.options() if self._is_on_gpu else settings.current.options
        threads = torch.get_num_threads()
        # A NaN is followed back by running the nodes again, on the same inputs.
        donated = frozenset() if options.check_nan else self._donated(inputs)
        key = (tuple(layouts), repr(values), donated, threads, options)
        try:
            with lock:
                plan, allocations, scalars, event = self._calls.get(key) or self._calls.put(
                    key, self._fit(inputs, values, donated, threads, options)
                )
                if None in scalars:
                    scalars = [_random_word() if x is None else x for x in scalars]
                if watching.watchers:
                    watching.announce(event)
                if self._is_on_gpu:
                    made = cuda.execute(plan, inputs, allocations, scalars, self._device)
                else:
                    memories = freezing.memories(inputs, addresses, self.subgraph.frozen)
                    made = tensors.execute(
                        plan, inputs, memories, allocations, scalars, self._recycler
                    )
        except (CheckFailed, Unsupported) as refusal:
            reason = str(refusal) if type(refusal) is Unsupported else "a check failed"
        else:
            if options.check_nan:
                self._refuse_nans(made, inputs, values)
            return made
        # Nothing has changed, and PyTorch's error should not be chained to ours.
        return self.run_in_pytorch(inputs, values, reason)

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
        numbers = dict(zip(self.subgraph.symbols, values, strict=True))
        start, built = time.perf_counter(), counters.plans_built
        for number in self._unsure:
            x, meta = inputs[number], self._inputs[number]
            traced = tuple(evaluate(size, numbers) for size in meta.shape), TORCH_TYPES[meta.dtype]
            if (x.shape, x.dtype) != traced or x.is_neg():
                raise Unsupported("an input is not as it was traced")
        allocations = self._allocations(values)
        orders = [memory_order(x.shape, x.strides) for x in allocations]
        options = options._replace(donates_in_pairs=True, check_nan=False)
        is_repeat = bool(self._specializations)
        alike = (x for x in self._specializations if x.variants.options == options)
        found = ((x, x.sizes(values, orders)) for x in alike)
        specialization, sizes = next(((x, y) for x, y in found if y is not None), (None, None))
        if specialization is None or sizes is None:
            frozen = [n for n in self.subgraph.frozen if freezing.can_freeze(inputs[n])]
            specialization = Specialization(self.subgraph, values, orders, frozen, options)
            self._specializations[MOST_SPECIALIZATIONS - 1 :] = []
            self._specializations.insert(0, specialization)
            sizes = specialization.sizes(values, orders) or {}
        for number, order in specialization.reordered.items():
            strides = strides_in_order(allocations[number].shape, order)
            allocations[number] = allocations[number]._replace(strides=strides)
        layouts = [(tuple(x.shape), x.stride()) for x in inputs]
        scalars = [
            evaluate(x.expression, numbers) if isinstance(x, Symbolic) else None
            for x in specialization.scalars
        ]
        plan = specialization.variants.bind(layouts, sizes, donated, team_of(threads))
        if counters.plans_built != built:
            _announce_build(start, is_repeat)

        def explained() -> Function:
            return specialization.with_origins().variants.function_for(layouts, sizes, donated)

        device = specialization.variants.backend.device
        event = watching.PlanRun(plan.plan, device, options, explained)
        return _Call(plan, allocations, scalars, event)

    def _allocations(self, values: list[Any]) -> list[Allocation]:
        """Each output is laid out as in eager, but with no gaps."""
        words, allocations = iter(self._compute_layouts(*values)), []
        for number, meta in enumerate(self._outputs):
            shape, strides = (tuple(int(next(words)) for _ in meta.shape) for _ in range(2))
            is_successor = number < self.subgraph.donated  # only a row-major input is overwritten
            strides = dense_strides(shape) if is_successor else dense_in_order(shape, strides)
            is_private = self.subgraph.outputs[number] in self.subgraph.private
            allocations.append(Allocation(shape, strides, TORCH_TYPES[meta.dtype], is_private))
        return allocations


def _announce_build(start: float, is_repeat: bool) -> None:
    reason = "other sizes, strides or options" if is_repeat else "a new graph from torch.compile"
    place = str(origins.calling_line())
    timeline.announce(timeline.Build(place, reason, is_repeat, start, time.perf_counter()))


def _random_word() -> int:
    """From PyTorch's generator, so that `torch.manual_seed` governs it."""
    return int(torch.randint(1 << 62, (), device="cpu"))
