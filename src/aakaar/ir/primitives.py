"""The tables that give an op its types, and that define a primitive. Each op's home fills them.

Each rule takes the node. A shape rule also takes the operands. It raises `InvalidIR` if they do not
suit the op, and returns the result's shape, or None if the op has several results. Where operands
leave the shape open, as in a reshape, it checks the node's own. `ir/inference.py` has the defaults.
A reference takes the operands' values in NumPy, floats as float64, and returns each result's.

A custom call is the plain way to add a primitive: its operands are made dense, it gets a kernel of
its own, and `codegen/cpu/<label>.py` and `codegen/cuda/<label>.py` have its schedules. One that a
rule makes only for some targets needs no others.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from aakaar.ir import ops
from aakaar.ir.graph import Node, TensorType
from aakaar.ir.index import Index
from aakaar.ir.ops import Table
from aakaar.ir.sizes import Shape

if TYPE_CHECKING:
    from aakaar.ir.arrays import Array


class Convention(NamedTuple):
    """How a custom call takes its operands, each by its position. The rest are read from memory."""

    aliases: Mapping[int, int] = {}  # the result that starts as an operand's values, in its place
    unread: Collection[int] = ()  # only their types matter
    scalars: Collection[int] = ()  # SCALAR nodes that are passed by value
    points: Index | None = None  # of work, if not one for each element of the largest tensor
    cost: int = 16  # roughly the instructions for one point
    flops: int = 0  # for one point, where they are known
    has_epilogue: bool = False  # maps over its result may join it: see `Frame.finish_call`
    is_check: bool = False  # it may fail, so it runs before anything is overwritten
    name: str | None = None  # in reports, if not the op's label


shape_rule: Table[Shape | None] = Table()
expansion: Table[Node] = Table()  # see rules/registry.py
reference: Table[Sequence[Array]] = Table()
result_types: Table[Sequence[TensorType] | None] = Table()  # None if the node is its only result
convention: Table[Convention] = Table()


@result_types(ops.TUPLE)
def _operand_types(node: Node) -> list[TensorType]:
    return [x.type for x in node.operands]


def is_tuple(node: Node) -> bool:
    """Whether its results are reached through RESULT nodes. Its own type then means nothing."""
    return node.op in result_types and result_types[node.op](node) is not None


def types_of(node: Node) -> Sequence[TensorType]:
    """The type of each result."""
    return result_types[node.op](node) or () if is_tuple(node) else (node.type,)


def convention_of(call: Node) -> Convention:
    return convention[call.op](call) if call.op in convention else Convention()
