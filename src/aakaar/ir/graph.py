"""The graph IR: pure, typed, immutable tensor operations.

    node = %n: type, ... = op operand* [; attribute]
    type = dtype[extent, ...]

An extent is an int or an expression in size symbols. There are no effects: a write is
`update base place value`, a new tensor in which the elements that `place` picks are replaced.
A node with several results is a tuple: it has no value of its own, and `result` picks one of them.
Arithmetic on nodes builds nodes, so that passes read like the formulas that they apply.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.index import Index, product
from aakaar.ir.ops import Op
from aakaar.ir.sizes import Shape, format_shape

_serials = itertools.count()

DENSE = "dense"  # the attribute of a copy that is made only if its operand is not stored as it is
PREPARED = "prepared"  # the attribute of a copy of weights that is worth keeping between runs


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class Origin(NamedTuple):
    """The captured op that a node is part of. It changes nothing that is computed."""

    op: Op
    lines: tuple[Line, ...]  # the user's stack from the innermost, if it was tracked
    is_gradient: bool = False
    routine: str = ""  # the name of a custom kernel, or of the call in PyTorch

    @property
    def name(self) -> str:
        return self.routine or self.op.shown_as

    @property
    def label(self) -> str:
        return f"the gradient of {self.name}" if self.is_gradient else self.name


class TensorType(NamedTuple):
    """A dtype and a shape, whose extents may be expressions in size symbols."""

    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return self.dtype.name + format_shape(self.shape)


class Node:
    """One op of a graph, with its operands, its attribute and its result's type and shape."""

    __slots__ = ("attribute", "dtype", "op", "operands", "origin", "serial", "shape")

    def __init__(
        self,
        op: Op,
        dtype: DType,
        shape: Shape,
        operands: tuple[Node, ...] = (),
        attribute: Any = None,
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.shape = shape
        self.operands = operands
        self.attribute = attribute
        self.origin: Origin | None = None  # set only in graphs that are to be explained
        self.serial = next(_serials)  # order of creation, which is a topological order

    @property
    def size(self) -> Index:
        """The number of elements, which may be an expression in size symbols."""
        return product(self.shape)

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def type(self) -> TensorType:
        """The dtype and the shape together."""
        return TensorType(self.dtype, self.shape)

    @property
    def attribute_key(self) -> object:
        """A constant goes by its repr, so that -0.0 differs from 0.0 and NaN equals NaN."""
        return repr(self.attribute) if self.op is ops.CONSTANT else self.attribute

    def with_operands(self, operands: Iterable[Node], shape: Shape | None = None) -> Node:
        """A new node of the same op, on other operands and perhaps of another shape."""
        shape = self.shape if shape is None else shape
        node = Node(self.op, self.dtype, shape, tuple(operands), self.attribute)
        node.origin = self.origin
        return node

    def __add__(self, other: Node | Number) -> Node:
        return elementwise(ops.ADD, self, other)

    def __radd__(self, other: Number) -> Node:
        return elementwise(ops.ADD, other, self)

    def __sub__(self, other: Node | Number) -> Node:
        return elementwise(ops.SUB, self, other)

    def __rsub__(self, other: Number) -> Node:
        return elementwise(ops.SUB, other, self)

    def __mul__(self, other: Node | Number) -> Node:
        return elementwise(ops.MUL, self, other)

    def __rmul__(self, other: Number) -> Node:
        return elementwise(ops.MUL, other, self)

    def __truediv__(self, other: Node | Number) -> Node:
        return elementwise(ops.DIV, self, other)

    def __rtruediv__(self, other: Number) -> Node:
        return elementwise(ops.DIV, other, self)

    def __neg__(self) -> Node:
        return elementwise(ops.NEG, self)

    def __invert__(self) -> Node:
        return elementwise(ops.NOT, self)

    def __and__(self, other: Node | Number) -> Node:
        return elementwise(ops.AND, self, other)

    def __or__(self, other: Node | Number) -> Node:
        return elementwise(ops.OR, self, other)

    def __lt__(self, other: Node | Number) -> Node:
        return elementwise(ops.LT, self, other)

    def __le__(self, other: Node | Number) -> Node:
        return elementwise(ops.LE, self, other)

    def __gt__(self, other: Node | Number) -> Node:
        return elementwise(ops.LT, other, self)

    def __ge__(self, other: Node | Number) -> Node:
        return elementwise(ops.LE, other, self)

    def equals(self, other: Node | Number) -> Node:
        """A node for `self == other` of each element. `==` itself compares identities."""
        return elementwise(ops.EQ, self, other)

    def differs(self, other: Node | Number) -> Node:
        """A node for `self != other` of each element."""
        return elementwise(ops.NE, self, other)


def constant(value: Number, dtype: DType, shape: Shape = ()) -> Node:
    return Node(ops.CONSTANT, dtype, shape, attribute=dtypes.coerce(value, dtype))


def exact(value: Number, dtype: DType) -> Number:
    """`value` as a number of `dtype`. Integers wrap, but no fraction is dropped."""
    if isinstance(value, str | bytes) or (not dtype.is_floating_point and value % 1):
        raise TypeError(f"{value!r} is not a number of the type {dtype.name}")
    return dtypes.coerce(value, dtype)


def broadcast_shape(*shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to, given that they do."""
    if len(ranked := set(shapes) - {()}) < 2:
        return ranked.pop() if ranked else ()
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((n for n in column if n != 1), 1) for column in columns)[::-1]


def elementwise(op: Op, *operands: Node | Number) -> Node:
    """Apply `op`. Numbers take the type of the nodes beside them."""
    typed = operands[1:] if op is ops.WHERE else operands
    [dtype, *_] = [x.dtype for x in typed if isinstance(x, Node)]
    nodes = [x if isinstance(x, Node) else constant(exact(x, dtype), dtype) for x in operands]
    return Node(op, op.gives or dtype, broadcast_shape(*[x.shape for x in nodes]), tuple(nodes))


def ancestors(
    roots: Iterable[Node],
    stop: Iterable[Node] = (),
    operands_of: Callable[[Node], Iterable[Node]] = operator.attrgetter("operands"),
) -> list[Node]:
    """`roots` and all that they are computed from, short of `stop`, with operands first."""
    seen = set(stop)
    found = [root for root in dict.fromkeys(roots) if root not in seen]
    seen.update(found)
    for node in found:
        for operand in operands_of(node):
            if operand not in seen:
                seen.add(operand)
                found.append(operand)
    return sorted(found, key=operator.attrgetter("serial"))


def hand_on(origin: Origin, nodes: Iterable[Node]) -> None:
    """Give an origin to the nodes that have none, and to the new nodes beneath them."""
    found = list(nodes)
    for node in found:
        if node.origin is None:
            node.origin = origin
            found += node.operands
