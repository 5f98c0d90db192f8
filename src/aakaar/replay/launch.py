"""Run a recorded function on the tensors of another call.

Both kinds of launch take the inputs' nodes, the traced scalars, and the targets: the tensors that
the call writes to. They give the targets their new values, and return the nodes for the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from aakaar.compiler import settings
from aakaar.engine import budget, cells
from aakaar.engine.execution import compute
from aakaar.engine.pending import Pending, computed
from aakaar.engine.plans import plan_for
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.ir.dtypes import DType
from aakaar.ir.plan import CheckFailed
from aakaar.replay.old_gradients import lone_gradient
from aakaar.replay.subgraph import Subgraph
from aakaar.runtime.bound import BoundPlan
from aakaar.runtime.references import LISTED_ONLY, raw_counts
from aakaar.runtime.turns import confirm, confirm_all

MOST_PLANS = 16  # of one recording
SMALL_BYTES = 1024  # of a buffer that is worth keeping from one call to the next
_ALONE = LISTED_ONLY + 1  # the count of a node that only its tensor holds
_INPUT = ops.INPUT


def _all_computed(nodes: list[Pending]) -> bool:
    for node in nodes:  # noqa: SIM110 (a generator is several times slower)
        if node.op is not _INPUT:
            return False
    return True


def checks_pass(checks: list[Pending]) -> bool:
    """For nodes that no tensor holds, so that a failure changes nothing."""
    try:
        compute(checks)
        confirm_all()
    except Exception:  # of whichever type the check raises
        return False
    return True


class GraphLaunch:
    """Leaves a copy of the graph pending, which a backward pass made later can go through."""

    def __init__(
        self, subgraph: Subgraph, roots: list[int], written: list[int], checks: list[int]
    ) -> None:
        self._subgraph, self._roots, self._written, self._checks = subgraph, roots, written, checks

    def __call__(
        self, inputs: list[Pending], numbers: list[Any], targets: list[Tensor]
    ) -> list[Pending] | None:
        """None means that a check failed."""
        if self._checks:
            compute(inputs)  # whose failures are not the call's own
            confirm_all()
        nodes = self._subgraph.copy(inputs, numbers)
        if self._checks and not checks_pass([nodes[n] for n in self._checks]):
            return None
        for target, n in zip(targets, self._written, strict=True):
            target._node = nodes[n]
            cells.written.add(target)
        return nodes

    def finish(self, nodes: list[Pending], must_compute: bool) -> None:
        roots = [nodes[n] for n in self._roots]
        nodes.clear()
        if must_compute:
            compute(roots)
        for root in roots:
            if root.depth >= budget.LONG:
                budget.cut_long_chain(root)

    def fetch(
        self, inputs: list[Pending], numbers: list[Any], how: Callable[[Tensor], Tensor]
    ) -> Tensor | None:
        """What `how` makes, at once, of the only root's value."""
        nodes = self(inputs, numbers, [])
        return None if nodes is None else how(wrap(nodes[self._roots[0]]))


class Write(NamedTuple):
    """The positions of a target's values."""

    old: int | None  # None if the function does not read it, or it is to be kept
    new: int


class _Bound(NamedTuple):
    """A plan, and where its results go. A call's nodes are its inputs, and then the `new` ones."""

    plan: BoundPlan
    reused: list[int]  # for each output, an input. It is the output's buffer unless in `fresh`
    fresh: list[tuple[int, int, int | None]]  # an output, its capacity, and a leaf to take it from
    new: list[tuple[int, DType, Any]]  # the outputs that get nodes of their own
    moves: list[tuple[int, int]]  # each input whose node gets an output's buffer, and that output
    stores: list[tuple[int, int]]  # each target that gets another node, and that node
    results: list[int]
    swaps: list[tuple[int, int]]  # the moves of small tensors that take turns between two buffers
    idle: dict[int, Any]  # by output, the buffer whose turn is next


class PlanLaunch:
    """Executes the function's plan, and makes as few nodes and buffers as it can.

    A target keeps its node, and a gradient takes over that of the one it replaces, if nothing else
    holds them. Another thread may pick a node up while the plan runs, so it must never come to hold
    the value of a different tensor, though buffers may change hands.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        input_count: int,
        writes: list[Write],
        results: list[int],
        gradients: list[int],
    ) -> None:
        """Values go by position: the inputs, the function's first, and then its outputs.

        A call makes `writes` to its targets and returns `results`. Those in `gradients` are meant
        for its leaves, in that order.
        """
        self._subgraph, self._writes = subgraph, writes
        self._results, self._gradients = results, gradients
        olds = {write.old for write in writes}
        self._is_replaced = [n in olds for n in range(input_count)]
        self._read, self._device = len(subgraph.function.inputs), subgraph.devices[-1]
        self._plans: dict[Any, _Bound] = {}

    def __call__(
        self, nodes: list[Pending], traced: list[Any], targets: list[Tensor], leaves: list[Any]
    ) -> list[Pending] | None:
        """`nodes` has the inputs. None means that a check failed."""
        if self._device:
            confirm(self._device)
        if not _all_computed(nodes):
            compute(nodes)
        counts = raw_counts(itertools.compress(nodes, self._is_replaced))
        key = (settings.options_for(self._device), settings.get_num_threads(), counts)
        bound = self._plans.get(key) or self._bind(key, counts)
        plan, reused, fresh, new, moves, stores, results, swaps, idle = bound

        inputs = [node.buffer for node in nodes[: self._read]]
        outputs: list[Any] = [inputs[n] for n in reused] if inputs else [None] * len(reused)
        taken: dict[int, Pending] = {}
        for output, capacity, leaf in fresh:
            if leaf is not None and (node := lone_gradient(leaves[leaf])):
                outputs[output], taken[output] = node.buffer, node
            else:
                outputs[output] = idle.pop(output, None) or plan.allocate(capacity)
        for output, dtype, shape in new:
            nodes.append(taken.get(output) or computed(outputs[output], dtype, shape, self._device))

        def commit() -> None:
            for n, output in moves:
                nodes[n].buffer = outputs[output]
            for target, n in stores:
                targets[target]._node = nodes[n]

        try:
            plan.execute(inputs, outputs, self._subgraph.numbers_with(traced), commit)
        except CheckFailed:
            return None
        for n, output in swaps:
            idle[output] = inputs[n]
        return [nodes[n] for n in results]

    def _bind(self, key: object, counts: tuple[int, ...]) -> _Bound:
        function, first = self._subgraph.function, len(self._is_replaced)
        replaced = itertools.compress(itertools.count(), self._is_replaced)
        donated = {n for n, count in zip(replaced, counts, strict=True) if count == _ALONE}
        plan = plan_for(function.donating(donated), self._device)
        # The outputs whose targets keep their nodes, and those that may take an old gradient's.
        kept = {b - first: a for a, b in self._writes if a in donated and b >= first}
        leaves = {n - first: leaf for leaf, n in enumerate(self._gradients)}
        for output in (*kept, *plan.early_outputs()):  # a failed check must find gradients whole
            leaves.pop(output, None)
        fresh = [(n, size, leaves.get(n)) for n, (x, size) in enumerate(plan.outputs) if x is None]
        new = [(n, *x.type) for n, x in enumerate(function.outputs) if n not in kept]
        nodes = {first + output: n for n, (output, _, _) in enumerate(new, first)}
        nodes |= {first + output: n for output, n in kept.items()} | {n: n for n in range(first)}
        moves = [(n, output) for output, n in kept.items() if plan.outputs[output][0] != n]
        small = {output for output, capacity, _ in fresh if capacity <= SMALL_BYTES}
        overwritten = {reused for reused, _ in plan.outputs}
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        self._plans[key] = _Bound(
            plan.overwriting({output for output, _, leaf in fresh if leaf is not None}),
            [reused or 0 for reused, _ in plan.outputs],
            fresh,
            new,
            moves,
            [(n, nodes[b]) for n, (a, b) in enumerate(self._writes) if nodes[b] != a],
            [nodes[n] for n in self._results],
            [(n, output) for n, output in moves if output in small and n not in overwritten],
            {},
        )
        return self._plans[key]
