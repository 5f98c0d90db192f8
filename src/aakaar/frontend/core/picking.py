"""The view that integers pick: `x[i]` or `x[i, j]`.

A loop in Python takes many of them, and most are only read or written where they lie. So such a
view knows at once where it lies, and makes the steps that a graph needs when it is first asked.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from aakaar.frontend.core import layout, views
from aakaar.frontend.core.handle import Step, View, ViewPath, link_to, view_of
from aakaar.frontend.core.layout import Dims

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor


class Picked(View):
    __slots__ = ("_before", "_key", "_stepped")
    _before: View | Dims  # what it was picked from, or the shape if that is all of the source
    _key: int | tuple[int, ...]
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
        for axis, position in enumerate(self._key if isinstance(self._key, tuple) else [self._key]):
            view = views.sliced(view, axis, position % view.shape[axis], 1)
        self._stepped = views.reshaped(view, self.shape, self.strides)
        return self._stepped


def pick(tensor: Tensor, key: Any) -> Picked | None:
    """None unless `key` is an int or a tuple of them, and in range."""
    if (before := tensor._view) is None:
        link, shape, offset = link_to(tensor), tensor._node.shape, 0
        strides: Dims = layout.dense_strides(shape) if len(shape) > 1 else (1,)
    else:
        before = view_of(tensor) if before.is_detached else before
        link, shape, strides, offset = before.link, before.shape, before.strides, before.offset
    if type(key) is int:
        if not shape or not -shape[0] <= key < shape[0]:
            return None
        offset, count = offset + key % shape[0] * strides[0], 1
    elif type(key) is tuple and 0 < (count := len(key)) <= len(shape):
        for axis, position in enumerate(key):
            if type(position) is not int or not -shape[axis] <= position < shape[axis]:
                return None
            offset += position % shape[axis] * strides[axis]
    else:
        return None
    if type(offset) is not int:  # `jit` is tracing it
        return None
    view: Picked = Picked()
    view.link, view.offset = link, offset
    view.shape, view.strides = shape[count:], strides[count:]
    view._before, view._key, view._stepped = before or shape, key, None
    return view
