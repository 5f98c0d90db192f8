"""`autograd.grad`, and a `backward` whose gradients can be differentiated again."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aakaar.frontend import (
    arguments,
    backpropagation,
    creation,
    devices,
    layout,
    listening,
    nesting,
    sweeps,
)
from aakaar.frontend.capture import Step, current, record, replay, wrap
from aakaar.frontend.gradients import history_of
from aakaar.frontend.handle import Tensor
from aakaar.frontend.history import End, History, Leaf, age, mode, parents_of
from aakaar.ir.ops import Op

Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None
Box = tuple[range, ...]  # the positions that slices leave along each axis


@contextmanager
def tracking(is_on: bool) -> Iterator[None]:
    before, mode.enabled = mode.enabled, is_on
    try:
        yield
    finally:
        mode.enabled = before


def own(tensor: Tensor) -> Tensor:
    """A derivative as a tensor for the user, which aliases nothing."""
    return record(Op.COPY, tensor.dtype, tensor._shape, (tensor,))


def checked_seed(name: str, what: str, seed: object, like: Tensor) -> Tensor:
    seed = arguments.tensor_argument(name, seed)
    if seed._shape != like._shape:
        raise RuntimeError(f"{name}: {what} has shape {seed.shape}, not {like.shape}")
    if seed._device != like._device:
        raise devices.mismatch(name, like._device, seed._device)
    return seed.to(like.dtype)


def _listed(name: str, what: str, tensors: Tensors) -> list[Tensor]:
    given = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    for n, tensor in enumerate(given):
        if not arguments.tensor_argument(name, tensor).requires_grad:
            raise RuntimeError(f"{name}: {what} {n} does not require grad and has no grad_fn")
    if not given:
        raise ValueError(f"{name}: expected at least one {what}")
    return given


def _seeds(name: str, outputs: Tensors, gradients: Gradients) -> sweeps.Totals:
    roots = _listed(name, "output", outputs)
    seeds: sweeps.Totals = {}
    if gradients is None:
        gradients = [None] * len(roots)
    given = [gradients] if isinstance(gradients, Tensor) else list(gradients)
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
        sweeps.add(seeds, [(history, checked_seed(name, "the gradient", seed, root))])
    return seeds


def _narrowed(box: Box | None, step: Step) -> Box | None:
    """What a further slice leaves. None stands for a box whose place is not known yet."""
    if box is None or step.argument is None or type(start := step.argument.data) is not int:
        return None
    axis, stride = step.attribute
    return (*box[:axis], box[axis][start::stride][: step.shape[axis]], *box[axis + 1 :])


def _lies_within(inner: Box, outer: Box) -> bool:
    pairs = zip(inner, outer, strict=True)
    return all(n in wide for narrow, wide in pairs for n in (*narrow[:2], *narrow[-1:]))


class _Input:
    """A view has no history of its own: each use derives one afresh from its base's. So its
    gradient is its part of all that comes back to the base by the same sort of view, less what
    comes by slices that reach outside it, which cannot have been taken from it."""

    def __init__(self, name: str, tensor: Tensor) -> None:
        view = tensor._view
        is_view = view is not None and not view.is_detached
        base = view.source._history if view and is_view else tensor._history
        assert base is not None
        self.base, self.steps = base, view.steps if view and is_view else ()
        self.targets = [base]
        if view and self.steps and layout.overlaps(view.shape, view.strides):
            raise RuntimeError(
                f"{name}: several elements of an expanded input share one location; clone() it, "
                "and compute the outputs from the clone"
            )

    def find_uses(self, ancestry: list[History]) -> None:
        if self.steps:
            first = self.steps[0].op
            self.targets = [x for x in ancestry if x.op is first and x.parents[:1] == (self.base,)]
            if first is Op.SLICE and self.targets:
                self.targets = self._slices_within(ancestry)

    def _slices_within(self, ancestry: list[History]) -> list[History]:
        """The uses that start a run of slices which ends inside this view's own first run."""
        whole: Box = tuple(map(range, self.targets[0].values[1].shape))
        bounds: Box | None = whole
        for step in itertools.takewhile(lambda step: step.op is Op.SLICE, self.steps):
            bounds = _narrowed(bounds, step)
        runs: dict[History | None, tuple[History | None, Box | None]] = {self.base: (None, whole)}
        kept = set()
        for history in ancestry:
            if history.op is Op.SLICE and history.values and history.parents[0] in runs:
                use, box = runs[history.parents[0]]
                out, _, start = history.values
                box = _narrowed(box, Step(Op.SLICE, out.shape, history.attribute, start))
                runs[history] = use or history, box
                if box is None or bounds is None or _lies_within(box, bounds):
                    kept.add(use or history)
        return [use for use in self.targets if use in kept]

    def gradient(self, found: sweeps.Totals) -> Tensor | None:
        if not self.steps:
            return found.get(self.base)
        totals: sweeps.Totals = {}
        for use in filter(found.__contains__, self.targets):
            sweeps.add(totals, sweeps.pull_back(use, found[use], [self.base]))
        return wrap(*replay(self.steps, *current(totals[self.base]))) if totals else None


def _finished(gradient: Tensor, input: Tensor) -> Tensor:
    """A tracked gradient depends on its input, if only with a slope of zero, as that of relu."""
    return record(Op.ASSIGN, input.dtype, input._shape, (input, gradient))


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
    """The gradient of the outputs with respect to each input. No `.grad` changes.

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
    tensors = _listed(name, "input", inputs)
    wanted = [_Input(name, tensor) for tensor in tensors]
    with tracking(bool(create_graph)):
        seeds = _seeds(name, outputs, grad_outputs)
        ancestry = sweeps.since(name, seeds, min(age(x.base) for x in wanted))
        if listener := listening.current.listener:  # another call's may lead to an input
            met = [*seeds, *(parent for x in ancestry for parent in parents_of(x))]
            listener.differentiates([x for x in met if x and not isinstance(x, Leaf)])
        for input in wanted:
            input.find_uses(ancestry)
        targets = dict.fromkeys(target for input in wanted for target in input.targets)
        path = sweeps.downstream(ancestry, targets)
        found = sweeps.backwards(seeds, path, targets)
        results = []
        for n, (tensor, input) in enumerate(zip(tensors, wanted, strict=True)):
            gradient = input.gradient(found)
            if gradient is None and materialize_grads:
                gradient = creation.zeros_like(tensor)
            if gradient is None and not allow_unused:
                raise RuntimeError(
                    f"{name}: the outputs do not depend on input {n}; pass allow_unused=True to "
                    "get None for it, or materialize_grads=True to get zeros"
                )
            finish = _finished if create_graph else lambda gradient, _: own(gradient)
            results.append(None if gradient is None else finish(gradient, tensor))
    if not (create_graph if retain_graph is None else retain_graph):
        backpropagation.free(path)
    return tuple(results)  # type: ignore[arg-type]


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Add the gradients of several tensors to `.grad` of every leaf that they were made from."""
    if nesting.current.transforms:
        raise RuntimeError(
            "backward: it changes `.grad`, which a transformed function cannot do; "
            "use aakaar.grad or autograd.grad, and return the result"
        )
    with tracking(bool(create_graph)):
        seeds = _seeds("backward", tensors, grad_tensors)
        ancestry = sweeps.since("backward", seeds, -1)
        leaves = {x: None for x in ancestry if isinstance(x, Leaf)}
        path = sweeps.downstream(ancestry, leaves)
        found = sweeps.backwards(seeds, path, leaves)
        gradients: dict[End, Tensor] = {x: own(found[x]) for x in leaves if x in found}
    if listener := listening.current.listener:
        listener.differentiates(list(leaves))
    if not (create_graph if retain_graph is None else retain_graph):
        backpropagation.free(path)
    backpropagation.deliver(gradients, bool(create_graph))
