"""Constant folding for weights: what only frozen inputs decide is computed once, and kept.

    %4 = %1 / sqrt %2                      %4 = copy (%1 / sqrt %2) ; prepared
    %5 = permute %3                  ->    %5 = view of (copy (panels of %3) ; prepared)
    return (contract %0 %5) * %4           return (contract %0 %5) * %4

These passes only mark the copies, and change no bit. `planning/prepacking.py` runs them first.
"""

from __future__ import annotations

import operator
from functools import reduce

from aakaar.ir import build, ops
from aakaar.ir.function import Function
from aakaar.ir.graph import PREPARED, Node, ancestors
from aakaar.ir.ops import Kind
from aakaar.ir.primitives import is_tuple
from aakaar.ir.sizes import hint
from aakaar.passes.copies import is_alias
from aakaar.passes.fusion.stages import REPEATABLE
from aakaar.passes.fusion.traffic import is_widening
from aakaar.passes.products import before_widening
from aakaar.rules.products import CONTRACT, in_panels

MOST_BYTES = 2 << 30  # that one plan keeps
# What is larger than its sources is kept up to the first size, or the second if it is costly.
SMALL_BYTES, COSTLY_BYTES = 64 << 10, 32 << 20


class Frozen:
    """Holds each node that can be kept between calls, since only frozen inputs decide it.

    It knows any node that is built on the function's parameters, so a rewrite may ask of new ones.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._sources: dict[Node, int | None] = {}

    def __contains__(self, node: Node) -> bool:
        return bool(self._function.frozen and self.sources(node))

    def sources(self, node: Node) -> int | None:
        """A bit for each frozen input that it is made from, or None if it may differ by call."""
        known = self._sources
        if node not in known:
            for x in ancestors([node], operands_of=lambda x: set(x.operands).difference(known)):
                known[x] = self._find(x)
        return known[node]

    def _find(self, node: Node) -> int | None:
        if node.op in (ops.SCALAR, ops.EXTENT) or node.op.is_custom_call:
            return None
        if not all(isinstance(extent, int) for extent in node.shape):
            return None
        if node.op is ops.INPUT:
            return 1 << int(node.attribute) if node.attribute in self._function.frozen else None
        found = [each for x in node.operands if (each := self._sources[x]) is not None]
        return reduce(operator.or_, found, 0) if len(found) == len(node.operands) else None

    def has_source_bytes(self, node: Node, nbytes: int) -> bool:
        """Whether the inputs that it is made from have at least so many."""
        sources = self.sources(node) or 0
        while sources and nbytes > 0:
            position = sources.bit_length() - 1
            sources ^= 1 << position
            nbytes -= _nbytes(Node(ops.INPUT, *self._function.inputs[position]))
        return nbytes <= 0


def _nbytes(node: Node) -> int:
    return hint(node.size) * node.dtype.itemsize


def _is_prepared(node: Node) -> bool:
    return node.op is ops.COPY and node.attribute is PREPARED


def _is_free(node: Node) -> bool:
    """Whether reading it costs no more than reading its first operand."""
    is_view = node.op.kind is Kind.VIEW and node.op is not ops.GATHER
    return is_view or is_widening(node) or is_alias(node)


def prepared_once(function: Function) -> set[Node]:
    """The prepared copies that can be kept, and all that they are made from."""
    frozen = Frozen(function)
    return set(ancestors(x for x in function.nodes if _is_prepared(x) and x in frozen))


def _room(function: Function, frozen: Frozen) -> int:
    return MOST_BYTES - sum(_nbytes(x) for x in function.nodes if _is_prepared(x) and x in frozen)


def pack_frozen(function: Function) -> Function:
    """Keep each frozen matrix in the panels that a product reads, so that no call packs it."""
    if not function.frozen:
        return function
    frozen, packed = Frozen(function), dict[Node, Node]()
    room = _room(function, frozen)

    def rule(node: Node) -> Node:
        nonlocal room
        if node.op is not CONTRACT or node.rank != 2 or node in frozen:
            return node
        left, right = node.operands
        if right not in packed and right in frozen and not _is_prepared(_beneath(right)):
            narrow = before_widening(right) or right
            if _nbytes(narrow) <= room and frozen.has_source_bytes(right, _nbytes(narrow)):
                room -= _nbytes(narrow)
                packed[right] = build.cast(in_panels(narrow), right.dtype)
        return node.with_operands((left, packed.get(right, right)))

    return function.rewrite(rule)


def _beneath(node: Node) -> Node:
    while _is_free(node):
        node = node.operands[0]
    return node


def hoist_frozen(function: Function) -> Function:
    """Keep the last frozen value on each way to the work of a call, unless that is much larger
    than its sources for little gain."""
    if not function.frozen:
        return function
    frozen, chosen, read = Frozen(function), set[Node](), set[Node]()
    room = _room(function, frozen)
    for node in reversed(function.nodes):
        if node in frozen and (node not in read or _is_prepared(node)):
            continue
        if node in frozen and _is_worth_keeping(node, frozen) and _nbytes(node) <= room:
            room -= _nbytes(node)
            chosen.add(node)
        else:  # the place of a write has no value
            read.update(node.operands[::2] if node.op is ops.UPDATE else node.operands)
    made: dict[Node, Node] = {}
    for node in function.nodes:
        made[node] = node.with_operands(made[x] for x in node.operands)
        if node in chosen:
            made[node] = build.prepared(made[node])
            made[node].origin = node.origin
    return function.returning(made[output] for output in function.outputs)


def _is_worth_keeping(node: Node, frozen: Frozen) -> bool:
    if node.op is ops.INPUT or _is_free(node) or is_tuple(node):
        return False
    is_stored = node.op.kind is not Kind.ELEMENTWISE or node.op is ops.COPY
    is_costly = is_stored or node.op.cost >= REPEATABLE
    is_small = _nbytes(node) <= (COSTLY_BYTES if is_costly else SMALL_BYTES)
    return is_small or frozen.has_source_bytes(node, _nbytes(node))
