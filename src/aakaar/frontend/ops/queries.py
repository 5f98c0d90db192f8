"""Questions about a tensor that PyTorch also asks as functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from aakaar.frontend.core import arguments, handle

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

__all__ = ["is_floating_point", "is_tensor", "numel"]


def is_tensor(obj: object) -> bool:
    """Whether `obj` is one of our tensors. One of PyTorch's is not."""
    return isinstance(obj, handle.Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether the type is float16, bfloat16, float32 or float64."""
    return arguments.tensor_argument("is_floating_point", input).is_floating_point()


def numel(input: Tensor) -> int:
    """The number of elements."""
    return arguments.tensor_argument("numel", input).numel()
