"""Copy any number of blocks in one launch, as a long concatenation and its gradient do.

One kernel serves every count and every size, so nothing is planned. Callers hold the lock.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aakaar.codegen import blocks
from aakaar.compiler import settings
from aakaar.compiler.backends import backend_for
from aakaar.compiler.tables import Column, Job, TableKernel
from aakaar.ir import dtypes
from aakaar.ir.arrays import Array
from aakaar.ir.index import counter
from aakaar.ir.kernel import ROW, Action, Form, Kernel, Load, Operand, Role, Stage
from aakaar.ir.sizes import Dims, symbol
from aakaar.runtime.bound import BoundPlan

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


def _sizes(sources: Blocks, targets: Blocks, elements: Array, widths: Column) -> dict[str, Column]:
    return dict(zip(blocks.SIZES, (elements, widths, sources.steps, targets.steps), strict=True))


def copying(
    sources: Blocks, targets: Blocks, elements: Array, widths: Column, itemsize: int, device: int
) -> Job:
    """Each block has so many `elements`, in rows of its width. No two targets overlap."""
    ends = sources.addresses, targets.addresses
    return _copier(device, itemsize).job(ends, _sizes(sources, targets, elements, widths))


def of_pieces(
    shapes: Sequence[Dims], taken: list[int], axis: int, itemsize: int, device: int, joins: bool
) -> tuple[BoundPlan, Array]:
    """What copies some of a concatenation's dense pieces into the whole, or else out of it.

    The table's addresses are only offsets so far, each from the start of its buffer.
    """
    every = np.array([shape[axis] for shape in shapes], np.int64) * math.prod(shapes[0][axis + 1 :])
    widths, starts = every[taken], (every.cumsum() - every)[taken]
    ends = Blocks(np.zeros_like(starts), widths), Blocks(starts * itemsize, int(every.sum()))
    sources, targets = ends if joins else ends[::-1]
    sizes = _sizes(sources, targets, widths * math.prod(shapes[0][:axis]), widths)
    return _copier(device, itemsize).tabulated((sources.addresses, targets.addresses), sizes)
