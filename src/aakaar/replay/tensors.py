"""Guard the tensors that a call can reach: type, layout, aliases, history and gradient.

Values are never guarded. A replay takes them from whichever tensors are in the same places.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from aakaar.engine.pending import Pending
from aakaar.frontend.core import exposure, gradients, handle, views
from aakaar.frontend.core.capture import scalar
from aakaar.frontend.core.handle import Step, View, link_to, wrap
from aakaar.frontend.core.history import History, Leaf
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.sizes import Size
from aakaar.frontend.core.traced_scalar import all_pinned, any_traced, bare
from aakaar.ir import ops
from aakaar.replay.bytecode import Use
from aakaar.replay.exposed import Exposed
from aakaar.replay.places import SLOT, Access, Place
from aakaar.replay.script import Held, Script, Unreplayable
from aakaar.replay.tables import FEW_TENSORS, Tables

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
        self.exposed = Exposed(script, watch.sizes)
        self.tables = Tables(script)
        self._unwatched: dict[Leaf, Held] = {}
        self.owners: dict[Pending, str] = {}  # for each value, the register of a tensor that has it

    def visit(self, held: Held) -> None:
        tensor, register, path = held
        node = None
        if tensor._view is None:
            node = self._visit_owner(held)
        elif self._may_tabulate(held) and self._is_plain_alias(held):
            self._visit_alias(held)
        else:
            tensor._view = self._visit_view(held)
        history = tensor._history
        self.found.append(Found(held, node, tensor._view, history, link_to(tensor)[1]))
        path = f"whether {path} requires grad"
        if history is None:
            self._script.require(f"{register}._history is None", path)
        else:
            self._visit_history(self._watch.part(history, f"{register}._history", path), held)

    def _may_tabulate(self, held: Held) -> bool:
        return len(self.found) >= FEW_TENSORS and not vars(held.value)

    def _is_plain_alias(self, held: Held) -> bool:
        view = held.value._view
        is_whole = view.is_detached and not view.steps and view.path is None
        return is_whole and self._watch.sizes.is_steady(view.shape, f"the shape of {held.path}")

    def _visit_alias(self, held: Held) -> None:
        self.tables.add_alias(held)
        source, expression = held.value._view.source, f"{held.register}._view.source"
        self._watch.visit(self._watch.part(source, expression, f"the base of {held.path}"))

    def _visit_owner(self, held: Held) -> Pending:
        tensor, register, path = held
        node: Pending = tensor._node
        is_exposed, sizes = exposure.is_exposed(tensor), self._watch.sizes
        is_plain = not is_exposed and tensor._history is None and self._may_tabulate(held)
        if is_plain and sizes.is_steady(node.shape, f"the shape of {path}"):
            self.tables.add_owner(held)
        else:
            self._guard_owner(held, is_exposed)
        if is_exposed:
            self.exposed.add(held)
            return node
        if (first := self.owners.setdefault(node, register)) != register:
            self._script.require(f"{register}._node is {first}._node", path)
        return node

    def _guard_owner(self, held: Held, is_exposed: bool) -> None:
        (tensor, register, path), script, sizes = held, self._script, self._watch.sizes
        node = tensor._node
        script.require(f"{register}._view is None", f"the layout of {path}")
        shape = sizes.dims(node.shape, f"(node := {register}._node).shape", f"the shape of {path}")
        sizes.show(node, shape=shape)
        now = script.call(exposure.is_exposed, register)
        if is_exposed and not node.device and node.buffer.capacity <= exposure.SMALL_BYTES:
            now = "node.exposure is not None"  # a snapshot is quicker than asking who holds it
        script.require(
            f"node.dtype is {script.constant(node.dtype)} and node.device == {node.device} and "
            + (now if is_exposed else f"(node.exposure is None or not {now})"),
            f"the type, device or sharing of {path}",
        )

    def _visit_view(self, held: Held) -> View:
        """Where a view starts is traced, so that each batch sliced from one tensor is replayed."""
        (tensor, register, path), script = held, self._script
        view: View = tensor._view
        at, layout = script.load(f"{register}._view"), f"the layout of {path}"
        script.require(f"{at} is not None", layout)
        sizes, of_shape = self._watch.sizes, f"the shape of {path}"
        shape = sizes.dims(view.shape, f"{at}.shape", of_shape)
        count = f"len({at}.steps) == {len(view.steps)}" if view.steps else f"not {at}.steps"
        has_path = f"{at}.path is {'None' if view.path is None else 'not None'}"
        script.require(f"{at}.is_detached is {view.is_detached} and {count} and {has_path}", layout)
        source = f"{at}.source if (link := {at}.link)[1] else link[0]"  # which saves a call
        self._watch.visit(self._watch.part(view.source, source, f"the base of {path}"))
        strides = sizes.dims(view.strides, f"{at}.strides", f"{of_shape} or its strides")
        if view.path is not None:
            self._watch.meet(self._watch.part(view.path, f"{at}.path", layout))
            if handle.requires_grad(tensor):
                is_retained = f"{script.call(_is_retained, register)} is {_is_retained(tensor)}"
                script.require(is_retained, f"whether {path} retains its gradient")
                if not view.steps:  # its uses take the step in its path, with the sizes there
                    all_pinned(shape)
        registers = script.unpack(f"{at}.steps", len(view.steps))
        steps = [self._visit_step(Held(*x, path)) for x in zip(view.steps, registers, strict=True)]
        if steps:
            offset = self._traced(view.offset, f"{at}.offset", layout)
            pairs = zip(view.steps, steps, strict=True)
            untraced = tuple(old._replace(argument=new.argument) for old, new in pairs)
            view = view._replace(steps=untraced, offset=offset)
        sizes.show(view, shape=shape, strides=strides, steps=tuple(steps))
        return view

    def _visit_step(self, held: Held) -> Step:
        (step, register, path), script = held, self._script
        layout, kind = f"the layout of {path}", script.constant((step.op, step.attribute))
        script.require(f"{register}[:3:2] == {kind}", layout)
        of_shape = f"the shape of a view that {path} was taken through"
        shape = self._watch.sizes.dims(step.shape, f"{register}.shape", of_shape)
        if step.op is ops.SLICE:
            start = self._traced(step.argument.number, f"{register}.argument.number", layout)
            return Step(step.op, shape, step.attribute, scalar(start))
        if (positions := step.argument) is not None:
            owner = script.load(script.call(wrap, f"{register}.argument"))
            if (first := self.owners.setdefault(positions, owner)) != owner:
                script.require(f"{owner}._node is {first}._node", layout)
            shape = all_pinned(shape)  # which is that of the positions
        return Step(step.op, shape, step.attribute, positions)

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

    def _visit_history(self, held: Held, owner: Held) -> None:
        if self._watch.meet(held):
            self._watch.require_type(held)
            if isinstance(leaf := held.value, Leaf):
                active = Place(held, IS_ACTIVE, "is_active", leaf.is_active, held.path)
                self._watch.use(active, Use.READ)
                self._unwatched[leaf] = held._replace(path=f"{owner.path}.grad")
                if self._script.traces_sizes and any_traced(owner.value._shape):
                    self._trace_leaf(held, owner.value._shape)

    def _trace_leaf(self, held: Held, shape: Dims) -> None:
        """It has a copy of its tensor's shape, which a gradient gets."""
        (leaf, register, path), script = held, self._script
        if [*map(bare, leaf.shape)] == [*map(bare, shape)]:
            self._watch.sizes.show(leaf, shape=Size(shape))
        script.require(f"{register}.shape == {script.number(tuple(leaf.shape))}", path)

    def visit_gradient(self, held: Held) -> None:
        """A tensor may have a gradient though it does not require one."""
        tensor, register, path = held
        leaf = gradients.leaf_of(tensor)
        expression = f"{register}._leaf"
        if tensor._history is not leaf:  # so a replay's tensor may not have one yet
            expression = self._script.call(gradients.leaf_of, register)
        if id(leaf) not in self._watch.known:
            expression = self._script.load(expression)
        self._visit_history(Held(leaf, expression, f"{path}.grad"), held)
        self.visit_leaf(leaf)

    def visit_leaf(self, leaf: Leaf) -> None:
        """Guard a gradient, which is left until it is used because a forward pass never does."""
        if held := self._unwatched.pop(leaf, None):
            grad = gradients.gradient_of(leaf)
            access = GRADIENT._replace(text=self._script.call(gradients.gradient_of, "{0}"))
            self._watch.use(Place(held, access, "grad", grad, held.path), Use.READ)
            self._watch.use(Place(held, STRIDES, "strides", leaf.strides, held.path), Use.READ)

    def require_none_of(self, written: set[int]) -> None:
        """Another thread's write would pass for the call's own, and every replay would make it."""
        for held, *_ in self.found if written else ():
            if id(held.value) in written:
                raise Unreplayable(f"another thread writes to {held.path}", may_pass=True)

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
