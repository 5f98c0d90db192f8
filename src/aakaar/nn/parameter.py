"""The tensors that modules train or keep."""

from __future__ import annotations

from typing import Any, Self, cast

from aakaar.frontend.core import arguments, views
from aakaar.frontend.core.devices import Device
from aakaar.frontend.ops import copying, creation
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import DType


class Parameter(Tensor):
    """A tensor that a module trains. It aliases `data`, without its gradient history."""

    __slots__ = ()

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        data = creation.empty(0) if data is None else arguments.tensor_argument("Parameter", data)
        return copying.as_kind(cls, views.detach(data), requires_grad)

    # As in PyTorch, only `deepcopy` keeps a subclass, and only `deepcopy` drops the attributes.

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """The values alone, in memory of their own."""
        if id(self) not in memo:
            memo[id(self)] = type(self)(copying.values_of(self), self.requires_grad)
        return cast(Self, memo[id(self)])

    def __copy__(self) -> Tensor:  # type: ignore[override]
        return copying.shallow_copy(self, Parameter)

    def __reduce__(self) -> tuple[Any, ...]:  # type: ignore[override]
        return copying.reduced(self, Parameter)


class Buffer(Tensor):
    """A tensor that becomes a module's buffer when it is assigned to an attribute."""

    __slots__ = ()
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = creation.empty(0) if data is None else arguments.tensor_argument("Buffer", data)
        buffer = copying.as_kind(cls, views.detach(data), data.requires_grad)
        buffer.persistent = persistent
        return buffer


class Parameters(list[Parameter]):
    """A list that `next()` also works on, as it does on PyTorch's generator."""

    def __next__(self) -> Parameter:
        if not self:
            raise StopIteration
        return self.pop(0)


def blank(shape: tuple[int, ...], device: Device, dtype: DType | None) -> Parameter:
    """A parameter for a layer's `reset_parameters` to fill."""
    return Parameter(creation.empty(shape, dtype=dtype, device=device))
