"""Where many tensors lie in memory, for a kernel that takes them from a table.

A row has a tensor from each column. The kernel sees each as a vector, so those of a row must fill
their stretches of memory in the same order.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from aakaar.compiler.tables import addresses_of
from aakaar.engine import pending
from aakaar.frontend.core import exposure, layout
from aakaar.frontend.core.handle import owner_of
from aakaar.frontend.core.layout import Dims
from aakaar.ir.arrays import Array
from aakaar.runtime.borrowed import GPU_ALIGNMENT
from aakaar.runtime.references import LISTED_ONLY, raw_counts

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

_ALONE = LISTED_ONLY + 1  # the count of a node that only its tensor holds


@layout.remembered
def _order(shape: Dims, strides: Dims) -> tuple[object, ...] | None:
    """Equal where elements lie alike. None if they leave gaps, or overlap."""
    if layout.is_dense(shape, strides):
        return shape
    return (shape, strides) if layout.is_packed(shape, strides) else None


def flattened(tensor: Tensor) -> Tensor:
    """The vector that a kernel would see."""
    view = tensor._view
    is_permuted = view is not None and _order(view.shape, view.strides) not in (None, view.shape)
    return (tensor.permute(layout.order_of(tensor.stride())) if is_permuted else tensor).reshape(-1)


class Column(NamedTuple):
    tensors: Sequence[Tensor]
    owners: Sequence[Tensor]
    is_written: bool = False
    is_scalar: bool = False  # its tensors have no dimensions, whatever the row's shape

    @classmethod
    def of(cls, tensors: Sequence[Tensor], **roles: bool) -> Column:
        return cls(tensors, [x if x._view is None else owner_of(x) for x in tensors], **roles)

    def taken(self, rows: Sequence[int]) -> Column:
        if len(rows) == len(self.tensors):
            return self
        tensors, owners = ([each[n] for n in rows] for each in (self.tensors, self.owners))
        return self._replace(tensors=tensors, owners=owners)

    def offsets(self) -> list[int]:
        return [0 if (view := x._view) is None else int(view.offset) for x in self.tensors]

    def lengths(self) -> Array:
        return np.array([math.prod(x._shape) for x in self.tensors], np.int64)

    def addresses(self) -> Array:
        """They are computed, and of one type."""
        starts = addresses_of([x._node.buffer for x in self.owners])
        starts += np.array(self.offsets()) * self.owners[0]._node.dtype.itemsize
        return starts

    def claim(self) -> None:
        """Make their memory free to be overwritten. Whatever needs an old value keeps a buffer."""
        owners = {id(x): x for x in self.owners}.values()
        nodes = [x._node for x in owners]
        for owner, node, count in zip(owners, nodes, raw_counts(nodes), strict=True):
            if count > _ALONE:
                buffer = exposure.copy_of(node)
                owner._node = pending.computed(buffer, node.dtype, node.shape, node.device)
            elif not node.device:
                node.buffer.prepared = None
            exposure.note_write(node)

    def _unreachable(self) -> list[int]:
        """The rows whose memory is exposed, or is not aligned as a GPU's kernels take it to be."""
        nodes = [x._node for x in self.owners]
        exposed = [n for n, node in enumerate(nodes) if node.exposure]
        rows = [n for n in exposed if exposure.is_exposed(self.owners[n])]
        if not self.is_scalar and any(x.device for x in nodes):
            starts = (at * x.dtype.itemsize for at, x in zip(self.offsets(), nodes, strict=True))
            rows += [n for n, start in enumerate(starts) if start % GPU_ALIGNMENT]
        return rows


def sorted_rows(columns: Sequence[Column]) -> Mapping[object, Sequence[int]]:
    """The rows of each set of types and device, and under None those that no table can take."""
    count, misfits = len(columns[0].tensors), set[int]()
    wanted: list[Any] = []
    devices = [x._node.device for x in columns[0].owners]
    traits: list[Sequence[object]] = [devices]
    for column in columns:
        orders = [
            x._node.shape if (view := x._view) is None else _order(view.shape, view.strides)
            for x in column.tensors
        ]
        if not wanted:
            wanted = orders
            misfits.update(n for n, order in enumerate(wanted) if order is None or 0 in order)
        for own, first in (
            (orders, [()] * count if column.is_scalar else wanted),
            ([x._node.device for x in column.owners], devices),
        ):
            if own != first:
                misfits.update(n for n in range(count) if own[n] != first[n])
        misfits.update(column._unreachable())
        traits.append([x._node.dtype for x in column.owners])
    traits = [trait for trait in traits if len(set(trait)) > 1]
    if not (traits or misfits):
        return {(): range(count)}
    rows = defaultdict[object, list[int]](list)
    for n in range(count):
        rows[None if n in misfits else tuple([trait[n] for trait in traits])].append(n)
    return rows


def share_owners(columns: Sequence[Column]) -> bool:
    """Whether a tensor that is written has the owner of another."""
    written, read = list[int](), list[int]()
    for column in columns:
        (written if column.is_written else read).extend(map(id, column.owners))
    return len(distinct := set(written)) < len(written) or not distinct.isdisjoint(read)


def overlap(columns: Sequence[Column]) -> bool:
    """Whether a tensor that is written may share an element with another. None has gaps."""
    written = {id(owner) for x in columns if x.is_written for owner in x.owners}
    stretches = sorted(
        (id(owner), start, start + length)
        for x in columns
        for owner, start, length in zip(x.owners, x.offsets(), x.lengths().tolist(), strict=True)
        if id(owner) in written
    )
    pairs = itertools.pairwise(stretches)
    return any(owner == other and start < end for (owner, _, end), (other, start, _) in pairs)
