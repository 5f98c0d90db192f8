"""Add the copies that memory and indexing need, after `simplify` has removed all others.

%1 = slice %0                      %1 = copy (slice %0) ; snapshot
%2 = update %0 ...         ->      %2 = update %0 ...                   can now be in place
return (%2 + %1) (permute %2)      return (%2 + %1) (copy (permute %2))
"""

from __future__ import annotations

import itertools
import math
import operator

from aakaar.ir import build, ops
from aakaar.ir.function import Function
from aakaar.ir.graph import DENSE, Node
from aakaar.ir.ops import Kind
from aakaar.ir.primitives import convention_of
from aakaar.ir.sizes import hint
from aakaar.rules.writes import PIECE

SNAPSHOT = "snapshot"
WORTH_A_SNAPSHOT = 1 << 14  # elements; a smaller tensor is as quickly copied whole
MOST_TANGLED = 8  # the doublings of an offset's length that one read may go through
_NARROWING = (ops.SLICE, ops.RESHAPE, ops.PERMUTE, ops.GATHER)


def storage(node: Node) -> Node:
    """The node whose memory holds `node`: a reshape of dense memory is the same memory."""
    while node.op is ops.RESHAPE:
        node = node.operands[0]
    return node


def is_computed(node: Node) -> bool:
    return node.op.kind in (Kind.ELEMENTWISE, Kind.ANCHOR)


def is_alias(node: Node) -> bool:
    """Whether it asks for a dense copy of what need only be stored, for all its users to share."""
    if node.op is not ops.COPY or node.attribute is not DENSE:
        return False
    held = storage(node.operands[0])
    return is_computed(held) or held.op is ops.INPUT


def dense_operands(node: Node) -> list[int]:
    """The positions of the operands that must lie in memory of their own."""
    if node.op.is_custom_call:
        how = convention_of(node)
        filled = (n for n, x in enumerate(node.operands) if 0 not in x.shape)
        return [n for n in filled if n not in how.unread and n not in how.scalars]
    if node.op is PIECE:
        return [*range(2, len(node.operands))]
    return [0] if node.op is ops.UPDATE else []


def is_snapshot(node: Node) -> bool:
    return node.op is ops.COPY and node.attribute == SNAPSHOT


def _doublings(node: Node) -> float:
    """How much a view lengthens the offsets of whatever is read through it."""
    if node.op is ops.RESHAPE:  # each axis that it merges away repeats the offset, in a division
        shapes = node.operands[0].shape, node.shape
        old, new = ({*itertools.accumulate(x, operator.mul, initial=1)} for x in shapes)
        return math.log2(1 + len(old - new))
    return 0.5 if node.op in (ops.PAD, ops.GATHER) else 0  # these only nest it


def cut_tangled_views(function: Function) -> Function:
    """Store a value now and then in a long run of views, whose offsets would grow without bound."""
    tangles: dict[Node, float] = {}
    cuts: set[Node] = set()
    for node in function.nodes:
        if node.op is ops.PLACE or (node.op.kind is Kind.VIEW and node.operands[0] not in tangles):
            continue  # where a write goes has no value to store
        operands = () if node.op.kind is Kind.ANCHOR else node.operands
        before = max(map(tangles.__getitem__, operands)) if operands else 0
        own = _doublings(node) if node.op.kind is Kind.VIEW else 0
        if before and own and before + own > MOST_TANGLED:
            before = 0
            cuts.add(node)
        tangles[node] = before + own
    if not cuts:
        return function
    replaced: dict[Node, Node] = {}
    for node in function.nodes:
        stored = [x for x in node.operands if node in cuts and tangles[x]]
        copies = {x: build.dense(replaced[x]) for x in stored}
        replaced[node] = node.with_operands([copies.get(x, replaced[x]) for x in node.operands])
    return function.returning([replaced[output] for output in function.outputs])


def take_snapshots(function: Function) -> Function:
    """Copy out each small view of a tensor that is then written, so the write need not wait for
    the view's users, nor copy the whole tensor for them."""
    written = (storage(node.operands[0]) for node in function.nodes if node.op is ops.UPDATE)
    bases = {base for base in written if hint(base.size) >= WORTH_A_SNAPSHOT}
    if not bases:
        return function
    replaced: dict[Node, Node] = {}
    snapshots: dict[Node, Node] = {}

    def is_small_view(node: Node) -> bool:
        beneath = node
        while beneath.op in _NARROWING:
            beneath = beneath.operands[0]
        return beneath in bases and hint(beneath.size) >= 4 * hint(node.size)

    def read(x: Node) -> Node:
        if x.op in _NARROWING and x not in snapshots and is_small_view(x):
            snapshots[x] = build.like(ops.COPY, replaced[x], attribute=SNAPSHOT)
        return snapshots.get(x, replaced[x])

    for node in function.nodes:
        viewed = node.operands[0] if node.op in _NARROWING else None  # copy only a chain's end
        operands = [replaced[x] if x is viewed else read(x) for x in node.operands]
        replaced[node] = node.with_operands(operands)
    return function.returning(map(read, function.outputs))


def give_memory(function: Function) -> Function:
    """Add copies, so that each output, base of an update and operand of a custom call is dense."""

    def lacks_memory(node: Node) -> bool:
        numbers = dense_operands(node) if node.op.kind is Kind.ANCHOR else ()
        return any(not _has_memory(storage(node.operands[number])) for number in numbers)

    def rule(node: Node) -> Node:
        if not lacks_memory(node):
            return node
        operands = list(node.operands)
        for number in dense_operands(node):
            held = storage(operands[number])
            while is_alias(held):  # which has no memory but its operand's
                held = storage(held.operands[0])
                operands[number] = build.reshape(held, operands[number].shape)
            if not _has_memory(held):
                operands[number] = build.like(ops.COPY, operands[number])
        return node.with_operands(operands)

    if any(map(lacks_memory, function.nodes)):
        function = function.rewrite(rule)
    outputs: dict[Node, None] = {}
    for output in map(storage, function.outputs):
        is_own = is_computed(output) and output not in outputs
        outputs[output if is_own else build.like(ops.COPY, output)] = None
    return function if tuple(outputs) == function.outputs else function.returning(outputs)


def _has_memory(node: Node) -> bool:
    return node.op is ops.INPUT or (is_computed(node) and not is_alias(node))
