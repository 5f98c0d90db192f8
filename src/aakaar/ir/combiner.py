"""How a reduction or a scan joins two values, or two tuples of them, and what it starts from.

    combiner = region: (a1 ... an, b1 ... bn) -> n values, identity * n

The region is a function of lone numbers, in elementwise ops and constants. It must be associative,
and in a scan `a` always comes before `b`. A reduction's must be commutative too, since lanes and
threads take elements in turn. The identities fill spare lanes, so they must change no value that
they meet on either side, themselves included.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from aakaar.ir import ops
from aakaar.ir.dtypes import DType, Number, coerce, limits
from aakaar.ir.function import Function
from aakaar.ir.graph import Node, TensorType, elementwise
from aakaar.ir.ops import Op
from aakaar.ir.requirements import within

T = TypeVar("T")


class Combiner:
    """`join` builds the region, and `identities` has the type and the identity of each value."""

    def __init__(
        self,
        name: str,
        join: Callable[..., Node | Iterable[Node]],
        *identities: tuple[DType, Number],
    ) -> None:
        self.name = name
        self.dtypes = tuple(dtype for dtype, _ in identities)
        self.identities = tuple(coerce(value, dtype) for dtype, value in identities)
        types = [TensorType(dtype, ()) for dtype in self.dtypes] * 2
        with within(f"the combiner {name}"):
            self.region = Function.trace(join, types)
        self.cost = sum(node.op.cost for node in self.region.nodes if node.operands)
        last = self.region.outputs[0]
        taken = [x.attribute if x.op is ops.INPUT else None for x in last.operands]
        is_one_op = taken == [0, 1] and len(self.dtypes) == len(self.region.outputs) == 1
        self.op = last.op if is_one_op else None  # if that is all that it does
        self.label = self.op.label if self.op else f"{name} {self.region!r}"
        self.start = "from " + ", ".join(map(repr, self.identities))

    def apply(
        self, a: Sequence[T], b: Sequence[T], compute: Callable[[Node, list[T]], T]
    ) -> list[T]:
        """The region on values of any kind, given how to `compute` a node from its operands."""
        given, values = (*a, *b), dict[Node, T]()
        for x in self.region.nodes:
            operands = [values[operand] for operand in x.operands]
            if x.op is ops.INPUT or x.op is ops.COPY:
                values[x] = operands[0] if operands else given[x.attribute]
            else:
                values[x] = compute(x, operands)
        return [values[output] for output in self.region.outputs]

    def __repr__(self) -> str:
        return f"{self.label} {self.start}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Combiner) and (str(self), self.dtypes) == (
            str(other),
            other.dtypes,
        )

    def __hash__(self) -> int:
        return hash(self.label)


def by_op(name: str, op: Op, dtype: DType, identity: Number) -> Combiner:
    return Combiner(name, functools.partial(elementwise, op), (dtype, identity))


@functools.cache
def adding(dtype: DType) -> Combiner:
    return by_op("sum", ops.ADD, dtype, 0)


@functools.cache
def greatest(dtype: DType) -> Combiner:
    return by_op("max", ops.MAXIMUM, dtype, limits(dtype)[0])


@functools.cache
def least(dtype: DType) -> Combiner:
    return by_op("min", ops.MINIMUM, dtype, limits(dtype)[1])
