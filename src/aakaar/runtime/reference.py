"""Run a function of primitives on the NumPy interpreter, in place of a plan. For tests alone."""

from __future__ import annotations

from collections.abc import Sequence

from aakaar.ir.arrays import storage_type
from aakaar.ir.dtypes import Number
from aakaar.ir.function import Function
from aakaar.ir.interpreter import interpret
from aakaar.ir.plan import Output, Plan
from aakaar.runtime.bound import BoundPlan, Signature
from aakaar.runtime.buffers import Buffer


class Interpretation(BoundPlan):
    def __init__(self, function: Function) -> None:
        outputs = tuple(Output(x.size * x.dtype.itemsize, None) for x in function.outputs)
        super().__init__(Plan((), (), outputs, ()), Signature({}, len(function.inputs), ()))
        self._function = function
        self.fit({})

    def run(self, buffers: Sequence[Buffer], scalars: Sequence[Number], outcome: list[int]) -> None:
        function, count = self._function, len(self._function.inputs)
        types = [*function.inputs, *(output.type for output in function.outputs)]
        arrays = [
            buffer.array(storage_type(dtype), tuple(map(self.size, shape)))
            for buffer, (dtype, shape) in zip(buffers, types, strict=True)
        ]
        results = interpret(function, arrays[:count], scalars)
        for array, result in zip(arrays[count:], results, strict=True):
            array[...] = result
        outcome.append(0)
