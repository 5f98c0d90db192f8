"""Put a member in a module: what a name may be, and what becomes of its former use."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from aakaar.frontend.tensor_class import Tensor
from aakaar.nn.members import Role, remove

if TYPE_CHECKING:
    from aakaar.nn.module import Module


def register(module: Module, caller: str, name: str, role: Role, value: object, kind: type) -> None:
    if not isinstance(name, str):
        raise TypeError(f"{caller}: the name must be a string, not {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f"{caller}: the name {name!r} is empty or contains a dot")
    if module._roles.get(name) != role and (name in vars(module) or hasattr(type(module), name)):
        raise KeyError(f"{caller}: the attribute {name!r} already exists")
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{caller}: expected a {kind.__name__}, not {type(value).__name__}")
    module._put_member(name, role, value)


def make_way(module: Module, name: str, role: Role) -> None:
    """Let a member be registered under a name that has another use."""
    if module._roles.get(name) == role:
        return
    if hasattr(type(module), name):
        module._put_member(name, role, None)
    elif name in vars(module):
        if name in module._roles:
            remove(module, name)
        vars(module).pop(name, None)
        module._unsaved.discard(name)


def assign_buffer(
    module: Module, name: str, tensor: Tensor | None, persistent: bool, is_overridden: bool
) -> None:
    """Through `register_buffer`, whose override may be older than the argument `persistent`."""
    make_way(module, name, "buffer")
    method = module.register_buffer
    if is_overridden and persistent and "persistent" not in inspect.signature(method).parameters:
        method(name, tensor)
    else:
        method(name, tensor, persistent)


def with_own_lists(state: Any) -> Any:
    """A module's state, as a copy that is not compiled, and whose lists of members are its own."""
    if isinstance(state, tuple):
        return with_own_lists(state[0]), *state[1:]
    if not isinstance(state, dict):
        return state
    own = state | {name: state[name].copy() for name in ("_roles", "_unsaved") if name in state}
    own.pop("_compiled_call_impl", None)  # which would call the original
    return own
