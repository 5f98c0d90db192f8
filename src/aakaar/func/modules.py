"""Treat a module as a function of its parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from aakaar.frontend.ops import joining
from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.module import Module

State = Mapping[str, Tensor]


def _merged(states: State | Sequence[State]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for state in states if isinstance(states, Sequence) else [states]:
        if not isinstance(state, Mapping):
            raise TypeError(f"functional_call: expected a dict, not {type(state).__name__}")
        if twice := merged.keys() & state.keys():
            raise ValueError(f"functional_call: {sorted(twice)} are in more than one dict")
        merged.update(state)
    for name, value in merged.items():
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(f"functional_call: {name!r} is a {type(value).__name__}, not a Tensor")
    return merged


def _with_ties(given: dict[str, Tensor], members: dict[str, Tensor]) -> dict[str, Tensor]:
    """A tensor that the module holds under several names is replaced under all of them."""
    replacements: dict[int, str] = {}
    for name in filter(members.__contains__, given):
        first = replacements.setdefault(id(members[name]), name)
        if given[first] is not given[name]:
            raise ValueError(
                f"functional_call: {first!r} and {name!r} are tied, but are given different "
                "tensors; give one of them, or pass tie_weights=False"
            )
    tied = {name: replacements.get(id(member)) for name, member in members.items()}
    return given | {name: given[first] for name, first in tied.items() if first is not None}


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: State | Sequence[State],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors in the place of the named parameters and buffers.

    With `strict`, the names must be exactly the module's own.
    """
    if not isinstance(module, Module):
        raise TypeError(f"functional_call: expected a Module, not {type(module).__name__}")
    members: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    members.update(module.named_buffers(remove_duplicate=False))
    given = _merged(parameter_and_buffer_dicts)
    given = _with_ties(given, members) if tie_weights else given
    if strict and given.keys() != members.keys():
        missing, extra = sorted(members.keys() - given), sorted(given.keys() - members)
        raise RuntimeError(f"functional_call: missing {missing}, and unexpected {extra}")
    places = []
    for name, tensor in given.items():
        path, _, attribute = name.rpartition(".")
        attributes = vars(module.get_submodule(path))
        if attribute not in attributes:
            raise AttributeError(f"functional_call: the module has no tensor {name!r}")
        places.append((attributes, attribute, attributes[attribute], tensor))
    try:
        for attributes, attribute, _, tensor in places:
            attributes[attribute] = tensor
        positional = args if isinstance(args, tuple) else () if args is None else (args,)
        return module(*positional, **(kwargs or {}))
    finally:
        for attributes, attribute, original, _ in places:
            attributes[attribute] = original


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, stacked, for `vmap` to run as an ensemble."""
    if not models or len({(type(model), model.training) for model in models}) > 1:
        raise ValueError("stack_module_state: expected modules of one class, all in the same mode")

    def stacked(states: list[dict[str, Any]]) -> dict[str, Tensor]:
        first = states[0]
        stacks = {name: joining.stack([x[name].detach() for x in states]) for name in first}
        return {name: x.requires_grad_(first[name].requires_grad) for name, x in stacks.items()}

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])
