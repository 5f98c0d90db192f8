"""Choose the stages: the nodes that get loops of their own and a place for their result.

Every other node is written into the loops of whatever uses it: with several, a rematerialization.

    %1 = reduce %0 ; maximum           stage: a reduction
    %2 = %0 - %1
    %3 = exp %2                        stage: used twice, and too costly to repeat
    %4 = reduce %3 ; add               stage: a reduction
    %5 = %3 / %4                       stage: an output

A stage is not yet a kernel, nor even a trip to memory: `fuse` merges stages again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from aakaar.ir import build, ops
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.kernel import SHORT
from aakaar.ir.ops import Kind
from aakaar.ir.primitives import is_tuple
from aakaar.ir.sizes import hint
from aakaar.ir.target import FusionLimits
from aakaar.passes.copies import dense_operands, is_alias, is_computed
from aakaar.passes.fusion.traffic import (
    epilogue_ends,
    functions_of_halves,
    is_widening,
    repeatable_cost,
)
from aakaar.rules.attention import ATTENDS
from aakaar.rules.combining import REDUCE
from aakaar.rules.products import CONTRACT
from aakaar.rules.writes import PIECE

REPEATABLE = 6  # the cost up to which computing a value again beats storing and loading it
LARGEST_STAGE = 160  # bounds the size of one loop body, and so the time to compile it

_REPEATING_VIEWS = (ops.EXPAND, ops.GATHER, ops.WINDOW)


class Stages:
    """`chosen` holds the stages. `written_out` holds the reductions that need no loop."""

    def __init__(self, function: Function, fuse: bool, limits: FusionLimits) -> None:
        self._limits = limits
        self.chosen = {output for output in function.outputs if 0 not in output.shape}
        self.chosen.update(
            n for n in function.nodes if n.op is ops.COPY and n.attribute and not is_alias(n)
        )
        self.written_out: set[Node] = set()
        self._costs: dict[Node, int] = {}  # of computing a node where it is used
        self._beneath: dict[Node, Node] = {}  # the first node under a view that is not a view
        self._late: set[Node] = set()  # nodes that use the result of a stage
        self._shared: set[Node] = set()  # stages only because they have several users
        self.users: dict[Node, set[Node]] = defaultdict(set)
        for node in function.nodes:
            for operand in node.operands:
                self.users[operand].add(node)
        self._halves: dict[Node, Node] = {}  # to store in place of a dense copy of a function of it
        if fuse and limits.saves_traffic:
            self._halves = functions_of_halves(function)
            self.chosen.update(epilogue_ends(function, self.users))
        if fuse:
            for node in function.nodes:
                self._visit(node)
            self._release_private(function)
        else:
            self.chosen.update(n for n in function.nodes if is_computed(n) and 0 not in n.shape)

    def results(self, node: Node) -> Sequence[Node]:
        """A node for each result. One that nothing uses may still need memory."""
        used = {user.attribute: user for user in self.users[node]} if is_tuple(node) else {}
        return [used.get(number, x) for number, x in enumerate(build.results(node))]

    def _cost(self, node: Node) -> int:
        beneath = self._beneath.get(node, node)
        own = 1 if beneath in self.chosen else self._costs[beneath]
        if self._limits.saves_traffic and self._narrowest(node) in self.chosen:
            own = 1  # widening a half is a part of loading it
        return own + (self._costs[node] if beneath is not node else 0)

    def _narrowest(self, node: Node) -> Node:
        """What to store, so that `node` is a load: for a widened half, it may be the half."""
        node = self._beneath.get(node, node)
        if self._limits.saves_traffic and is_widening(node) and node not in self.chosen:
            half = self._beneath.get(node.operands[0], node.operands[0])
            if hint(half.size) <= hint(node.size) or half in self.chosen:
                return half
        return node

    def _choose(self, node: Node) -> None:
        node = self._beneath.get(node, node)
        if is_computed(node):
            self.chosen.add(node)
            self._shared.discard(node)

    def _visit(self, node: Node) -> None:
        if node.op.kind is Kind.SOURCE:
            self._costs[node] = int(node.op in (ops.INPUT, ops.IOTA))
            return
        operands = dict.fromkeys(node.operands)
        for operand in operands:
            if self._repeats(node, operand) and not self._is_worth_repeating(operand):
                self._choose(self._narrowest(operand))
        if not (self.chosen.isdisjoint(operands) and self._late.isdisjoint(operands)):
            self._late.add(node)

        if node.op.kind is Kind.VIEW or is_alias(node):
            viewed = node.operands[0]
            if node.op is ops.COPY:
                self._choose(self._halves.get(viewed, viewed))
            self._beneath[node] = self._beneath.get(viewed, viewed)
            inherited = self._costs[viewed] if viewed in self._beneath else 0
            self._costs[node] = inherited + sum(map(self._cost, node.operands[1:]))
        elif node.op.kind is Kind.ELEMENTWISE:
            if (total := sum(map(self._cost, operands))) > LARGEST_STAGE:
                self._choose(max(operands, key=self._cost))
                total = sum(map(self._cost, operands))
            self._costs[node] = node.op.cost + total
        else:
            self._visit_anchor(node)

        if len(self.users[node]) > 1 and self._is_worth_sharing(node):
            held = self._narrowest(node)
            if is_computed(held) and held not in self.chosen:
                self.chosen.add(held)
                self._shared.add(held)

    def _is_worth_repeating(self, node: Node) -> bool:
        """Not if it is costly, nor if it can join a map of inputs, as a shift does its scale."""
        held = self._beneath.get(node, node)
        maps = (x for x in held.operands if x.op.kind is Kind.ELEMENTWISE and x.shape == held.shape)
        can_join = any(x in self.chosen and x not in self._late for x in maps)
        return self._cost(node) <= REPEATABLE and not (can_join and not self._limits.saves_traffic)

    def _is_worth_sharing(self, node: Node) -> bool:
        users = self.users[node]
        if self._cost(node) <= REPEATABLE or is_tuple(node):
            return False
        if self._limits.saves_traffic and self._cost(node) <= self._most_to_repeat(node):
            return False
        # What attention reads at each pair of query and key must never be stored.
        return sum(user.op not in ATTENDS or node in user.operands[:3] for user in users) > 1

    def _most_to_repeat(self, node: Node) -> int:
        """More, where computing it again reads no more bytes than loading it would."""
        held = self._narrowest(node)
        loaded, seen, pending = 0, {held}, [held]
        while pending:
            for operand in set(pending.pop().operands) - seen:
                seen.add(operand)
                beneath = self._beneath.get(operand, operand)
                if beneath in self.chosen or beneath.op is ops.INPUT:
                    loaded += min(hint(operand.size), hint(beneath.size)) * beneath.dtype.itemsize
                else:
                    pending.append(beneath)
        return repeatable_cost(loaded, hint(held.size) * held.dtype.itemsize)

    @staticmethod
    def _repeats(node: Node, operand: Node) -> bool:
        """Whether `node` would compute each element of `operand` many times."""
        if operand.op.kind is Kind.SOURCE:
            return False  # which takes no computing
        if node.op is CONTRACT:
            return True
        if node.op in ATTENDS:
            return operand in node.operands[1:3]
        broadcasts = node.op.kind is Kind.ELEMENTWISE or node.op in _REPEATING_VIEWS
        return broadcasts and operand.size != node.size and not _picks_few(node, operand)

    def _visit_anchor(self, node: Node) -> None:
        self._costs[node] = 1
        if node.op is ops.RESULT and node.operands[0] in self.written_out:
            self._costs[node] = self._costs[node.operands[0]]
            return
        if node.op is REDUCE:
            combiner, axis, block = node.attribute
            length = node.operands[0].shape[axis]
            if isinstance(length, int) and length <= SHORT and not block:
                total = length * (sum(map(self._cost, node.operands)) + combiner.cost)
                if total <= LARGEST_STAGE // 2:
                    self.written_out.add(node)
                    self._costs[node] = total
                    return
        elif node.op in (ops.UPDATE, PIECE) or node.op.is_custom_call:
            for number in dense_operands(node):
                self._choose(node.operands[number])
        elif node.op is CONTRACT:
            for operand in node.operands:
                # Arithmetic is done once in the kernel before, but once a block in packing.
                beneath = self._beneath.get(operand, operand)
                if beneath in self._late and beneath.op is not ops.CAST:
                    self._choose(beneath)
        self.chosen.add(node)

    def _release_private(self, function: Function) -> None:
        """Undo a stage whose users all read it, at one position, in one other stage."""
        homes: dict[Node, Node | None] = {}
        totals: dict[Node, int] = {}
        for node in reversed(function.nodes if self._shared else ()):
            if not node.operands:
                continue
            found = {homes[user] if _aligned(user, node) else None for user in self.users[node]}
            home = found.pop() if len(found) == 1 else None
            if node in self._shared and home is not None:
                total = totals.get(home, self._costs[home]) + self._costs[node]
                if total <= LARGEST_STAGE:
                    totals[home] = total
                    self.chosen.remove(node)
            homes[node] = node if node in self.chosen else home


def _picks_few(node: Node, operand: Node) -> bool:
    """Whether it takes one element a row, as a loss takes the label's."""
    return node.op is ops.GATHER and node.shape[node.attribute] == 1 and operand is node.operands[0]


def _aligned(user: Node, operand: Node) -> bool:
    """Whether `user` reads each element once, at its own position in its loops."""
    return user.op is REDUCE or (user.op.kind is Kind.ELEMENTWISE and user.shape == operand.shape)
