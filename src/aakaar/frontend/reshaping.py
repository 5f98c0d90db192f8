"""The view ops that change a tensor's own shape, such as `x.unsqueeze_(0)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Concatenate, ParamSpec

from aakaar.frontend import gradients, nesting, views

if TYPE_CHECKING:
    from aakaar.frontend.handle import Tensor

P = ParamSpec("P")


def becoming(
    view: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The form of a view op that makes its first argument that view. Its aliases stay aliases."""
    name = view.__name__ + "_"

    @functools.wraps(view)
    def method(input: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if input.requires_grad or nesting.is_example(input):
            raise NotImplementedError(
                f"{name}: not supported for a tensor that requires grad or that vmap maps; "
                f"use {view.__name__}"
            )
        before, taken = input._view, view(input, *args, **kwargs)
        gradients.set_data(input, taken)
        if input._view is not before:  # it is detached, but a later write must reach all aliases
            input._view = views.relinked(views.view_of(taken))
        return input

    method.__name__ = method.__qualname__ = name
    return method
