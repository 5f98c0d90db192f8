"""Run one op on a few of NumPy's values, by its own kernel, with no graph and no trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aakaar.compiler import settings
from aakaar.compiler.bounded import BoundedCache
from aakaar.engine.interrupts import call_before_own_handlers
from aakaar.engine.pending import CPU, Pending
from aakaar.engine.variants import compiled_for
from aakaar.ir import ops
from aakaar.ir.arrays import STORED_AS, Array, storage_type
from aakaar.ir.dtypes import DType
from aakaar.ir.function import Function
from aakaar.ir.graph import Node
from aakaar.ir.ops import Op
from aakaar.ir.sizes import Dims
from aakaar.runtime.borrowed import Borrowed
from aakaar.runtime.bound import BoundPlan
from aakaar.runtime.turns import lock

CACHED_BYTES, ENTRY_BYTES = 16 << 20, 4 << 10


class _Call(NamedTuple):
    """A plan, with memory of its own for its inputs and then its output. One thread has it."""

    plan: BoundPlan
    arrays: list[Array]
    buffers: list[Borrowed]


_idle: BoundedCache[list[_Call]] = BoundedCache(CACHED_BYTES)
forget_calls = _idle.clear


def _prepared(op: Op, dtype: DType, shape: Dims, operands: Sequence[Any], attribute: Any) -> _Call:
    nodes, inputs, scalars = [], list[Node](), list[DType]()
    for x in operands:
        if isinstance(x, Pending):
            nodes.append(Node(ops.SCALAR, x.dtype, (), (), len(scalars)))
            scalars.append(x.dtype)
        else:
            nodes.append(Node(ops.INPUT, STORED_AS[x.dtype], x.shape, (), len(inputs)))
            inputs.append(nodes[-1])
    result = Node(op, dtype, shape, tuple(nodes), attribute)
    plan, _ = compiled_for(Function([x.type for x in inputs], scalars, [result]), CPU)
    arrays = [np.empty(x.shape, x.dtype) for x in operands if not isinstance(x, Pending)]
    arrays.append(np.empty(shape, storage_type(dtype)))
    return _Call(plan, arrays, [Borrowed(x, x.nbytes) for x in arrays])


def run(op: Op, dtype: DType, shape: Dims, operands: Sequence[Any], attribute: Any) -> Any:
    """Each operand is a SCALAR node, or a NumPy scalar or array, as the result is."""
    key = [op, dtype, shape, attribute, settings.current.options, settings.get_num_threads()]
    inputs, numbers = [], []
    for x in operands:
        key += x.dtype, x.shape
        if isinstance(x, Pending):
            numbers.append(x.number)
        else:
            inputs.append(x)
    with lock:
        if (idle := _idle.get(found := tuple(key))) is None:
            idle = _idle.put(found, [], ENTRY_BYTES + 2 * sum(x.nbytes for x in inputs))
        what = op, dtype, shape, operands, attribute
        call = idle.pop() if idle else call_before_own_handlers(_prepared, *what)
        for array, values in zip(call.arrays, inputs, strict=False):
            array[...] = values
        call.plan.execute(call.buffers, numbers)
        result = call.arrays[-1].copy() if shape else call.arrays[-1][()]
        idle.append(call)
    return result
