"""Small trees of ops, each of which has one instance, so that a lookup hashes only addresses.

    linear(reshape(slice(input, scalar)), input)

The leaves stand for buffers and numbers, but do not say which.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from aakaar.engine.functions import LABELLED
from aakaar.ir import build, ops
from aakaar.ir.dtypes import DType
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.ops import Op
from aakaar.ir.primitives import result_types
from aakaar.ir.sizes import Dims
from aakaar.rules.views import AS_INPUT, AS_RESULT, CHANNELS_LAST, STORED

NUMBERED = frozenset({ops.INPUT, ops.SCALAR, *LABELLED})  # a call gives each a number, in order


class Expression:
    __slots__ = ("attribute", "capacity", "dtype", "is_buffer", "op", "operands", "shape")

    def __init__(
        self, op: Op, dtype: DType, shape: Dims, attribute: Any, *operands: Expression
    ) -> None:
        self.op, self.dtype, self.shape = op, dtype, shape
        self.attribute, self.operands = attribute, operands
        # Whether it is just what a buffer holds, in row-major order.
        self.is_buffer = op is ops.INPUT or (op is STORED and attribute != CHANNELS_LAST)
        self.capacity = 0  # of its buffer, if it is a subroutine's result

    def walk(self) -> Iterator[Expression]:
        """Each after its operands, and as often as it is used."""
        waiting, found = [self], []
        while waiting:
            found.append(waiting.pop())
            waiting += found[-1].operands
        return reversed(found)

    def result_types(self) -> Sequence[tuple[DType, Any]]:
        if self.op is ops.BACKWARD:
            _, _, values, parents = next(x for x in self.attribute if x[0] is not ops.RESULT)
            pairs = zip(values[1:], parents, strict=False)
            wanted = [self.operands[n] for n, parent in pairs if parent is not None]
            return [(x.dtype, x.shape) for x in wanted]
        if self.op in result_types:
            return [x.type for x in self.as_function().outputs]
        return [(self.dtype, self.shape)]

    def as_function(self) -> Function:
        """Its nodes begin with those of `walk`, and it has an output for each result."""
        made: list[Node] = []
        inputs, scalars, checks = list[Node](), list[Node](), list[Node]()
        numbered = {ops.INPUT: inputs, ops.SCALAR: scalars, **dict.fromkeys(LABELLED, checks)}
        for x in self.walk():
            first = len(made) - len(x.operands)
            node = Node(x.op, x.dtype, x.shape, tuple(made[first:]), x.attribute)
            if x.op in numbered:
                node.attribute = len(numbered[x.op])
                numbered[x.op].append(node)
            elif x.op is ops.CONSTANT:
                node.attribute = x.attribute[0]
            made[first:] = [node]
        return Function(
            [x.type for x in inputs], [x.dtype for x in scalars], build.results(made[0])
        )


class Expressions(dict[tuple[Any, ...], Expression]):
    """Each by its op, dtype, shape, attribute and operands. One that is missing is made."""

    def __init__(self, has_convolution: bool) -> None:
        self.has_convolution = has_convolution

    def __missing__(self, key: tuple[Any, ...]) -> Expression:
        self[key] = made = Expression(*key)
        return made

    def constant(self, value: object, dtype: DType, shape: Dims) -> Expression:
        """The repr tells -0.0 from 0.0."""
        return self[ops.CONSTANT, dtype, shape, (value, repr(value))]

    def buffer(self, dtype: DType, shape: Dims, how: str = AS_RESULT) -> Expression:
        """Beside a convolution, `passes/channels.py` needs to know where a buffer comes from."""
        values = self[ops.INPUT, dtype, shape, None]
        return self[STORED, dtype, shape, how, values] if self.has_convolution else values

    def source(self, op: Op, dtype: DType, shape: Dims, attribute: Any) -> Expression:
        if op is ops.CONSTANT:
            return self.constant(attribute, dtype, shape)
        if op is ops.INPUT and self.has_convolution:
            return self.buffer(dtype, shape, AS_INPUT)
        return self[op, dtype, shape, None]

    def permuted(self, x: Expression, order: tuple[int, ...]) -> Expression:
        return self[ops.PERMUTE, x.dtype, tuple([x.shape[axis] for axis in order]), order, x]

    def view(self, op: Op, shape: Dims, attribute: Any, x: Expression) -> Expression:
        """A reshaped buffer is a buffer, so it needs no plans of its own."""
        if op is ops.RESHAPE and x.is_buffer:
            return self.buffer(x.dtype, shape, x.attribute)
        return self[op, x.dtype, shape, attribute, x]
