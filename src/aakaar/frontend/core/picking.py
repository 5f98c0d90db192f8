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
    __slots__ = ("_before", "_positions", "_stepped")
    _before: View | None  # what it was picked from, unless that is all of the source
    _positions: tuple[int, ...]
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
        view = self._before or view_of(self.source)
        for axis, position in enumerate(self._positions):
            view = views.sliced(view, axis, position % view.shape[axis], 1)
        self._stepped = views.reshaped(view, self.shape, self.strides)
        return self._stepped


def pick(tensor: Tensor, key: Any) -> Picked | None:
    """None unless `key` is an int or a tuple of them, and in range."""
    positions = (key,) if type(key) is int else key
    if type(positions) is not tuple:
        return None
    if (before := tensor._view) is None:
        link, shape, offset = link_to(tensor), tensor._node.shape, 0
        strides: Dims = layout.dense_strides(shape) if len(shape) > 1 else (1,)
    else:
        before = view_of(tensor) if before.is_detached else before
        link, shape, strides, offset = before.link, before.shape, before.strides, before.offset
    rank, axis = len(shape), 0
    for position in positions:
        if type(position) is not int or axis == rank or not -shape[axis] <= position < shape[axis]:
            return None
        offset += position % shape[axis] * strides[axis]
        axis += 1
    if not axis or type(offset) is not int:  # `jit` is tracing it
        return None
    view: Picked = Picked()
    view.shape, view.strides = ((), ()) if axis == rank else (shape[axis:], strides[axis:])
    view.link, view.offset = link, offset
    view._before, view._positions, view._stepped = before, positions, None
    return view
