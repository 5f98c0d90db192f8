"""The view that integers pick: `x[i]` or `x[i, j]`.

A loop in Python takes many of them, and most are only read or written where they lie. So such a
view knows at once where it lies, and makes the steps that a graph needs when it is first asked.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.frontend.core import elements, handle, layout, views
from aakaar.frontend.core.handle import Step, View, ViewPath, link_to, view_of
from aakaar.frontend.core.jit_hooks import size_observers
from aakaar.frontend.core.layout import Dims

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


class Picked(View):
    __slots__ = ("_before", "_key", "_stepped")
    _before: View | Dims  # what it was picked from, or the shape if that is all of the source
    _key: int | list[int]
    _stepped: View | None
    is_detached = False
    __init__ = object.__init__  # `pick` fills it in

    @property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        return (self._stepped or self._take_steps()).steps

    @property
    def path(self) -> ViewPath | None:  # type: ignore[override]
        return (self._stepped or self._take_steps()).path

    def _take_steps(self) -> View:
        view = self._before
        if not isinstance(view, View):
            view = View(self.link, (), view, layout.dense_strides(view), 0)
        for axis, position in enumerate(self._key if isinstance(self._key, list) else [self._key]):
            view = views.sliced(view, axis, position % view.shape[axis], 1)
        self._stepped = views.reshaped(view, self.shape, self.strides)
        return self._stepped


@functools.lru_cache(maxsize=4096)  # `pick` sees no traced size
def _rows_of(shape: Dims) -> tuple[int, int, Dims, Dims]:
    """Of a row-major tensor: their number, the step between them, and their shape and strides."""
    strides = layout.dense_strides(shape)
    return (shape[0], strides[0], shape[1:], strides[1:]) if shape else (0, 0, (), ())


def pick(tensor: Tensor, key: Any) -> Picked | None:
    """None unless `key` is an integer or a tuple of them, and in range."""
    if size_observers:  # which would not be shown this view
        return None
    if type(key) is not int or tensor._view is not None:
        if type(key) is slice:
            return None
        return _pick_further(tensor, key if type(key) is tuple else (key,))
    view: Picked = Picked()
    view._before = shape = tensor._node.shape
    count, step, view.shape, view.strides = _rows_of(shape)
    if not -count <= key < count:
        return None
    view.link, view.offset = link_to(tensor), key % count * step
    view._key, view._stepped = key, None
    return view


def _position(item: Any) -> int | None:
    """For NumPy's integers, and for integer tensors with no dimensions that are computed."""
    if isinstance(item, handle.Tensor):
        item = None if item._shape else elements.read(item)
    return int(item) if isinstance(item, np.integer) else None


def _is_whole(item: object) -> bool:
    return type(item) is slice and item.start is item.stop is item.step is None


def _pick_further(tensor: Tensor, key: tuple[Any, ...]) -> Picked | None:
    if (before := tensor._view) is None:
        link, shape, offset = link_to(tensor), tensor._node.shape, 0
        strides = layout.dense_strides(shape)
    else:
        before = view_of(tensor) if before.is_detached else before
        link, shape, strides, offset = before.link, before.shape, before.strides, before.offset
    if not 0 < len(key) <= len(shape):
        return None
    positions = []
    for axis, item in enumerate(key):
        if (position := item if type(item) is int else _position(item)) is None:
            if axis and all(map(_is_whole, key[axis:])):  # `x[i, :]` is `x[i]`
                break
            return None
        if not -(extent := shape[axis]) <= position < extent:
            return None
        offset += position % extent * strides[axis]
        positions.append(position)
    view: Picked = Picked()
    view.link, view.offset = link, offset
    view.shape, view.strides = shape[len(positions) :], strides[len(positions) :]
    view._before, view._key, view._stepped = before or shape, positions, None
    return view if type(offset) is int else None  # or it is traced
