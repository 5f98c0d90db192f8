"""Work out which nodes of the graph each kernel computes, and what flows between kernels.

A cheap node may be computed in several kernels, and is then a member of each.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from aakaar.ir import ops
from aakaar.ir.graph import Node, Origin, ancestors
from aakaar.ir.kernel import Role
from aakaar.ir.ops import Kind
from aakaar.ir.primitives import convention_of, types_of
from aakaar.passes.fusion.calls import sources_of
from aakaar.passes.fusion.fuse import Group
from aakaar.rules.combining import REDUCE
from aakaar.rules.products import CONTRACT

_NUMBERS = (ops.SCALAR, ops.CONSTANT, ops.EXTENT, ops.PLACE)
_TRANSPARENT = (ops.RESHAPE, ops.EXPAND)  # too many, and too plain, to be worth drawing


class Cluster(NamedTuple):
    reads: dict[Node, int | None]  # what it loads, and the number of the kernel that made it
    members: dict[Node, list[Node]]  # what it computes, and from which members and reads
    writes: list[Node]
    origins: list[Origin]


def label(node: Node) -> str:
    if node.op is ops.INPUT:
        return f"input{node.attribute}"
    if node.op.is_custom_call:
        return convention_of(node).name or node.op.label
    if node.op is REDUCE:
        return str(node.attribute.combiner.name)
    return "matmul" if node.op is CONTRACT else node.op.label


def type_of(node: Node) -> str:
    return ", ".join(map(str, types_of(node)))


def clusters(known: Collection[Node], groups: Sequence[Group]) -> list[Cluster]:
    makers = {node: n for n, group in enumerate(groups) for node in group.nodes(Role.OUTPUT)}
    return [_cluster(group, makers, known) for group in groups]


def _cluster(group: Group, makers: dict[Node, int], known: Collection[Node]) -> Cluster:
    loaded = group.nodes(Role.INPUT) + list(group.bases.values())
    # The fuser may add a copy, which is no node's operand, to stand for the value that it copies.
    shown = {x if x in known else x.operands[0]: [x] for x in loaded}
    writes, members = group.nodes(Role.OUTPUT), {}
    for node in ancestors(writes, shown, sources_of):
        operands = list(dict.fromkeys(x for operand in sources_of(node) for x in shown[operand]))
        is_bare_view = node.op.kind is Kind.VIEW and not operands  # of a number or a place
        if node not in writes and (node.op in _NUMBERS + _TRANSPARENT or is_bare_view):
            shown[node] = operands
        else:
            shown[node], members[node] = [node], operands
    return Cluster({x: makers.get(x) for x in loaded}, members, writes, _origins(members))


def _origins(members: Collection[Node]) -> list[Origin]:
    """Views count only in a kernel that does nothing else."""
    known = [node for node in members if node.origin]
    working = [x for x in known if x.op.kind is not Kind.VIEW or x.op is ops.GATHER]
    return list(dict.fromkeys(node.origin for node in working or known if node.origin))
