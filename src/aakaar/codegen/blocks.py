"""The kernel that copies a block: rows of neighbouring elements, each a step on from the last.

    target[row * target_step + column] = source[row * source_step + column]

A task takes a stretch of the elements, however they fall into rows.
"""

from __future__ import annotations

from aakaar.codegen.builder import Builder
from aakaar.ir.dtypes import DType, int64
from aakaar.ir.index import Index, ceil_divide
from aakaar.ir.loops import Memory, Program, Space
from aakaar.ir.sizes import symbol

SIZES = ("elements", "width", "source_step", "target_step")
STRETCH = 4096  # elements
RUN_BYTES = (64, 16)  # that a CPU moves at once, while that many are left of a row
THREADS = 256

_elements, _width, _source_step, _target_step = (symbol(name, STRETCH) for name in SIZES)


def _memories(b: Builder, dtype: DType) -> tuple[Memory, Memory]:
    return b.memory("source", Space.INPUT, dtype), b.memory("target", Space.OUTPUT, dtype)


def _move(b: Builder, ends: tuple[Memory, Memory], row: Index, column: Index, lanes: int) -> None:
    source, target = ends
    run = b.load(source, b.index(row * _source_step + column), lanes)
    b.store(target, b.index(row * _target_step + column), run)


def copy_on_cpu(dtype: DType) -> Program:
    b = Builder()
    ends = _memories(b, dtype)
    with b.loop(ceil_divide(_elements, STRETCH), parallel=True) as task:
        first = task * STRETCH
        end = b.named(first + b.least(STRETCH, _elements - first), _elements)
        top = b.named(first // _width, _elements)
        with b.loop(b.named(ceil_divide(end, _width), _elements) - top) as turn:
            row = top + turn
            start, stop = (b.within(x - row * _width, _width) for x in (first, end))
            left = b.named(stop - start, STRETCH)
            for lanes in (*(nbytes // dtype.itemsize for nbytes in RUN_BYTES), 1):
                with b.loop(left // lanes) as step:
                    _move(b, ends, row, stop - left + step * lanes, lanes)
                left = b.named(left % lanes, lanes - 1)
    return b.finish()


def copy_on_gpu(dtype: DType) -> Program:
    b = Builder()
    ends = _memories(b, dtype)
    b.memory("status", Space.STATUS, int64)  # which every kernel is given
    with (
        b.loop(ceil_divide(_elements, STRETCH), parallel=True) as task,
        b.loop(STRETCH // THREADS) as turn,
    ):
        position = task * STRETCH + turn * THREADS + b.as_index(b.thread(), 0, THREADS - 1)
        with b.when(b.less(b.index(position), b.index(_elements))):
            row = b.named(position // _width, _elements)
            _move(b, ends, row, position - row * _width, 1)
    return b.finish(THREADS)
