"""Turn a trace's ops into calls of subroutines.

    %2 = permute %0                        call linear(permute(input), input) on 0 1, giving 3
    %3 = linear %2 %1               ->     call tanh(input) on 3, giving 4
    %4 = tanh %3

Every value has a number: a node's is its position in the trace. It also has an expression, and the
numbers of the buffers, scalars and checks at that expression's leaves. All this runs for each op of
a graph that never repeats, so it makes few objects.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from aakaar.engine.op_by_op.expressions import Expression
from aakaar.engine.op_by_op.subroutines import Subroutine, Subroutines
from aakaar.ir import dtypes, ops
from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import DType
from aakaar.ir.index import round_up
from aakaar.ir.ops import Op
from aakaar.ir.sizes import Dims
from aakaar.runtime.bound import ALIGNMENT
from aakaar.runtime.buffers import capacity_for

Numbers = tuple[int, ...]


class Table(NamedTuple):
    """A kernel's table, in which the addresses of some values are still to be added."""

    number: int
    words: Array
    values: Sequence[Sequence[int]]  # the numbers for each column of addresses


class Calls:
    def __init__(self, subroutines: Subroutines, count: int) -> None:
        """The first `count` numbers are the nodes'."""
        self.table, self._subroutines = subroutines.expressions, subroutines
        self.expressions: list[Any] = [None] * count
        self.leaves: list[Numbers] = list(zip(range(count)))
        # Each call's callee, and the numbers of its leaves and then of its outputs.
        self.callees: list[Subroutine] = []
        self.numbers: list[Numbers] = []
        self.tables: list[Table] = []
        self.device = subroutines.device

    def add(self, expression: Expression, leaves: Numbers = ()) -> int:
        self.expressions.append(expression)
        self.leaves.append(leaves)
        return len(self.leaves) - 1

    def joined(
        self, op: Op, dtype: DType, shape: Dims, attribute: Any, operands: Sequence[int]
    ) -> tuple[Expression, Numbers]:
        key: tuple[Any, ...] = op, dtype, shape, attribute
        leaves: Numbers = ()
        for number in operands:
            key += (self.expressions[number],)
            leaves += self.leaves[number]
        return self.table[key], leaves

    def call(self, expression: Expression, leaves: Numbers, seed: int = 0) -> Sequence[int]:
        """The numbers of its results. Those that alias the `seed` of a VJP share its leaves."""
        callee, found = self._subroutines[expression], []
        for result, is_stored in callee.results:
            number = len(self.leaves)
            self.expressions.append(result)
            self.leaves.append((number,) if is_stored else self.leaves[seed])
            leaves += (number,) * is_stored
            found.append(number)
        if callee.plan:
            self.callees.append(callee)
            self.numbers.append(leaves)
        return found

    def apply(self, op: Op, attribute: Any, *operands: int) -> int:
        """An op whose result has the type and shape of its first operand."""
        like = self.expressions[operands[0]]
        return self.call(*self.joined(op, like.dtype, like.shape, attribute, operands))[0]

    def stored(self, number: int) -> int:
        """A new buffer that holds the value in row-major order."""
        x = self.expressions[number]
        flat = self.table[ops.RESHAPE, x.dtype, (math.prod(x.shape),), None, x]
        return self.call(flat, self.leaves[number])[0]

    def dense(self, number: int) -> int:
        """As `stored`, unless there is such a buffer already."""
        return self.leaves[number][0] if self.expressions[number].is_buffer else self.stored(number)

    def buffer(self, dtype: DType, shape: Dims) -> int:
        """A new value, for a call to fill."""
        expression = self.table.buffer(dtype, shape)
        if not expression.capacity:
            nbytes = math.prod(shape) * dtype.itemsize
            expression.capacity = capacity_for(
                round_up(nbytes, ALIGNMENT) if self.device else nbytes
            )
        return self.add(expression, (len(self.leaves),))

    def zeros(self, dtype: DType, shape: Dims) -> int:
        return self.add(self.table.constant(dtypes.coerce(0, dtype), dtype, shape))

    def added_to_slice(self, whole: int, how: ops.Slicing, start: int, part: int) -> int:
        base, shape = self.expressions[whole], self.expressions[part].shape
        place = self.add(self.table[ops.PLACE, base.dtype, base.shape, None])
        target = self.add(*self.joined(ops.SLICE, base.dtype, shape, how, (place, start)))
        return self.apply(ops.UPDATE, True, whole, target, part)
