"""`copy.copy`, `copy.deepcopy` and pickles of a tensor. Each gives a leaf, as PyTorch's do.

                memory                                          .grad
    copy        the original's                                  none
    deepcopy    new, and shared as the originals share theirs   copied
    pickle      new, and each tensor's own                      none

Pickles outlive releases: `unpickled` must keep its meaning and its arguments.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from aakaar.frontend.core import devices, handle, views
from aakaar.frontend.core.handle import alias, link_to
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.interop import strided, transfers
from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

T = TypeVar("T", bound="Tensor")


def as_kind(kind: type[T], data: Tensor, requires_grad: bool) -> T:
    """A leaf of the class `kind`, whose constructor is not called. It uses up `data`."""
    if kind is not type(data):
        view = views.detach(data)._view
        data = object.__new__(kind)
        data._view, data._history, data._successor = view, None, None
    assert isinstance(data, kind)
    data.requires_grad = requires_grad
    return data


def attributes(tensor: Tensor) -> object:
    """What the program has put on a tensor, in the form of `object.__getstate__`."""
    _, slots = cast(tuple[object, dict[str, Any]], object.__getstate__(tensor))
    own = {name: value for name, value in slots.items() if not hasattr(handle.Tensor, name)}
    return (vars(tensor), own) if own else vars(tensor) or None


def _set_attributes(tensor: Tensor, state: Any) -> None:
    named, slots = state if isinstance(state, tuple) else (state, {})
    vars(tensor).update(named or {})
    for name, value in slots.items():
        setattr(tensor, name, value)


def shallow_copy(tensor: Tensor, kind: type[Tensor] | None = None) -> Tensor:
    twin = as_kind(kind or type(tensor), views.detach(tensor), tensor.requires_grad)
    if (state := tensor.__getstate__()) is not None:
        getattr(type(twin), "__setstate__", _set_attributes)(twin, state)
    return twin


def values_of(tensor: Tensor) -> Tensor:
    """A clone, made now: left pending, it would give a copied model's first step its own plan."""
    return views.detach(tensor).realize().clone().realize()


def deep_copy(tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    """The whole storage is copied, since another view of it may follow."""
    if id(tensor) in memo:
        twin: Tensor = memo[id(tensor)]
        return twin
    if not tensor.is_leaf:
        raise RuntimeError("deepcopy: only a leaf can be copied; use detach() or clone()")
    view = handle.rooted(tensor)
    if (key := ("storage", id(view.source))) not in memo:
        memo[key] = view.source, values_of(view.source)  # which keeps the id taken
    _, storage = memo[key]
    if tensor is not view.source:
        storage = alias(view._replace(link=link_to(storage), path=None, is_detached=True))
    twin = memo[id(tensor)] = as_kind(type(tensor), storage, tensor.requires_grad)
    if tensor.grad is not None:
        twin.grad = copy.deepcopy(tensor.grad, memo)
    _set_attributes(twin, copy.deepcopy(attributes(tensor), memo))
    return twin


def reduced(
    tensor: Tensor, kind: type[Tensor] | None = None, keeps_offset: bool = True
) -> tuple[Any, ...]:
    """A pickle holds only the elements that the tensor covers, and those of an expansion once."""
    strides, offset = views.stride(tensor), int(views.storage_offset(tensor))
    values = transfers.to_host(views.unexpanded(tensor)), tensor.dtype, str(tensor.device)
    if not keeps_offset:
        offset -= strided.bounds(tensor._shape, strides, offset)[0]
    place = tuple(tensor.shape), strides, offset
    arguments = kind or type(tensor), *values, *place, tensor.requires_grad
    return unpickled, arguments, tensor.__getstate__()


def unpickled(
    kind: type[Tensor],
    values: Array,
    dtype: DType,
    device: str,
    shape: Dims,
    strides: Dims,
    offset: int,
    requires_grad: bool,
) -> Tensor:
    part = strided.Part(values, shape, strides, offset)
    [data] = strided.rebuilt([part], dtype, devices.resolve(device))
    return as_kind(kind, data, requires_grad)


def overlapping(tensors: Iterable[Tensor]) -> list[list[tuple[Tensor, int]]]:
    """The groups of tensors whose spans of memory overlap, each with its offset in the group's."""
    spans = []
    for tensor in tensors:
        view = handle.rooted(tensor)
        offset = int(view.offset)
        bounds = strided.bounds(view.shape, view.strides, offset)
        spans.append((id(view.source), *bounds, offset, tensor))
    groups: list[list[tuple[Tensor, int]]] = []
    storage, first, end = 0, 0, 0
    for owner, start, stop, offset, tensor in sorted(spans, key=lambda span: span[:3]):
        if owner != storage or start >= end:
            storage, first, end = owner, start, stop
            groups.append([])
        groups[-1].append((tensor, offset - first))
        end = max(end, stop)
    return [group for group in groups if len(group) > 1]


def realias(groups: list[list[tuple[Tensor, int]]]) -> None:
    """Put the unpickled copies of what `overlapping` gave over one storage for each group."""
    for group in groups:
        parts = [
            strided.Part(transfers.to_host(views.unexpanded(x)), x._shape, x.stride(), offset)
            for x, offset in group
        ]
        first, _ = group[0]
        shared = strided.rebuilt(parts, first.dtype, first._device)
        for (tensor, _), data in zip(group, shared, strict=True):
            tensor.data = data
