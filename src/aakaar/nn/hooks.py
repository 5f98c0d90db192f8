"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Hook(NamedTuple):
    function: Callable[..., Any]
    is_early: bool
    with_kwargs: bool


class RemovableHandle:
    """Removes a hook, also at the end of a `with` block."""

    def __init__(self, hooks: list[Hook], hook: Hook) -> None:
        self._hooks, self._hook = hooks, hook

    def remove(self) -> None:
        self._hooks[:] = [hook for hook in self._hooks if hook is not self._hook]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def register(module: Any, hook: Hook, prepend: bool) -> RemovableHandle:
    if not callable(hook.function):
        raise TypeError(f"a hook must be callable, not a {type(hook.function).__name__}")
    hooks = vars(module).setdefault("_call_hooks", [])
    hooks.insert(0 if prepend else len(hooks), hook)
    return RemovableHandle(hooks, hook)


def call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call `forward`. A hook that returns anything but None replaces the arguments or result."""
    for function, _, with_kwargs in [hook for hook in module._call_hooks if hook.is_early]:
        if with_kwargs:
            args, kwargs = function(module, args, kwargs) or (args, kwargs)
        elif (changed := function(module, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    result = module.forward(*args, **kwargs)
    for function, _, with_kwargs in [hook for hook in module._call_hooks if not hook.is_early]:
        given = (args, kwargs) if with_kwargs else (args,)
        if (changed := function(module, *given, result)) is not None:
            result = changed
    return result
