"""Run a recorded graph on the tensors of another call.

Both kinds of launch take the inputs' nodes, the traced scalars, and the targets: the tensors that
the call writes to. They give the targets their new values, and return the nodes for the rest.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from aakaar.compiler import settings
from aakaar.compiler.settings import Options
from aakaar.engine import budget, cells, interrupts
from aakaar.engine.execution import compute, confirm, confirm_all
from aakaar.engine.pending import Pending
from aakaar.engine.plans import Binding, bind
from aakaar.engine.trace import Trace
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.ir.dtypes import DType
from aakaar.ir.plan import CheckFailed
from aakaar.replay.old_gradients import lone_gradient
from aakaar.replay.stencil import Stencil
from aakaar.runtime.bound import BoundPlan as Runnable
from aakaar.runtime.counters import counters

MOST_PLANS = 16  # of one recording
SMALL_BYTES = 1024  # of a buffer that is worth keeping from one call to the next
_INPUT = ops.INPUT


def _all_computed(nodes: list[Pending]) -> bool:
    for node in nodes:  # noqa: SIM110 (a generator is several times slower)
        if node.op is not _INPUT:
            return False
    return True


def _holders(nodes: list[Pending], is_counted: list[bool]) -> tuple[int, ...]:
    return (*map(sys.getrefcount, itertools.compress(nodes, is_counted)),)


[_LISTED] = _holders([Pending.__new__(Pending)], [True])
_ALONE = _LISTED + 1  # held by its tensor too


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
        self, stencil: Stencil, roots: list[int], written: list[int], checks: list[int]
    ) -> None:
        self._stencil, self._roots, self._written, self._checks = stencil, roots, written, checks

    def __call__(
        self, inputs: list[Pending], numbers: list[Any], targets: list[Tensor]
    ) -> list[Pending] | None:
        """None means that a check failed."""
        if self._checks:
            compute(inputs)  # whose failures are not the call's own
            confirm_all()
        nodes = self._stencil.copy(inputs, numbers)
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


class _New(NamedTuple):
    """A node for a result's buffer, unless that is a target's value and overwrites an input."""

    dtype: DType
    shape: Dims
    capacity: int
    reused: int | None  # an input, whose buffer it takes
    donor: int | None  # a leaf, whose old gradient it takes the place of
    leftover: list[Pending]  # with the small buffer that it replaced in the last call


class _Bound(NamedTuple):
    """A plan, and where its values are in a call's nodes: the inputs, and then the new ones."""

    runnable: Runnable
    new: list[_New]
    buffers: list[int]  # the plan's inputs, and then its outputs
    scalars: list[Any]
    traced: list[tuple[int, int]]  # positions among the scalars, and among the traced scalars
    moves: list[tuple[int, int]]  # each input that gets another of the buffers, and which
    stores: list[tuple[int, int]]  # each target that gets another node, and that node
    leftovers: list[tuple[list[Pending], int, int]]  # where to keep a new node, with which buffer
    results: list[int]


class Write(NamedTuple):
    """The numbers in a stencil of a target's values."""

    old: int | None  # None if the graph does not read it, or it is to be kept
    new: int


class PlanLaunch:
    """Runs the graph's plan, and makes as few nodes and buffers as it can.

    A target keeps its node, and a gradient takes over that of the one it replaces, if nothing else
    holds them. Another thread may pick a node up while the plan runs, so it must never come to hold
    the value of a different tensor, though buffers may change hands.
    """

    def __init__(
        self,
        stencil: Stencil,
        roots: list[int],
        writes: list[Write],
        results: list[int],
        gradients: list[int],
    ) -> None:
        """Nodes go by the stencil's numbers. A call computes `roots`, makes `writes` to its targets
        and returns `results`. Those in `gradients` are meant for its leaves, in that order."""
        self._stencil, self._roots, self._writes = stencil, roots, writes
        self._results, self._gradients = results, gradients
        olds = {write.old for write in writes}
        self._is_replaced = [n in olds for n in range(len(stencil.input_types))]
        self._device = stencil.entry(self._roots[0]).device
        self._plans: dict[Any, _Bound] = {}

    def __call__(
        self, nodes: list[Pending], numbers: list[Any], targets: list[Tensor], leaves: list[Any]
    ) -> list[Pending] | None:
        """`nodes` has the inputs. None means that a check failed."""
        if self._device:
            confirm(self._device)
        if not _all_computed(nodes):
            compute(nodes)
        holders = _holders(nodes, self._is_replaced)
        key = (settings.current.options, settings.get_num_threads(), holders)
        bound = self._plans.get(key) or self._bind(*key)
        try:
            if not self._device:
                return self._run(bound, nodes, numbers, targets, leaves)
            with interrupts.deferred():
                return self._run(bound, nodes, numbers, targets, leaves)
        except CheckFailed:
            return None

    def _run(
        self,
        bound: _Bound,
        nodes: list[Pending],
        numbers: list[Any],
        targets: list[Tensor],
        leaves: list[Any],
    ) -> list[Pending]:
        runnable, new, buffers, scalars, traced, moves, stores, leftovers, results = bound
        for dtype, shape, capacity, reused, donor, leftover in new:
            node = None if donor is None else lone_gradient(leaves[donor])
            if node is None and leftover:
                node = leftover.pop()
            elif node is None:
                buffer = runnable.allocate(capacity) if reused is None else nodes[reused].data
                node = Pending(_INPUT, dtype, shape, (), None, buffer, 0, self._device)
            nodes.append(node)
        for slot, n in traced:
            scalars[slot] = numbers[n]
        memory = [nodes[n].data for n in buffers]
        outcome: list[int] = []
        try:
            if checks := runnable.run(memory, scalars, outcome):
                checks()  # which waits for the checks alone, and they come first
            for n, slot in moves:
                nodes[n].data = memory[slot]
            for target, n in stores:
                targets[target]._node = nodes[n]
        except BaseException as error:
            if outcome == [0] and not isinstance(error, CheckFailed):
                for n, slot in moves:  # interrupted, and the old values are gone
                    nodes[n].data = memory[slot]
                for target, n in stores:
                    targets[target]._node = nodes[n]
            raise
        for leftover, n, slot in leftovers:
            nodes[n].data = memory[slot]
            leftover.append(nodes[n])
        counters.kernels_run += runnable.kernel_count
        counters.bytes_moved += runnable.bytes_moved
        return [nodes[n] for n in results]

    def _bind(self, options: Options, threads: int, holders: tuple[int, ...]) -> _Bound:
        replaced = itertools.compress(itertools.count(), self._is_replaced)
        donated = {n for n, count in zip(replaced, holders, strict=True) if count == _ALONE}
        binding, numbers, scalars = self._binding(donated, options, threads)
        inputs = [numbers[n] for n in binding.inputs]
        input_of = {b: a for a, b in self._writes if a in donated and b in self._roots}
        new, outputs = self._place_outputs(binding.plan, inputs, input_of)
        positions = {n: n for n in range(len(self._is_replaced))}
        positions |= dict(zip(self._roots, outputs, strict=True)) | input_of
        moves = [
            (input_of[root], slot)
            for slot, (root, n) in enumerate(zip(self._roots, outputs, strict=True), len(inputs))
            if input_of.get(root, n) != n
        ]
        gifts = {n for n, x in enumerate(new, len(self._is_replaced)) if x.donor is not None}
        donated = {number for number, n in enumerate(outputs) if n in gifts}
        slots = {numbers[n]: slot for slot, n in enumerate(binding.scalars)}
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        self._plans[options, threads, holders] = bound = _Bound(
            binding.plan.overwriting(donated),
            new,
            inputs + outputs,
            scalars,
            [(slots[n], position) for position, n in enumerate(self._stencil.traced)],
            moves,
            [(n, positions[b]) for n, (a, b) in enumerate(self._writes) if positions[b] != a],
            self._leftovers(new, inputs + outputs, moves),
            [positions[n] for n in self._results],
        )
        return bound

    def _binding(
        self, donated: set[int], options: Options, threads: int
    ) -> tuple[Binding, list[int], list[Any]]:
        """Show the engine a copy of the graph in which all inputs but the donated ones are held.

        With the binding come the stencil's number for each node of its trace, and its scalars.
        """
        stencil = self._stencil
        nodes = [Pending(_INPUT, t, shape, device=where) for t, shape, where in stencil.input_types]
        kept = [node for n, node in enumerate(nodes) if n not in donated]
        nodes = stencil.copy(nodes, will_run=False)
        numbers = {id(node): n for n, node in enumerate(nodes)}
        nodes = [nodes[n] for n in self._roots]
        trace = Trace(nodes)
        binding = bind(trace, False)
        del kept
        assert len(binding.retention.outputs) == len(self._roots)
        scalars = [trace.nodes[n].data for n in binding.scalars]
        return binding, [numbers[id(node)] for node in trace.nodes], scalars

    def _place_outputs(
        self, runnable: Runnable, inputs: list[int], input_of: dict[int, int]
    ) -> tuple[list[_New], list[int]]:
        """The nodes to make, and the position in a call's nodes of each root's buffer."""
        new, outputs = list[_New](), []
        donors = {root: leaf for leaf, root in enumerate(self._gradients) if root not in input_of}
        for number in runnable.early_outputs():  # a failed check must find old gradients whole
            donors.pop(self._roots[number], None)
        for root, (slot, capacity) in zip(self._roots, runnable.outputs, strict=True):
            entry, reused = self._stencil.entry(root), None if slot is None else inputs[slot]
            if reused is not None and root in input_of:
                outputs.append(reused)
            else:
                outputs.append(len(self._is_replaced) + len(new))
                donor = donors.get(root) if reused is None else None
                new.append(_New(entry.dtype, entry.shape, capacity, reused, donor, []))
        return new, outputs

    def _leftovers(
        self, new: list[_New], buffers: list[int], moves: list[tuple[int, int]]
    ) -> list[tuple[list[Pending], int, int]]:
        """A small tensor that the plan cannot update in place takes turns between two buffers."""
        first, count = len(self._is_replaced), len(buffers) - len(self._roots)
        overwritten = {*buffers[count:], *(each.reused for each in new)}
        return [
            (new[n - first].leftover, n, buffers.index(old))
            for old, slot in moves
            if (n := buffers[slot]) >= first
            and old not in overwritten
            and new[n - first].capacity <= SMALL_BYTES
        ]
