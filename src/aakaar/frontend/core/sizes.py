"""`x.shape`, and `x.size`, which is both the element count and PyTorch's method."""

from __future__ import annotations

import math
from typing import Any, SupportsIndex, overload

from aakaar.frontend.core import arguments, jit_hooks, layout
from aakaar.frontend.core.traced_scalar import bare


class Size(tuple[int, ...]):
    """A shape: a tuple that also has `numel()`, as its slices do."""

    __slots__ = ()

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Size: ...
    def __getitem__(self, key: Any) -> Any:
        return Size(_item(self, key)) if type(key) is slice else _item(self, key)


_item: Any = tuple.__getitem__


class ElementCount(int):
    _shape: Size

    def __new__(cls, shape: Size) -> ElementCount:
        shape = hooks.counted(shape) if (hooks := jit_hooks.current.hooks) else shape
        count = super().__new__(cls, math.prod(map(bare, shape)))
        count._shape = shape
        return count

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    @overload
    def __call__(self) -> Size: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Size | int:
        if dim is None:
            return self._shape
        if not self._shape:
            raise IndexError("size: the tensor has no dimensions")
        extent: int = _item(self._shape, arguments.axis("size", dim, len(self._shape)))
        return extent


@layout.remembered
def element_count(shape: tuple[int, ...]) -> ElementCount:
    return ElementCount(Size(shape))
