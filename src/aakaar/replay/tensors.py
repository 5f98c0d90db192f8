"""Guard the tensors that a call can reach: type, layout, aliases, history and gradient.

Values are never guarded. A replay takes them from whichever tensors are in the same places.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from aakaar.engine.pending import Pending
from aakaar.frontend.core import exposure, gradients, handle, views
from aakaar.frontend.core.capture import scalar
from aakaar.frontend.core.handle import View, link_to, wrap
from aakaar.frontend.core.history import History, Leaf
from aakaar.frontend.core.traced_scalar import bare
from aakaar.ir import ops
from aakaar.replay.bytecode import Use
from aakaar.replay.exposed import Exposed
from aakaar.replay.places import SLOT, Access, Place
from aakaar.replay.script import Held, Script, Unreplayable

if TYPE_CHECKING:
    from aakaar.replay.watch import Watch

GRADIENT = Access("", lambda leaf, _: gradients.gradient_of(leaf), SLOT.put)
STRIDES = SLOT._replace(text="{0}.strides")
IS_ACTIVE = SLOT._replace(text="{0}.is_active")


class Found(NamedTuple):
    """A tensor as it was before the call."""

    held: Held
    node: Pending | None
    view: View | None  # with traced positions
    history: History | None
    successor: list[Any]  # which `x.data = y` fills


class Tensors:
    def __init__(self, watch: Watch, script: Script) -> None:
        self._watch, self._script = watch, script
        self.found: list[Found] = []
        self.exposed = Exposed(script)
        self._unwatched: dict[Leaf, Held] = {}
        self.owners: dict[Pending, str] = {}  # for each value, the register of a tensor that has it

    def visit(self, held: Held) -> None:
        tensor, register, path = held
        node = None
        if tensor._view is None:
            node = self._visit_owner(held)
        else:
            tensor._view = self._visit_view(held)
        history = tensor._history
        self.found.append(Found(held, node, tensor._view, history, link_to(tensor)[1]))
        path = f"whether {path} requires grad"
        if history is None:
            self._script.require(f"{register}._history is None", path)
        else:
            self._visit_history(self._watch.part(history, f"{register}._history", path), held.path)

    def _visit_owner(self, held: Held) -> Pending:
        (tensor, register, path), script = held, self._script
        node: Pending = tensor._node
        is_exposed, shape = exposure.is_exposed(tensor), script.constant(node.shape)
        script.require(f"{register}._view is None", f"the layout of {path}")
        script.require(f"(node := {register}._node).shape == {shape}", f"the shape of {path}")
        now = script.call(exposure.is_exposed, register)
        script.require(
            f"node.dtype is {script.constant(node.dtype)} and node.device == {node.device} and "
            + (now if is_exposed else f"(node.exposure is None or not {now})"),
            f"the type, device or sharing of {path}",
        )
        if is_exposed:
            self.exposed.add(held)
            return node
        if (first := self.owners.setdefault(node, register)) != register:
            self._script.require(f"{register}._node is {first}._node", path)
        return node

    def _visit_view(self, held: Held) -> View:
        """Where a view starts is traced, so that each batch sliced from one tensor is replayed."""
        (tensor, register, path), script = held, self._script
        view: View = tensor._view
        at, layout = script.load(f"{register}._view"), f"the layout of {path}"
        script.require(f"{at} is not None", layout)
        script.require(f"{at}.shape == {script.constant(view.shape)}", f"the shape of {path}")
        script.require(
            f"{at}.is_detached is {view.is_detached} and len({at}.steps) == {len(view.steps)} "
            f"and ({at}.path is None) is {view.path is None}",
            layout,
        )
        self._watch.visit(self._watch.part(view.source, f"{at}.source", f"the base of {path}"))
        script.require(f"{at}.strides == {script.constant(view.strides)}", layout)
        if view.path is not None:
            self._watch.meet(self._watch.part(view.path, f"{at}.path", layout))
            if handle.requires_grad(tensor):
                is_retained = f"{script.call(_is_retained, register)} is {_is_retained(tensor)}"
                script.require(is_retained, f"whether {path} retains its gradient")
        steps, registers = [], script.unpack(f"{at}.steps", len(view.steps))
        for step, own in zip(view.steps, registers, strict=True):
            script.require(f"{own}[:3] == {script.constant(step[:3])}", layout)
            if step.op is ops.SLICE:
                assert step.argument
                start = self._traced(step.argument.number, f"{own}.argument.number", layout)
                step = step._replace(argument=scalar(start))
            elif (positions := step.argument) is not None:
                owner = script.load(script.call(wrap, f"{own}.argument"))
                if (first := self.owners.setdefault(positions, owner)) != owner:
                    script.require(f"{owner}._node is {first}._node", layout)
            steps.append(step)
        if not steps:
            return view
        offset = self._traced(view.offset, f"{at}.offset", layout)
        return view._replace(steps=tuple(steps), offset=offset)

    def require_no_descendant(self, held: Held) -> None:
        """The steps from one given view to another are not traced, so a replay must have none."""
        for other, *_ in self.found:
            view = other.value._view
            if other is not held and view and view.source is held.value._view.source:
                if _is_taken_from(held.value, other.value):
                    raise Unreplayable(
                        f"it wants the gradient of {held.path}, of which {other.path} is a view"
                    )
                is_taken = self._script.call(_is_taken_from, held.register, other.register)
                self._script.require(f"not {is_taken}", f"what {other.path} is a view of")

    def _traced(self, value: Any, expression: str, path: str) -> Any:
        return self._script.traced(self._watch.part(bare(value), expression, path))

    def _visit_history(self, held: Held, owner: str) -> None:
        if self._watch.meet(held):
            self._watch.require_type(held)
            if isinstance(leaf := held.value, Leaf):
                active = Place(held, IS_ACTIVE, "is_active", leaf.is_active, held.path)
                self._watch.use(active, Use.READ)
                self._unwatched[leaf] = held._replace(path=f"{owner}.grad")

    def visit_gradient(self, held: Held) -> None:
        """A tensor may have a gradient though it does not require one."""
        tensor, register, path = held
        leaf = gradients.leaf_of(tensor)
        expression = f"{register}._leaf"
        if tensor._history is not leaf:  # so a replay's tensor may not have one yet
            expression = self._script.call(gradients.leaf_of, register)
        self._visit_history(self._watch.part(leaf, expression, f"{path}.grad"), path)
        self.visit_leaf(leaf)

    def visit_leaf(self, leaf: Leaf) -> None:
        """Guard a gradient, which is left until it is used because a forward pass never does."""
        if held := self._unwatched.pop(leaf, None):
            grad = gradients.gradient_of(leaf)
            access = GRADIENT._replace(text=self._script.call(gradients.gradient_of, "{0}"))
            self._watch.use(Place(held, access, "grad", grad, held.path), Use.READ)
            self._watch.use(Place(held, STRIDES, "strides", leaf.strides, held.path), Use.READ)

    def restore(self) -> None:
        for found in self.found:
            make_bare(found.held.value)


def _is_taken_from(view: Any, other: Any) -> bool:
    return views.steps_between(view._view.path, other._view.path) is not None


def _is_retained(view: Any) -> bool:
    """Whether it, or a view that it was taken from, has had `retain_grad` called."""
    others = gradients.retained() if gradients.retaining else ()
    return any(x._view and x._view.path and _is_taken_from(x, view) for x in others)


def is_gradient(place: Place) -> bool:
    return place.access.get is GRADIENT.get


def make_bare(tensor: Any) -> None:
    """Take the traced scalars out of a view."""
    if (view := tensor._view) is not None and view.steps:
        tensor._view = view._replace(offset=bare(view.offset))
