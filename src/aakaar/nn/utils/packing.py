"""Where the rows of a packed sequence lie in a padded batch.

That is worked out and checked with NumPy, so packing is one gather and padding one scatter.
"""

from __future__ import annotations

import numpy as np

from aakaar.frontend.core.capture import current, publish, through, updated
from aakaar.frontend.core.handle import Step, replay
from aakaar.frontend.ops import creation
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.ir.arrays import Array


class Packing:
    def __init__(self, is_running: Array, order: Array | None = None) -> None:
        """`is_running` is by step and by rank. `order` has the sequence of each rank."""
        self.is_running = is_running
        self._steps, ranks = np.nonzero(is_running)
        self._sequences = ranks if order is None else order[ranks]

    @classmethod
    def of(cls, name: str, data: Tensor, batch_sizes: Tensor, order: Tensor | None) -> Packing:
        """From the fields of a `PackedSequence`, which a user may have made."""
        sizes = batch_sizes.to_numpy()
        is_sorted = sizes.ndim == 1 and sizes.size and (np.diff(sizes, append=1) <= 0).all()
        if not is_sorted or data._shape[:1] != (sizes.sum(),):
            raise RuntimeError(
                f"{name}: the batch sizes {sizes.tolist()} do not fit data of {data.shape}"
            )
        ranks, sequences = np.arange(sizes[0]), None if order is None else order.to_numpy()
        if sequences is not None and not np.array_equal(np.sort(sequences), ranks):
            raise RuntimeError(f"{name}: sorted_indices must order {len(ranks)} sequences")
        return cls(ranks < sizes[:, None], sequences)

    def _picking(self, padded: Tensor, batch_first: bool) -> list[Step]:
        outer, inner, *row = padded._shape
        pair = (self._sequences, self._steps) if batch_first else (self._steps, self._sequences)
        places = creation.tensor(pair[0] * inner + pair[1], device=padded.device)
        shape = (len(self._steps), *row)
        spread = [Step(ops.RESHAPE, (shape[0], *[1] * len(row))), Step(ops.EXPAND, shape)]
        at, _ = replay(spread, current(places)[0], None)
        return [Step(ops.RESHAPE, (outer * inner, *row)), Step(ops.GATHER, shape, 0, at)]

    def packed(self, padded: Tensor, batch_first: bool = False) -> Tensor:
        return through(padded, self._picking(padded, batch_first))

    def padded(self, data: Tensor, steps: int, value: float, batch_first: bool = False) -> Tensor:
        batch = self.is_running.shape[1]
        leading = (batch, steps) if batch_first else (steps, batch)
        blank = data.new_full((*leading, *data.shape[1:]), value)
        return publish(*updated(blank, self._picking(blank, batch_first), data))
