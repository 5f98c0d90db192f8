"""What optimizers share: parameter groups, and a step that runs as one plan."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from aakaar.engine import budget, cells
from aakaar.engine.execution import compute, confirm_all
from aakaar.engine.pending import WRITE, Pending
from aakaar.frontend import arguments, gradients, views, writes
from aakaar.frontend.capture import build, scalar
from aakaar.frontend.handle import Tensor
from aakaar.frontend.history import enable_grad, no_grad
from aakaar.ir.dtypes import float64
from aakaar.ir.ops import Op

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[Group]


def zero_grad_all(params: Iterable[Tensor]) -> None:
    """Set each parameter's `.grad` to None."""
    gradients.clear(params)


def setting(value: float) -> Pending:
    """A hyperparameter as a kernel's argument, so that changing it compiles nothing."""
    return scalar(value, float64)


def advance(op: Op, target: Tensor, *operands: Tensor | Pending, attribute: Any = None) -> None:
    """Replace `target` by one of the optimizer ops applied to it."""
    node, _ = build(op, target.dtype, target.shape, (target, *operands), attribute)
    writes.install(target, node)


class Optimizer:
    """`param_groups` may be changed between steps. A subclass defines `update` or `step`."""

    def __init__(self, params: Params, defaults: Group) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: expected an iterable of tensors, not one tensor")
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{name}: the list of parameters is empty")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        name, given = type(self).__name__, param_group["params"]
        params = [given] if isinstance(given, Tensor) else list(given)
        taken = {id(p) for group in self.param_groups for p in group["params"]}
        for parameter in params:
            if not arguments.tensor_argument(name, parameter).is_leaf:
                raise ValueError(f"{name}: cannot optimize a tensor that is not a leaf")
            if id(parameter) in taken:
                raise ValueError(f"{name}: a parameter appears more than once")
            taken.add(id(parameter))
        group = {**self.defaults, **param_group, "params": params}
        self.check(group)
        self.param_groups.append(group)

    def check(self, group: Group) -> None:
        """Refuse bad options."""
        for option in self.defaults:
            if isinstance(value := group[option], int | float) and not value >= 0:
                name = type(self).__name__
                raise ValueError(f"{name}: {option} must not be negative, but is {value}")

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            gradients.clear(group["params"], set_to_none)

    def update(self, group: Group, pairs: list[tuple[Tensor, Tensor]]) -> None:
        """Record the update of one group's parameters, each paired with its gradient."""
        raise NotImplementedError(f"{type(self).__name__} defines neither update() nor step()")

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Run the forward pass, the backward pass and the update, as far as they are pending.

        If a check in them fails, every parameter and all the state stay as they were.
        """
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        # Whatever earlier work has left to raise comes first, so an error means no step was taken.
        budget.watch_memory()
        confirm_all()
        known = len(self.state)
        with no_grad():
            for group in self.param_groups:
                pairs = [(p, grad) for p in group["params"] if (grad := p.grad) is not None]
                self.update(group, pairs)
        for parameter in list(self.state)[known:] if len(self.state) > known else ():
            node = views.rooted(parameter).source._node
            if node.state & WRITE:  # a first step that is undone leaves no state behind
                node.data = functools.partial(self.state.pop, parameter, None)
        compute(cells.written.pending())
        return loss
