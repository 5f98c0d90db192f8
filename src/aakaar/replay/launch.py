"""Run a recorded function on the tensors of another call.

Both kinds of launch take the inputs' nodes, the traced scalars, and the targets: the tensors that
the call writes to. They give the targets their new values, and return the nodes for the rest.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from aakaar.compiler import settings
from aakaar.engine import budget, cells
from aakaar.engine.execution import compute
from aakaar.engine.filters import with_frozen_filters
from aakaar.engine.pending import Pending, computed
from aakaar.engine.variants import Resizable
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.ir.dtypes import DType
from aakaar.ir.plan import CheckFailed
from aakaar.replay.subgraph import Subgraph
from aakaar.runtime.borrowed import Borrowed
from aakaar.runtime.bound import BoundPlan
from aakaar.runtime.references import LISTED_ONLY, has_lone_gradient, raw_counts
from aakaar.runtime.turns import confirm_all, flights, wait_until_usable

MOST_PLANS = 256  # of one recording, which has one for each set of sizes
SMALL_BYTES = 1024  # of a buffer that is worth keeping from one call to the next
_ALONE = LISTED_ONLY + 2  # the count of a node that only its tensor and the inputs hold


def _picker(positions: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """What takes these items of a list, in a fraction of the time of a loop."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _make_usable(nodes: list[Pending], device: int) -> None:
    wait_until_usable(nodes, device)
    while any(x.op is not ops.INPUT and not x.level for x in nodes):
        compute(nodes, holds_lock=True)
        wait_until_usable(nodes, device)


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
            compute(inputs, holds_lock=True)  # whose failures are not the call's own
            confirm_all()
        nodes = self._subgraph.copy(inputs, numbers)
        if self._checks and not checks_pass([nodes[n] for n in self._checks]):
            return None
        for target, n in zip(targets, self._written, strict=True):
            cells.write(target, nodes[n])
        return nodes

    def finish(self, nodes: list[Pending], must_compute: bool) -> None:
        roots = [nodes[n] for n in self._roots]
        nodes.clear()
        if must_compute:
            compute(roots, holds_lock=True)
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


class _New(NamedTuple):
    """A node for an output's buffer, unless that is a target's value and overwrites an input."""

    dtype: DType
    shape: Any
    capacity: int
    reused: int | None  # an input, whose buffer it takes
    leaf: int | None  # whose old gradient it takes the place of
    idle: list[Pending]  # with the small buffer that it replaced in the last call


class _Bound(NamedTuple):
    """A plan, and where its values are in a call's nodes: the inputs, and then the new ones."""

    plan: BoundPlan
    new: list[_New]
    buffers: Callable[[list[Any]], Sequence[Any]]  # the plan's inputs, and then its outputs
    moves: list[tuple[int, int]]  # each input that gets another of the buffers, and which
    stores: list[tuple[int, int]]  # each target that gets another node, and that node
    swaps: list[tuple[list[Pending], int, int]]  # where to keep a new node, with which buffer
    results: Callable[[list[Pending]], Sequence[Pending]]
    overwritten: list[int]  # the nodes that another thread could pick up, and that change


def _commit(
    bound: _Bound, nodes: list[Pending], buffers: Sequence[Any], targets: list[Tensor]
) -> None:
    for n, slot in bound.moves:
        nodes[n].buffer = buffers[slot]
    for target, n in bound.stores:
        targets[target]._node = nodes[n]


def _claims(bound: _Bound, nodes: list[Pending], targets: list[Tensor]) -> list[object]:
    return [*targets, *(nodes[n] for n in bound.overwritten)]


def _lone_gradient(leaf: Any) -> Pending | None:
    """The node of the leaf's gradient, if only the leaf and the replay can reach its memory.

    The call drops it unread, as `zero_grad()` does, so it can be donated to the new gradient.
    """
    if not has_lone_gradient(leaf):
        return None
    node: Pending = leaf.grad._node
    is_ours = node.buffer and node.exposure is None and type(node.buffer) is not Borrowed
    return node if is_ours else None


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
        is_claimed: bool,
    ) -> None:
        """Values go by position: the inputs, the function's first, and then its outputs.

        A call makes `writes` to its targets and returns `results`. Those in `gradients` are meant
        for its leaves, in that order. With `is_claimed`, the script has a flight of its own.
        """
        self._subgraph, self._writes = subgraph, writes
        self._results, self._gradients = results, gradients
        olds = {write.old for write in writes}
        self._input_count, self._own_flights = input_count, int(is_claimed)
        self._replaced = [n for n in range(input_count) if n in olds]
        self._pick_replaced = _picker(self._replaced)
        self._device, self._first_size = subgraph.devices[-1], len(subgraph.traced)
        self._plans: dict[Any, _Bound] = {}
        self._functions: dict[Any, Resizable] = {}  # for each pattern of donations

    def __call__(
        self, nodes: list[Pending], traced: list[Any], targets: list[Tensor], leaves: list[Any]
    ) -> Sequence[Pending] | None:
        """`nodes` has the inputs. None means that a check failed."""
        device, buffers = self._device, [node.buffer for node in nodes]
        if device or len(flights) > self._own_flights or not all(buffers):
            _make_usable(nodes, device)
            buffers = [node.buffer for node in nodes]
        counts = raw_counts(self._pick_replaced(nodes)) if targets else ()
        options = settings.options_for(device) if device else settings.current.options
        key = (options, settings.get_num_threads(), counts, *traced[self._first_size :])
        bound = self._plans.get(key) or self._bind(key, counts, traced)
        plan, new, pick_buffers, moves, stores, swaps, pick_results, overwritten = bound
        for dtype, shape, capacity, reused, leaf, idle in new:
            node = None if leaf is None else _lone_gradient(leaves[leaf])
            if node is None and idle:
                node = idle.pop()
            elif node is None:
                buffer = plan.allocate(capacity) if reused is None else buffers[reused]
                node = computed(buffer, dtype, shape, device)
            nodes.append(node)
            buffers.append(node.buffer)
        given = pick_buffers(buffers)
        commit = partial(_commit, bound, nodes, given, targets) if moves or stores else None
        claims = partial(_claims, bound, nodes, targets) if targets or overwritten else tuple
        numbers = self._subgraph.numbers_with(traced) if traced else self._subgraph.numbers
        try:
            plan.execute(given, numbers, commit, claims)
        except CheckFailed:
            return None
        for idle, n, slot in swaps:
            nodes[n].buffer = given[slot]
            idle.append(nodes[n])
        return pick_results(nodes)

    def _bind(self, key: tuple[Any, ...], counts: tuple[int, ...], traced: list[Any]) -> _Bound:
        function, first = self._subgraph.function, self._input_count
        pairs = zip(self._replaced, counts, strict=True)
        donated = {n for n, count in pairs if count == _ALONE}
        if (pattern := (key[0], *sorted(donated))) not in self._functions:
            donating = with_frozen_filters(function.donating(donated))
            self._functions[pattern] = Resizable(donating, self._device)
        shapes = self._subgraph.shapes_with(traced)
        plan, positions = self._functions[pattern].plan_for(shapes), function.output_positions
        # By output: the node that a target keeps, and the leaf whose old gradient may be taken.
        kept = {b - first: a for a, b in self._writes if a in donated and b >= first}
        leaves = {n - first: leaf for leaf, n in enumerate(self._gradients)}
        early = plan.early_outputs()  # a failed check must find old gradients whole
        overwritten = {reused for reused, _ in plan.outputs}
        new, moves, swaps = list[_New](), [], []
        nodes, buffers, taken = list(range(first)), list(range(len(function.inputs))), {}
        for output, (reused, capacity) in enumerate(plan.outputs):
            n, old = first + len(new), kept.get(output)
            if reused is not None and old is not None:
                n = reused
            else:
                is_free = reused is None and old is None and output not in early
                if (leaf := leaves.get(output) if is_free else None) is not None:
                    taken[output] = n
                dtype, shape = function.outputs[output].dtype, shapes[positions[output]]
                new.append(_New(dtype, shape, capacity, reused, leaf, []))
            if old is not None and old != n:
                moves.append((old, len(buffers)))
                if reused is None and old not in overwritten and capacity <= SMALL_BYTES:
                    swaps.append((new[-1].idle, n, old))
            buffers.append(n)
            nodes.append(n if old is None else old)
        stores = [(n, nodes[b]) for n, (a, b) in enumerate(self._writes) if nodes[b] != a]
        results, changing = _picker([nodes[n] for n in self._results]), [*donated, *taken.values()]
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
            self._functions = {pattern: self._functions[pattern]}
        plan = plan.overwriting(set(taken))
        bound = _Bound(plan, new, _picker(buffers), moves, stores, swaps, results, changing)
        return self._plans.setdefault(key, bound)
