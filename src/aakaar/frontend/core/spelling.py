"""Other ways in which PyTorch lets a caller write an argument."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def numpy_names(function: Function) -> Function:
    """Also take `axis` for `dim`, and `keepdims` for `keepdim`."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if not options:
            return function(*args)
        for alias, name in (("axis", "dim"), ("keepdims", "keepdim")):
            if alias in options:
                if name in options:
                    raise TypeError(f"{function.__name__}: give {name} or {alias}, not both")
                options[name] = options.pop(alias)
        return function(*args, **options)

    return cast(Function, call)


def size_by_name(function: Function) -> Function:
    """Also take `size=(2, 3)` for `*size`."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if "size" in options:
            args = (*args, options.pop("size"))
        return function(*args, **options)

    return cast(Function, call)
