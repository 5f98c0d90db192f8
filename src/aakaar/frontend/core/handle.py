"""What a tensor holds, and how one is made: it owns a node, or is a view of a tensor that does.

The Tensor class binds every op as a method, so it lies above them all, and yet they make tensors
and test for them. This is the one place where the layers are inverted: the class gives itself to
`register`, and code below it says `handle.Tensor`, though never while it is being imported.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from aakaar.engine import pending
from aakaar.engine.pending import Pending
from aakaar.frontend.core import layout
from aakaar.frontend.core.history import History
from aakaar.frontend.core.jit_hooks import show_sizes, size_observers
from aakaar.frontend.core.layout import Dims
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor as Tensor

T = TypeVar("T", bound="type[Tensor]")

_new = object.__new__


def register(kind: T) -> T:
    global Tensor
    Tensor = kind  # type: ignore[misc]
    return kind


# A tensor, and a list that gets a stand-in for it if `x.data = y` gives it other memory.
Link = tuple["Tensor", list["Tensor"]]


class Step(NamedTuple):
    """One view op, to be replayed on whatever its base holds at the time."""

    op: Op
    shape: Dims
    attribute: Any = None
    argument: Pending | None = None  # a slice's start, or a gather's positions


# How a view was taken: the path of the view before it, the step from there, and how many steps
# that makes. Its identity is the view's, which tells apart two views of the same elements.
# So it is a list, in which `jit` can replace a step that has traced sizes.
ViewPath = list[Any]

_VIEW_FIELDS = ("is_detached", "link", "offset", "path", "shape", "steps", "strides")


class View:
    """How a tensor aliases another. Strides and offset are in elements of the owner's memory.

    The source owns the memory, or is a detached alias of the owner. A detached alias shares values
    with its source but has a gradient history of its own. `steps` lead from the source, and are
    merged where they can be; `path` has them as the user took them. A view is never changed.
    """

    __slots__ = ("__weakref__", *_VIEW_FIELDS)

    def __init__(
        self,
        link: Link,
        steps: tuple[Step, ...],
        shape: Dims,
        strides: Dims,
        offset: int,
        path: ViewPath | None = None,
        is_detached: bool = False,
    ) -> None:
        self.link = link
        self.steps = steps
        self.shape = shape
        self.strides = strides
        self.offset = offset
        self.path = path
        self.is_detached = is_detached
        if size_observers:
            show_sizes(self)

    def _replace(self, **changes: Any) -> View:
        return View(**{name: getattr(self, name) for name in _VIEW_FIELDS} | changes)

    @property
    def source(self) -> Tensor:
        tensor, successor = self.link
        return successor[0] if successor else tensor


def link_to(tensor: Tensor) -> Link:
    if (successor := tensor._successor) is None:
        successor = tensor._successor = []
    return tensor, successor


def wrap(node: Pending, history: History | None = None) -> Tensor:
    """A tensor that owns `node`."""
    tensor = _new(Tensor)
    tensor._node = node
    tensor._history = history
    tensor._view = tensor._successor = None
    return tensor


def alias(view: View) -> Tensor:
    tensor = _new(Tensor)
    tensor._history = tensor._successor = None
    tensor._view = view
    return tensor


def owner_of(tensor: Tensor) -> Tensor:
    """The tensor that owns this one's memory."""
    while (view := tensor._view) is not None:
        tensor, successor = view.link  # as `view.source`, without the cost of a call
        if successor:
            tensor = successor[0]
    return tensor


def blank(tensor: Tensor) -> Pending:
    """What stands for a tensor in the history of a view or a write, which needs only its shape."""
    return pending.constant(0.0, tensor.dtype, tensor._shape, tensor._device)


def replay(
    steps: Sequence[Step], node: Pending, history: History | None
) -> tuple[Pending, History | None]:
    for op, shape, attribute, argument in steps:
        operands = (node,) if argument is None else (node, argument)
        node = pending.apply(op, node.dtype, shape, operands, attribute)
        if history is not None:
            history = History(node, (history,) if argument is None else (history, None))
    return node, history


def view_of(tensor: Tensor) -> View:
    """What a further view of `tensor` starts from."""
    view = tensor._view
    if view is None:
        shape = tensor._node.shape
        return View(link_to(tensor), (), shape, layout.dense_strides(shape), 0)
    return (
        View(link_to(tensor), (), view.shape, view.strides, view.offset)
        if view.is_detached
        else view
    )


def rooted(tensor: Tensor) -> View:
    """`tensor` as a view of the tensor that owns the memory."""
    view = view_of(tensor)
    if (outer := view.source._view) is None:
        return view
    return View(
        outer.link, outer.steps + view.steps, view.shape, view.strides, view.offset, view.path
    )


def requires_grad(tensor: Tensor) -> bool:
    view = tensor._view
    return (tensor if view is None or view.is_detached else view.source)._history is not None
