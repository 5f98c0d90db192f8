"""Copy a state dict into a module's tensors: all of it or, after an error, none.

Each module takes its own entries, in `_load_from_state_dict`. If no code of the program's takes
part, the writes wait until everything is checked. Such code may read what has been loaded so far,
so with it they are made at once, and undone after an error.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from aakaar.engine.execution import wait_for_gpus
from aakaar.frontend.core import exposure, handle, layout, realization
from aakaar.frontend.core.capture import current
from aakaar.frontend.core.handle import wrap
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir import ops
from aakaar.nn.parameter import Parameter

if TYPE_CHECKING:
    from aakaar.nn.module import Module

NAMED_IN_AN_ERROR = 8
EXTRA_STATE = "_extra_state"  # the key of what a subclass's `get_extra_state` gives
_WAITING = "waiting_writes"  # in a module's metadata: the list for its writes, if they are to wait
_ASSIGNS = "assign_to_params_buffers"  # also there, under PyTorch's name, which loaders set

Write = tuple[Tensor, Tensor]  # the target and the value


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def load(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, not {type(state).__name__}")
    metadata, own = getattr(state, "_metadata", None), OrderedDict(state)
    if metadata is not None:
        own._metadata = metadata  # type: ignore[attr-defined]
    modules = list(_tree(root))
    can_wait, keys = not (assign or any(map(_takes_part, modules))), IncompatibleKeys([], [])
    errors: list[str] = []
    writes: list[Write] = []

    def visit(module: Module, entries: dict[str, Any], prefix: str) -> None:
        local = dict((metadata or {}).get(prefix[:-1], ()))
        if assign:
            local[_ASSIGNS] = True
        if can_wait:
            local[_WAITING] = writes
        module._load_from_state_dict(entries, prefix, local, True, *keys, errors)
        for name, child in module._own_members("module").items():
            inner = f"{prefix}{name}."
            visit(child, {k: v for k, v in entries.items() if str(k).startswith(inner)}, inner)

    with nullcontext() if can_wait else _undone_by_an_error(modules):
        visit(root, own, "")
        faults = {
            "missing keys": keys.missing_keys if strict else [],
            "unexpected keys": keys.unexpected_keys if strict else [],
            "mismatches": errors,
        }
        if found := [f"\n  {kind}: {_listed(items)}" for kind, items in faults.items() if items]:
            owner = type(root).__name__
            raise RuntimeError(f"load_state_dict: the state does not fit {owner}:{''.join(found)}")
        _write(writes)
    return keys


def load_own(
    module: Module,
    state: Mapping[str, Any],
    prefix: str,
    metadata: Mapping[str, Any],
    errors: list[str],
) -> IncompatibleKeys:
    """Load the entries that are the module's and not its children's."""
    targets = {prefix + name: tensor for name, tensor in module._persistent_members().items()}
    writes: list[Write] = []
    for key in filter(state.__contains__, targets):
        target, value = targets[key], state[key]
        if isinstance(value, Tensor) and (value.shape, target.shape) == ((1,), ()):
            value = value[0]  # as PyTorch saved a scalar before it had them
        if why := _misfit(target, value):
            errors.append(f"{key} {why}")
        elif metadata.get(_ASSIGNS):
            setattr(module, key.removeprefix(prefix), _in_place_of(target, value))
        else:
            writes.append((target, value))
    if _WAITING in metadata:
        metadata[_WAITING].extend(writes)
    else:
        _write(writes)
    wanted = dict.fromkeys(targets)
    if hasattr(type(module), "set_extra_state"):
        wanted[key := prefix + EXTRA_STATE] = None
        if key in state:
            module.set_extra_state(state[key])  # type: ignore[attr-defined]
    children = tuple(f"{prefix}{name}." for name, role in module._roles.items() if role == "module")
    found = (k for k in state if str(k).startswith(prefix) and not str(k).startswith(children))
    missing = [key for key in wanted if key not in state]
    return IncompatibleKeys(missing, [key for key in found if key not in wanted])


def _in_place_of(target: Tensor, value: Tensor) -> Tensor:
    """The value itself, as a parameter that is trained if `target` is one."""
    if not isinstance(target, Parameter):
        return value
    if isinstance(value, Parameter):
        return value.requires_grad_(target.requires_grad)
    return Parameter(value, target.requires_grad)


def _tree(module: Module) -> Iterator[Module]:
    """The modules that a load visits, whatever an override of `named_modules` hides."""
    yield module
    for child in module._own_members("module").values():
        yield from _tree(child)


def _takes_part(module: Module) -> bool:
    """Whether loading the module runs code of the program's."""
    home = getattr(module._load_from_state_dict, "__globals__", {}).get("__package__")
    return home != __package__ or hasattr(type(module), "set_extra_state")


@contextmanager
def _undone_by_an_error(modules: list[Module]) -> Iterator[None]:
    """Put back the modules' tensors, attributes, and the items of their lists, dicts and sets."""
    holders = [x for module in modules for x in (vars(module), *vars(module).values())]
    contents = [(x, x.copy()) for x in holders if type(x) in (dict, OrderedDict, list, set)]
    tensors = dict.fromkeys(x for module in modules for x in module._persistent_members().values())
    saved = [(tensor, tensor.detach(), tensor.detach().clone()) for tensor in tensors]
    try:
        yield
    except BaseException:
        for holder, before in contents:
            holder.clear()
            (holder.extend if isinstance(holder, list) else holder.update)(before)
        for tensor, memory, _ in saved:
            if handle.rooted(tensor).source is not handle.rooted(memory).source:
                tensor.data = memory
        _write([(memory, values) for _, memory, values in saved if not _misfit(memory, values)])
        raise


def _write(writes: list[Write]) -> None:
    targets = [target.detach() for target, _ in writes]
    values = [value.detach().to(target) for target, value in writes]
    realization.realize(*values)
    wait_for_gpus()  # so whatever can fail has done so before the first write
    for target, node in zip(targets, [current(value)[0] for value in values], strict=True):
        place = handle.rooted(target)
        if node.op is ops.INPUT and not place.steps and not exposure.is_exposed(place.source):
            # A node's value never changes, so two tensors can hold one, and nothing is copied.
            place.source._node = node
        else:
            target.copy_(wrap(node))
    realization.realize(*targets)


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
