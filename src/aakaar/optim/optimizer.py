"""What optimizers share: parameter groups, and a step that runs as one plan."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from aakaar.engine import budget, cells, interrupts
from aakaar.engine.backends import backend_for
from aakaar.engine.execution import compute, confirm_all, lock
from aakaar.engine.pending import WRITE, Pending
from aakaar.frontend import (
    arguments,
    creation,
    gradients,
    layout,
    listening,
    realization,
    views,
    writes,
)
from aakaar.frontend.capture import Dims, build, scalar
from aakaar.frontend.handle import Tensor
from aakaar.frontend.history import enable_grad, no_grad
from aakaar.ir.dtypes import DType, computed_as, float64
from aakaar.ir.ops import Op

Group = dict[str, Any]
Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]

_NOT_NEGATIVE = ("lr", "eps", "weight_decay", "momentum", "dampening", "alpha")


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


def _first_value(name: str, parameter: Tensor) -> Tensor:
    """Zeros that are in memory already, so that the first step is the same plan as the second."""
    if name == "step":
        zeros = creation.zeros((), dtype=float64, device=parameter.device)
    else:
        zeros = creation.zeros_like(parameter)
    owner = views.rooted(zeros).source
    with lock, suppress(MemoryError):  # which the step then meets again, and is undone whole
        owner._node.settle(backend_for(owner._device).zeros(owner._node.nbytes))
        if listener := listening.current.listener:
            listener.uploaded(owner)
    return zeros


def _fits(value: Any, shape: Dims, dtype: DType, device: int) -> bool:
    """Whether an optimizer's op, which checks nothing, can read it and write to it."""
    if not isinstance(value, Tensor):
        return False
    if (view := value._view) is None:
        node = value._node
        if node.shape == shape and node.dtype is dtype and node.device == device:
            return True  # the usual case, and a quick one
    elif layout.overlaps(view.shape, view.strides):
        return False
    is_near = computed_as(value.dtype) is computed_as(dtype)
    return is_near and value._shape == shape and value._device == device


def _restored(name: str, value: Any, parameter: Tensor) -> Any:
    """A copy of one entry of a parameter's state. A step count must not round like a half."""
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    dtype = float64 if name == "step" else parameter.dtype
    kept = dtype if value.dtype.is_floating_point or name == "step" else None
    return value.detach().to(parameter.device, kept, copy=True)


class Optimizer:
    """`param_groups` may be changed between steps. A subclass defines `update` or `step`.

    PyTorch's `foreach`, `fused` and `capturable` change nothing: a step is always one fused plan.
    """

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
        if params and all(isinstance(x, tuple) for x in params):  # from named_parameters()
            param_group = param_group | {"param_names": [label for label, _ in params]}
            params = [parameter for _, parameter in params]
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
        for option in _NOT_NEGATIVE:
            if isinstance(value := group.get(option), int | float) and not value >= 0:
                name = type(self).__name__
                raise ValueError(f"{name}: {option} must not be negative, but is {value}")

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            gradients.clear(group["params"], set_to_none)

    def state_names(self, group: Group) -> list[str]:
        """What `update` keeps for a parameter. Each but "step" is shaped like the parameter."""
        return []

    def state_of(self, parameter: Tensor, names: list[str]) -> dict[str, Any]:
        """A parameter's state, with zeros for any of `names` that it lacks."""
        state = self.state[parameter]
        for name in names:
            if name not in state:
                state[name] = _first_value(name, parameter)
        return state

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """The options and the state, with parameters as numbers. The tensors are not copies."""
        numbers = {id(parameter): n for n, parameter in enumerate(self._parameters())}
        return {
            "state": {
                numbers[id(p)]: dict(self.state[p]) for p in self._parameters() if self.state.get(p)
            },
            "param_groups": [
                group | {"params": [numbers[id(p)] for p in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy options and state in, to each parameter's device. An error changes nothing."""
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= set(state_dict):
            raise self._misfit("it is not a dict with the keys 'state' and 'param_groups'")
        saved = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in x] for x in (saved, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise self._misfit(f"its groups have {sizes[0]} parameters, and not {sizes[1]}")
        groups, state = [], defaultdict[Tensor, dict[str, Any]](dict)
        for given, own in zip(saved, self.param_groups, strict=True):
            if missing := [option for option in self.defaults if option not in given]:
                raise self._misfit(f"it lacks the options {missing}")
            groups.append(group := copy.deepcopy(dict(given)) | {"params": own["params"]})
            self.check(group)
            for number, parameter in zip(given["params"], own["params"], strict=True):
                if entries := state_dict["state"].get(number):
                    self._check_entries(number, parameter, entries, self.state_names(group))
                    state[parameter] = {k: _restored(k, v, parameter) for k, v in entries.items()}
        values = [value for entries in state.values() for value in entries.values()]
        realization.realize(*(value for value in values if isinstance(value, Tensor)))
        self.param_groups, self.state = groups, state

    def _check_entries(
        self, number: int, parameter: Tensor, entries: Mapping[str, Any], names: list[str]
    ) -> None:
        for name in names:
            value, shape = entries.get(name), () if name == "step" else parameter.shape
            if not isinstance(value, Tensor):
                raise self._misfit(f"parameter {number} has no tensor {name!r}")
            if value.shape != shape:
                raise self._misfit(f"{name} of parameter {number} is {value.shape}, not {shape}")

    def _misfit(self, why: str) -> ValueError:
        return ValueError(f"load_state_dict: the state does not fit {type(self).__name__}: {why}")

    def _ready_pairs(self, group: Group) -> list[tuple[Tensor, Tensor]]:
        """Each parameter that has a gradient, with it. Its state is made to fit, or refused."""
        pairs = [(p, grad) for p in group["params"] if (grad := p.grad) is not None]
        names = self.state_names(group)
        for parameter, _ in pairs:
            if state := self.state.get(parameter):
                like, device = (parameter._shape, parameter.dtype), parameter._device
                for name in names:
                    shape, dtype = ((), float64) if name == "step" else like
                    if name in state and not _fits(state[name], shape, dtype, device):
                        self._refit(parameter, name)
        return pairs

    def _refit(self, parameter: Tensor, name: str) -> None:
        """The program has set this entry, or has changed the parameter since it was made."""
        state = self.state[parameter]
        value, shape = state[name], () if name == "step" else parameter.shape
        if value is None:
            del state[name]
            return
        if name == "step" and isinstance(value, int | float):
            value = creation.full((), value, dtype=float64)
        if not isinstance(value, Tensor) or value.shape != shape:
            found = value.shape if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise RuntimeError(
                f"{type(self).__name__}: the {name} of a parameter must have shape {shape}, but is "
                f"{found}; resize the parameter's entry in `state` with it, or delete that entry"
            )
        state[name] = _restored(name, value, parameter)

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
        with interrupts.deferred(), no_grad():  # once recorded whole, the step can only run whole
            work = [(group, self._ready_pairs(group)) for group in self.param_groups]
            for group, pairs in work:
                self.update(group, pairs)
            for parameter in list(self.state)[known:] if len(self.state) > known else ():
                node = views.rooted(parameter).source._node
                if node.state & WRITE:  # a first step that is undone leaves no state behind
                    node.data = functools.partial(self.state.pop, parameter, None)
        compute(cells.written.pending())
        return loss
