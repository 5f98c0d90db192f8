"""A small result that was computed outside any kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.ir.arrays import Array
from aakaar.runtime.buffers import Block, Buffer, capacity_for
from aakaar.runtime.turns import lock

if TYPE_CHECKING:
    from aakaar.runtime.prepared import Shelf


class Immediate:
    """Serves as a `Buffer`, which it takes from the pool only if its address is asked for.

    Until then `values` is a NumPy scalar or a row-major array that nothing else holds.
    """

    __slots__ = ("__weakref__", "_buffer", "prepared", "values")
    _buffer: Buffer

    def __init__(self, values: Any) -> None:
        self.values = values
        self.prepared: Shelf | None = None

    def _stored(self) -> Buffer:
        if self.values is not None:
            with lock:
                if (values := self.values) is not None:
                    buffer = Buffer(capacity_for(values.nbytes))
                    buffer.array(values.dtype, values.shape)[...] = values
                    self._buffer, self.values = buffer, None
        return self._buffer

    @property
    def address(self) -> int:
        return (self._buffer if self.values is None else self._stored()).address

    @property
    def block(self) -> Block:
        return self._stored().block

    @property
    def capacity(self) -> int:
        return self._stored().capacity

    def array(self, *layout: Any) -> Array:
        return self._stored().array(*layout)

    def elements(self, dtype: np.dtype[Any]) -> Array:
        values = self.values
        return values.ravel() if type(values) is np.ndarray else self._stored().elements(dtype)
