"""Copy any number of blocks in one launch, as a long concatenation and its gradient do.

One kernel serves every count and every size, so nothing is planned. Callers hold the lock.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aakaar.codegen import blocks
from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.compiler.tables import Column, Job, TableKernel, addresses_of
from aakaar.ir import dtypes
from aakaar.ir.arrays import Array
from aakaar.ir.index import counter
from aakaar.ir.kernel import ROW, Action, Form, Kernel, Load, Operand, Role, Stage
from aakaar.ir.sizes import Dims, symbol

_BITS = {x.itemsize: x for x in (dtypes.uint8, dtypes.int16, dtypes.int32, dtypes.int64)}


class Blocks(NamedTuple):
    """Where each block of a copy lies, at one end of it."""

    addresses: Array
    steps: Column  # from each row to the next, in elements


@functools.cache
def _copier(device: int, itemsize: int) -> TableKernel:
    dtype, count = _BITS[itemsize], symbol(blocks.SIZES[0], blocks.STRETCH)
    load = Load(dtype, 0, counter(ROW, count), None)
    stage = Stage(Action.MAP, count, (1,), (load,), (0,), dtype, 1, load.offset)
    ends = Operand(Role.INPUT, dtype, count), Operand(Role.OUTPUT, dtype, count)
    program = (blocks.copy_on_gpu if device else blocks.copy_on_cpu)(dtype)
    verify = settings.current.options.verify
    return TableKernel(Kernel(Form.MAP, ends, (), (stage,)), program, backend_for(device), verify)


def copying(
    sources: Blocks, targets: Blocks, elements: Array, widths: Column, itemsize: int, device: int
) -> Job:
    """Each block has so many `elements`, in rows of its width. No two targets overlap."""
    sizes = zip(blocks.SIZES, (elements, widths, sources.steps, targets.steps), strict=True)
    ends = sources.addresses, targets.addresses
    return _copier(device, itemsize).job(len(elements), ends, dict(sizes))


class _Parts:
    """The parts of a dense tensor that are its pieces along an axis."""

    def __init__(self, shapes: Sequence[Dims], axis: int) -> None:
        inner = math.prod(shapes[0][axis + 1 :])
        self.widths = np.array([shape[axis] for shape in shapes], np.int64) * inner
        self.elements = self.widths * math.prod(shapes[0][:axis])

    def apart(self, buffers: Sequence[Any]) -> Blocks:
        return Blocks(addresses_of(buffers), self.widths)

    def within(self, whole: Any, itemsize: int) -> Blocks:
        ends = self.widths.cumsum()
        return Blocks(whole.address + (ends - self.widths) * itemsize, int(ends[-1]))


def concatenate(
    buffers: Sequence[Any], shapes: Sequence[Dims], axis: int, itemsize: int, device: int
) -> Any:
    """A new buffer with dense tensors of these shapes end to end along an axis."""
    parts = _Parts(shapes, axis)
    whole = backend_for(device).allocate(int(parts.elements.sum()) * itemsize)
    ends = parts.apart(buffers), parts.within(whole, itemsize)
    copying(*ends, parts.elements, parts.widths, itemsize, device)()
    return whole


def split(whole: Any, shapes: Sequence[Dims], axis: int, itemsize: int, device: int) -> list[Any]:
    """The opposite of `concatenate`: a new buffer for each piece."""
    parts = _Parts(shapes, axis)
    buffers = list(map(backend_for(device).allocate, (parts.elements * itemsize).tolist()))
    ends = parts.within(whole, itemsize), parts.apart(buffers)
    copying(*ends, parts.elements, parts.widths, itemsize, device)()
    return buffers
