"""The graph that a recorded call builds: where each input comes from, and how a replay runs it."""

from __future__ import annotations

from aakaar.engine import cells
from aakaar.engine.execution import postponed
from aakaar.engine.pending import WRITE, Pending
from aakaar.frontend import transfers
from aakaar.frontend.capture import current, wrap
from aakaar.frontend.handle import Tensor
from aakaar.frontend.history import History
from aakaar.ir.ops import Op
from aakaar.replay.effects import Effects
from aakaar.replay.launch import GraphLaunch, PlanLaunch, Write
from aakaar.replay.old_gradients import free_gradients
from aakaar.replay.script import Script, Unreplayable, listed, registers_in
from aakaar.replay.stencil import Stencil


class Work:
    def __init__(self, script: Script, owners: dict[Pending, str]) -> None:
        """`owners` gets the register of each value that the call finds in a tensor."""
        self._script, self._owners = script, owners
        self._older = set(cells.all_pending())
        self._transfers: dict[Pending, Pending] = {}  # from each copy to its source
        self._transferred: dict[Pending, str] = {}  # the register of each copy
        self.asked: list[Pending] = []  # what the call has asked to have computed
        self.uploads: set[Pending] = set()  # made from data, which is the same in every replay
        self.inputs: list[Pending] = []  # of the plan
        self.has_first_step = False  # of an optimizer

    def transfer(self, tensor: Tensor, device: int) -> Tensor:
        """Compute a copy of the source's graph, since computing a node makes it forget its op."""
        source = current(tensor.detach())[0]
        stencil, nodes = Stencil.of([source], lambda node: node.op is Op.INPUT)
        copy = stencil.copy(nodes[: len(stencil.input_types)])[-1]
        postponed.roots = None
        try:
            result = transfers.copied(wrap(copy), device)
        finally:
            postponed.roots = self.asked
        self._transfers[result._node] = source
        return result

    def run_as_plan(self, effects: Effects, held: list[Pending], later: list[str]) -> None:
        """`later` has the actions that come after the plan."""
        script = self._script
        stencil, nodes, operands = self._stencil(held)
        numbers = {node: n for n, node in enumerate(nodes)}
        self.inputs = nodes[: len(stencil.input_types)]
        operands.append(listed(register for register, _, _ in effects.writes))
        dropped = effects.dropped_gradients(registers_in([*script.actions, *operands, *later]))
        donors = {x: node for x, node in dropped.items() if node and not self.is_input(node)}
        self._free_gradients([leaf for leaf in dropped if leaf not in donors])
        kept = set(held)
        launch = PlanLaunch(
            stencil,
            [numbers[node] for node in held if not self.is_input(node)],
            [
                Write(None if old in kept else numbers.get(old), numbers[new])
                for _, old, new in effects.writes
            ],
            [numbers[node] for node in effects.values],
            [numbers[node] for node in donors.values()],
        )
        script.do(f"nodes = {script.call(launch.__call__, *operands, listed(donors))}")
        script.do("if nodes is None: return None")
        script.do(f"{listed(effects.values.values())} = nodes")

    def run_as_graph(
        self, effects: Effects, held: list[Pending], made: list[History], later: list[str]
    ) -> dict[Pending, int]:
        script = self._script
        saved = [history.values[0] for history in made if history.values]
        stencil, nodes, operands = self._stencil([*held, *saved])
        numbers = {node: n for n, node in enumerate(nodes)}
        operands.append(listed(register for register, _, _ in effects.writes))
        dropped = effects.dropped_gradients(registers_in([*script.actions, *operands, *later]))
        self._free_gradients(list(dropped))
        written = [numbers[new] for _, _, new in effects.writes]
        launch = GraphLaunch(stencil, [numbers[node] for node in held], written)
        script.do(f"launch = {script.constant(launch)}")
        script.do(f"nodes = launch({', '.join(operands)})")
        for node, register in effects.values.items():
            script.do(f"{register} = nodes[{numbers[node]}]")
        return numbers

    def _free_gradients(self, leaves: list[str]) -> None:
        if leaves:
            self._script.do(self._script.call(free_gradients, listed(leaves)))

    def is_input(self, node: Pending) -> bool:
        return node.op is Op.INPUT or node in self._owners or node in self._older

    def _stencil(self, roots: list[Pending]) -> tuple[Stencil, list[Pending], list[str]]:
        """A stencil, its nodes, and a replay's lists of inputs and of live numbers for it."""
        stencil, nodes = Stencil.of(roots, self.is_input)
        # What undoes an optimizer's first step is tied to that optimizer.
        self.has_first_step |= any(x.state & WRITE and callable(x.data) for x in nodes)
        inputs = [f"{self._owner(x)}._node" for x in nodes[: len(stencil.input_types)]]
        numbers = [self._script.number(nodes[n].data) for n in stencil.live]
        return stencil, nodes, [listed(inputs), listed(numbers)]

    def _owner(self, node: Pending) -> str:
        script = self._script
        if register := self._owners.get(node) or self._transferred.get(node):
            return register
        if node in self.uploads:
            return script.constant(wrap(node))
        if node not in self._transfers:
            raise Unreplayable("it uses a tensor that is out of reach")
        stencil, nodes, operands = self._stencil([self._transfers[node]])
        launch = GraphLaunch(stencil, [len(nodes) - 1], [])
        self._transferred[node] = script.let(
            script.call(launch.transfer, *operands, str(node.device))
        )
        return self._transferred[node]
