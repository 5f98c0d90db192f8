"""`compile`: `jit`, under the name and with the arguments that a ported program uses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from aakaar.nn.module import Module
from aakaar.replay.jitted import jit

F = TypeVar("F", bound=Callable[..., Any])


@overload
def compile(model: F, **settings: Any) -> F: ...
@overload
def compile(model: None = None, **settings: Any) -> Callable[[F], F]: ...
def compile(  # type: ignore[misc]
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: object = None,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
    name: str | None = None,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    shapes_spec: object = None,
    disable: bool = False,
) -> Any:
    """`jit`, for programs that were written for PyTorch. It is a call or a decorator.

    With `disable`, the function or module comes back as it is. The other arguments tune PyTorch's
    compiler and change no result, so they are ignored.
    """
    if model is None:
        return functools.partial(compile, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, not {type(model).__name__}")
    owner = type(getattr(model, "__self__", model))
    if any(base.__module__ == "torch.nn.modules.module" for base in owner.__mro__):
        raise TypeError(
            f"compile: {owner.__name__} is a PyTorch module, and this takes aakaar's; "
            'use torch.compile(model, backend="aakaar")'
        )
    return model if disable else jit(model)


Module._compiler = staticmethod(compile)
