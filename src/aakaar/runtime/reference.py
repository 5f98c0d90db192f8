"""Run a graph on the NumPy interpreter, behind an executable's interface. For tests alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aakaar.ir.arrays import storage_type
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.function import Function
from aakaar.ir.interpreter import interpret
from aakaar.ir.sizes import hint
from aakaar.runtime.buffers import Buffer, capacity_for


class Interpretation:
    kernel_count = 0
    bytes_moved = 0
    allocate = Buffer

    def __init__(self, graph: Function, inputs: Sequence[tuple[DType, tuple[int, ...]]]) -> None:
        self._graph = graph
        self._types = [*inputs, *((x.dtype, tuple(map(hint, x.shape))) for x in graph.outputs)]
        self.outputs = [
            (None, capacity_for(hint(x.size) * x.dtype.itemsize)) for x in graph.outputs
        ]

    def early_outputs(self) -> set[int]:
        return set()

    def overwriting(self, outputs: set[int]) -> Interpretation:
        return self

    def resized(self, sizes: Mapping[str, int]) -> Interpretation:
        return self  # its graph has no symbols

    def run(self, buffers: Sequence[Buffer], scalars: Sequence[Number], outcome: list[int]) -> None:
        arrays = [
            buffer.array(storage_type(dtype), shape)
            for buffer, (dtype, shape) in zip(buffers, self._types, strict=True)
        ]
        count = len(arrays) - len(self._graph.outputs)
        results = interpret(self._graph, arrays[:count], scalars)
        for array, result in zip(arrays[count:], results, strict=True):
            array[...] = result
        outcome.append(0)
