"""Run a recorded graph on the tensors of another call.

Both kinds of launch take the tensors that own the inputs, the live numbers, and the tensors that
the call writes to. They give those their new values, and return the nodes for the rest.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from aakaar.engine import budget, cells, interrupts, settings
from aakaar.engine.counters import counters
from aakaar.engine.execution import compute, confirm
from aakaar.engine.pending import Pending
from aakaar.engine.plans import bind
from aakaar.engine.trace import Trace
from aakaar.frontend import transfers
from aakaar.frontend.capture import Dims, wrap
from aakaar.frontend.handle import Tensor
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op
from aakaar.ir.plan import CheckFailed
from aakaar.replay.stencil import Stencil

MOST_PLANS = 16  # of one recording
_INPUT = Op.INPUT


def _holders(tensors: list[Tensor]) -> list[int]:
    return [sys.getrefcount(tensor._node) for tensor in tensors]


[_ALONE] = _holders([wrap(Pending.__new__(Pending))])


class GraphLaunch:
    """Leaves a copy of the graph pending, which a backward pass made later can go through."""

    def __init__(self, stencil: Stencil, roots: list[int], written: list[int]) -> None:
        self._stencil, self._roots, self._written = stencil, roots, written

    def __call__(
        self, owners: list[Tensor], numbers: list[Any], targets: list[Tensor]
    ) -> list[Pending]:
        nodes = self._stencil.copy([owner._node for owner in owners], numbers)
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

    def transfer(self, owners: list[Tensor], numbers: list[Any], device: int) -> Tensor:
        """The only root's value, on another device."""
        return transfers.copied(wrap(self(owners, numbers, [])[self._roots[0]]), device)


class _Bound(NamedTuple):
    runnable: Any
    inputs: list[int]  # positions among the owners
    scalars: list[Any]
    live: list[tuple[int, int]]  # positions among the scalars, and among the live numbers
    # A target whose old node nothing else holds keeps that node, with the new buffer in it.
    recycled: list[tuple[int, int]]  # positions among the owners, and among the outputs
    results: list[tuple[int | None, DType, Dims]]  # with the owner of any node that is recycled
    stores: list[tuple[int, int]]  # the other targets, and their positions among the results


class PlanLaunch:
    """Runs the graph's plan, and makes no node but the results. None means a check failed.

    The results are those of `roots`, and then the inputs.
    """

    def __init__(
        self, stencil: Stencil, roots: list[int], written: list[int], overwritten: list[int | None]
    ) -> None:
        """`written` has each target's new value among the results, and `overwritten` its old one
        among the inputs, if that is needed no longer."""
        self._stencil, self._roots = stencil, roots
        self._written, self._overwritten = written, overwritten
        entries = [stencil.entries[n - len(stencil.input_types)] for n in roots]
        self._types = [(entry.dtype, entry.shape) for entry in entries]
        self._device = entries[0].device
        self._plans: dict[Any, _Bound] = {}

    def __call__(
        self, owners: list[Tensor], numbers: list[Any], targets: list[Tensor]
    ) -> list[Pending] | None:
        if self._device:
            confirm(self._device)
        for owner in owners:
            if owner._node.op is not _INPUT:
                compute([each._node for each in owners])
                break
        key = (settings.current.options, settings.get_num_threads(), *_holders(targets))
        bound = self._plans.get(key) or self._bind(key)
        given = [owner._node for owner in owners]
        try:
            if not self._device:
                return self._run(bound, given, numbers, targets)
            with interrupts.deferred():
                return self._run(bound, given, numbers, targets)
        except CheckFailed:
            return None

    def _run(
        self, bound: _Bound, given: list[Pending], numbers: list[Any], targets: list[Tensor]
    ) -> list[Pending]:
        runnable, scalars = bound.runnable, bound.scalars
        inputs = [given[n].data for n in bound.inputs]
        outputs = runnable.allocate(inputs)
        for slot, n in bound.live:
            scalars[slot] = numbers[n]
        outcome: list[int] = []
        try:
            if checks := runnable.run(inputs + outputs, scalars, outcome):
                checks()  # which waits for the checks alone, and they come first
            results = self._store(bound, given, outputs, targets)
        except BaseException as error:
            if outcome == [0] and not isinstance(error, CheckFailed):
                self._store(bound, given, outputs, targets)  # interrupted; the old values are gone
            raise
        counters.kernels_run += runnable.kernel_count
        counters.bytes_moved += runnable.bytes_moved
        return results

    def _store(
        self, bound: _Bound, given: list[Pending], outputs: list[Any], targets: list[Tensor]
    ) -> list[Pending]:
        for old, n in bound.recycled:
            given[old].data = outputs[n]
        device = self._device
        results = [
            Pending(_INPUT, dtype, shape, (), None, buffer, 0, device)
            if old is None
            else given[old]
            for (old, dtype, shape), buffer in zip(bound.results, outputs, strict=True)
        ]
        results += given
        for target, n in bound.stores:
            targets[target]._node = results[n]
        return results

    def _bind(self, key: Any) -> _Bound:
        """Show the engine a copy of the graph in which only what must be kept is held."""
        options, threads, *holders = key
        stencil = self._stencil
        spare = {n for n, count in zip(self._overwritten, holders, strict=True) if count == _ALONE}
        spare.discard(None)
        nodes = [Pending(_INPUT, t, shape, device=where) for t, shape, where in stencil.input_types]
        kept = [node for n, node in enumerate(nodes) if n not in spare]
        nodes = stencil.copy(nodes, will_run=False)
        numbers = {id(node): n for n, node in enumerate(nodes)}
        nodes = [nodes[n] for n in self._roots]
        trace = Trace(nodes)
        binding = bind(trace, False, options, threads)
        del kept
        assert len(binding.retention.outputs) == len(self._roots)
        scalars = [trace.nodes[n] for n in binding.scalars]
        slots = {numbers[id(node)]: slot for slot, node in enumerate(scalars)}
        pairs = list(zip(self._overwritten, self._written, strict=True))
        heirs = {new: old for old, new in pairs if old in spare and new < len(self._roots)}
        if len(self._plans) >= MOST_PLANS:
            self._plans.clear()
        self._plans[key] = bound = _Bound(
            binding.runnable,
            [numbers[id(trace.nodes[n])] for n in binding.inputs],
            [node.data for node in scalars],
            [(slots[n], position) for position, n in enumerate(stencil.live)],
            [(old, new) for new, old in heirs.items() if old is not None],
            [(heirs.get(n), dtype, shape) for n, (dtype, shape) in enumerate(self._types)],
            [(n, new) for n, (old, new) in enumerate(pairs) if heirs.get(new, -1) != old],
        )
        return bound
