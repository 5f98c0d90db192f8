"""The Tensor class. Its properties and operators are here, and each module of ops gives methods."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, cast

import numpy as np

from aakaar.engine.cells import Cell
from aakaar.frontend import namespaces
from aakaar.frontend.core import devices, gradients, handle, realization, views
from aakaar.frontend.core.default_type import get_default_dtype
from aakaar.frontend.core.handle import View, owner_of
from aakaar.frontend.core.history import History, Leaf
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.sizes import ElementCount, Size, element_count
from aakaar.frontend.interop import array_operands, exchange
from aakaar.frontend.ops import (
    arithmetic,
    constructors,
    contractions,
    conversion,
    copying,
    creation,
    dynamic_shape,
    formulas,
    functions,
    indexing,
    inplace,
    joining,
    logic,
    patterns,
    products,
    randomness,
    reductions,
    sampling,
    scans,
    scattering,
    shapes,
    sorting,
    splitting,
    statistics,
)
from aakaar.frontend.ops.inplace import in_place
from aakaar.frontend.ops.promotion import alike
from aakaar.frontend.transforms import backward_method
from aakaar.ir import dtypes, ops
from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.ops.promotion import Operand

    Operator: TypeAlias = Callable[["Tensor", Operand], "Tensor"]

T = TypeVar("T", bound=type)


def _operator(
    function: Callable[[Any, Any], Tensor], op: Op | None = None, reflected: bool = False
) -> Operator:
    """An operator, which leaves an operand of an unknown type its own turn.

    `op` is all that the function comes to for operands that are alike.
    """
    name, is_swapped = function.__name__, reflected and op is not ops.MUL

    def method(self: Tensor, other: Operand) -> Any:
        if op is not None and (result := alike(name, op, self, other, is_swapped)) is not None:
            return result
        if not isinstance(other, _OPERANDS):
            if not isinstance(other, np.ndarray):
                return NotImplemented
            # PyTorch lets `array /= tensor` through, so programs may rely on it.
            if array_operands.was_in_place() and reflected and function is not arithmetic.div:
                raise TypeError(
                    f"{function.__name__.lstrip('_')}: an in-place operator cannot update a NumPy "
                    "array with a tensor; use tensor.numpy()"
                )
        return function(other, self) if reflected else function(self, other)

    return method


def _operators(
    function: Callable[[Any, Any], Tensor], op: Op | None = None
) -> tuple[Operator, Operator, Operator]:
    """The plain, the reflected and the in-place one."""
    return _operator(function, op), _operator(function, op, True), _operator(in_place(function, op))


def _matmul(a: Tensor | Array, b: Tensor | Array) -> Tensor:
    return products.matmul(
        creation.tensor(a) if isinstance(a, np.ndarray) else a,
        creation.tensor(b) if isinstance(b, np.ndarray) else b,
    )


def _conversion(target: DType | str) -> Callable[[Tensor], Tensor]:
    def method(input: Tensor) -> Tensor:
        return conversion.to(input, target)

    wanted = f"as {target.name}" if isinstance(target, DType) else f"on the {target.upper()}"
    method.__doc__ = f"The values {wanted}: a copy, or this tensor if nothing has to change."
    return method


def _flattened(kind: T) -> T:
    """The same methods with no bases, since each `isinstance` of a tensor would walk past them."""
    members = (item for base in kind.__bases__ for item in vars(base).items())
    methods = {name: member for name, member in members if isinstance(member, FunctionType)}
    return cast(T, type(kind.__name__, (), {"__slots__": (), **methods}))


@_flattened
class _Ops(
    arithmetic.Methods,
    constructors.Methods,
    contractions.Methods,
    creation.Methods,
    dynamic_shape.Methods,
    formulas.Methods,
    functions.Methods,
    indexing.Methods,
    inplace.Methods,
    joining.Methods,
    logic.Methods,
    patterns.Methods,
    products.Methods,
    randomness.Methods,
    reductions.Methods,
    sampling.Methods,
    scans.Methods,
    scattering.Methods,
    shapes.Methods,
    sorting.Methods,
    splitting.Methods,
    statistics.Methods,
):
    pass


@handle.register
class Tensor(Cell, _Ops):
    """An array whose value is computed when it is needed, and is what eager execution would give.

    A tensor either owns a node or is a view of one that does.
    """

    __slots__ = ("__dict__", "_history", "_leaf", "_small_writes", "_successor", "_view")
    _view: View | None
    _history: History | None
    _leaf: Leaf
    _small_writes: builtins.int  # see eager_writes.py
    _successor: list[Tensor] | None  # see handle.Link

    __array_priority__ = property(array_operands.priority)  # so that `array + tensor` comes here

    def __new__(cls, *given: Any) -> Self:
        """A floating-point tensor, from data or from sizes. `aakaar.tensor` is the general way.

        As in PyTorch, it is whole before a subclass's `__init__` runs.
        """
        return cls._alias_of(constructors.construct("Tensor", given, get_default_dtype(), None))

    @classmethod
    def _alias_of(cls, other: Tensor) -> Self:
        tensor = object.__new__(cls)
        tensor._view, tensor._history, tensor._successor = handle.view_of(other), None, None
        return tensor

    def _paired_with(self, indices: Tensor) -> Extremes:
        return Extremes(self, indices)

    @property
    def shape(self) -> Size:
        """The size of each dimension, as a `Size`. It is known without computing anything."""
        return Size(self._node.shape if self._view is None else self._view.shape)

    @property
    def _shape(self) -> Dims:
        """The shape as a plain tuple, which is several times quicker to make and to index."""
        return self._node.shape if self._view is None else self._view.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return (self if self._view is None else owner_of(self))._node.dtype

    @property
    def device(self) -> devices.device:
        """Where the elements are, or will be once they are computed."""
        return devices.named(self._device)

    @property
    def _device(self) -> builtins.int:
        return (self if self._view is None else owner_of(self))._node.device

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether the device is a GPU."""
        return self.device.type == "cuda"

    @property
    def is_cpu(self) -> builtins.bool:
        """Whether the device is the CPU."""
        return not self.is_cuda

    @property
    def nbytes(self) -> builtins.int:
        """`numel() * element_size()`, whether or not the elements are ever stored."""
        return self.numel() * self.dtype.itemsize

    @property
    def ndim(self) -> builtins.int:
        """The number of dimensions."""
        return len(self._node.shape if self._view is None else self._view.shape)

    @property
    def size(self) -> ElementCount:
        """The number of elements. Called, `size()` is the shape and `size(0)` one extent."""
        return element_count(self._shape)

    def dim(self) -> builtins.int:
        """The number of dimensions."""
        return len(self._shape)

    def numel(self) -> builtins.int:
        """The number of elements."""
        return math.prod(self._shape)

    ndimension, nelement = dim, numel

    def element_size(self) -> builtins.int:
        """The bytes in one element."""
        return self.dtype.itemsize

    def is_floating_point(self) -> builtins.bool:
        """Whether the type is float16, bfloat16, float32 or float64."""
        return self.dtype.is_floating_point

    def realize(self) -> Tensor:
        """Compute this tensor now, and return it."""
        realization.realize(self)
        return self

    # Gradients

    @property
    def requires_grad(self) -> builtins.bool:
        """Whether ops on this tensor are recorded for `backward()`. It can be assigned."""
        return handle.requires_grad(self)

    @requires_grad.setter
    def requires_grad(self, value: builtins.bool) -> None:
        gradients.requires_grad_(self, value)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward()` has left here, or None. It can be assigned."""
        return gradients.get_grad(self)

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        gradients.set_grad(self, value)

    @property
    def grad_fn(self) -> History | None:
        """The record of the op that made this tensor, or None for a leaf."""
        return gradients.grad_fn(self)

    @property
    def is_leaf(self) -> builtins.bool:
        """Whether `grad_fn` is None: no recorded op made this tensor."""
        return gradients.is_leaf(self)

    @property
    def data(self) -> Tensor:
        """An alias with no gradient history. Assigning to it gives this tensor other memory."""
        return views.detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        gradients.set_data(self, value)

    backward = backward_method.backward
    requires_grad_ = gradients.requires_grad_
    retain_grad = gradients.retain_grad
    detach = views.detach
    detach_ = gradients.detach_

    # Views

    @property
    def T(self) -> Tensor:
        """A view with all the dimensions in reverse order."""
        return shapes.permute(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return shapes.transpose(self) if self._shape else self.T

    # Conversions

    to = conversion.to
    tolist = conversion.tolist
    item = conversion.item
    numpy = conversion.numpy
    to_numpy = conversion.to_numpy
    to_device = type_as = conversion.to
    cpu = _conversion("cpu")
    cuda = gpu = conversion.cuda
    bool = _conversion(dtypes.bool_)
    byte = _conversion(dtypes.uint8)
    char = _conversion(dtypes.int8)
    short = _conversion(dtypes.int16)
    int = _conversion(dtypes.int32)
    long = _conversion(dtypes.int64)
    half = _conversion(dtypes.float16)
    bfloat16 = _conversion(dtypes.bfloat16)
    float = _conversion(dtypes.float32)
    double = _conversion(dtypes.float64)
    type = constructors.to_type

    def where(self, condition: Tensor, other: Operand) -> Tensor:
        """This tensor's elements where `condition` is true, and those of `other` elsewhere."""
        return logic.where(condition, self, other)

    # Operators

    __add__, __radd__, __iadd__ = _operators(arithmetic.add, ops.ADD)
    __sub__, __rsub__, __isub__ = _operators(arithmetic.sub, ops.SUB)
    __mul__, __rmul__, __imul__ = _operators(arithmetic.mul, ops.MUL)
    __truediv__, __rtruediv__, __itruediv__ = _operators(arithmetic.div, ops.DIV)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(arithmetic.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(arithmetic.remainder)
    __pow__, __rpow__, __ipow__ = _operators(arithmetic.pow)
    __matmul__ = _operator(_matmul)
    __rmatmul__ = _operator(_matmul, reflected=True)
    __and__, __rand__, __iand__ = _operators(logic.bitwise_and)
    __or__, __ror__, __ior__ = _operators(logic.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(logic.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(formulas.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(formulas.bitwise_right_shift)
    __eq__ = _operator(logic.eq)  # type: ignore[assignment]
    __ne__ = _operator(logic.ne)  # type: ignore[assignment]
    __lt__ = _operator(logic.lt)
    __le__ = _operator(logic.le)
    __gt__ = _operator(logic.gt)
    __ge__ = _operator(logic.ge)
    __neg__ = arithmetic.neg
    __abs__ = arithmetic.abs
    __invert__ = logic.bitwise_not

    # Python's protocols

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __repr__ = conversion.describe
    __hash__ = object.__hash__
    __copy__ = copying.shallow_copy
    __deepcopy__ = copying.deep_copy
    __reduce__ = copying.reduced
    __getstate__ = copying.attributes
    __array__ = conversion.as_array
    __dlpack__ = exchange.export
    __dlpack_device__ = exchange.dlpack_device
    __cuda_array_interface__ = property(exchange.cuda_array_interface)

    def __len__(self) -> builtins.int:
        if not (shape := self._shape):
            raise TypeError("len: the tensor has no dimensions")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(functools.partial(indexing.getitem, self), range(len(self)))

    def __contains__(self, value: Operand) -> builtins.bool:
        return builtins.bool(reductions.any(logic.eq(self, value)))

    def __bool__(self) -> builtins.bool:
        if self._shape and self.numel() != 1:
            raise RuntimeError(f"bool: a tensor of {self.shape} is ambiguous; use any() or all()")
        return builtins.bool(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self.item())

    def __index__(self) -> builtins.int:
        if self.dtype.is_floating_point or (self._shape and self.numel() != 1):
            raise TypeError("only an integer tensor of one element can be an index")
        return builtins.int(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if not self.shape else object.__format__(self, spec)

    def __pos__(self) -> Tensor:
        return self


_OPERANDS = (Tensor, float, int, np.generic)


def publish_methods() -> None:
    """So that a pickle says `aakaar.Tensor.view` of a method that is no public function."""
    for name, member in (vars(_Ops) | vars(Tensor)).items():
        if isinstance(member, FunctionType) and name[0] != "_":
            namespaces.rename(member, "aakaar", f"Tensor.{name}")


class Extremes(Tensor):
    """What `max` and `min` give along a dimension: a tensor of the values, and also a pair."""

    __slots__ = ("indices", "values")
    values: Tensor
    indices: Tensor

    def __new__(cls, values: Tensor, indices: Tensor) -> Self:
        pair = cls._alias_of(values)
        pair.values, pair.indices = values, indices
        return pair

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.values, self.indices))

    def __getitem__(self, key: Any) -> Tensor:
        """An integer picks from the pair; any other key indexes the values."""
        is_integer = isinstance(key, int | np.integer)
        return (self.values, self.indices)[key] if is_integer else self.values[key]

    __copy__ = __deepcopy__ = None  # type: ignore[assignment]  # so that both use `__reduce__`

    def __reduce__(self) -> tuple[Any, ...]:  # type: ignore[override]
        return Extremes, (self.values, self.indices)
