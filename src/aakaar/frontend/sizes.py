"""`x.size`, which is both the element count and PyTorch's method."""

from __future__ import annotations

import math
from typing import overload

from aakaar.frontend import arguments
from aakaar.frontend.capture import Dims


class ElementCount(int):
    _shape: Dims

    def __new__(cls, shape: Dims) -> ElementCount:
        count = super().__new__(cls, math.prod(shape))
        count._shape = shape
        return count

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    @overload
    def __call__(self) -> Dims: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Dims | int:
        if dim is None:
            return self._shape
        if not self._shape:
            raise IndexError("size: the tensor has no dimensions")
        return self._shape[arguments.axis("size", dim, len(self._shape))]
