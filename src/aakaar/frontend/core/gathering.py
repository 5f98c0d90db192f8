"""Join many tensors that are in memory already. They are copied at once, from a table.

Nothing could fuse with such pieces, and a node for each would cost far more than its copy does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.compiler import blocks
from aakaar.compiler.backends import backend_for
from aakaar.compiler.tables import addresses_of
from aakaar.engine import pending
from aakaar.engine.pending import Pending
from aakaar.frontend.core import exposure, jit_hooks, layout, nesting
from aakaar.frontend.core.handle import owner_of
from aakaar.frontend.core.layout import Dims
from aakaar.ir.arrays import Array
from aakaar.runtime import turns

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

FEW = 8  # pieces. The kernel that reads so few may be fused with their copies


def _is_readable(nodes: Sequence[Pending], device: int) -> bool:
    """Exposed memory needs no snapshot, unless a GPU or an optimizer's step has yet to write it."""
    if any(node.buffer is None or node.device != device for node in nodes):
        return False
    may_lag = device or exposure.step.taken
    return not may_lag or all(node.exposure is None for node in nodes)


@layout.remembered
def _as_block(shape: Dims, source: Dims, target: Dims) -> tuple[int, int, int] | None:
    """The width of its rows and the steps between them, if a copy with these strides is a block."""
    loops = [(1, 1, 1)]  # an extent and its two strides, from the innermost outwards
    for extent, *strides in zip(shape[::-1], source[::-1], target[::-1], strict=True):
        count, source_step, target_step = loops[-1]
        if strides == [count * source_step, count * target_step]:
            loops[-1] = count * extent, source_step, target_step
        elif extent != 1:
            loops.append((extent, strides[0], strides[1]))
    if len(loops) > 2:
        return None
    return loops[0][0], loops[-1][1], loops[-1][2]


def joined(pieces: Sequence[Tensor], shape: Dims, axis: int) -> Any | None:
    """A buffer with pieces of one type, end to end along `axis`, or stacked if they lack it.

    None if they are few, or if one is pending or has more strides than a block does.
    """
    if len(pieces) <= FEW or 0 in shape or jit_hooks.current.hooks or nesting.current.vmaps:
        return None
    views = [(n, view) for n, x in enumerate(pieces) if (view := x._view) is not None]
    nodes = [x._node for x in (map(owner_of, pieces) if views else pieces)]
    device, itemsize = nodes[0].device, nodes[0].dtype.itemsize
    strides, is_stack = layout.dense_strides(shape), len(pieces[0]._shape) < len(shape)
    lengths = [1] * len(pieces) if is_stack else [x._shape[axis] for x in pieces]
    parts = np.array(lengths, np.int64) * strides[axis]  # of one row of the whole
    widths, source_steps = parts.copy(), parts.copy()
    target_steps = np.full(len(parts), shape[axis] * strides[axis])
    own_strides = strides[:axis] + strides[axis + is_stack :]
    for n, view in views:
        if not layout.is_dense(view.shape, view.strides):
            if (block := _as_block(view.shape, view.strides, own_strides)) is None:
                return None
            widths[n], source_steps[n], target_steps[n] = block
    with turns.lock:
        turns.wait_until_usable(nodes, device)
        if not _is_readable(nodes, device):
            return None
        addresses = addresses_of([node.buffer for node in nodes])
        if views:
            addresses[[n for n, _ in views]] += [int(x.offset) * itemsize for _, x in views]
        whole = backend_for(device).allocate(math.prod(shape) * itemsize)
        sources = blocks.Blocks(addresses, source_steps)
        targets = blocks.Blocks(whole.address + (parts.cumsum() - parts) * itemsize, target_steps)
        elements = parts * math.prod(shape[:axis])
        blocks.copying(sources, targets, elements, widths, itemsize, device)()
    return whole


def padded(rows: Pending, lengths: Array, starts: Array, batch_first: bool) -> Pending:
    """Lay sequences side by side, each from its step in `starts`, and padded at one end.

    `rows` is computed, and nothing else can reach it. It has the padding, and then each sequence.
    """
    count, longest, width = len(lengths), int(lengths.max()), math.prod(rows.shape[1:])
    apart, onwards = (longest, 1) if batch_first else (1, count)  # sequences and steps, in rows
    firsts = np.append(1 + lengths.cumsum() - lengths, np.zeros_like(lengths))
    steps = np.append(starts, np.where(starts, 0, lengths))  # of each sequence, then of its padding
    places = np.tile(np.arange(count) * apart, 2) + steps * onwards
    elements, itemsize = np.append(lengths, longest - lengths) * width, rows.dtype.itemsize
    with turns.lock:
        turns.wait_until_usable([rows], rows.device)
        whole = backend_for(rows.device).allocate(count * longest * width * itemsize)
        addresses = rows.buffer.address + firsts * width * itemsize
        sources = blocks.Blocks(addresses, np.repeat((width, 0), count))
        targets = blocks.Blocks(whole.address + places * width * itemsize, onwards * width)
        blocks.copying(sources, targets, elements, width, itemsize, rows.device)()
    shape = (count, longest) if batch_first else (longest, count)
    return pending.computed(whole, rows.dtype, (*shape, *rows.shape[1:]), rows.device)
