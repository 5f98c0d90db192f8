"""What optimizers share: parameter groups, and a step that runs as one plan."""

from __future__ import annotations

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from aakaar.compiler.backends import backend_for
from aakaar.compiler.collector import collector_paused
from aakaar.engine import budget, cells, interrupts, pending
from aakaar.engine.execution import compute, give_up_any_step
from aakaar.engine.pending import WRITE
from aakaar.frontend.core import arguments, gradients, handle, jit_hooks, realization, views
from aakaar.frontend.core.history import enable_grad, no_grad
from aakaar.frontend.core.layout import Dims, overlaps
from aakaar.frontend.core.realization import realize
from aakaar.frontend.core.write_through import one_step
from aakaar.frontend.ops import creation, foreach
from aakaar.frontend.ops.foreach import Batch
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import DType, computed_as, float64
from aakaar.optim import options
from aakaar.optim.batches import Rows, batch_of, merged
from aakaar.optim.options import Group, Pairs
from aakaar.optim.updates import Rule
from aakaar.runtime.counters import counters
from aakaar.runtime.turns import confirm_all, lock

Params = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]

CHANGING_STEPS = 4  # with a new graph that runs op by op, after which the update is kept out of it


def zero_grad_all(params: Iterable[Tensor]) -> None:
    """Set each parameter's `.grad` to None."""
    gradients.clear(params)


def _first_value(name: str, parameter: Tensor) -> Tensor:
    """Zeros that are in memory already, so that the first step is the same plan as the second."""
    shape, dtype = ((), float64) if name == "step" else (parameter._shape, parameter.dtype)
    if shape and views.is_permuted(parameter):
        zeros = creation.zeros_like(parameter)
    else:
        zeros = handle.wrap(pending.constant(0.0, dtype, shape, parameter._device))
    owner = handle.owner_of(zeros)
    with lock, suppress(MemoryError):  # which the step then meets again, and is undone whole
        owner._node.settle(backend_for(owner._device).zeros(owner._node.nbytes))
        if hooks := jit_hooks.current.hooks:
            hooks.uploaded(owner)
    return zeros


def _compute_gradients(grads: list[Tensor | None]) -> None:
    """With the pending writes. If they do not fit, they are undone as a whole step would be."""
    roots = cells.written.pending()
    nodes = (handle.owner_of(grad)._node for grad in grads if grad is not None)
    roots += (node for node in nodes if node.buffer is None)
    try:
        compute(roots)
    except MemoryError:
        with lock:
            give_up_any_step(roots, is_of_step=True)
        raise


def _fits(value: Any, shape: Dims, dtype: DType, device: int) -> bool:
    """Whether an optimizer's op, which checks nothing, can read it and write to it."""
    if not isinstance(value, Tensor):
        return False
    if (view := value._view) is None:
        node = value._node
        if node.shape == shape and node.dtype is dtype and node.device == device:
            return True  # the usual case, and a quick one
    elif overlaps(view.shape, view.strides):
        return False
    is_near = computed_as(value.dtype) is computed_as(dtype)
    return is_near and value._shape == shape and value._device == device


def _restored(name: object, value: Any, parameter: Tensor) -> Any:
    """An entry of a parameter's state, in its type and on its device. What is so already is kept.

    A step count must not round like a half.
    """
    if isinstance(value, dict):
        return {key: _restored(key, item, parameter) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_restored(None, item, parameter) for item in value)
    if not isinstance(value, Tensor):
        return value
    dtype = float64 if name == "step" else parameter.dtype
    kept = dtype if value.dtype.is_floating_point or name == "step" else None
    return (value.detach() if value.requires_grad else value).to(parameter.device, kept)


def _with_gradients(group: Group) -> Pairs:
    return [(p, grad) for p in group["params"] if (grad := p.grad) is not None]


class Optimizer:
    """`param_groups` may be changed between steps. A subclass defines `update` or `step`.

    PyTorch's `foreach`, `fused` and `capturable` change nothing: a step is always fused.
    """

    _later_options: ClassVar[Group] = {}  # what an older saved group may lack, and what that means
    _listed_state: tuple[str, ...] = ()  # the entries that `_init_group` has a list for, in order
    _changing_steps = 0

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

    def __getstate__(self) -> dict[str, Any]:
        """As in PyTorch, a wrapper that was put over `step` stays with the original."""
        return {k: v for k, v in vars(self).items() if not hasattr(type(self), k)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Take what was pickled, or the `state` and `param_groups` that `load_state_dict` made."""
        vars(self).update(state)
        for option, meaning in self._later_options.items():
            for group in (self.defaults, *self.param_groups):
                group.setdefault(option, meaning)

    def add_param_group(self, param_group: Group) -> None:
        """Add a dict of "params" and options. That very dict is kept, with defaults filled in.

        One that is refused is not changed.
        """
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{name}: a group must be a dict, not a {type(param_group).__name__}")
        if isinstance(given := param_group["params"], set):
            raise TypeError(f"{name}: a set's order, which saved state relies on, is not fixed")
        params = [given] if isinstance(given, Tensor) else list(given)
        filled = {k: default for k, default in self.defaults.items() if k not in param_group}
        if params and all(isinstance(x, tuple) for x in params):  # from named_parameters()
            filled = {"param_names": [label for label, _ in params]} | filled
            params = [parameter for _, parameter in params]
        taken = set(self._grouped_parameters())
        for parameter in params:
            if not arguments.tensor_argument(name, parameter).is_leaf:
                raise ValueError(f"{name}: cannot optimize a tensor that is not a leaf")
            if parameter in taken:
                raise ValueError(f"{name}: a parameter appears more than once")
            taken.add(parameter)
        filled["params"] = params
        self._check_options(param_group | filled)
        # Or the first step's graph would hold their initializers, and differ from the later ones.
        realize(*(x for x in params if handle.owner_of(x)._node.buffer is None))
        param_group.update(filled)
        self.param_groups.append(param_group)

    def _check_options(self, group: Group) -> None:
        """Refuse bad options."""
        name = type(self).__name__
        options.tensor_options(name, group)
        for option in options.NOT_NEGATIVE:
            if isinstance(value := group.get(option), int | float | Tensor) and not value >= 0:
                raise ValueError(f"{name}: {option} must not be negative, but is {value}")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set each parameter's `.grad` to None, or else fill it with zeros."""
        for group in self.param_groups:
            gradients.clear(group["params"], set_to_none)

    def state_names(self, group: Group) -> list[str]:
        """What a step keeps for a parameter. Each but "step" is shaped like the parameter."""
        return []

    def state_of(self, parameter: Tensor, names: list[str]) -> dict[str, Any]:
        """A parameter's state, with zeros for any of `names` that it lacks."""
        state = self.state[parameter]
        for name in names:
            if name not in state:
                state[name] = _first_value(name, parameter)
        return state

    def _grouped_parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """The options and the state, with parameters as numbers. The state is not a copy."""
        numbers = {parameter: n for n, parameter in enumerate(self._grouped_parameters())}
        return {
            "state": {
                numbers.get(key, key): entries
                for key, entries in self.state.items()
                if key in numbers or not isinstance(key, Tensor)  # or it has left its group
            },
            "param_groups": [
                group | {"params": [numbers[p] for p in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take copies of the groups, and the state's own tensors where they suit their parameters.

        An error changes nothing.
        """
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= set(state_dict):
            raise self._misfit("it is not a dict with the keys 'state' and 'param_groups'")
        groups = copy.deepcopy([dict(group) for group in state_dict["param_groups"]])
        sizes = [[len(group["params"]) for group in x] for x in (groups, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise self._misfit(f"its groups have {sizes[0]} parameters, and not {sizes[1]}")
        numbers = [number for group in groups for number in group["params"]]
        parameters = dict(zip(numbers, self._grouped_parameters(), strict=True))
        for group, own in zip(groups, self.param_groups, strict=True):
            group["params"] = own["params"]
            if "param_names" in own:
                group.setdefault("param_names", own["param_names"])
        state = defaultdict[Any, Any](dict)
        for key, entries in state_dict["state"].items():
            if key in parameters:
                state[parameters[key]] = restored = _restored(None, entries, parameters[key])
                is_counted = isinstance(entries, dict) and "step" in entries
                if is_counted and "step" not in self._listed_state:
                    restored["step"] = entries["step"]  # of the type that the subclass gave it
            else:
                state[key] = entries
        before = {"state": self.state, "param_groups": self.param_groups}
        try:
            self.__setstate__({"state": state, "param_groups": groups})
            self._check_loaded()  # only now, since a subclass may have brought it up to date
        except BaseException:
            vars(self).update(before)
            raise

    def _check_loaded(self) -> None:
        numbers = itertools.count()
        for group in self.param_groups:
            if missing := [option for option in self.defaults if option not in group]:
                raise self._misfit(f"it lacks the options {missing}")
            self._check_options(group)
            for parameter, number in zip(group["params"], numbers, strict=False):
                if entries := self.state.get(parameter):
                    self._check_entries(number, parameter, entries, self.state_names(group))
        kept = (x for x in self.state.values() if isinstance(x, dict))
        realization.realize(*(v for x in kept for v in x.values() if isinstance(v, Tensor)))

    def _check_entries(
        self, number: int, parameter: Tensor, entries: Mapping[str, Any], names: list[str]
    ) -> None:
        for name in names:
            value, shape = entries.get(name), () if name == "step" else parameter.shape
            is_number = name == "step" and isinstance(value, int | float)
            if is_number or (name in entries and value is None):
                continue  # as older PyTorch saved them; the next step makes them fit
            if not isinstance(value, Tensor):
                raise self._misfit(f"parameter {number} has no tensor {name!r}")
            if value.shape != shape:
                raise self._misfit(f"{name} of parameter {number} is {value.shape}, not {shape}")

    def _misfit(self, why: str) -> ValueError:
        return ValueError(f"load_state_dict: the state does not fit {type(self).__name__}: {why}")

    def _init_group(
        self, group: Group, params: list[Tensor], grads: list[Tensor], *lists: list[Any]
    ) -> bool:
        """List the parameters that have gradients, with those and their state, as in PyTorch.

        A step takes the first two lists from an override, and the state from `state`.
        """
        names = self.state_names(group)
        for parameter, grad in _with_gradients(group):
            params.append(parameter)
            grads.append(grad)
            # Without a step count, it is the lack of state that marks the first step.
            state = self.state_of(parameter, names if "step" in names else []) if names else {}
            for name, listed in zip(self._listed_state, lists, strict=True):
                if name in names:
                    listed.append(state.get(name))
        return False  # no tensor is complex or sparse

    def _ready_pairs(self, group: Group) -> Pairs:
        """Each parameter that has a gradient, with it. Its state is made to fit, or refused."""
        if type(self)._init_group is Optimizer._init_group:
            pairs = _with_gradients(group)
        else:
            lists: list[list[Any]] = [[] for _ in ("params", "grads", *self._listed_state)]
            self._init_group(group, *lists)
            pairs = list(zip(*lists[:2], strict=True))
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
        state[name] = _restored(name, value, parameter).clone()

    def update(self, group: Group, pairs: Pairs) -> None:
        """Record the update of one group's parameters, each paired with its gradient."""
        raise NotImplementedError(f"{type(self).__name__} defines neither update() nor step()")

    def _update_rule(self, group: Group) -> Rule:
        """Built-in optimizers define this, which leaves their subclasses the name `update`."""
        raise NotImplementedError

    def _first_options(self, group: Group) -> Group:
        """The options for a parameter that has no state yet."""
        return group

    def _batches(self, group: Group, rows: Rows, own: Sequence[str] = ()) -> Iterator[Batch]:
        """A row has a parameter, its gradient, and its values of the `own` options."""
        names, first = self.state_names(group), self._first_options(group)
        new = [] if first is group else [x for x in rows if names[0] not in self.state[x[0]]]
        old = [x for x in rows if names[0] in self.state[x[0]]] if new else rows
        for settings, share in ((first, new), (group, old)):
            if share:
                states = [self.state_of(row[0], names) for row in share] if names else []
                columns = {name: [state[name] for state in states] for name in names}
                yield batch_of(self._update_rule, settings, own, share, columns)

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
        linked = counters.plans_linked
        if self._changing_steps >= CHANGING_STEPS:  # the update alone repeats, so its plan is kept
            _compute_gradients([x.grad for x in self._grouped_parameters()])
        known, name = len(self.state), type(self).__name__
        is_built_in = type(self)._update_rule is not Optimizer._update_rule
        # Once recorded whole, the step can only run whole.
        with interrupts.deferred(), no_grad(), one_step():
            work = []
            for group in self.param_groups:
                work += options.by_device(name, group, self._ready_pairs(group))
            is_many = is_built_in and foreach.takes_table(sum(len(pairs) for _, pairs in work))
            if not is_many:
                self._record(work, is_built_in, known)
        if is_many:
            with collector_paused():
                self._run_from_tables(work, known)
        else:
            compute(cells.written.pending())
        if counters.plans_linked > linked and self._changing_steps < CHANGING_STEPS:
            self._changing_steps += 1
        return loss

    def _record(self, work: list[tuple[Group, Pairs]], is_built_in: bool, known: int) -> None:
        """`known` parameters had state before this step."""
        for group, pairs in work:
            if not is_built_in:
                self.update(group, pairs)
                continue
            for batch in self._batches(group, pairs):
                batch.record()
        for parameter in list(self.state)[known:] if len(self.state) > known else ():
            node = handle.rooted(parameter).source._node
            if node.state & WRITE:  # a first step that is undone leaves no state behind
                node.undo = functools.partial(self.state.pop, parameter, None)

    def _run_from_tables(self, work: list[tuple[Group, Pairs]], known: int) -> None:
        """All that can fail a check runs before the first update."""
        _compute_gradients([grad for _, pairs in work for _, grad in pairs])
        with interrupts.deferred(), no_grad(), collector_paused():
            try:
                parts = merged(work, self.defaults, self.state_names)
                foreach.update_each([x for part in parts for x in self._batches(*part)])
            except BaseException:
                for parameter in list(self.state)[known:]:
                    del self.state[parameter]
                raise
