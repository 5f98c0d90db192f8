"""The graph that a recorded call builds: where each input comes from, and how a replay runs it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from aakaar.engine import cells, pending
from aakaar.engine.execution import postponed
from aakaar.engine.functions import Abstraction, abstract
from aakaar.engine.pending import Pending
from aakaar.frontend.core import exposure
from aakaar.frontend.core.capture import current
from aakaar.frontend.core.handle import Step, View, replay, wrap
from aakaar.frontend.core.history import History
from aakaar.frontend.core.traced_scalar import all_pinned
from aakaar.frontend.interop import transfers
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.replay.effects import Effects
from aakaar.replay.exposed import Exposed, in_place
from aakaar.replay.launch import GraphLaunch, PlanLaunch, Write, checks_pass
from aakaar.replay.script import Script, Unreplayable, listed, registers_in
from aakaar.replay.sizes import Sizes
from aakaar.replay.subgraph import Subgraph, traced_in
from aakaar.rules.launches import LAUNCH
from aakaar.runtime.signals import scope

Fetch = Callable[[Tensor], Tensor]  # computes a value in the middle of a call


@scope
def _at_once() -> Iterator[None]:
    defer, postponed.defer = postponed.defer, None
    try:
        yield
    finally:
        postponed.defer = defer


def _is_check(node: Pending) -> bool:
    """A custom kernel checks its accesses as it runs."""
    return node.op is ops.CHECK or (node.op is ops.RESULT and node.operands[0].op is LAUNCH)


def _settled(tensor: Tensor) -> Tensor:
    exposure.run_at_once([tensor._node])
    return tensor


class Work:
    def __init__(
        self, script: Script, owners: dict[Pending, str], exposed: Exposed, sizes: Sizes
    ) -> None:
        """`owners` gets the register of each value that the call finds in a tensor."""
        self._script, self._owners, self._exposed = script, owners, exposed
        self._sizes = sizes
        self.older = set(cells.all_pending())
        self._fetches: dict[Pending, tuple[Pending, Fetch]] = {}  # each one's source, and how
        self._fetched: dict[Pending, str] = {}  # their registers, and those of snapshots
        self.asked: list[Pending] = []  # what the call has asked to have computed
        self._needed: set[Pending] = set()  # by that, or by a transfer
        self._copies: dict[Pending, Pending] = {}  # of what their checks need
        self.uploads: set[Pending] = set()  # made from data, which is the same in every replay
        self.inputs: list[Pending] = []  # of the plan
        self.has_first_step = False  # of an optimizer
        self.node_count = 0  # in all the graphs that a replay runs

    def ask(self, roots: Sequence[Pending]) -> None:
        self._rehearse_checks(roots)
        self.asked += roots

    def abandon(self) -> list[Pending]:
        """What is now to be computed after all."""
        self._needed.clear()
        self._copies.clear()
        return self.asked

    def _rehearse_checks(self, roots: Sequence[Pending]) -> None:
        """A bad index must stop the call at the line where it stops an undecorated one.

        Computing a node makes it forget its op, so it is copies that are computed.
        """
        found = [root for root in dict.fromkeys(roots) if root not in self._needed]
        self._needed.update(found)
        for node in found:
            found += (new := [x for x in dict.fromkeys(node.operands) if x not in self._needed])
            self._needed.update(new)
        if not (checks := [node for node in found if _is_check(node)]):
            return
        part = abstract(checks, lambda x: x.op is ops.INPUT or x in self._copies)
        copies = Subgraph(part).copy([self._copies.get(x, x) for x in part.inputs])
        for node, copy in zip(part.nodes, copies, strict=True):
            if not hasattr(node, "results"):  # or its copy would have only some of them
                self._copies[node] = copy
        with _at_once(), self._sizes.hidden():
            if not checks_pass([self._copies[check] for check in checks]):
                raise Unreplayable("it fails a check", may_pass=True)

    def transfer(self, tensor: Tensor, device: int) -> Tensor:
        copied = functools.partial(transfers.copied, device=device)
        return self._fetch(current(tensor.detach())[0], copied)

    def read_exposed(self, view: View, steps: Sequence[Step]) -> Pending | None:
        """Like an undecorated call's, a snapshot costs no more than the part that is read."""
        owner = view.source
        if not self._exposed.has(owner):  # made in the call, from an array whose values are guarded
            self._require_upload(owner._node)
            self.uploads.add(copy := exposure.copy_of_all(owner))
            return replay((*view.steps, *steps), copy, None)[0]
        if not steps and math.prod(view.shape) >= math.prod(owner._shape):
            return replay(view.steps, self._exposed.whole(owner), None)[0]
        if not steps and not owner._device:
            return self._exposed.part(view)
        memory = self._exposed.fetched(owner, in_place)
        part, _ = replay((*view.steps, *steps), memory, None)
        part = pending.apply(ops.COPY, part.dtype, part.shape, (part,))
        return self._fetch(part, _settled)._node

    def _require_upload(self, node: Pending) -> None:
        if node not in self.uploads:
            raise Unreplayable("it uses a tensor that is out of reach")

    def _fetch(self, source: Pending, how: Fetch) -> Tensor:
        self._rehearse_checks([source])
        part = abstract([source])
        copy = Subgraph(part).copy(part.inputs)[-1]
        with _at_once(), self._sizes.hidden():
            result = how(wrap(copy))
        self._sizes.show(result._node, shape=source.shape)
        self._fetches[result._node] = source, how
        return result

    def run_as_plan(self, effects: Effects, held: list[Pending], later: list[str]) -> None:
        """`later` has the actions that come after the plan."""
        script = self._script
        roots = [node for node in held if not self.is_input(node)]
        part = abstract(roots, self.is_input)
        self.inputs = list(dict.fromkeys([*part.inputs, *filter(self.is_input, held)]))
        numbers = {node: n for n, node in enumerate([*self.inputs, *roots])}
        operands = [*self._operands(part, self.inputs), self._targets(effects)]
        replaced = effects.replaced_gradients(registers_in([*script.actions, *operands, *later]))
        donors = {leaf: node for leaf, node in replaced.items() if not self.is_input(node)}
        kept = set(held)
        writes = [
            Write(None if old in kept else numbers.get(old), numbers[new])
            for _, old, new in effects.writes
        ]
        results = [numbers[node] for node in effects.values]
        gradients = [numbers[node] for node in donors.values()]
        count, is_claimed = len(self.inputs), bool(script.changed)
        launch = PlanLaunch(Subgraph(part), count, writes, results, gradients, is_claimed)
        script.do(f"nodes = {script.call(launch.__call__, *operands, listed(donors))}")
        script.fail_if_none("nodes")
        script.do(f"{listed(effects.values.values())} = nodes")

    def run_as_graph(
        self, effects: Effects, held: list[Pending], made: list[History]
    ) -> dict[Pending, int]:
        script = self._script
        saved = [x for each in made for x in (*each.values[:1], *each.kept_results)]
        part = abstract([*held, *saved], self.is_input)
        numbers = {node: n for n, node in enumerate(part.nodes)}
        all_pinned([x.error for x in part.checks if x not in self._needed])  # a copy may raise them
        operands = [*self._operands(part, part.inputs), self._targets(effects)]
        written = [numbers[new] for _, _, new in effects.writes]
        roots = [numbers[node] for node in held]
        launch = GraphLaunch(Subgraph(part), roots, written, self._checks(part))
        script.do(f"launch = {script.constant(launch)}")
        script.do(f"nodes = launch({', '.join(operands)})")
        script.fail_if_none("nodes")
        for node, register in effects.values.items():
            script.do(f"{register} = nodes[{numbers[node]}]")
        return numbers

    def _checks(self, part: Abstraction) -> list[int]:
        """Those that the call would have stopped at."""
        return [n for n, x in enumerate(part.nodes) if _is_check(x) and x in self._needed]

    def is_input(self, node: Pending) -> bool:
        return node.op is ops.INPUT or node in self._owners or node in self.older

    def _operands(self, part: Abstraction, inputs: list[Pending]) -> list[str]:
        """A replay's lists of these inputs and of the traced scalars."""
        # What undoes an optimizer's first step is tied to that optimizer.
        self.has_first_step |= any(node.undo for node in part.nodes)
        self.node_count += len(part.nodes)
        nodes = [f"{self._owner(node)}._node" for node in inputs]
        return [listed(nodes), listed(map(self._script.number, traced_in(part)))]

    def _owner(self, node: Pending) -> str:
        """The register of a tensor that has a replay's version of an input."""
        script = self._script
        if register := self._owners.get(node) or self._fetched.get(node):
            return register
        if node in self._exposed.snapshots:
            register, expression = self._exposed.snapshots[node]
            script.do(f"{register} = {expression}")
        elif node in self._fetches:
            source, how = self._fetches[node]
            part = abstract([source], self.is_input)
            operands = self._operands(part, part.inputs)
            launch = GraphLaunch(Subgraph(part), [len(part.nodes) - 1], [], self._checks(part))
            register = script.let(script.call(launch.fetch, *operands, script.constant(how)))
            script.fail_if_none(register)
        else:
            self._require_upload(node)
            return script.constant(wrap(node))
        self._fetched[node] = register
        return register

    def _targets(self, effects: Effects) -> str:
        for _, old, _ in effects.writes:
            if old in self._exposed.snapshots:  # which a write to all of it does not read
                self._owner(old)
        return listed(register for register, _, _ in effects.writes)
