"""`autograd.grad`, and `backward` wherever one request for all the leaves will not do."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from aakaar.frontend.core import arguments, devices, handle, jit_hooks, nesting, views
from aakaar.frontend.core.capture import current, record
from aakaar.frontend.core.gradients import history_of, keeper_of_gradient, retained
from aakaar.frontend.core.handle import Step, replay
from aakaar.frontend.core.history import End, History, Leaf, age, mode, parents_of
from aakaar.frontend.ops import creation
from aakaar.frontend.transforms import backpropagation, propagate
from aakaar.rules.writes import ASSIGN
from aakaar.runtime.signals import scope

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

Tensors: TypeAlias = "Tensor | Sequence[Tensor]"
Gradients: TypeAlias = "Tensor | Sequence[Tensor | None] | None"


@scope
def tracking(is_on: bool) -> Iterator[None]:
    before, mode.enabled = mode.enabled, is_on
    try:
        yield
    finally:
        mode.enabled = before


def checked_seed(name: str, what: str, seed: object, like: Tensor) -> Tensor:
    seed = arguments.tensor_argument(name, seed)
    if seed._shape != like._shape:
        raise RuntimeError(f"{name}: {what} has shape {seed.shape}, not {like.shape}")
    if seed._device != like._device:
        raise devices.mismatch(name, like._device, seed._device)
    return seed.to(like.dtype)


def _listed(name: str, what: str, tensors: Tensors) -> list[Tensor]:
    given = [tensors] if isinstance(tensors, handle.Tensor) else list(tensors)
    for n, tensor in enumerate(given):
        if not arguments.tensor_argument(name, tensor).requires_grad:
            raise RuntimeError(f"{name}: {what} {n} does not require grad and has no grad_fn")
    if not given:
        raise ValueError(f"{name}: expected at least one {what}")
    return given


def _seeds(name: str, outputs: Tensors, gradients: Gradients) -> propagate.Totals:
    roots = _listed(name, "output", outputs)
    seeds: propagate.Totals = {}
    if gradients is None:
        gradients = [None] * len(roots)
    given = [gradients] if isinstance(gradients, handle.Tensor) else list(gradients)
    if len(given) != len(roots):
        raise RuntimeError(f"{name}: got {len(given)} gradients for {len(roots)} outputs")
    for root, seed in zip(roots, given, strict=True):
        if seed is None and root.numel() != 1:
            raise RuntimeError(
                f"{name}: a tensor of {root.shape} is not a scalar; sum it, or pass a gradient"
            )
        seed = creation.ones_like(root) if seed is None else seed
        history = history_of(root)
        assert history is not None
        propagate.add(seeds, [(history, checked_seed(name, "the gradient", seed, root))])
    return seeds


class _Input:
    """A tensor whose gradient is wanted, and the points in history that it is found from.

    A view has no history of its own: each use derives one afresh from its base's. So its gradient
    is gathered from its uses, and from those of the views that were taken from it.
    """

    def __init__(self, tensor: Tensor) -> None:
        view = tensor._view
        base = (tensor if view is None or view.is_detached else view.source)._history
        assert base is not None
        self.tensor, self.base, self.view_path = tensor, base, view.path if view else None
        self.points: dict[History, list[Step]] = {} if self.view_path else {base: []}

    def find_uses(self, uses: list[History]) -> None:
        """A use that is older than the base's history saw the values from before a write."""
        if self.view_path is None:
            return
        if hooks := jit_hooks.current.hooks:
            hooks.gathers_uses(self.tensor)
        for use in uses:
            steps = views.steps_between(self.view_path, use.path)
            if steps is not None and age(use) > age(self.base):
                self.points[use] = steps

    def gradient(self, found: propagate.Totals) -> Tensor | None:
        reached = [(found[point], steps) for point, steps in self.points.items() if point in found]
        parts = [self._carried_back(*pair) for pair in reached]
        return functools.reduce(operator.add, parts) if parts else None

    def _carried_back(self, gradient: Tensor, steps: list[Step]) -> Tensor:
        """This tensor's share of the gradient of the view that `steps` take from it."""
        start = End(self.tensor)
        _, history = replay(steps, current(self.tensor)[0], start) if steps else (None, start)
        while history is not start:
            assert history is not None
            [(history, gradient)] = propagate.pull_back(history, {0: gradient}, history.parents[:1])
        return gradient


def _oldest(inputs: list[_Input]) -> int:
    return min(age(input.base) for input in inputs)


def _propagated(
    seeds: propagate.Totals,
    ancestry: list[History],
    inputs: list[_Input],
    leaves: Sequence[Leaf] = (),
    retaining: Sequence[_Input] = (),
) -> tuple[propagate.Totals, list[History]]:
    """The gradients at the inputs' points and at the leaves, and the ops on the way to them.

    It gives those at the points of `retaining` too, if they lie on that way.
    """
    if hooks := jit_hooks.current.hooks:  # another call's may lead to an input
        met = [*seeds, *(parent for x in ancestry for parent in parents_of(x))]
        hooks.differentiates([x for x in met if x and not isinstance(x, Leaf)])
    uses = [history for history in ancestry if hasattr(history, "path")]
    for input in (*inputs, *retaining):
        input.find_uses(uses)
    targets = dict.fromkeys([*leaves, *(point for input in inputs for point in input.points)])
    path = propagate.downstream(ancestry, targets)
    if retaining:
        passed = set(path)
        targets |= dict.fromkeys(x for input in retaining for x in input.points if x in passed)
    return propagate.backwards(seeds, path, targets), path


def _retaining(besides: Sequence[Tensor] = ()) -> list[_Input]:
    """The tensors that `retain_grad` was called on. A transform changes no `.grad`."""
    if nesting.current.transforms:
        return []
    return [_Input(x) for x in retained() if not any(x is other for other in besides)]


def _kept(inputs: list[_Input], found: propagate.Totals, is_retained: bool) -> propagate.Totals:
    """The gradient of each input that was reached, by the record that is to keep it."""
    totals: propagate.Totals = {}
    for input in inputs:
        if (gradient := input.gradient(found)) is not None:
            if is_retained:
                jit_hooks.cannot_be_replayed("its backward pass meets a retain_grad()")
            keeper = keeper_of_gradient(input.tensor)
            keeper.is_active, totals[keeper] = True, gradient  # it may have been a frozen leaf
    return totals


def _finished(gradient: Tensor, input: Tensor) -> Tensor:
    """A tracked gradient depends on its input, if only with a slope of zero, as that of relu."""
    if not mode.enabled:
        return propagate.own(gradient)
    return record(ASSIGN, input.dtype, input._shape, (input, gradient))


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]:
    """The gradient of the outputs with respect to each input.

    No `.grad` changes, except that of a tensor on the way that retains its gradient.

    With `create_graph` the gradients have history, so they can be differentiated in turn. An input
    that the outputs do not depend on is an error; `allow_unused` gives None for it, and
    `materialize_grads` zeros.
    """
    name = "autograd.grad"
    arguments.refuse(name, is_grads_batched=is_grads_batched, only_inputs=not only_inputs)
    if materialize_grads and allow_unused is False:
        raise ValueError(f"{name}: materialize_grads needs allow_unused to be True or left out")
    if mode.carries_tangents and not create_graph:
        raise RuntimeError(f"{name}: inside jvp it would lose its tangents; pass create_graph=True")
    wanted = [_Input(tensor) for tensor in _listed(name, "input", inputs)]
    with tracking(bool(create_graph)):
        seeds = _seeds(name, outputs, grad_outputs)
        ancestry, retaining = propagate.since(name, seeds, _oldest(wanted)), _retaining()
        found, path = _propagated(seeds, ancestry, wanted, retaining=retaining)
        kept = propagate.for_leaves(totals) if (totals := _kept(retaining, found, True)) else {}
        results = []
        for n, input in enumerate(wanted):
            tensor, gradient = input.tensor, input.gradient(found)
            if gradient is None and materialize_grads:
                gradient = creation.zeros_like(tensor)
            if gradient is None and not allow_unused:
                raise RuntimeError(
                    f"{name}: the outputs do not depend on input {n}; pass allow_unused=True to "
                    "get None for it, or materialize_grads=True to get zeros"
                )
            results.append(None if gradient is None else _finished(gradient, tensor))
    if not (create_graph if retain_graph is None else retain_graph):
        backpropagation.free(path)
    if kept:
        backpropagation.deliver(kept, bool(create_graph))
    return tuple(results)  # type: ignore[arg-type]


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of several tensors to `.grad` of every leaf that they were made from.

    With `inputs`, only those tensors get a gradient, which need not be leaves, and any on the way
    to them that retain theirs.
    """
    name = "backward"
    if nesting.current.transforms:
        raise RuntimeError(
            f"{name}: it changes `.grad`, which a transformed function cannot do; "
            "use aakaar.grad or autograd.grad, and return the result"
        )
    named = retained() if inputs is None else _listed(name, "input", inputs)
    wanted = [_Input(tensor) for tensor in dict.fromkeys(named)]
    with tracking(bool(create_graph)):
        seeds = _seeds(name, tensors, grad_tensors)
        ancestry = propagate.since(name, seeds, -1 if inputs is None else _oldest(wanted))
        leaves = [x for x in ancestry if inputs is None and isinstance(x, Leaf)]
        retaining = [] if inputs is None else _retaining(besides=named)
        found, path = _propagated(seeds, ancestry, wanted, leaves, retaining)
        totals: propagate.Totals = {leaf: found[leaf] for leaf in leaves if leaf in found}
        totals |= _kept(wanted, found, inputs is None) | _kept(retaining, found, True)
        gradients = propagate.for_leaves(totals)
    if not (create_graph if retain_graph is None else retain_graph):
        backpropagation.free(path)
    backpropagation.deliver(gradients, bool(create_graph))
