"""Functions that run before and after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple, Self


class Hook(NamedTuple):
    function: Callable[..., Any]
    is_early: bool
    with_kwargs: bool

    def __eq__(self, other: object) -> bool:
        """A function that is registered twice is two hooks."""
        return self is other

    def __hash__(self) -> int:
        return id(self)


class RemovableHandle:
    """Removes a hook, also at the end of a `with` block."""

    def __init__(self, hooks: list[Hook], hook: Hook) -> None:
        self._hooks, self._hook = hooks, hook

    def remove(self) -> None:
        """Take the hook off its module. A second call does nothing."""
        self._hooks[:] = [hook for hook in self._hooks if hook is not self._hook]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Hooks(MutableMapping[Any, Callable[..., Any]]):
    """A module's early or late hooks, as the dict through which PyTorch programs remove them.

    It holds those of the time that it was made, so it can be put back after they are replaced.
    """

    def __init__(self, module: Any, is_early: bool) -> None:
        self._module, self._is_early = module, is_early
        self._functions: dict[Any, Callable[..., Any]] = {
            hook: hook.function for hook in module._call_hooks if hook.is_early == is_early
        }

    def __getitem__(self, key: Any) -> Callable[..., Any]:
        return self._functions[key]

    def __setitem__(self, key: Any, function: Callable[..., Any]) -> None:
        self._functions[key] = function
        self.replace(self._functions)

    def __delitem__(self, key: Any) -> None:
        del self._functions[key]
        self.replace(self._functions)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._functions))

    def __len__(self) -> int:
        return len(self._functions)

    def copy(self) -> dict[Any, Callable[..., Any]]:
        return dict(self._functions)

    def replace(self, functions: Mapping[Any, Callable[..., Any]]) -> None:
        """The module's list stays the one that its handles know."""
        hooks = vars(self._module).setdefault("_call_hooks", [])
        kept = [hook for hook in hooks if hook.is_early != self._is_early]
        for key, function in functions.items():
            is_known = isinstance(key, Hook) and key[:2] == (function, self._is_early)
            kept.append(key if is_known else Hook(function, self._is_early, False))
        hooks[:] = kept


def table(is_early: bool) -> property:
    return property(
        lambda module: Hooks(module, is_early),
        lambda module, functions: Hooks(module, is_early).replace(functions),
    )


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
