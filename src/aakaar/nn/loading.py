"""Copy a state dict into a module's tensors: all of it or, after an error, none."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from aakaar.engine.execution import wait_for_gpus
from aakaar.frontend import exposure, layout, realization, views
from aakaar.frontend.capture import current, wrap
from aakaar.frontend.handle import Tensor
from aakaar.ir.ops import Op

NAMED_IN_AN_ERROR = 8


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def load(
    owner: str,
    targets: Mapping[str, Tensor],
    setters: Mapping[str, Callable[[Any], object]],
    state: Mapping[str, Any],
    strict: bool,
) -> IncompatibleKeys:
    """`setters` take the entries that are not a module's tensors, once the tensors are written."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, not {type(state).__name__}")
    wanted = {**targets, **setters}
    keys = IncompatibleKeys(
        [key for key in wanted if key not in state], [key for key in state if key not in wanted]
    )
    pairs = {key: (target, state[key]) for key, target in targets.items() if key in state}
    faults = {
        "missing keys": keys.missing_keys if strict else [],
        "unexpected keys": keys.unexpected_keys if strict else [],
        "mismatches": [f"{key} {why}" for key, pair in pairs.items() if (why := _misfit(*pair))],
    }
    if found := [f"\n  {kind}: {_listed(items)}" for kind, items in faults.items() if items]:
        raise RuntimeError(f"load_state_dict: the state does not fit {owner}:{''.join(found)}")
    _overwrite(
        [target.detach() for target, _ in pairs.values()],
        [value.detach().to(target) for target, value in pairs.values()],
    )
    for key, setter in setters.items():
        if key in state:
            setter(state[key])
    return keys


def _misfit(target: Tensor, value: object) -> str | None:
    if not isinstance(value, Tensor):
        return f"is a {type(value).__module__}.{type(value).__name__}, not an aakaar.Tensor"
    if value.shape != target.shape:
        return f"has shape {value.shape} in the state and {target.shape} in the model"
    if layout.overlaps(target.shape, target.stride()):
        return "is an expanded tensor in the model, and cannot be written"
    return None


def _listed(items: list[str]) -> str:
    more = len(items) - NAMED_IN_AN_ERROR
    return ", ".join(map(str, items[:NAMED_IN_AN_ERROR])) + (f" and {more} more" * (more > 0))


def _overwrite(targets: list[Tensor], values: list[Tensor]) -> None:
    realization.realize(*values)
    wait_for_gpus()  # so whatever can fail has done so before the first write
    for target, node in zip(targets, [current(value)[0] for value in values], strict=True):
        place = views.rooted(target)
        if node.op is Op.INPUT and not place.steps and not exposure.is_exposed(place.source):
            # A node's value never changes, so two tensors can hold one, and nothing is copied.
            place.source._node = node
        else:
            target.copy_(wrap(node))
    realization.realize(*targets)
