"""`grad`, `vjp` and `jvp`: run a function from fresh points in history, and propagate from them.

Each call has points of its own, so it never mistakes an outer call's dependence for its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from aakaar.frontend.core import exposure, history, nesting, views
from aakaar.frontend.core.capture import current
from aakaar.frontend.core.gradients import history_of
from aakaar.frontend.core.handle import owner_of, wrap
from aakaar.frontend.core.history import End, GradientBoundary, History, mode, parents_of
from aakaar.frontend.ops import creation
from aakaar.frontend.tensor_class import Tensor
from aakaar.frontend.transforms import propagate
from aakaar.frontend.transforms.requests import checked_seed, tracking
from aakaar.func import trees

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


class Run:
    """A function's results, and the history that leads to them from its inputs."""

    def __init__(
        self, name: str, function: Function, primals: Any, has_aux: bool, is_forward: bool = False
    ) -> None:
        self.name, self.primals, self._is_tracked = name, primals, mode.enabled
        self.inputs = trees.tensors(name, "the inputs to differentiate", primals)
        self.origins = [self._origin(tensor) for tensor in self.inputs]
        if not self.origins:
            raise ValueError(f"{name}: there is no tensor to differentiate with respect to")
        self.output, self.aux = self._call(function, is_forward), None
        if has_aux:
            if not isinstance(self.output, tuple) or len(self.output) != 2:
                raise TypeError(f"{name}: with has_aux, the function must return (output, aux)")
            self.output, self.aux = self.output
        self.outputs = trees.tensors(name, "the function's output", self.output)
        self.roots = [history_of(tensor) for tensor in self.outputs]
        ancestry = self._ancestry(self.roots)
        self.path = propagate.downstream(ancestry, self.origins)
        self._is_nested = self._leads_outside(self.roots, ancestry)

    def _origin(self, tensor: Tensor) -> History:
        if not tensor.dtype.is_floating_point:
            raise TypeError(
                f"{self.name}: an input to differentiate is {tensor.dtype.name}, and not of a "
                "floating-point type"
            )
        node, past = current(tensor)
        return history.origin(node, past if mode.enabled else None)

    def _call(self, function: Function, is_forward: bool) -> Any:
        given = [*map(_starting_at, self.origins, self.inputs)]
        versions, before = [*map(exposure.version, given)], mode.carries_tangents
        mode.carries_tangents = before or is_forward
        try:
            with tracking(True), nesting.transforming():
                result = function(trees.filled(self.primals, given))
        finally:
            mode.carries_tangents = before
        for tensor, version in zip(given, versions, strict=True):
            if exposure.version(tensor) is not version:
                raise RuntimeError(
                    f"{self.name}: the function changes in place an input that it is "
                    "differentiated with respect to; clone() it first"
                )
        return result

    def _ancestry(self, roots: Iterable[History | None]) -> list[History]:
        return propagate.since(self.name, roots, history.age(self.origins[0]))

    def _leads_outside(self, roots: Sequence[History | None], ancestry: list[History]) -> bool:
        """Whether anything but this transform can want a derivative of the roots."""
        steps = (x for x in ancestry if isinstance(x, GradientBoundary) or not isinstance(x, End))
        reached = [*roots, *(parent for x in ancestry for parent in parents_of(x))]
        return self._is_tracked and not {None, *steps}.issuperset(reached)

    def released(self, tree: Any) -> Any:
        """Results for the caller, with no history unless something outside can use it."""
        roots = [history_of(x) for x in trees.leaves(tree) if isinstance(x, Tensor)]
        if self._leads_outside(roots, self._ancestry(roots)):
            return tree
        return trees.mapped(lambda x: x.detach() if isinstance(x, Tensor) else x, tree)

    def _needs_history(self, seeds: Iterable[Tensor]) -> bool:
        return mode.enabled and (self._is_nested or any(x.requires_grad for x in seeds))

    def _seeds(self, what: str, given: Any, tree: Any, likes: list[Tensor]) -> list[Tensor]:
        found = trees.matched(f"{self.name}: the {what}s are nested differently", given, tree)
        pairs = zip(found, likes, strict=True)
        return [checked_seed(self.name, f"a {what}", seed, like) for seed, like in pairs]

    def pull_back(self, cotangents: Any) -> Any:
        given = self._seeds("cotangent", cotangents, self.output, self.outputs)
        with tracking(self._needs_history(given)):
            seeds: propagate.Totals = {}
            propagate.add(seeds, ((x, y) for x, y in zip(self.roots, given, strict=True) if x))
            found = propagate.backwards(seeds, self.path, dict.fromkeys(self.origins))
            return trees.filled(self.primals, _or_zeros(found, self.origins, self.inputs))

    def push_forward(self, tangents: Any) -> Any:
        given = self._seeds("tangent", tangents, self.primals, self.inputs)
        with tracking(self._needs_history(given)):
            found = propagate.forwards(dict(zip(self.origins, given, strict=True)), self.path)
            return trees.filled(self.output, _or_zeros(found, self.roots, self.outputs))


def _starting_at(point: History, tensor: Tensor) -> Tensor:
    """What the function gets for an input. It sees outside writes to memory that is exposed."""
    if not exposure.is_exposed(owner_of(tensor)):
        return wrap(point.values[0], point)
    given = views.detach(tensor)
    given._history = point
    return given


def _or_zeros(
    found: propagate.Totals, points: Sequence[History | None], likes: list[Tensor]
) -> list[Tensor]:
    pairs = zip(points, likes, strict=True)
    return [
        propagate.own(found[x]) if x and x in found else creation.zeros_like(like)
        for x, like in pairs
    ]


def require_callable(name: str, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{name}: expected a function, not {type(function).__name__}")


def chosen(
    name: str, function: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, Any]:
    """The arguments that `argnums` picks, as one value, and the function of that value alone."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or any(type(n) is not int for n in numbers):
        raise TypeError(f"{name}: argnums must be an int or a tuple of ints, not {argnums!r}")
    if any(not -len(args) <= n < len(args) for n in numbers):
        raise ValueError(f"{name}: argnums is {argnums}, with {len(args)} positional argument(s)")
    if len({n % len(args) for n in numbers}) < len(numbers):
        raise ValueError(f"{name}: argnums, {argnums}, names an argument twice")

    def partial(picked: Any) -> Any:
        given = list(args)
        for n, value in zip(numbers, picked if argnums is numbers else (picked,), strict=True):
            given[n] = value
        return function(*given, **kwargs)

    return partial, tuple(args[n] for n in numbers) if argnums is numbers else args[numbers[0]]


def _gradient_function(
    name: str, func: Function, argnums: Argnums, has_aux: bool, arrange: Callable[[Run, Any], Any]
) -> Function:
    require_callable(name, func)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        run = Run(name, *chosen(name, func, argnums, args, kwargs), has_aux)
        output = run.output
        if not isinstance(output, Tensor) or output.shape or not output.dtype.is_floating_point:
            found = type(output).__name__
            found = f"{output.dtype.name} of {output.shape}" if found == "Tensor" else found
            raise RuntimeError(
                f"{name}: the function must return one floating-point tensor with no dimensions, "
                f"not {found}; sum it, or use has_aux, vjp or jacrev"
            )
        return arrange(run, run.pull_back(creation.ones_like(output)))

    return differentiated


def _value(run: Run, has_aux: bool) -> Any:
    output = run.released(run.output)
    return (output, run.released(run.aux)) if has_aux else output


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of `func` with respect to the arguments at `argnums`.

    With `has_aux`, `func` returns `(output, aux)`, and the new function `(gradient, aux)`.
    """
    return _gradient_function(
        "grad", func, argnums, has_aux, lambda run, x: (x, run.released(run.aux)) if has_aux else x
    )


def value_and_grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """As `grad`, giving `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    return _gradient_function(
        "value_and_grad", func, argnums, has_aux, lambda run, x: (_value(run, has_aux), x)
    )


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """As `value_and_grad`, in PyTorch's order."""
    return _gradient_function(
        "grad_and_value", func, argnums, has_aux, lambda run, x: (x, _value(run, has_aux))
    )


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to a gradient for each primal."""
    require_callable("vjp", func)
    run = Run("vjp", lambda given: func(*given), primals, has_aux)
    return run.released(run.output), run.pull_back, *[run.released(run.aux)] * has_aux


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and how fast it changes as the primals move along the tangents.

    With `strict`, an output that does not depend on the primals is an error, and not zeros.
    """
    require_callable("jvp", func)
    if not isinstance(primals, tuple):
        raise TypeError(f"jvp: primals must be a tuple of arguments, not {type(primals).__name__}")
    run = Run("jvp", lambda given: func(*given), primals, has_aux, is_forward=True)
    if strict and not {*run.path, *run.origins}.issuperset(run.roots):
        raise RuntimeError("jvp: an output does not depend on the primals, and strict is set")
    moved = run.push_forward(tangents)
    return run.released(run.output), moved, *[run.released(run.aux)] * has_aux
